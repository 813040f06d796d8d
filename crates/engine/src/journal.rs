//! A run in memory, kept in step with its events in the ledger.

use std::{ops::Range, sync::Arc};

use jiff::Timestamp;
use troth_ledger::{Append, Blob, Head, Lease, ONWARD, Row, RunEntry, chain::Fault};
use troth_load::Pinned;
use troth_machine::{
    Caller, Command, Event, Principal, Record, Run, Source, Start, decide, evolve,
};
use troth_plan::{Definition, digest::sha256};

use crate::{Attendant, Engine, Error, Result};

/// Events that are read at a time.
const PAGE: u64 = 4096;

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
    /// Uses of rate limits that the pending events have spent.
    pub spent: Vec<(String, Timestamp)>,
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
    ) -> Result<Self> {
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
        journal.rows.push(journal.head.write(&record, &mut journal.blobs)?);
        journal.pending.push(record);
        Ok(journal)
    }

    pub(crate) fn load(engine: &'e Engine, id: &str) -> Result<Self> {
        let entry = engine.entry(id)?;
        let mut head = Head::start(id);
        let mut run = engine.opening_from(id, &mut head)?;
        loop {
            let end = head.length + PAGE;
            engine
                .read_records(id, &mut head, end)?
                .iter()
                .for_each(|record| evolve(&mut run, record));
            if head.length < end {
                break;
            }
        }
        if head.length < entry.head.length {
            return Err(damaged(id, Fault::Missing(head.length)));
        }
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
            spent: Vec::new(),
            lease: None,
        }
    }

    /// Takes in what other processes have appended.
    pub(crate) fn refresh(&mut self, attendant: &dyn Attendant) -> Result<()> {
        self.reload_if_stale()?;
        for record in self.engine.read_records(&self.run.id, &mut self.head, ONWARD)? {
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
            let is_new = self.rows.first().is_some_and(|row| row.seq == 0);
            match self.try_once(attendant, &mut work) {
                Err(error) if error.is_conflict() && !is_new => {}
                result => return result,
            }
        }
    }

    pub(crate) fn try_once<T>(
        &mut self,
        attendant: &dyn Attendant,
        work: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.reload_if_stale()?;
        // So that it stays set if `work` panics.
        self.is_stale = true;
        let result = work(self).and_then(|value| self.commit(attendant).map(|()| value));
        self.is_stale = !self.pending.is_empty();
        let spent = std::mem::take(&mut self.spent);
        if self.is_stale {
            // Where the ledger is failing, the first error is the one to report.
            spent.iter().for_each(|(key, at)| _ = self.engine.store.refund(key, *at));
        }
        result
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
            self.fold(Record { at, source, principal: principal.clone(), event })?;
        }
        Ok(())
    }

    /// Records an event that the machine gave at the time `at`.
    pub(crate) fn record(&mut self, event: Event, at: Timestamp) -> Result<()> {
        self.fold(Record {
            at,
            source: Source::Engine,
            principal: self.run.start.principal.clone(),
            event,
        })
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

    /// An event that the ledger could not keep changes nothing.
    fn fold(&mut self, record: Record) -> Result<()> {
        self.rows.push(self.head.write(&record, &mut self.blobs)?);
        evolve(&mut self.run, &record);
        self.pending.push(record);
        Ok(())
    }

    fn commit(&mut self, attendant: &dyn Attendant) -> Result<()> {
        if self.pending.is_empty() {
            return Ok(());
        }
        let run = &self.run;
        let entry = index_entry(run, self.head.clone());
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

/// The run's row in the index.
pub(crate) fn index_entry(run: &Run, head: Head) -> RunEntry {
    RunEntry {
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
        head,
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
        self.read_records(run, &mut Head::start(run), ONWARD)
    }

    /// Some of them, verified against the event before.
    pub(crate) fn records_in(&self, run: &str, range: Range<u64>) -> Result<Vec<Record>> {
        let before = self.store.rows(run, range.start.saturating_sub(1)..range.start)?.pop();
        let mut head = before
            .map_or_else(|| Head::start(run), |row| Head { length: range.start, hash: row.hash });
        self.read_records(run, &mut head, range.end)
    }

    /// The run as its first event leaves it, which costs the same however long it has grown.
    pub fn opening(&self, id: &str) -> Result<Run> {
        self.entry(id)?;
        self.opening_from(id, &mut Head::start(id))
    }

    fn opening_from(&self, id: &str, head: &mut Head) -> Result<Run> {
        match self.read_records(id, head, 1)?.pop() {
            Some(Record { at, event: Event::RunStarted(start), .. }) => {
                Ok(Run::new(id.to_owned(), self.definition(&start.digest)?, *start, at))
            }
            _ => Err(damaged(id, Fault::Missing(0))),
        }
    }

    fn read_records(&self, run: &str, head: &mut Head, end: u64) -> Result<Vec<Record>> {
        let rows = self.store.rows(run, head.length..end)?;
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
