//! A run in memory, which continues from the last event that it has seen.

use troth_ledger::{Head, ONWARD, chain::Fault};
use troth_machine::{Record, Run, evolve};
use troth_plan::RunId;

use crate::{Ledger, Records, Result};

pub struct Reader {
    pub run: Run,
    pub head: Head,
}

impl Reader {
    /// With every event so far taken in.
    pub fn open(ledger: &Ledger, id: &RunId) -> Result<Self> {
        Self::open_with(ledger, id, |_, _| {})
    }

    /// `hear` gets each event after the first, and the run as that event leaves it.
    pub fn open_with(ledger: &Ledger, id: &RunId, hear: impl FnMut(&Run, Record)) -> Result<Self> {
        let (indexed, mut head) = (ledger.entry(id)?.head, Head::start(id));
        let mut reader = Self { run: ledger.opening_from(id, &mut head)?, head };
        reader.catch_up(ledger, hear)?;
        if reader.head.length < indexed.length {
            return Err(
                troth_ledger::Error::in_chain(id, Fault::Missing(reader.head.length)).into()
            );
        }
        Ok(reader)
    }

    pub fn catch_up(&mut self, ledger: &Ledger, mut hear: impl FnMut(&Run, Record)) -> Result<()> {
        let id = self.run.id.clone();
        let mut records = Records::new(ledger, &id, self.head.clone(), ONWARD);
        while let Some(record) = records.next().transpose()? {
            evolve(&mut self.run, &record);
            self.head.clone_from(&records.head);
            hear(&self.run, record);
        }
        Ok(())
    }
}

impl Ledger {
    pub fn run(&self, id: &RunId) -> Result<Run> {
        Ok(Reader::open(self, id)?.run)
    }
}
