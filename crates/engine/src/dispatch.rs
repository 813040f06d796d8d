//! Runs that workers drive. A dispatch only says "look at this run", so it may be repeated or lost:
//! the ledger says what is to be done, and which runs nobody has been told of.

use std::{
    collections::HashMap,
    path::Path,
    thread,
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};
use troth_ledger::{Lock, RunEntry, RunFilter};
use troth_machine::{Caller, Run, Source, Status};

use crate::{Attendant, Engine, Error, Result, journal::Journal};

pub const DEFAULT_QUEUE: &str = "troth";
const FOLLOW_EVERY: Duration = Duration::from_millis(100);
/// In case the dispatcher has lost it.
const SEND_AGAIN_AFTER: Duration = Duration::from_secs(30);

/// How long a cancelled run's `finally` waits for the machine that has its files.
const WAIT_FOR_OWNER: SignedDuration = SignedDuration::from_mins(5);

pub trait Dispatcher: Send + Sync {
    fn dispatch(&self, ticket: &Ticket) -> Result<(), String>;
}

pub struct Ticket {
    pub run: String,
    pub queue: String,
    /// The same until a person answers or cancels, which is all that can wake a run early.
    pub key: String,
}

/// How a worker's turn at a run has ended.
pub enum Turn {
    Over,
    /// The run needs another after this long.
    AgainIn(Duration),
    /// Another process has the run, and may die.
    Busy,
}

/// Dispatches the runs that need a worker and may have been sent to none.
#[derive(Default)]
pub struct Sweeper {
    /// One sweeper at a time is enough.
    lock: Option<Lock>,
    /// By run and length.
    seen: HashMap<(String, u64), Instant>,
}

impl Engine {
    /// A run that an editor or `troth call` began stays on its machine.
    pub fn is_for_workers(&self, run: &Run) -> bool {
        self.dispatcher.is_some()
            && matches!(run.start.caller, Caller::Person | Caller::Schedule { .. })
    }

    /// Says whether a worker will hear of it now.
    pub fn hand_over(&self, run: &Run, attendant: &dyn Attendant) -> Result<bool> {
        let sent = self.dispatch(run)?;
        Ok(sent
            .inspect_err(|cause| {
                attendant.warn(&format!(
                    "run {} is recorded, and is dispatched once Temporal is back: {cause}",
                    run.id
                ))
            })
            .is_ok())
    }

    /// Has a stored run driven, here or by a worker, and stays with it until it rests.
    pub fn go_on(&self, id: &str, attendant: &dyn Attendant) -> Result<Run> {
        if self.dispatcher.is_none() {
            return self.resume(id, attendant);
        }
        let mut journal = Journal::load(self, id)?;
        if !self.is_for_workers(&journal.run) {
            return self.resume(id, attendant);
        }
        let is_at_rest = |run: &Run| Ok::<_, Error>(run.status().is_final() || self.is_stuck(run)?);
        if !is_at_rest(&journal.run)? && self.hand_over(&journal.run, attendant)? {
            while !is_at_rest(&journal.run)? && !self.interrupt.is_requested() {
                thread::sleep(FOLLOW_EVERY);
                journal.refresh(attendant)?;
            }
        }
        Ok(journal.run)
    }

    /// A worker's part. It refuses a run whose files are on another machine.
    pub fn take_turn(&self, id: &str, attendant: &dyn Attendant) -> Result<Turn> {
        let run = match self.run(id) {
            Err(Error::NotFound { what: "run", .. }) => return Ok(Turn::Over),
            run => run?,
        };
        let has_waited = Timestamp::now().duration_since(run.updated_at) > WAIT_FOR_OWNER;
        let may_end_anywhere = run.is_aborting()
            && (has_waited || run.is_forced || run.definition.plan.finally.is_none());
        if !may_end_anywhere {
            self.check_folders(&run)?;
        }
        self.fetch(id)?;

        let run = self.resume(id, attendant)?;
        Ok(match run.status() {
            Status::Running if self.drain.is_requested() => Turn::AgainIn(Duration::ZERO),
            Status::Running => Turn::Busy,
            _ => self.next_due(&run)?.map_or(Turn::Over, |due| {
                Turn::AgainIn(due.duration_since(Timestamp::now()).try_into().unwrap_or_default())
            }),
        })
    }

    /// The runs that nobody drives and that are running, have something due, or are owed a notice.
    pub(crate) fn unattended(&self, is_known: impl Fn(&RunEntry) -> bool) -> Result<Vec<RunEntry>> {
        let with = |status, due_by| {
            self.store.runs(&RunFilter {
                status: Some(status),
                due_by,
                includes_unlisted: true,
                ..RunFilter::default()
            })
        };
        let mut found = Vec::new();
        for entry in with(Status::Running, None)?
            .into_iter()
            .rev()
            .chain(with(Status::Waiting, Some(Timestamp::now()))?)
            .chain(self.owed_notices()?)
        {
            if !is_known(&entry) && !self.store.is_locked(&entry.id)? {
                found.push(entry);
            }
        }
        Ok(found)
    }

    fn check_folders(&self, run: &Run) -> Result<()> {
        if run.status().is_final() {
            return Ok(());
        }
        let places = &run.start.places;
        let workdir = places
            .worktree
            .as_ref()
            .filter(|_| run.path.is_empty())
            .map_or(&places.workdir, |worktree| &worktree.repository);
        if let Some(folder) =
            [&places.root, workdir].into_iter().find(|folder| !Path::new(folder).is_dir())
        {
            return Err(Error::Setup(format!("it works in `{folder}`, which this machine lacks")));
        }
        for child in &run.children {
            if self.store.run(child)?.is_some_and(|entry| !entry.status.is_final()) {
                self.check_folders(&self.run(child)?)?;
            }
        }
        Ok(())
    }

    fn dispatch(&self, run: &Run) -> Result<Result<(), String>> {
        let mut latest = run.started_at;
        for each in self.awaited(run)?.iter().chain([run]) {
            let by_people = self
                .records(&each.id)?
                .into_iter()
                .filter(|record| record.source == Source::Person);
            latest = by_people.map(|record| record.at).fold(latest, Timestamp::max);
        }
        let ticket = Ticket {
            run: run.id.clone(),
            queue: run.definition.plan.queue.clone().unwrap_or_else(|| DEFAULT_QUEUE.to_owned()),
            key: format!("{}@{latest}", run.id),
        };
        Ok(self.dispatcher.as_ref().map_or(Ok(()), |dispatcher| dispatcher.dispatch(&ticket)))
    }

    fn next_due(&self, run: &Run) -> Result<Option<Timestamp>> {
        Ok(self.awaited(run)?.iter().chain([run]).filter_map(Run::wake_at).min())
    }

    /// The child runs that a run waits for, and theirs.
    fn awaited(&self, run: &Run) -> Result<Vec<Run>> {
        let mut all = Vec::new();
        for child in run.awaited_children() {
            let child = self.run(&child)?;
            all.extend(self.awaited(&child)?);
            all.push(child);
        }
        Ok(all)
    }
}

impl Sweeper {
    pub fn sweep(&mut self, engine: &Engine, attendant: &dyn Attendant) -> Result<()> {
        // A sweeper that fails drops the lock, so that one which can reach Temporal takes over.
        let held = self.lock.take().filter(|lock| !lock.is_lost());
        let Some(lock) =
            held.map_or_else(|| engine.store.try_lock("the sweep"), |lock| Ok(Some(lock)))?
        else {
            return Ok(());
        };
        self.seen.retain(|_, at| at.elapsed() < SEND_AGAIN_AFTER);
        let key = |entry: &RunEntry| (entry.id.clone(), entry.head.length);
        for entry in engine.unattended(|entry| self.seen.contains_key(&key(entry)))? {
            match engine.topmost(&entry.id).and_then(|top| engine.run(&top)) {
                _ if engine.drain.is_requested() => return Ok(()),
                Ok(top) if engine.is_for_workers(&top) => {
                    engine.dispatch(&top)?.map_err(Error::Setup)?
                }
                Ok(_) => {}
                Err(error) => {
                    attendant.warn(&format!("run {} cannot be dispatched: {error}", entry.id))
                }
            }
            self.seen.insert(key(&entry), Instant::now());
        }
        self.lock = Some(lock);
        Ok(())
    }
}
