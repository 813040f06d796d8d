//! A run in memory, kept in step with its events in the ledger.

use std::sync::Arc;

use jiff::Timestamp;
use troth_ledger::{Append, Blob, Head, Lease, Row, RunEntry, chain::Fault};
use troth_load::Pinned;
use troth_machine::{
    Caller, Command, Event, Principal, Record, Run, Source, Start, decide, evolve,
};
use troth_plan::{Definition, digest::sha256};

use crate::{Attendant, Engine, Error, Result};

pub(crate) struct Journal<'e> {
    engine: &'e Engine,
    pub run: Run,
    head: Head,
    /// Folded into the run, and not durable yet.
    pending: Vec<Record>,
    rows: Vec<Row>,
    blobs: Vec<Blob>,
    stored_questions: Vec<String>,
    /// The run holds events that the ledger refused.
    is_stale: bool,
    is_own: bool,
    /// A driver's, under which every commit is made.
    pub lease: Option<Arc<Lease>>,
}

impl<'e> Journal<'e> {
    /// A run that the ledger will not have until the first commit.
    pub(crate) fn begin(
        engine: &'e Engine,
        id: String,
        definition: Definition,
        start: Start,
        pinned: Blob,
    ) -> Self {
        let at = Timestamp::now();
        let record = Record {
            at,
            source: Source::Engine,
            principal: start.principal.clone(),
            event: Event::RunStarted(Box::new(start.clone())),
        };
        let mut journal =
            Self::around(engine, Run::new(id.clone(), definition, start, at), Head::start(&id));
        journal.is_own = true;
        journal.blobs.push(pinned);
        journal.queue(record);
        journal
    }

    pub(crate) fn load(engine: &'e Engine, id: &str) -> Result<Self> {
        let entry = engine.entry(id)?;
        let mut head = Head::start(id);
        let mut records = engine.read_records(id, &mut head)?.into_iter();
        let Some(Record { at, event: Event::RunStarted(start), .. }) =
            records.next().filter(|_| head.length >= entry.head.length)
        else {
            return Err(damaged(id, Fault::Missing(head.length)));
        };
        let mut run = Run::new(id.to_owned(), engine.definition(&start.digest)?, *start, at);
        records.for_each(|record| evolve(&mut run, &record));
        Ok(Self::around(engine, run, head))
    }

    fn around(engine: &'e Engine, run: Run, head: Head) -> Self {
        let stored_questions = question_ids(&run);
        Self {
            engine,
            run,
            head,
            pending: Vec::new(),
            rows: Vec::new(),
            blobs: Vec::new(),
            stored_questions,
            is_stale: false,
            is_own: false,
            lease: None,
        }
    }

    /// Takes in what other processes have appended.
    pub(crate) fn refresh(&mut self, attendant: &dyn Attendant) -> Result<()> {
        self.reload_if_stale()?;
        for record in self.engine.read_records(&self.run.id, &mut self.head)? {
            evolve(&mut self.run, &record);
            self.stored_questions = question_ids(&self.run);
            attendant.recorded(&self.run, &record);
        }
        Ok(())
    }

    /// Commits what `work` records. If another process appended first, `work` runs again.
    pub(crate) fn transact<T>(
        &mut self,
        attendant: &dyn Attendant,
        mut work: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        loop {
            self.reload_if_stale()?;
            let is_new = self.rows.first().is_some_and(|row| row.seq == 0);
            let result = work(self).and_then(|value| self.commit(attendant).map(|()| value));
            self.is_stale = !self.pending.is_empty();
            match result {
                Err(error) if error.is_conflict() && !is_new => {}
                result => return result,
            }
        }
    }

    pub(crate) fn apply(&mut self, command: &Command) -> Result<()> {
        self.apply_as(Source::Engine, self.run.start.principal.clone(), command)
    }

    pub(crate) fn apply_as(
        &mut self,
        source: Source,
        principal: Principal,
        command: &Command,
    ) -> Result<()> {
        let at = self.engine.now();
        for event in decide(&self.run, command, at)? {
            self.fold(Record { at, source, principal: principal.clone(), event });
        }
        Ok(())
    }

    /// Records an event that the machine gave at the time `at`.
    pub(crate) fn record(&mut self, event: Event, at: Timestamp) {
        self.fold(Record {
            at,
            source: Source::Engine,
            principal: self.run.start.principal.clone(),
            event,
        });
    }

    /// Whether the run was begun here, and not loaded.
    pub(crate) fn is_own(&self) -> bool {
        self.is_own
    }

    pub(crate) fn pending(&self) -> &[Record] {
        &self.pending
    }

    /// Refuses once the lease is lost.
    pub(crate) fn check_lease(&self) -> Result<()> {
        match &self.lease {
            Some(lease) if lease.is_lost() => {
                Err(troth_ledger::Error::LeaseLost(self.run.id.clone()).into())
            }
            _ => Ok(()),
        }
    }

    fn reload_if_stale(&mut self) -> Result<()> {
        if self.is_stale {
            *self = Self { lease: self.lease.clone(), ..Self::load(self.engine, &self.run.id)? };
        }
        Ok(())
    }

    fn fold(&mut self, record: Record) {
        evolve(&mut self.run, &record);
        self.queue(record);
    }

    fn queue(&mut self, record: Record) {
        self.rows.push(self.head.write(&record, &mut self.blobs));
        self.pending.push(record);
    }

    fn commit(&mut self, attendant: &dyn Attendant) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let run = &self.run;
        let entry = RunEntry {
            id: run.id.clone(),
            workflow: run.start.workflow.clone(),
            file: run.start.places.file.clone(),
            digest: run.start.digest.clone(),
            is_listed: matches!(
                run.start.caller,
                Caller::Person | Caller::Attached | Caller::Schedule { .. } | Caller::Session(_)
            ),
            status: run.status(),
            started_at: run.started_at,
            updated_at: run.updated_at,
            wake_at: run.wake_at(),
            cost_usd: run.used.cost_usd,
            worked: run.worked,
            head: self.head.clone(),
        };
        let open = question_ids(run);
        let questions = (open != self.stored_questions).then(|| run.questions.clone());
        self.engine.store.append(Append {
            entry,
            rows: std::mem::take(&mut self.rows),
            blobs: std::mem::take(&mut self.blobs),
            questions,
            lease: self.lease.clone(),
        })?;
        self.stored_questions = open;
        self.pending.drain(..).for_each(|record| attendant.recorded(run, &record));
        Ok(())
    }
}

fn question_ids(run: &Run) -> Vec<String> {
    run.questions.iter().map(|question| question.id.clone()).collect()
}

fn damaged(run: &str, fault: Fault) -> Error {
    troth_ledger::Error::Damaged { run: run.to_owned(), fault }.into()
}

impl Engine {
    pub(crate) fn entry(&self, run: &str) -> Result<RunEntry> {
        self.store.run(run)?.ok_or_else(|| Error::not_found("run", run))
    }

    pub fn run(&self, id: &str) -> Result<Run> {
        Ok(Journal::load(self, id)?.run)
    }

    /// A run's events, each verified against the chain.
    pub fn records(&self, run: &str) -> Result<Vec<Record>> {
        self.entry(run)?;
        self.read_records(run, &mut Head::start(run))
    }

    fn read_records(&self, run: &str, head: &mut Head) -> Result<Vec<Record>> {
        let rows = self.store.rows(run, head.length)?;
        let read = |row: Row| {
            let mut failure = None;
            let record = head.read(&row, |digest| {
                self.store.blob(digest).map_err(|error| failure = Some(error)).ok()?
            });
            failure.map_or_else(
                || record.map_err(|fault| damaged(run, fault)),
                |error| Err(error.into()),
            )
        };
        rows.into_iter().map(read).collect()
    }

    pub(crate) fn pinned(&self, digest: &str) -> Result<Pinned> {
        let bytes = self.store.blob(digest)?.filter(|bytes| sha256(bytes) == digest);
        bytes
            .and_then(|bytes| serde_json::from_slice(&bytes).ok())
            .ok_or_else(|| Error::not_found("intact pinned definition", digest))
    }

    pub(crate) fn definition(&self, digest: &str) -> Result<Definition> {
        const MOST_KEPT: usize = 64;
        if let Some(known) = self.definitions.lock().get(digest) {
            return Ok(known.clone());
        }
        let definition = troth_load::pinned(self.pinned(digest)?)?.definition;
        let mut kept = self.definitions.lock();
        if kept.len() >= MOST_KEPT {
            kept.clear();
        }
        kept.insert(digest.to_owned(), definition.clone());
        Ok(definition)
    }
}
