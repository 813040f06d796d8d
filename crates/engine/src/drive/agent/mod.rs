//! The `agent` step. The engine routes and the agent works: it sees its activity's contract, calls
//! its step's tools through the gate, and hands back its step's returns.

mod brief;
mod desk;
mod headless;
mod script;
pub(crate) mod tools;

use std::sync::{Arc, mpsc::Sender};

use troth_drivers::{
    halted,
    mcp::host::{ToolResult, ToolUse},
};
use troth_gate::Permit;
use troth_machine::Outcome;
use troth_plan::{AgentTask, Value};
use troth_sys::{Halt, wake};

use self::desk::Desk;
pub(crate) use self::{brief::answer as describe_answer, headless::HOME_VARIABLE};
use super::{Drive, perform::Performing};
use crate::Result;

/// An agent step, on offer to an agent that is already running.
pub struct Offer {
    pub(crate) id: String,
    pub(crate) run: String,
    pub(crate) brief: Value,
    pub(crate) requests: wake::Sender<(ToolUse, Sender<ToolResult>)>,
    /// Has no other owner once the step has ended.
    pub(crate) is_open: Arc<()>,
}

impl Drive<'_> {
    pub(super) fn agent_step(
        &self,
        task: &AgentTask,
        permit: &Permit,
        at: Performing<'_>,
    ) -> Result<Outcome> {
        let agent = permit.args().get("agent").and_then(Value::as_str).unwrap_or_default();
        let desk = Desk::new(self, at, agent);
        if self.attendant.takes_tasks() {
            self.hand_over(&desk, permit)
        } else {
            headless::run(&desk, task, permit)
        }
    }

    fn hand_over(&self, desk: &Desk<'_, '_>, permit: &Permit) -> Result<Outcome> {
        let (requests, incoming) = wake::channel();
        let is_open = Arc::new(());
        let (run, brief) =
            self.inspect(|run| (run.id.clone(), brief::task(run, desk.at.site, permit.args())));
        self.attendant.offer(Offer {
            id: format!("{run}/{}", desk.at.site),
            run,
            brief,
            requests,
            is_open: is_open.clone(),
        });
        loop {
            let (tool_use, reply): (ToolUse, Sender<_>) =
                match desk.at.setting.bounds.receive(&incoming) {
                    Ok(Some(request)) => request,
                    Ok(None) => {
                        return Ok(halted("the agent", Halt::Stopped).into());
                    }
                    Err(halt) => return Ok(halted("the agent", halt).into()),
                };
            let result = desk.handle(&tool_use);
            if let Some(outcome) = desk.conclusion()? {
                drop(is_open);
                _ = reply.send(result);
                return Ok(outcome);
            }
            _ = reply.send(result);
        }
    }
}
