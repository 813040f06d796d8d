//! Starting a workflow from its file, which applies its answered decisions first.

use std::path::Path;

use troth_analysis::Workflow;
use troth_machine::DecisionNote;
use troth_plan::{Map, suggest};
use troth_runtime::{Origin, Started};

use crate::{
    Error, Observer, Result, Runtime,
    decisions::{self, Decision, State},
};

/// Applies the workflow's answered decisions, and starts a run of what they leave.
pub fn prepare(
    runtime: &Runtime,
    file: &Path,
    inputs: impl FnOnce(&Workflow) -> Map,
    mut origin: Origin,
    observer: &dyn Observer,
) -> Result<Started> {
    let application = decisions::apply_answered(runtime, file, false, observer)?;
    let note = |each: &Decision| DecisionNote {
        id: each.id.clone(),
        state: each.state.to_string(),
        outcome: each.outcome.clone().unwrap_or_default(),
    };
    origin.decisions = application.decisions.iter().map(note).collect();
    let unapplied =
        application.decisions.iter().filter(|each| each.state == State::Answered).count();
    if unapplied > 0 {
        observer.warn(&format!(
            "{} not applied; see `troth decision list`",
            suggest::count(unapplied, "answered decision")
        ));
    }
    // With no run to carry the news, it must be told here.
    let tell = |_: &Error| {
        application.decisions.iter().for_each(|each| {
            observer
                .warn(&format!("decision {} is {}, though no run has started", each.id, each.state))
        })
    };
    let mut started = Workflow::open(file)
        .map_err(Error::from)
        .and_then(|workflow| runtime.start(&workflow, inputs(&workflow), origin))
        .inspect_err(tell)?;
    if let Some(reason) = application.block {
        started.block(reason)?;
    }
    Ok(started)
}
