//! An agent that is already running, in an editor, and takes steps as tasks.

use std::{
    sync::{Arc, Weak, mpsc},
    thread,
};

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
#[derive(Clone)]
pub struct Offer {
    pub id: String,
    pub run: RunId,
    pub brief: Value,
    requests: wake::Sender<Message>,
    step: Weak<()>,
}

enum Message {
    /// With a way back, since the step keeps no sender of its own: it must notice when the editor has gone.
    Call(Box<ToolUse>, mpsc::Sender<ToolResult>, wake::Sender<Message>),
    Ended(ToolResult, mpsc::Sender<ToolResult>),
}

impl Offer {
    pub fn is_open(&self) -> bool {
        self.step.strong_count() > 0
    }

    /// `None` where the step has ended.
    pub fn send(&self, tool_use: &ToolUse) -> Option<ToolResult> {
        let (reply, result) = mpsc::channel();
        self.requests.send(Message::Call(Box::new(tool_use.clone()), reply, self.requests.clone()));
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
    thread::scope(move |scope| {
        // Dropped before the calls are waited for, which could not otherwise report.
        let incoming = incoming;
        let (mut calls, mut outcome, mut held) = (0_usize, None, Vec::new());
        loop {
            match at
                .setting
                .bounds
                .receive(&incoming)
                .and_then(|message| message.ok_or(Halt::Stopped))
            {
                Ok(Message::Call(tool_use, reply, back)) if outcome.is_none() => {
                    calls += 1;
                    scope.spawn(move || back.send(Message::Ended(tools.handle(&tool_use), reply)));
                }
                Ok(Message::Call(..)) => {}
                Ok(Message::Ended(result, reply)) => {
                    calls -= 1;
                    outcome = tools.conclusion()?;
                    held.push((result, reply));
                }
                Err(halt) => return Ok(halted("the agent", halt).into()),
            }
            let ended = outcome.take_if(|_| calls == 0);
            if let Some(ended) = ended {
                // The agent must find the task closed once it has the reply.
                drop(step);
                held.into_iter().for_each(|(result, reply)| _ = reply.send(result));
                return Ok(ended);
            }
            if outcome.is_none() {
                held.drain(..).for_each(|(result, reply)| _ = reply.send(result));
            }
        }
    })
}
