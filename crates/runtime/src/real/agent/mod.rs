//! The `agent` step. Troth routes and the agent works: it sees its activity's contract, calls its
//! step's tools through the gate, and hands back its step's returns.

mod brief;
mod editor;
mod headless;
mod launcher;
mod meter;
mod script;
mod step_tools;
pub mod tools;
mod transcripts;

use troth_gate::Permit;
use troth_machine::{FailureKind, Outcome, Setback};
use troth_plan::{AgentTask, Value};

pub use self::{
    brief::answer as describe_answer,
    editor::{Editor, Offer},
};
use self::{launcher::Launcher, step_tools::StepTools};
use crate::{Performing, Result, budget::ProjectBudget, providers};

pub(super) fn perform(
    editor: Option<&dyn Editor>,
    task: &AgentTask,
    permit: &Permit,
    at: Performing<'_>,
) -> Result<Outcome> {
    let name = permit.args().get("agent").and_then(Value::as_str).unwrap_or_default();
    let tools = StepTools::new(at, name);
    transcripts::salvage(&tools)?;
    if let Some(accepted) = tools.conclusion()? {
        return Ok(accepted);
    }
    if let Some(editor) = editor {
        return editor::hand_over(editor, &tools, permit);
    }
    let project = at.inspect(|run| run.definition.project.clone());
    let Some(agent) = project.agents.get(name) else {
        return Ok(FailureKind::Setup.failure(format!("there is no agent `{name}`")).into());
    };
    let (ledger, now) = (tools.ledger(), at.turn.now());
    let (root, budget, waits) = at.inspect(|run| {
        (run.start.places.root.clone(), ProjectBudget::of(run), run.waits_out_trouble())
    });
    // A limit may be one model's.
    let account = format!(
        "{name} {}",
        permit.args().get("model").and_then(Value::as_str).unwrap_or_default()
    );
    let limit = waits.then(|| providers::known_limit(ledger, &root, &account, now));
    let spent = budget.map(|budget| budget.setback(ledger, now));
    if let Some(setback) = limit.transpose()?.flatten().or(spent.transpose()?.flatten()) {
        return Ok(Outcome::SetBack(setback));
    }
    let outcome = Launcher::with(&tools, agent, permit, |launcher| {
        match troth_agent::harness(agent.harness) {
            Some(harness) => headless::run(launcher, harness, task),
            None => script::run(launcher),
        }
    })?;
    if let Outcome::SetBack(setback) = &outcome {
        let reason = at.setting.secrets.mask(&setback.reason).into_owned();
        providers::remember(ledger, &root, &account, &Setback { reason, ..setback.clone() })?;
    }
    Ok(outcome)
}
