//! A run in memory that can be written to, kept in step with its events in the ledger.

use std::sync::Arc;

use jiff::Timestamp;
use troth_ledger::{Append, Blob, Head, Lease, Row, RunEntry};
use troth_machine::{
    Caller, Command, Event, Principal, Record, Run, Source, Start, decide, evolve,
};
use troth_plan::{Definition, QuestionId, RunId};

use crate::{Ledger, Lock, Observer, Reader, Result};

pub struct Journal {
    ledger: Ledger,
    reader: Reader,
    /// Folded into the run, and not durable yet.
    pending: Vec<Record>,
    rows: Vec<Row>,
    blobs: Vec<Blob>,
    /// Uses of rate limits that the pending events have spent.
    spent: Vec<(String, Timestamp)>,
    stored_questions: Vec<QuestionId>,
    /// The run holds events that the ledger refused.
    is_stale: bool,
    /// A driver's, under which every commit is made.
    lease: Option<Arc<Lease>>,
}

impl Journal {
    /// A run that the ledger will not have until the first commit.
    pub fn begin(
        ledger: &Ledger,
        id: RunId,
        definition: Definition,
        start: Start,
        pinned: Blob,
    ) -> Result<Self> {
        let (at, mut head, mut blobs) = (Timestamp::now(), Head::start(&id), vec![pinned]);
        let record = Record {
            at,
            source: Source::Engine,
            principal: start.principal.clone(),
            event: Event::RunStarted(Box::new(start.clone())),
        };
        let rows = vec![head.write(&record, &mut blobs)?];
        let reader = Reader { run: Run::new(id, definition, start, at), head };
        Ok(Self { rows, blobs, pending: vec![record], ..Self::around(ledger, reader) })
    }

    pub fn load(ledger: &Ledger, id: &RunId) -> Result<Self> {
        Ok(Self::around(ledger, Reader::open(ledger, id)?))
    }

    fn around(ledger: &Ledger, reader: Reader) -> Self {
        Self {
            ledger: ledger.clone(),
            stored_questions: question_ids(&reader.run),
            reader,
            pending: Vec::new(),
            rows: Vec::new(),
            blobs: Vec::new(),
            spent: Vec::new(),
            is_stale: false,
            lease: None,
        }
    }

    pub fn run(&self) -> &Run {
        &self.reader.run
    }

    /// Takes in what other processes have appended.
    pub fn refresh(&mut self, observer: &dyn Observer) -> Result<()> {
        self.reload_if_stale()?;
        if self.pending.is_empty() {
            self.reader.catch_up(&self.ledger, |run, record| observer.recorded(run, &record))?;
            self.stored_questions = question_ids(self.run());
        }
        Ok(())
    }

    /// Commits what `work` records. If another process appended first, `work` runs again.
    pub fn transact<T>(
        &mut self,
        observer: &dyn Observer,
        mut work: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        loop {
            let is_new = self.is_new();
            match self.try_once(observer, &mut work) {
                Err(error) if error.is_conflict() && !is_new => {}
                result => return result,
            }
        }
    }

    pub(crate) fn try_once<T>(
        &mut self,
        observer: &dyn Observer,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.reload_if_stale()?;
        // So that it stays set if `work` panics.
        self.is_stale = true;
        let result = work(self).and_then(|value| self.commit(observer).map(|()| value));
        self.is_stale = !self.pending.is_empty();
        for (key, at) in self.spent.drain(..).filter(|_| self.is_stale) {
            // Where the ledger is failing, the first error is the one to report.
            _ = self.ledger.store.refund(&key, at);
        }
        result
    }

    pub fn apply(&mut self, command: &Command, at: Timestamp) -> Result<()> {
        self.apply_as(Source::Engine, self.run().start.principal.clone(), command, at)
    }

    pub fn apply_as(
        &mut self,
        source: Source,
        principal: Principal,
        command: &Command,
        at: Timestamp,
    ) -> Result<()> {
        for event in decide(self.run(), command, at)? {
            self.fold(Record { at, source, principal: principal.clone(), event })?;
        }
        Ok(())
    }

    /// Records an event that the machine gave at the time `at`.
    pub fn record(&mut self, event: Event, at: Timestamp) -> Result<()> {
        let principal = self.run().start.principal.clone();
        self.fold(Record { at, source: Source::Engine, principal, event })
    }

    /// The use is given back unless the pending events are committed.
    pub fn note_spent(&mut self, uses: impl IntoIterator<Item = (String, Timestamp)>) {
        self.spent.extend(uses);
    }

    /// Whether the ledger has yet to hear of the run.
    pub fn is_new(&self) -> bool {
        self.rows.first().is_some_and(|row| row.seq == 0)
    }

    pub fn pending(&self) -> &[Record] {
        &self.pending
    }

    pub fn write_under(&mut self, lock: &Lock) {
        self.lease = lock.lease().cloned();
    }

    /// Refuses once the lease is lost.
    pub fn check_lease(&self) -> Result<()> {
        match &self.lease {
            Some(lease) if lease.is_lost() => {
                Err(troth_ledger::Error::LeaseLost(self.run().id.clone()).into())
            }
            _ => Ok(()),
        }
    }

    pub fn into_run(self) -> Run {
        self.reader.run
    }

    fn reload_if_stale(&mut self) -> Result<()> {
        if self.is_stale {
            *self = Self { lease: self.lease.clone(), ..Self::load(&self.ledger, &self.run().id)? };
        }
        Ok(())
    }

    /// An event that the ledger could not keep changes nothing.
    fn fold(&mut self, record: Record) -> Result<()> {
        self.rows.push(self.reader.head.write(&record, &mut self.blobs)?);
        evolve(&mut self.reader.run, &record);
        self.pending.push(record);
        Ok(())
    }

    fn commit(&mut self, observer: &dyn Observer) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let Reader { run, head } = &self.reader;
        let open = question_ids(run);
        self.ledger.store.append(Append {
            entry: index_entry(run, head.clone()),
            rows: std::mem::take(&mut self.rows),
            blobs: std::mem::take(&mut self.blobs),
            questions: (open != self.stored_questions).then(|| run.questions.clone()),
            lease: self.lease.clone(),
        })?;
        self.stored_questions = open;
        for record in self.pending.drain(..) {
            tracing::debug!(
                event = <&str>::from(&record.event),
                step = record.event.site().map(tracing::field::display),
                "recorded"
            );
            observer.recorded(run, &record);
        }
        Ok(())
    }
}

/// The run's row in the index.
pub fn index_entry(run: &Run, head: Head) -> RunEntry {
    RunEntry {
        id: run.id.clone(),
        workflow: run.start.workflow.clone(),
        file: run.start.places.file.clone(),
        digest: run.start.digest.clone(),
        is_listed: run.start.caller.is_retriable()
            || matches!(run.start.caller, Caller::Session(_)),
        status: run.status(),
        started_at: run.started_at,
        updated_at: run.updated_at,
        wake_at: run.wake_at(),
        cost_usd: run.used.cost_usd,
        worked: run.worked,
        head,
    }
}

fn question_ids(run: &Run) -> Vec<QuestionId> {
    run.questions.iter().map(|question| question.id.clone()).collect()
}
