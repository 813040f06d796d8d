//! A run's events, read a page of rows at a time and verified one by one.

use troth_ledger::{Head, Row};
use troth_machine::{Record, WholeWrites};
use troth_plan::RunId;

use crate::{Ledger, Result};

const PAGE: u64 = 512;

/// It ends after an error.
pub struct Records<'l> {
    ledger: &'l Ledger,
    run: &'l RunId,
    /// After the last that was given.
    pub(crate) head: Head,
    end: u64,
    rows: std::vec::IntoIter<Row>,
    is_last_page: bool,
}

impl<'l> Records<'l> {
    pub(crate) fn new(ledger: &'l Ledger, run: &'l RunId, head: Head, end: u64) -> Self {
        Self { ledger, run, head, end, rows: Vec::new().into_iter(), is_last_page: false }
    }

    /// As people are shown them: an array that a step added to is given whole.
    pub fn with_whole_writes(self) -> impl Iterator<Item = Result<Record>> {
        let mut whole = WholeWrites::default();
        self.map(move |record| {
            let mut record = record?;
            whole.restore(&mut record.event);
            Ok(record)
        })
    }

    fn read(&mut self) -> Result<Option<Record>> {
        let (store, run) = (&self.ledger.store, self.run);
        if self.rows.len() == 0 && !self.is_last_page {
            let page = store.page(run, self.head.length..self.end, PAGE)?;
            (self.is_last_page, self.rows) = ((page.len() as u64) < PAGE, page.into_iter());
        }
        let Some(row) = self.rows.next() else { return Ok(None) };
        let mut failure = None;
        let record = self
            .head
            .read(&row, |digest| store.blob(digest).map_err(|error| failure = Some(error)).ok()?);
        Ok(Some(record.map_err(|fault| {
            failure.unwrap_or_else(|| troth_ledger::Error::in_chain(run, fault))
        })?))
    }
}

impl Iterator for Records<'_> {
    type Item = Result<Record>;

    fn next(&mut self) -> Option<Result<Record>> {
        self.read()
            .inspect_err(|_| (self.rows, self.is_last_page) = (Vec::new().into_iter(), true))
            .transpose()
    }
}
