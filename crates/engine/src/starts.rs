//! Starting a workflow from its file, which applies its answered decisions first.

use std::path::Path;

use troth_analysis::Workflow;
use troth_plan::{Map, suggest};
use troth_runtime::{Origin, Started};

use crate::{
    Error, Observer, Result, Runtime,
    decisions::{self, Application, State},
};

/// Applies the workflow's answered decisions, and starts a run of what they leave.
pub fn prepare(
    runtime: &Runtime,
    file: &Path,
    inputs: impl FnOnce(&Workflow) -> Map,
    mut origin: Origin,
    observer: &dyn Observer,
) -> Result<Started> {
    let application = decide(runtime, file, observer)?;
    origin.decisions = application.notes();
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
    if let Some(reason) = application.block.clone() {
        started.block(reason)?;
    }
    Ok(started)
}

/// Applies them, and tells of any that is left.
pub(crate) fn decide(
    runtime: &Runtime,
    file: &Path,
    observer: &dyn Observer,
) -> Result<Application> {
    let application = decisions::apply_answered(runtime, file, observer)?;
    let unapplied =
        application.decisions.iter().filter(|each| each.state == State::Answered).count();
    if unapplied > 0 {
        observer.warn(&format!(
            "{} not applied; see `troth decision list`",
            suggest::count(unapplied, "answered decision")
        ));
    }
    Ok(application)
}
