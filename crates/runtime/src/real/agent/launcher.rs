//! Prepares the process of an agent that Troth starts itself: its link to the step, and its walls.

use std::{os::fd::OwnedFd, path::PathBuf};

use serde_json::json;
use troth_agent::{
    Harness,
    link::{self, Link},
};
use troth_drivers::command;
use troth_gate::{Permit, effect::Setting};
use troth_machine::{AgentReport, Failure, FailureKind, Outcome};
use troth_plan::{Agent, AgentTask, Map, Sandbox, own_tools::Grant};
use troth_sandbox::{Enclosure, Layout, Needs};
use troth_sys::{
    process::{Address, Program},
    socket,
};

use super::{own_tools::OwnTools, step_tools::StepTools};
use crate::{
    home::STEP_HOME,
    random_id,
    real::{confine, sandbox},
};

pub(super) struct Launcher<'a> {
    pub tools: &'a StepTools<'a>,
    pub agent: &'a Agent,
    pub task: &'a AgentTask,
    pub permit: &'a Permit,
    pub setting: Setting<'a>,
    pub sandbox: Option<(Sandbox, Layout)>,
}

/// What stands around one process.
pub(super) struct Surroundings<'a> {
    launcher: &'a Launcher<'a>,
    link: Link,
    enclosure: Option<Enclosure>,
    is_confined: bool,
}

impl Launcher<'_> {
    /// The agent's program, or how the step ends without one.
    pub(super) fn program(&self, arguments: &[String]) -> Result<Program, Outcome> {
        let (name, client) = (
            self.tools.agent,
            troth_agent::harness(self.agent.harness).map(|harness| harness.client()),
        );
        let usual = client
            .filter(|_| self.agent.command.is_empty())
            .map(|client| client.program.to_owned());
        let mut request: Map = self.permit.args().clone();
        request.insert(
            "argv".into(),
            json!([usual.as_slice(), &self.agent.command, arguments].concat()),
        );
        let process = command::prepare(&request, self.setting)?;
        if process.find().is_none() {
            let (program, remedy) =
                (process.name(), client.map_or("install it", |client| client.how_to_install));
            return Err(Outcome::Stalled(format!(
                "the program `{program}` of agent `{name}` is not installed; {remedy}, then run `troth resume`"
            )));
        }
        Ok(process)
    }

    /// Opens the link, and the sandbox if there is one. Also gives the listeners that `needs` asks for.
    pub(super) fn surround(
        &self,
        program: &mut Program,
        mut needs: Needs,
    ) -> Result<(Surroundings<'_>, Vec<OwnedFd>), Outcome> {
        let no_socket = |cause: String| {
            Outcome::Stalled(format!(
                "cannot open a socket for the agent ({cause}); run `troth resume`"
            ))
        };
        let token = random_id(52).map_err(|cause| no_socket(cause.to_string()))?;
        program.env(link::VARIABLE, &token).env(STEP_HOME, self.tools.ledger().home.path());
        confine::mark(program, self.tools.at);
        let (enclosure, mut listeners) = match &self.sandbox {
            None => (
                None,
                vec![
                    socket::listen(&link::address(&token))
                        .map_err(|cause| no_socket(cause.to_string()))?
                        .into(),
                ],
            ),
            Some((sandbox, layout)) => {
                // A `command` agent has no tools, unless the step says so.
                let has_tools = self.task.harness_tools.is_some()
                    || troth_agent::harness(self.agent.harness).is_some();
                needs.is_read_only = has_tools
                    && self.task.own_tools().into_iter().all(|tool| Grant::new(tool).only_reads());
                needs.programs.extend(
                    program.find().into_iter().chain(self.agent.command.iter().map(PathBuf::from)),
                );
                needs.preparation.listeners.push(Address::Named(link::address(&token)));
                let opened = Enclosure::open(sandbox, layout, needs);
                let (enclosure, listeners) =
                    opened.map_err(|cause| sandbox::cannot_start(sandbox, &cause))?;
                enclosure.admit(program).map_err(|cause| sandbox::cannot_start(sandbox, &cause))?;
                (Some(enclosure), listeners)
            }
        };
        let link = Link::new(
            token,
            listeners.pop().ok_or_else(|| no_socket("none came".to_owned()))?.into(),
        );
        Ok((
            Surroundings { launcher: self, link, is_confined: enclosure.is_some(), enclosure },
            listeners,
        ))
    }
}

impl Surroundings<'_> {
    /// The program as it is to be started, once it has all its arguments. With no sandbox it is still confined.
    pub(super) fn confine(&mut self, process: Program) -> Result<Program, Outcome> {
        let (launcher @ Launcher { agent, setting, .. }, name) =
            (self.launcher, self.launcher.tools.agent);
        if self.enclosure.is_some() || agent.confine == Some(false) {
            return Ok(process);
        }
        match confine::of(launcher.tools.at).wrap(&process) {
            Ok(confined) => {
                self.is_confined = true;
                Ok(confined)
            }
            Err(cause) if agent.confine == Some(true) => Err(Outcome::Stalled(format!(
                "agent `{name}` has `confine: true`, and {cause}; then run `troth resume`"
            ))),
            Err(cause) => {
                setting.warnings.add(format!(
                    "agent `{name}` ran unconfined, since {cause}. `confine: false` accepts that"
                ));
                Ok(process)
            }
        }
    }

    /// Serves the step's tools, and the sandbox's network, for as long as `work` takes.
    pub(super) fn serve_during<T>(
        &self,
        harness: Option<&dyn Harness>,
        program: &Program,
        work: impl FnOnce(Option<&OwnTools<'_>>) -> T,
    ) -> T {
        let Launcher { tools, task, .. } = *self.launcher;
        let Some(enclosure) = &self.enclosure else {
            return self.link.serve_during(tools, || work(None));
        };
        let own = OwnTools::new(tools, task, enclosure, harness, program.folder().to_owned());
        let done = self.link.serve_during(&own, || {
            enclosure.serve_during(&|act| own.connect(act), || work(Some(&own)))
        });
        enclosure
            .synchronise(self.launcher.setting.warnings)
            .unwrap_or_else(|cause| tools.fail(FailureKind::Denied.failure(cause)));
        done
    }

    pub(super) fn explain(&self, failure: &mut Failure) {
        self.enclosure.iter().for_each(|enclosure| sandbox::explain(enclosure, failure));
    }

    pub(super) fn report(&self, conversation: String) -> AgentReport {
        AgentReport {
            harness: self.launcher.agent.harness.to_string(),
            confined: self.is_confined,
            sandbox: self.launcher.sandbox.as_ref().map(|(sandbox, _)| sandbox.name.clone()),
            conversation,
            ..AgentReport::default()
        }
    }
}
