//! Whether a waiting run can go on, which turns on the child runs that it waits for.

use std::collections::{HashMap, hash_map::Entry};

use jiff::Timestamp;
use troth_machine::{Run, Status};
use troth_plan::RunId;

use crate::{Ledger, Reader, Result};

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

/// The time until then, or with no time for ever.
pub fn time_until(due: Option<Timestamp>) -> std::time::Duration {
    due.map_or(std::time::Duration::MAX, |due| {
        due.duration_since(Timestamp::now()).try_into().unwrap_or_default()
    })
}
