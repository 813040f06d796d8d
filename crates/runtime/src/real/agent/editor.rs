//! An agent that is already running, in an editor, and takes steps as tasks.

use std::sync::{Arc, Weak, mpsc};

use troth_gate::{Permit, effect::halted};
use troth_machine::Outcome;
use troth_mcp::host::{ToolResult, ToolUse};
use troth_plan::{RunId, Value};
use troth_sys::{Halt, wake};

use super::{brief, step_tools::StepTools};
use crate::Result;

pub trait Editor: Send + Sync {
    fn offer(&self, offer: Offer);
}

/// An agent step that waits for its agent.
pub struct Offer {
    pub id: String,
    pub run: RunId,
    pub brief: Value,
    requests: wake::Sender<(ToolUse, mpsc::Sender<ToolResult>)>,
    step: Weak<()>,
}

impl Offer {
    pub fn is_open(&self) -> bool {
        self.step.strong_count() > 0
    }

    /// `None` where the step has ended.
    pub fn send(&self, tool_use: &ToolUse) -> Option<ToolResult> {
        let (reply, result) = mpsc::channel();
        self.requests.send((tool_use.clone(), reply));
        result.recv().ok()
    }
}

pub(super) fn hand_over(
    editor: &dyn Editor,
    tools: &StepTools<'_>,
    permit: &Permit,
) -> Result<Outcome> {
    let (at, step, (requests, incoming)) = (tools.at, Arc::new(()), wake::channel());
    let (run, brief) = at.inspect(|run| (run.id.clone(), brief::task(run, at.site, permit.args())));
    editor.offer(Offer {
        id: format!("{run}/{}", at.site),
        run,
        brief,
        requests,
        step: Arc::downgrade(&step),
    });
    loop {
        let (tool_use, reply) = match at
            .setting
            .bounds
            .receive(&incoming)
            .and_then(|request| request.ok_or(Halt::Stopped))
        {
            Ok(request) => request,
            Err(halt) => return Ok(halted("the agent", halt).into()),
        };
        let result = tools.handle(&tool_use);
        if let Some(outcome) = tools.conclusion()? {
            // The agent must find the task closed once it has the reply.
            drop(step);
            _ = reply.send(result);
            return Ok(outcome);
        }
        _ = reply.send(result);
    }
}
