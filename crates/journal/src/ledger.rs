//! The store, read as runs, and the state folder beside it.

use std::{collections::HashMap, ops::Range, sync::Arc, time::Duration};

use parking_lot::Mutex;
use troth_ledger::{Head, Lease, ONWARD, RunEntry, RunFilter, Store, chain::Fault};
use troth_load::Pinned;
use troth_machine::{Caller, Event, Record, Run, Start};
use troth_plan::{Definition, Digest, Language, RunId, digest::sha256};
use troth_sys::{Bounds, wake::Waiter};

use crate::{
    Error, Home, Records, Result,
    changes::{Changes, Watch},
    environment,
};

/// A lock whose holder has died tells nobody.
const LOOK_AT_LOCKS: Duration = Duration::from_millis(100);
const DEFINITIONS_KEPT: usize = 64;

/// Clones are one ledger.
#[derive(Clone)]
pub struct Ledger {
    pub home: Home,
    pub store: Arc<dyn Store>,
    /// A run that nobody here drives is then in a queue, and not interrupted.
    pub has_workers: bool,
    changes: Arc<Changes>,
    definitions: Arc<Mutex<HashMap<(Digest, Language), Definition>>>,
}

/// Released when it is dropped, which wakes whoever waits for that.
pub struct Lock {
    held: Option<troth_ledger::Lock>,
    name: String,
    changes: Arc<Changes>,
}

impl Lock {
    pub fn is_lost(&self) -> bool {
        self.lease().is_some_and(|lease| lease.is_lost())
    }

    pub fn lease(&self) -> Option<&Arc<Lease>> {
        self.held.as_ref()?.lease.as_ref()
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        self.held = None;
        self.changes.announce(&self.name);
    }
}

impl Ledger {
    /// The folder's own, whatever the environment says.
    pub fn open(home: Home) -> Result<Self> {
        Ok(Self::on(environment::own_store(&home)?, home))
    }

    pub fn from_environment() -> Result<Self> {
        let home = Home::from_environment()?;
        Ok(Self::on(environment::store(&home)?, home))
    }

    fn on(store: Arc<dyn Store>, home: Home) -> Self {
        Self {
            changes: Changes::of(&store),
            store,
            home,
            has_workers: false,
            definitions: Arc::default(),
        }
    }

    /// Says where the ledger is, if it answers and there is room to write.
    pub fn check(&self) -> Result<String> {
        self.home.check_room()?;
        Ok(self.store.ping().map(|()| self.store.place())?)
    }

    pub fn entry(&self, run: &RunId) -> Result<RunEntry> {
        self.store.run(run)?.ok_or_else(|| Error::not_found("run", run))
    }

    pub fn has(&self, run: &RunId) -> Result<bool> {
        Ok(self.store.run(run)?.is_some())
    }

    /// The first of these runs that came to start.
    pub fn first_of(&self, runs: &[RunId]) -> Result<Option<Run>> {
        for run in runs {
            if self.has(run)? {
                return self.run(run).map(Some);
            }
        }
        Ok(None)
    }

    /// Takes `last` for the newest run.
    pub fn resolve(&self, run: &str) -> Result<RunId> {
        if run != "last" {
            return Ok(run.into());
        }
        let newest = self.store.runs(&RunFilter { limit: Some(1), ..RunFilter::default() })?.pop();
        newest.map(|entry| entry.id).ok_or_else(|| Error::Usage("there are no runs yet".to_owned()))
    }

    /// The run as its first event leaves it, which costs the same however long it has grown.
    pub fn opening(&self, id: &RunId) -> Result<Run> {
        self.entry(id)?;
        self.opening_from(id, &mut Head::start(id))
    }

    /// The run itself, and then each run above it.
    pub fn lineage(&self, run: &RunId) -> Result<Vec<Run>> {
        let mut runs = vec![self.opening(run)?];
        while let Some(Caller::Parent { run: parent, .. }) =
            runs.last().map(|run| &run.start.caller)
        {
            runs.push(self.opening(parent)?);
        }
        Ok(runs)
    }

    pub fn topmost(&self, run: &RunId) -> Result<RunId> {
        Ok(self.lineage(run)?.pop().map_or_else(|| run.clone(), |top| top.id))
    }

    /// A run's events, each verified against the chain.
    pub fn records(&self, run: &RunId) -> Result<Vec<Record>> {
        self.stream(run)?.collect()
    }

    /// The same, one at a time.
    pub fn stream<'l>(&'l self, run: &'l RunId) -> Result<Records<'l>> {
        self.entry(run)?;
        Ok(Records::new(self, run, Head::start(run), ONWARD))
    }

    /// Some of them, verified against the event before.
    pub fn records_in(&self, run: &RunId, range: Range<u64>) -> Result<Vec<Record>> {
        let before = self.store.rows(run, range.start.saturating_sub(1)..range.start)?.pop();
        let head = before
            .map_or_else(|| Head::start(run), |row| Head { length: range.start, hash: row.hash });
        Records::new(self, run, head, range.end).collect()
    }

    pub fn pinned(&self, Start { digest, language, .. }: &Start) -> Result<Pinned> {
        let bytes = self.store.blob(digest)?.filter(|bytes| sha256(bytes) == *digest);
        let pinned = bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let pinned = pinned.ok_or_else(|| Error::not_found("intact pinned definition", digest))?;
        Ok(Pinned { language: *language, ..pinned })
    }

    pub fn definition(&self, start: &Start) -> Result<Definition> {
        let key = (start.digest.clone(), start.language);
        if let Some(known) = self.definitions.lock().get(&key) {
            return Ok(known.clone());
        }
        let definition = troth_load::pinned(self.pinned(start)?)?.definition;
        let mut kept = self.definitions.lock();
        if kept.len() >= DEFINITIONS_KEPT {
            kept.clear();
        }
        kept.insert(key, definition.clone());
        Ok(definition)
    }

    /// `None` while another holder has it. A run's lock has the run's id as its name.
    pub fn try_lock(&self, name: &str) -> Result<Option<Lock>> {
        let lock =
            |held| Lock { held: Some(held), name: name.to_owned(), changes: self.changes.clone() };
        Ok(self.store.try_lock(name)?.map(lock))
    }

    /// For changes to the run or the lock of this name, but for those that its own driver makes here.
    pub fn watch(&self, name: &str) -> Result<Watch> {
        self.changes.watch(name)
    }

    /// Asks `look` after each such change, until it finds something or `bounds` end the wait.
    pub fn wait_for<T>(
        &self,
        name: &str,
        bounds: &Bounds,
        mut look: impl FnMut() -> Result<Option<T>>,
    ) -> Result<Option<T>> {
        let watch = self.watch(name)?;
        let waiter = Waiter::on(bounds.bells().chain([watch.bell()]));
        loop {
            match look()? {
                None if bounds.check().is_ok() => {
                    waiter.wait(bounds.time_left().min(LOOK_AT_LOCKS))
                }
                found => return Ok(found),
            }
        }
    }

    pub fn announce(&self, name: &str) {
        self.changes.announce(name);
    }

    pub(crate) fn opening_from(&self, id: &RunId, head: &mut Head) -> Result<Run> {
        let mut first = Records::new(self, id, head.clone(), 1);
        let record = first.next().transpose()?;
        *head = first.head;
        match record {
            Some(Record { at, event: Event::RunStarted(start), .. }) => {
                Ok(Run::new(id.clone(), self.definition(&start)?, *start, at))
            }
            _ => Err(troth_ledger::Error::in_chain(id, Fault::Missing(0)).into()),
        }
    }
}
