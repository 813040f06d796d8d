//! A run's child runs, as its driver sees to them.

use jiff::Timestamp;
use troth_machine::{Command, Run, Site, Status};
use troth_plan::RunId;

use super::Turn;
use crate::{
    Result,
    waiting::{Children, Wait},
};

/// What a driver knows of them.
#[derive(Default)]
pub(super) struct Watched {
    children: Children,
    suspended: Vec<(Site, RunId)>,
    /// The first deadline among their questions.
    pub due: Option<Timestamp>,
    are_ended: bool,
    is_ending: bool,
    are_forced: bool,
}

impl Watched {
    /// Wakes each step whose child run can go on, and passes a forced cancel down.
    pub(super) fn look(&mut self, turn: &Turn<'_>, has_news: bool) -> Result<Vec<Command>> {
        let (suspended, is_forced) = turn.inspect(|run| (run.suspended_calls(), run.is_forced));
        if is_forced && !std::mem::replace(&mut self.are_forced, true) {
            turn.cancel_children()?;
        }
        let mut wakes = Vec::new();
        if has_news || suspended != self.suspended || self.due.is_some_and(|due| due <= turn.now())
        {
            self.due = None;
            for (site, child) in &suspended {
                match self.children.wait_of_child(&turn.runtime.ledger, child)? {
                    Wait::Over => wakes.push(Command::Wake { site: site.clone() }),
                    Wait::Until(due) => self.due = self.due.into_iter().chain(due).min(),
                }
            }
        }
        self.suspended = suspended;
        Ok(wakes)
    }

    /// Once they have been seen to, a run that is waiting has nothing left but to wait.
    pub(super) fn need_ending(&mut self, status: Status) -> bool {
        self.is_ending = !std::mem::replace(&mut self.are_ended, true) || status != Status::Waiting;
        self.is_ending
    }

    /// The run stays open until the result of `end_children` is in, however soon they end.
    pub(super) fn are_being_ended(&mut self, arrived: &[Command]) -> bool {
        self.is_ending &= !arrived.iter().any(|each| matches!(each, Command::AwaitChildren { .. }));
        self.is_ending
    }
}

impl Turn<'_> {
    pub(super) fn live_children(&self, run: &Run) -> Result<Vec<RunId>> {
        let mut live = Vec::new();
        for child in &run.children {
            let entry = self.runtime.ledger.store.run(child)?;
            live.extend(entry.filter(|entry| !entry.status.is_final()).map(|entry| entry.id));
        }
        Ok(live)
    }

    /// Cancels the children that would outlive the run, and sees each through its `finally`.
    pub(super) fn end_children(&self) -> Result<Command> {
        let mut children = Vec::new();
        for child in self.cancel_children()? {
            match self.runtime.resume_or_wait(&child, self.observer)?.status() {
                Status::Running => return Err(crate::Error::Interrupted),
                Status::Waiting => children.push(child),
                _ => {}
            }
        }
        Ok(Command::AwaitChildren { children })
    }

    /// Gives those that had not ended.
    fn cancel_children(&self) -> Result<Vec<RunId>> {
        let (live, reason, is_forced) = self.inspect(|run| {
            (self.live_children(run), format!("its parent run {} ended", run.id), run.is_forced)
        });
        let live = live?;
        live.iter()
            .try_for_each(|child| self.runtime.cancel_if_live(child, reason.clone(), is_forced))?;
        Ok(live)
    }
}
