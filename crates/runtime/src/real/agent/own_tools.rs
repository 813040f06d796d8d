//! Answers a sandboxed agent's questions about its own tools, and rules on its connections.

use std::{collections::HashSet, path::PathBuf, time::Duration};

use parking_lot::Mutex;
use serde_json::json;
use troth_agent::{Harness, OwnUse, Question, RULE};
use troth_mcp::host::{Tool, ToolResult, ToolUse, Tools};
use troth_plan::AgentTask;
use troth_sandbox::{Act, Enclosure, Objection};
use troth_sys::{Stop, wake::Waiter};

use super::{step_tools::StepTools, tools};
use crate::{
    Error,
    drive::{Doer, Ruled},
};

const CHECK_IN_WITHIN: Duration = Duration::from_secs(5);
/// An agent that has been told to end its turn is stopped after this many more tries.
const TRIES_WHILE_WAITING: usize = 5;

/// For one process.
pub(super) struct OwnTools<'a> {
    tools: &'a StepTools<'a>,
    task: &'a AgentTask,
    enclosure: &'a Enclosure,
    /// A `command` agent has none, and asks nothing.
    harness: Option<&'a dyn Harness>,
    cwd: PathBuf,
    checked_in: Stop,
    allowed: Mutex<HashSet<String>>,
    tries: Mutex<usize>,
}

impl<'a> OwnTools<'a> {
    pub(super) fn new(
        tools: &'a StepTools<'a>,
        task: &'a AgentTask,
        enclosure: &'a Enclosure,
        harness: Option<&'a dyn Harness>,
        cwd: PathBuf,
    ) -> Self {
        let (checked_in, allowed, tries) = Default::default();
        Self { tools, task, enclosure, harness, cwd, checked_in, allowed, tries }
    }

    pub(super) fn connect(&self, act: Act) -> Result<(), String> {
        self.admit(Doer::with(Some(self.tools.agent), "proxy"), &[act])
    }

    pub(super) fn barred(&self, what: &str) {
        let reason = format!(
            "the model proxy passes on only the model's own requests, and `{what}` is not among the step's `harness_tools`"
        );
        _ = self.admit(
            Doer::with(Some(self.tools.agent), "model proxy"),
            &[Act::tool(what).refused(Objection::from(reason))],
        );
    }

    pub(super) fn is_asking(&self) -> bool {
        let waiter = Waiter::on([self.checked_in.bell()]);
        if !self.checked_in.is_requested() {
            waiter.wait(CHECK_IN_WITHIN);
        }
        self.checked_in.is_requested()
    }

    pub(super) fn has_allowed(&self, id: Option<&str>, count: usize) -> bool {
        let allowed = self.allowed.lock();
        id.map_or(count <= allowed.len(), |id| allowed.contains(id))
    }

    fn rule(&self, own: &OwnUse) -> Result<(), String> {
        let mut acts = own.acts(&self.task.own_tools(), self.enclosure, &self.cwd);
        if self.tools.is_waiting() {
            let reason = self.tools.wait(None).to_string();
            acts = acts
                .into_iter()
                .take(1)
                .map(|act| act.refused(Objection::from(reason.clone())))
                .collect();
            let mut tries = self.tries.lock();
            *tries += 1;
            (*tries > TRIES_WHILE_WAITING).then(|| self.tools.stop.request());
        }
        let doer = Doer {
            agent: Some(self.tools.agent),
            tool: &own.tool,
            harness_id: Some(&own.id),
            line: own.line(),
        };
        self.admit(doer, &acts).inspect(|()| _ = self.allowed.lock().insert(own.id.clone()))
    }

    fn admit(&self, doer: Doer<'_>, acts: &[Act]) -> Result<(), String> {
        let at = self.tools.at;
        match Error::catching(|| at.turn.admit_acts(at.site, doer, acts)) {
            Ok(Ruled::Allowed) => Ok(()),
            Ok(Ruled::Denied(reason)) => Err(reason),
            Ok(Ruled::Asked) => Err(self.tools.wait(None).to_string()),
            Err(error @ (Error::Refused(_) | Error::Unstorable(_))) => Err(error.to_string()),
            Err(fault) => {
                self.tools.abort(fault);
                Err("Troth cannot go on with this step. Stop now.".to_owned())
            }
        }
    }
}

impl Tools for &OwnTools<'_> {
    fn instructions(&self) -> &str {
        self.tools.instructions()
    }

    fn list(&self) -> Vec<Tool> {
        let rule = self
            .harness
            .map(|_| tools::tool(RULE, "For the client itself. Do not call it.", &[], json!({})));
        self.tools.list().into_iter().chain(rule).collect()
    }

    fn waits_its_turn(&self, tool: &str) -> bool {
        self.tools.waits_its_turn(tool)
    }

    fn call(&self, tool_use: &ToolUse) -> ToolResult {
        let Some(harness) = self.harness.filter(|_| tool_use.name == RULE) else {
            return self.tools.handle(tool_use);
        };
        harness.answer(match harness.read_question(&tool_use.args) {
            Question::CheckIn => {
                self.checked_in.request();
                Ok(())
            }
            Question::OfTroth => Ok(()),
            Question::Use(own) => self.rule(&own),
        })
    }
}
