//! The outside world. Each driver needs a [`troth_gate::Permit`] to act.

mod captured;
pub mod command;
pub mod harness;
pub mod http;
pub mod mcp;

use std::{borrow::Cow, path::Path};

use parking_lot::Mutex;
use troth_gate::Secrets;
use troth_machine::Failure;
use troth_plan::{Map, duration, expr::Entry};
use troth_sys::{Bounds, Halt};

pub use self::captured::{Captured, Printed};

/// Where an effect happens, and for how long it may.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub workdir: &'a Path,
    pub is_in_worktree: bool,
    /// The run's own folder, which its processes occupy until they have ended.
    pub run_folder: Option<&'a Path>,
    pub secrets: &'a Secrets,
    pub bounds: &'a Bounds,
    /// The same for every attempt at one effect, so that the other side can spot a repeat.
    pub idempotency_key: &'a str,
    pub warnings: &'a Warnings,
}

/// What was changed on the way in.
#[derive(Default)]
pub struct Warnings(Mutex<Vec<String>>);

impl Warnings {
    pub fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock())
    }

    fn not_utf8(&self, subject: &str) {
        let warning =
            format!("{subject} has bytes that are not UTF-8, which are replaced with U+FFFD");
        let mut warnings = self.0.lock();
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    fn decode<'b>(&self, bytes: &'b [u8], subject: &str) -> Cow<'b, str> {
        let text = String::from_utf8_lossy(bytes);
        if matches!(text, Cow::Owned(_)) {
            self.not_utf8(subject);
        }
        text
    }
}

/// The failure of an effect that was ended early.
pub fn halted(subject: &str, halt: Halt) -> Failure {
    Failure::in_doubt(match halt {
        Halt::TimedOut(timeout) => format!("{subject} timed out after {}", duration::show(timeout)),
        Halt::Stopped => format!("{subject} was stopped"),
    })
}

/// Fills a driver's request in with a call's arguments.
fn evaluate(request: &[Entry], args: &Map) -> Result<Map, Failure> {
    let part = |entry: &Entry| match entry.value.eval(args) {
        Ok(value) => Ok((entry.name.clone(), value.into_owned())),
        Err(error) => Err(Failure::new(format!("cannot make its `{}`: {error}", entry.name))),
    };
    request.iter().map(part).collect()
}
