//! The outside world. Each driver needs a [`troth_gate::Permit`] to act.

mod bounds;
pub mod command;
pub mod harness;
pub mod http;
pub mod mcp;
pub mod process;

use std::path::Path;

use troth_gate::Secrets;
use troth_machine::Failure;
use troth_plan::{Map, expr::Entry};

pub use self::bounds::{Bounds, Halt, Stop};

/// Where an effect happens, and for how long it may.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub workdir: &'a Path,
    pub secrets: &'a Secrets,
    pub bounds: &'a Bounds,
    /// The same for every attempt at one effect, so that the other side can spot a repeat.
    pub idempotency_key: &'a str,
}

/// Fills a driver's request in with a call's arguments.
fn evaluate(request: &[Entry], args: &Map) -> Result<Map, Failure> {
    let part = |entry: &Entry| match entry.value.eval(args) {
        Ok(value) => Ok((entry.name.clone(), value.into_owned())),
        Err(error) => Err(Failure::new(format!("cannot make its `{}`: {error}", entry.name))),
    };
    request.iter().map(part).collect()
}
