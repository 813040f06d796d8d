//! An agent that the engine starts itself.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader, BufWriter, Write},
    path::{Path, PathBuf},
};

use serde_json::json;
use troth_drivers::{
    Setting, command, halted,
    harness::{
        self, Assignment, Ending, Stretch,
        link::{self, Link},
    },
};
use troth_gate::Permit;
use troth_lane::confine::Confinement;
use troth_machine::{AgentReport, Command, Failure, Outcome, StoredFile};
use troth_plan::{Agent, AgentTask, Harness, Map, Value};
use troth_sys::process::Program;

use super::{brief, desk::Desk, script};
use crate::{Error, Result, files, home, random_id};

/// Names the state folder that an agent must not act on as a person.
pub(crate) const HOME_VARIABLE: &str = "TROTH_STEP_HOME";

pub(super) fn run(desk: &Desk<'_, '_>, task: &AgentTask, permit: &Permit) -> Result<Outcome> {
    let project = desk.drive.inspect(|run| run.definition.project.clone());
    let Some(agent) = project.agents.get(desk.agent) else {
        return Ok(Failure::new(format!("there is no agent `{}`", desk.agent)).into());
    };
    let bounds = desk.at.setting.bounds.with_stop(desk.stop.clone());
    let setting = Setting { bounds: &bounds, ..desk.at.setting };
    let link = Link::open(random_id(52)?)
        .map_err(|cause| Error::Setup(format!("cannot open a socket for the agent: {cause}")))?;
    let launcher = Launcher { desk, agent, permit, setting, token: link.token().to_owned() };
    link.serve_during(desk, || match agent.harness {
        Harness::Command => script::run(&launcher),
        _ => launcher.run_harness(task),
    })
}

pub(super) struct Launcher<'a, 'e> {
    pub desk: &'a Desk<'a, 'e>,
    pub agent: &'a Agent,
    pub permit: &'a Permit,
    pub setting: Setting<'a>,
    token: String,
}

impl Launcher<'_, '_> {
    /// The agent's process and whether it is confined, or how the step ends without one.
    pub(super) fn process(&self, arguments: &[String]) -> Result<(Program, bool), Outcome> {
        let usual = [Assignment::program(self.agent.harness).to_owned()];
        let own = if self.agent.command.is_empty() { &usual[..] } else { &self.agent.command };
        let mut request: Map = self.permit.args().clone();
        request.insert("argv".into(), json!([own, arguments].concat()));
        let mut process = command::prepare(&request, self.setting)?;
        if process.find().is_none() {
            let program = process.name();
            let remedy = Assignment::how_to_install(self.agent.harness);
            return Err(Outcome::Stalled(format!(
                "the program `{program}` of agent `{}` is not installed; {remedy}, then run `troth resume`",
                self.desk.agent
            )));
        }
        process
            .env(link::VARIABLE, &self.token)
            .env(HOME_VARIABLE, self.desk.drive.engine.home.path());
        match (self.agent.confine != Some(false)).then(|| self.confinement().wrap(&process)) {
            Some(Ok(confined)) => Ok((confined, true)),
            Some(Err(cause)) if self.agent.confine == Some(true) => Err(Outcome::Stalled(format!(
                "agent `{}` has `confine: true`, and {cause}; then run `troth resume`",
                self.desk.agent
            ))),
            _ => Ok((process, false)),
        }
    }

    fn confinement(&self) -> Confinement {
        self.desk.drive.inspect(|run| {
            let (places, definition) = (&run.start.places, &run.definition);
            let policy = definition.project.permissions.policy.iter().map(|file| &file.name);
            let files = definition.sources.iter().map(|file| &file.path).chain(policy);
            let worktree =
                Path::new(&places.workdir).ancestors().find(|folder| folder.join(".git").exists());
            Confinement {
                hidden: self.desk.drive.engine.home.path().to_owned(),
                open: [Path::new(&places.dir), Path::new(&places.workdir)]
                    .into_iter()
                    .chain(worktree)
                    .map(Path::to_owned)
                    .collect(),
                read_only: files.map(|file| Path::new(&places.root).join(file)).collect(),
            }
        })
    }

    fn run_harness(&self, task: &AgentTask) -> Result<Outcome> {
        let Desk { drive, at, agent: name, .. } = *self.desk;
        let own_context = || format!("{}/{}", at.site, drive.inspect(|run| run.failures(at.site)));
        let conversation =
            format!("{name}: {}", task.conversation.clone().unwrap_or_else(own_context));
        // Two processes that resumed one context at once would each miss what the other said.
        let turn = drive.conversations.lock().entry(conversation.clone()).or_default().clone();
        let _turn = turn.lock();

        let (session, used, run_left, dir) = drive.inspect(|run| {
            (
                run.sessions.get(&conversation).cloned().unwrap_or_default(),
                run.usage_at(at.site),
                run.allowance().cost_usd,
                run.start.places.dir.clone(),
            )
        });
        let step_left = task.max_cost_usd.map(|most| most - used.cost_usd.unwrap_or_default());
        let troth = std::env::current_exe()
            .map_err(|cause| Error::Setup(format!("cannot find Troth's own program: {cause}")))?;
        let assignment = Assignment {
            harness: self.agent.harness,
            troth: &troth,
            model: self
                .permit
                .args()
                .get("model")
                .and_then(Value::as_str)
                .or(self.agent.model.as_deref()),
            tools: task.harness_tools.as_deref(),
            extra_args: &self.agent.args,
            session: session.id.as_deref().map(|id| (id, session.usage)),
            cost_left: step_left.into_iter().chain(run_left).reduce(f64::min),
            turns_left: task.max_turns.map(|most| most.saturating_sub(used.turns)),
            writable: Path::new(&dir),
        };
        if assignment.cost_left.is_some_and(|left| left <= 0.0) || assignment.turns_left == Some(0)
        {
            return Ok(Failure::new("the agent has no budget left under its `limits`").into());
        }
        if self.agent.harness == Harness::Codex && assignment.cost_left.is_some() {
            drive.attendant.warn("Codex does not report money, so `limits.cost_usd` cannot stop it; use `limits.turns` or `timeout`");
        }
        let (process, confined) = match self.process(&assignment.arguments()) {
            Ok(prepared) => prepared,
            Err(outcome) => return Ok(outcome),
        };
        let knows_task = at.call.continues && session.id.is_some();
        let prompt =
            drive.inspect(|run| brief::message(run, at.site, self.permit.args(), knows_task));
        let stream = self.transcript_path("stream")?;
        let work = || {
            let mut file = File::create(&stream)?;
            assignment
                .run(self.permit, &process, &prompt, self.setting, &mut file)
                .and_then(|stretch| file.sync_all().map(|()| stretch))
        };
        let Stretch { session, usage, ending } = work().map_err(Error::io("write", &stream))?;
        let mut transcripts = vec![self.stored(&stream)?];
        if let Some(rollout) = session
            .as_deref()
            .filter(|_| self.agent.harness == Harness::Codex)
            .and_then(|id| harness::rollout(&process, id))
        {
            transcripts.push(self.keep(&rollout)?);
        }
        // A harness that could not begin has left no context to resume, and no calls to audit.
        let has_begun = !matches!(ending, Ending::Stalled(_)) || usage.output_tokens > 0;
        transcripts.retain(|_| has_begun);
        let usage = if has_begun { usage } else { Default::default() };
        self.report(AgentReport {
            harness: self.agent.harness.to_string(),
            confined,
            conversation,
            session: session.filter(|_| has_begun),
            usage,
            transcripts,
        })?;
        let is_overspent = usage.cost_usd.zip(step_left).is_some_and(|(cost, left)| cost > left);
        self.conclude(if is_overspent { Ending::OutOfMoney } else { ending })
    }

    fn conclude(&self, ending: Ending) -> Result<Outcome> {
        let Desk { drive, at, .. } = *self.desk;
        Ok(match (ending, self.desk.conclusion()?) {
            (Ending::OutOfMoney, _) => {
                Failure::in_doubt("the agent was stopped by `limits.cost_usd`").into()
            }
            (_, Some(Outcome::Failed(failure))) => failure.into(),
            (Ending::Halted(halt), _) => halted("the agent", halt).into(),
            (Ending::Finished | Ending::OutOfTurns, Some(outcome))
            | (_, Some(outcome @ Outcome::Suspended { .. })) => outcome,
            (Ending::OutOfTurns, None) => {
                Failure::in_doubt("the agent was stopped by `limits.turns`").into()
            }
            (Ending::Stalled(remedy), _) => {
                Outcome::Stalled(format!("{remedy}, then run `troth resume`"))
            }
            (Ending::Failed(failure), _) => failure.into(),
            (Ending::Finished | Ending::Unknown, _) => {
                match drive.inspect(|run| run.check_returns(at.site, Map::new())) {
                    Ok(none) => Value::Object(none).into(),
                    Err(missing) => Failure::new(format!(
                        "the agent ended without its returns: {}",
                        self.desk.last_refusal().unwrap_or(missing)
                    ))
                    .into(),
                }
            }
        })
    }

    pub(super) fn report(&self, report: AgentReport) -> Result<()> {
        let command = Command::Report { site: self.desk.at.site.clone(), report };
        self.desk.drive.transact(|journal| journal.apply(&command))
    }

    fn transcript_path(&self, kind: &str) -> Result<PathBuf> {
        let Desk { drive, at, .. } = *self.desk;
        let folder = drive.inspect(|run| drive.engine.home.run_folder(&run.id)).join("transcripts");
        home::create_folder(&folder).map(|()| folder.join(format!("{}-{kind}.jsonl", at.seq)))
    }

    /// Copies a harness's own record of the session, with secrets masked.
    fn keep(&self, source: &Path) -> Result<StoredFile> {
        let path = self.transcript_path("rollout")?;
        let copy = || {
            let mut file = BufWriter::new(File::create(&path)?);
            for line in BufReader::new(fs::File::open(source)?).split(b'\n') {
                writeln!(file, "{}", self.setting.secrets.mask(&String::from_utf8_lossy(&line?)))?;
            }
            file.into_inner()?.sync_all()
        };
        copy().map_err(Error::io("write", &path))?;
        self.stored(&path)
    }

    fn stored(&self, path: &Path) -> Result<StoredFile> {
        let (engine, run) = (self.desk.drive.engine, self.desk.drive.inspect(|run| run.id.clone()));
        engine.share(
            &run,
            path,
            path.strip_prefix(engine.home.run_folder(&run)).unwrap_or(path),
        )?;
        let below = path.strip_prefix(engine.home.path()).unwrap_or(path);
        Ok(StoredFile { path: home::text(below), sha256: files::digest(path)? })
    }
}
