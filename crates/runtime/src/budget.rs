//! What is kept of spending beside the runs' own records: each project's, and which costs are not known.

use std::collections::HashSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use troth_machine::{Run, Setback, SetbackKind, add_dollars, after};
use troth_plan::{Budget, RunId, duration};

use crate::{
    Ledger, Result,
    stored::{Storable, Stored, Which},
};

/// A budget's period is counted in this many parts, which bounds the document.
const PARTS: u32 = 200;

/// A stored format, by the project's folder.
#[derive(Default, Serialize, Deserialize)]
struct Outlay {
    /// When each part ends, and what was spent in it. Oldest first.
    parts: Vec<(Timestamp, f64)>,
}

impl Storable for Outlay {
    const KIND: &str = "outlay";
}

#[derive(Clone)]
pub(crate) struct ProjectBudget {
    root: String,
    budget: Budget,
}

impl ProjectBudget {
    pub(crate) fn of(run: &Run) -> Option<Self> {
        Some(Self { root: run.start.places.root.clone(), budget: run.definition.project.budget? })
    }

    pub(crate) fn charge(&self, ledger: &Ledger, cost: f64, now: Timestamp) -> Result<()> {
        let per = self.budget.per;
        Stored::update(ledger, &self.root, |Outlay { parts }| {
            parts.retain(|(end, _)| after(*end, per) > now);
            match parts.last_mut().filter(|(end, _)| *end >= now) {
                Some((_, spent)) => *spent = add_dollars(*spent, cost),
                None => parts.push((after(now, per / PARTS), cost)),
            }
            Ok(())
        })
    }

    /// The wait until enough of what was spent has left the period, if the budget is spent.
    pub(crate) fn setback(&self, ledger: &Ledger, now: Timestamp) -> Result<Option<Setback>> {
        let Budget { cost_usd, per } = self.budget;
        let parts = Stored::<Outlay>::find(ledger, &self.root)?.map(|outlay| outlay.value.parts);
        let mut spent = 0.0;
        let last_straw = parts.unwrap_or_default().into_iter().rfind(|(_, cost)| {
            spent = add_dollars(spent, *cost);
            spent >= cost_usd
        });
        Ok(last_straw.map(|(end, _)| after(end, per)).filter(|until| *until > now).map(|until| {
            Setback {
                kind: SetbackKind::Budget,
                reason: format!(
                    "the project's `budget` of ${cost_usd} for each {} is spent",
                    duration::show(per)
                ),
                until: Some(until),
            }
        }))
    }
}

/// A stored format, by run. Lists read no events, and the index has only a number.
#[derive(Serialize, Deserialize)]
struct UnknownCost {}

impl Storable for UnknownCost {
    const KIND: &str = "unknown-cost";
}

pub(crate) fn note_unknown_cost(ledger: &Ledger, run: &Run) -> Result<()> {
    if run.is_cost_known() {
        Ok(())
    } else {
        Stored::new(run.id.to_string(), UnknownCost {}).save_once(ledger)
    }
}

/// Those among `runs` whose cost is not known.
pub fn of_unknown_cost<'r>(
    ledger: &Ledger,
    runs: impl IntoIterator<Item = &'r RunId>,
) -> Result<HashSet<RunId>> {
    let keys = Vec::from_iter(runs.into_iter().map(RunId::as_str));
    Ok(Stored::<UnknownCost>::some(ledger, Which::Named(&keys))?
        .into_iter()
        .map(|each| each.key.into())
        .collect())
}

pub fn forget_unknown_cost(ledger: &Ledger, run: &RunId) -> Result<()> {
    Stored::new(run.to_string(), UnknownCost {}).remove(ledger)
}
