//! Agent clients. A [`Harness`] is the only code that knows one client's flags and wording, so a new
//! client is one more module, and a line in [`harness`].

mod bill;
mod claude;
mod codex;
mod governed;
mod harness;
mod invoke;
pub mod link;
mod prompt;
mod proxy;
mod record;
mod rulings;
mod trouble;
mod watch;

use troth_plan::HarnessKind;

pub use self::{
    governed::{Governed, Inside, Quarters, Question, RULE},
    harness::{Client, Event, Harness, Parser, Provider, Reply, Task},
    invoke::{Ending, Step, Work, invoke},
    prompt::Prompt,
    proxy::Proxy,
    rulings::OwnUse,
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
