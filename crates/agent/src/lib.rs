//! Agent clients. A [`Harness`] is the only code that knows one client's flags and wording, so a new
//! client is one more file, and a line in [`harness`].

mod bill;
mod claude;
mod codex;
mod harness;
mod invoke;
pub mod link;
mod proxy;
mod record;
mod trouble;
mod watch;

use troth_plan::HarnessKind;

pub use self::{
    harness::{Client, Event, Harness, Parser, Provider, Reply, Task},
    invoke::{Ending, Step, Work, invoke},
    proxy::Proxy,
    trouble::{Refusal, Trouble, TroubleKind},
};

/// `None` for an agent that is any command.
pub fn harness(kind: HarnessKind) -> Option<&'static dyn Harness> {
    match kind {
        HarnessKind::ClaudeCode => Some(&claude::ClaudeCode),
        HarnessKind::Codex => Some(&codex::Codex),
        HarnessKind::Command => None,
    }
}
