//! The `agent` step. Troth routes and the agent works: it sees its activity's contract, calls its
//! step's tools through the gate, and hands back its step's returns.

mod brief;
mod editor;
mod headless;
mod launcher;
mod meter;
mod own_tools;
mod script;
mod step_tools;
pub mod tools;
mod transcripts;

use troth_gate::{Permit, effect::Setting};
use troth_machine::{FailureKind, Outcome, Run, Setback};
use troth_plan::{AgentTask, Sandbox, Value};

pub use self::{
    brief::answer as describe_answer,
    editor::{Editor, Offer},
};
use self::{launcher::Launcher, step_tools::StepTools};
use super::sandbox;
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
        // An agent's own sandbox is for the client that Troth would start, and the editor's is another.
        let asked = |run: &Run| {
            run.step(at.site)?.effect()?.sandbox.clone().or(run.definition.plan.sandbox.clone())
        };
        if let Some(sandbox) = at.inspect(asked).filter(|sandbox| sandbox.name != Sandbox::NONE) {
            return Ok(Outcome::Stalled(format!(
                "the step asks for the sandbox `{}`, and an agent in an editor cannot be put in one; `troth resume` starts an agent that can",
                sandbox.name
            )));
        }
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
    let bounds = at.setting.bounds.with_stop(tools.stop.clone());
    let sandbox = at.inspect(|run| {
        Some((run.sandbox(at.site)?.clone(), sandbox::layout(run, ledger.home.path())))
    });
    let launcher = Launcher {
        tools: &tools,
        agent,
        task,
        permit,
        setting: Setting { bounds: &bounds, ..at.setting },
        sandbox,
    };
    let outcome = match troth_agent::harness(agent.harness) {
        Some(harness) => headless::run(&launcher, harness),
        None => script::run(&launcher),
    }?;
    if let Outcome::SetBack(setback) = &outcome {
        let reason = at.setting.secrets.mask(&setback.reason).into_owned();
        providers::remember(ledger, &root, &account, &Setback { reason, ..setback.clone() })?;
    }
    Ok(outcome)
}
