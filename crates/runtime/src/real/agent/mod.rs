//! The `agent` step. Troth routes and the agent works: it sees its activity's contract, calls its
//! step's tools through the gate, and hands back its step's returns.

mod brief;
mod editor;
mod headless;
mod launcher;
mod script;
mod step_tools;
pub mod tools;

use troth_gate::Permit;
use troth_machine::{FailureKind, Outcome};
use troth_plan::{AgentTask, Value};

pub use self::{
    brief::answer as describe_answer,
    editor::{Editor, Offer},
};
use self::{launcher::Launcher, step_tools::StepTools};
use crate::{Performing, Result};

pub(super) fn perform(
    editor: Option<&dyn Editor>,
    task: &AgentTask,
    permit: &Permit,
    at: Performing<'_>,
) -> Result<Outcome> {
    let name = permit.args().get("agent").and_then(Value::as_str).unwrap_or_default();
    let tools = StepTools::new(at, name);
    if let Some(editor) = editor {
        return editor::hand_over(editor, &tools, permit);
    }
    let project = at.inspect(|run| run.definition.project.clone());
    let Some(agent) = project.agents.get(name) else {
        return Ok(FailureKind::Setup.failure(format!("there is no agent `{name}`")).into());
    };
    Launcher::with(&tools, agent, permit, |launcher| match troth_agent::harness(agent.harness) {
        Some(harness) => headless::run(launcher, harness, task),
        None => script::run(launcher),
    })
}
