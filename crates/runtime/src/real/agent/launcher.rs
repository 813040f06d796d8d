//! Prepares the process of an agent that Troth starts itself: its link to the step, and its walls.

use std::path::Path;

use serde_json::json;
use troth_agent::link::{self, Link};
use troth_drivers::command;
use troth_gate::{Permit, effect::Setting};
use troth_machine::Outcome;
use troth_plan::{Agent, Map};
use troth_sandbox::Confinement;
use troth_sys::process::Program;

use super::step_tools::StepTools;
use crate::{Error, Result, home::STEP_HOME, random_id};

pub(super) struct Launcher<'a> {
    pub tools: &'a StepTools<'a>,
    pub agent: &'a Agent,
    pub permit: &'a Permit,
    pub setting: Setting<'a>,
    token: String,
}

impl Launcher<'_> {
    /// Serves the step's tools for as long as `work` takes.
    pub(super) fn with(
        tools: &StepTools<'_>,
        agent: &Agent,
        permit: &Permit,
        work: impl FnOnce(&Launcher<'_>) -> Result<Outcome>,
    ) -> Result<Outcome> {
        let bounds = tools.at.setting.bounds.with_stop(tools.stop.clone());
        let setting = Setting { bounds: &bounds, ..tools.at.setting };
        let link = Link::open(random_id(52)?).map_err(|cause| {
            Error::Setup(format!("cannot open a socket for the agent: {cause}"))
        })?;
        let launcher = Launcher { tools, agent, permit, setting, token: link.token().to_owned() };
        link.serve_during(tools, || work(&launcher))
    }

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
        let mut process = command::prepare(&request, self.setting)?;
        if process.find().is_none() {
            let (program, remedy) =
                (process.name(), client.map_or("install it", |client| client.how_to_install));
            return Err(Outcome::Stalled(format!(
                "the program `{program}` of agent `{name}` is not installed; {remedy}, then run `troth resume`"
            )));
        }
        process.env(link::VARIABLE, &self.token).env(STEP_HOME, self.tools.ledger().home.path());
        Ok(process)
    }

    /// The program inside its walls, and whether it has any.
    pub(super) fn confine(&self, process: Program) -> Result<(Program, bool), Outcome> {
        let name = self.tools.agent;
        match (self.agent.confine != Some(false)).then(|| self.confinement().wrap(&process)) {
            Some(Ok(confined)) => Ok((confined, true)),
            Some(Err(cause)) if self.agent.confine == Some(true) => Err(Outcome::Stalled(format!(
                "agent `{name}` has `confine: true`, and {cause}; then run `troth resume`"
            ))),
            _ => Ok((process, false)),
        }
    }

    fn confinement(&self) -> Confinement {
        self.tools.at.inspect(|run| {
            let (places, definition) = (&run.start.places, &run.definition);
            let policy = definition.project.permissions.policy.iter().map(|file| &file.name);
            let files = definition.sources.iter().map(|file| &file.path).chain(policy);
            let worktree =
                Path::new(&places.workdir).ancestors().find(|folder| folder.join(".git").exists());
            Confinement {
                hidden: self.tools.ledger().home.path().to_owned(),
                open: [Path::new(&places.dir), Path::new(&places.workdir)]
                    .into_iter()
                    .chain(worktree)
                    .map(Path::to_owned)
                    .collect(),
                read_only: files.map(|file| Path::new(&places.root).join(file)).collect(),
            }
        })
    }
}
