//! Drives runs: commit what the machine says, start its effects, and bring their results back.

mod admit;
mod begin;
mod children;
mod effects;
mod facts;
mod flight;
mod inner;
mod people;
mod perform;
mod purse;
mod start;
mod turn;

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use troth_machine::{Command, Run, Status};
use troth_plan::RunId;
use troth_sys::{Bounds, Stop, host, process};

pub(crate) use self::{
    admit::{Launch, fill_defaults},
    inner::{Doer, Ruled},
    purse::{Empty, Payers},
    turn::Turn,
};
pub use self::{
    effects::{Drivers, Effects, driver},
    people::Reply,
    perform::Performing,
    start::{Origin, Started},
};
use crate::{
    Error, Journal, Ledger, Observer, Result,
    policy::Policies,
    slots::Capacity,
    waiting::{Children, Wait},
};

/// Clones share one ledger and one interrupt.
#[derive(Clone)]
pub struct Runtime {
    pub ledger: Ledger,
    /// Who starts runs and answers questions here.
    pub user: String,
    /// Stops every effect, and leaves every run resumable.
    pub interrupt: Stop,
    /// Lets effects finish, starts no more, and leaves every run resumable.
    pub drain: Stop,
    pub effects: Arc<dyn Effects>,
    pub capacity: Capacity,
    policies: Arc<Policies>,
    pub(crate) payers: Payers,
}

impl Runtime {
    pub fn new(ledger: Ledger, effects: Arc<dyn Effects>) -> Self {
        let (interrupt, drain, capacity, policies, payers) = Default::default();
        Self { ledger, user: host::user(), interrupt, drain, effects, capacity, policies, payers }
    }

    pub fn as_user(&self, user: &str) -> Self {
        Self { user: user.to_owned(), ..self.clone() }
    }

    /// Drives a new run until it ends, waits for a person or is interrupted.
    pub fn drive(&self, started: Started, observer: &dyn Observer) -> Result<Run> {
        let run = Turn::take(self, started, observer)?;
        if self.has_moved_on(&run)? { self.resume(&run.id, observer) } else { Ok(run) }
    }

    /// Drives a stored run, unless another process is driving it.
    pub fn resume(&self, id: &RunId, observer: &dyn Observer) -> Result<Run> {
        self.try_resume(id, observer)?.map_or_else(|| self.ledger.run(id), Ok)
    }

    /// The same, but of a run that another process drives it reads nothing, and gives `None`.
    pub fn try_resume(&self, id: &RunId, observer: &dyn Observer) -> Result<Option<Run>> {
        while let Some(lock) = self.ledger.try_lock(id)? {
            let mut started = Started::new(Journal::load(&self.ledger, id)?, lock);
            let journal = &mut started.journal;
            if journal.run().is_delegated() {
                return Ok(Some(started.journal.into_run()));
            }
            // Its time in a queue must not count toward its `limits.duration`.
            let has_clock = journal.run().definition.plan.limits.duration.is_some();
            if journal.run().status() == Status::Running
                && (has_clock || !journal.run().path.is_empty())
            {
                // The processes of a driver that was killed may still be in their grace period.
                let folder = occupied_folder(journal.run());
                process::wait_until_vacant(&folder).map_err(Error::io("lock", &folder))?;
                journal.transact(observer, |journal| {
                    journal.apply(&Command::Resume, self.effects.now())
                })?;
            }
            let run = Turn::take(self, started, observer)?;
            if !self.has_moved_on(&run)? {
                return Ok(Some(run));
            }
        }
        Ok(None)
    }

    /// Like `resume`, but outlasts another process that is driving the run.
    pub(crate) fn resume_or_wait(&self, id: &RunId, observer: &dyn Observer) -> Result<Run> {
        let attempt = || {
            let run = match self.try_resume(id, observer)? {
                None if self.ledger.entry(id)?.status == Status::Running => return Ok(None),
                run => run.map_or_else(|| self.ledger.run(id), Ok)?,
            };
            Ok(Some(run).filter(|run| run.status() != Status::Running))
        };
        self.ledger.wait_for(id, &self.until_stopped(), attempt)?.ok_or(Error::Interrupted)
    }

    pub(crate) fn until_stopped(&self) -> Bounds {
        Bounds::until(vec![self.interrupt.clone(), self.drain.clone()])
    }

    pub(crate) fn is_stopping(&self) -> bool {
        self.interrupt.is_requested() || self.drain.is_requested()
    }

    /// An answer that came while the lock was still held has nobody else to act on it.
    fn has_moved_on(&self, run: &Run) -> Result<bool> {
        Ok(run.status() == Status::Waiting
            && !self.is_stopping()
            && (self.ledger.entry(&run.id)?.head.length > run.length
                || (run.queued.is_none()
                    && Children::default().wait_of(&self.ledger, run)? == Wait::Over)))
    }
}

/// The folder around `run.dir`. On a worker it need not be in that worker's state folder.
pub(crate) fn occupied_folder(run: &Run) -> PathBuf {
    Path::new(&run.start.places.dir).with_file_name("")
}
