//! Whether a waiting run can go on, which turns on the child runs that it waits for.

use std::collections::{HashMap, hash_map::Entry};

use jiff::Timestamp;
use troth_machine::{Run, Status};
use troth_plan::RunId;

use crate::{Ledger, Reader, Result, slots};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Wait {
    Over,
    /// A person acts, a signal comes, or it is this time.
    Until(Option<Timestamp>),
}

/// The child runs that have been looked at, so that the next look reads only what is new.
#[derive(Default)]
pub struct Children(HashMap<RunId, Reader>);

impl Children {
    pub fn wait_of(&mut self, ledger: &Ledger, run: &Run) -> Result<Wait> {
        if run.queued.is_some() {
            return wait_for_slot(ledger, run);
        }
        self.combine(ledger, run.status(), run.wake_at(), run.awaited_children())
    }

    pub(crate) fn wait_of_child(&mut self, ledger: &Ledger, id: &RunId) -> Result<Wait> {
        if ledger.entry(id)?.status != Status::Waiting {
            self.0.remove(id);
            return Ok(Wait::Over);
        }
        let reader = match self.0.entry(id.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => unknown.insert(Reader::open(ledger, id)?),
        };
        reader.catch_up(ledger, |_, _| {})?;
        if reader.run.queued.is_some() {
            return wait_for_slot(ledger, &reader.run);
        }
        let (status, due, children) =
            (reader.run.status(), reader.run.wake_at(), reader.run.awaited_children());
        self.combine(ledger, status, due, children)
    }

    fn combine(
        &mut self,
        ledger: &Ledger,
        status: Status,
        mut due: Option<Timestamp>,
        children: Vec<RunId>,
    ) -> Result<Wait> {
        if status != Status::Waiting || due.is_some_and(|due| due <= Timestamp::now()) {
            return Ok(Wait::Over);
        }
        for child in &children {
            let Wait::Until(below) = self.wait_of_child(ledger, child)? else {
                return Ok(Wait::Over);
            };
            due = due.into_iter().chain(below).min();
        }
        Ok(Wait::Until(due))
    }
}

/// Nothing tells of a slot that has come free in another process.
fn wait_for_slot(ledger: &Ledger, run: &Run) -> Result<Wait> {
    const LOOK_EVERY: std::time::Duration = std::time::Duration::from_millis(200);
    // One that its server has no room for is that server's to take up.
    let is_next =
        run.definition.plan.concurrency.is_some() && slots::is_next(ledger, run, usize::MAX)?;
    Ok(if is_next {
        Wait::Over
    } else {
        Wait::Until(Some(troth_machine::after(Timestamp::now(), LOOK_EVERY)))
    })
}

/// The time until then, or with no time for ever.
pub fn time_until(due: Option<Timestamp>) -> std::time::Duration {
    due.map_or(std::time::Duration::MAX, |due| {
        due.duration_since(Timestamp::now()).try_into().unwrap_or_default()
    })
}
