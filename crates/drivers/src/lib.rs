//! The outside world. Each driver needs a [`troth_gate::Permit`] to act.

pub mod command;
pub mod http;
pub mod links;
pub mod mcp;
mod relay;

use troth_machine::{Failure, FailureKind};
use troth_plan::{Map, expr::Entry};

/// Fills a driver's request in with a call's arguments.
fn evaluate(request: &[Entry], args: &Map) -> Result<Map, Failure> {
    let part =
        |entry: &Entry| match entry.value.eval(args) {
            Ok(value) => Ok((entry.name.clone(), value.into_owned())),
            Err(error) => Err(FailureKind::Evaluation
                .failure(format!("cannot make its `{}`: {error}", entry.name))),
        };
    request.iter().map(part).collect()
}
