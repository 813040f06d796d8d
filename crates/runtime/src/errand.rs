//! One call that Troth makes for itself. Like `troth call`, it is a run of one step, so it passes the gate.

use std::path::Path;

use troth_analysis::Workflow;
use troth_machine::{Caller, Status};
use troth_plan::{Map, RunId, Value};

use crate::{Error, Origin, Result, Runtime};

pub struct Errand<'a> {
    pub purpose: &'a str,
    /// An errand that has been made under it is not made again.
    pub id: RunId,
    pub root: &'a Path,
    pub capability: &'a str,
    pub args: Map,
}

impl Errand<'_> {
    /// The error inside is why the call gave no result.
    pub fn run(self, runtime: &Runtime) -> Result<Result<Value, String>> {
        let Self { purpose, id, root, capability, args } = self;
        let start = || {
            let origin = Origin {
                caller: Caller::Errand { purpose: purpose.to_owned() },
                id: Some(id.clone()),
                workdir: Some(root.to_owned()),
                ..Origin::default()
            };
            let (workflow, inputs) = Workflow::of_call(root, capability, args)?;
            runtime.drive(runtime.start(&workflow, inputs, origin)?, &())
        };
        let run = match if runtime.ledger.has(&id)? { runtime.resume(&id, &()) } else { start() } {
            Err(error @ (Error::Ledger(_) | Error::Interrupted)) => return Err(error),
            Err(error) => return Ok(Err(error.to_string())),
            Ok(run) => run,
        };
        match run.status() {
            Status::Completed => {
                let records = runtime.ledger.records(&id)?;
                Ok(Ok(records
                    .iter()
                    .rev()
                    .find_map(|record| record.event.trace()?.value.clone())
                    .unwrap_or_default()))
            }
            Status::Running => Err(Error::Interrupted),
            Status::Waiting => {
                let reason = "it would have to wait for a person".to_owned();
                runtime.abandon(&id, reason.clone()).map(|()| Err(reason))
            }
            Status::Failed | Status::Cancelled | Status::Blocked => {
                Ok(Err(run.error.unwrap_or_default()))
            }
        }
    }
}
