//! An attached session on a thread of its own, for clients that come and go over a network.

use std::{
    path::PathBuf,
    sync::mpsc::{self, Sender},
    thread::{self, JoinHandle},
};

use troth_engine::Engine;
use troth_mcp::host::{Tool, ToolResult, ToolUse, Tools};

use super::{INSTRUCTIONS, all_tools, with_tools};

/// The session ends once every clone is dropped and the engine is interrupted.
#[derive(Clone)]
pub struct Attachment {
    requests: Sender<(ToolUse, Sender<ToolResult>)>,
    /// Whether a form that the client says was filled in counts as the person's answer.
    pub may_answer: bool,
}

pub fn attach(engine: Engine, paths: Vec<PathBuf>) -> (Attachment, JoinHandle<()>) {
    let (requests, incoming) = mpsc::channel::<(ToolUse, Sender<ToolResult>)>();
    let serve = move || {
        with_tools(&engine, &paths, |tools| {
            incoming.iter().for_each(|(tool_use, reply)| _ = reply.send(tools.call(&tool_use)));
        });
    };
    (Attachment { requests, may_answer: false }, thread::spawn(serve))
}

impl Tools for Attachment {
    fn instructions(&self) -> &str {
        INSTRUCTIONS
    }

    fn list(&self) -> Vec<Tool> {
        all_tools()
    }

    fn call(&mut self, tool_use: &ToolUse) -> ToolResult {
        let (reply, result) = mpsc::channel();
        let tool_use = if self.may_answer {
            tool_use.clone()
        } else {
            ToolUse { can_elicit: false, elicited: None, ..tool_use.clone() }
        };
        _ = self.requests.send((tool_use, reply));
        result.recv().unwrap_or_else(|_| ToolResult::Refused("the server is stopping".to_owned()))
    }
}
