//! An agent step whose agent is a client such as Claude Code, which Troth starts and waits for.

use std::{
    fs::File,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
};

use troth_agent::{Ending, Harness, Inside, Prompt, Proxy, Quarters, Task, Work};
use troth_gate::effect::{Setting, halted};
use troth_machine::{AgentReport, Conversation, FailureKind, Outcome};
use troth_plan::{Map, Value, value};
use troth_sandbox::{Needs, OWN_PROGRAM, folders_for_commits};
use troth_sys::{
    host,
    process::{Address, Program},
};

use super::{
    brief,
    launcher::{Launcher, Surroundings},
    meter::Meter,
    step_tools::StepTools,
    transcripts::{self, Overheard},
};
use crate::{Error, Result, home, random_id, real::sandbox};

const LONGEST_REPLY: usize = 20_000;

pub(super) fn run(launcher: &Launcher<'_>, harness: &'static dyn Harness) -> Result<Outcome> {
    let (tools, at) = (launcher.tools, launcher.tools.at);
    let own_context = || format!("{}/{}", at.site, at.inspect(|run| run.failures(at.site)));
    let conversation = format!(
        "{}: {}",
        tools.agent,
        launcher.task.conversation.clone().unwrap_or_else(own_context)
    );
    // Two processes that resumed one context at once would each miss what the other said.
    let floor = at.turn.conversations.lock().entry(conversation.clone()).or_default().clone();
    let _speaking = floor.lock();

    let earlier =
        at.inspect(|run| run.conversations.get(&conversation).cloned().unwrap_or_default());
    let client = Client { launcher, harness, conversation: &conversation };
    let mut ending = client.run(&earlier)?;
    // One in which nothing was said is no loss.
    if ending == Ok(Ending::Forgot) && earlier.usage.tokens() == 0 {
        ending = client.run(&Conversation::default())?;
    }
    ending.map_or_else(Ok, |ending| conclude(tools, harness, ending))
}

struct Client<'a> {
    launcher: &'a Launcher<'a>,
    harness: &'static dyn Harness,

    conversation: &'a str,
}

struct Prepared<'a> {
    /// Where the client finds this program.
    troth: PathBuf,
    program: Program,
    around: Surroundings<'a>,
    proxy: Option<Proxy>,
}

impl Client<'_> {
    /// How one process ended, or how the step ends without one.
    fn run(&self, earlier: &Conversation) -> Result<Result<Ending, Outcome>> {
        let Launcher { tools, agent, permit, task: step, .. } = *self.launcher;
        let (used, allowance, places, project, waits) = tools.at.inspect(|run| {
            (
                run.usage_at(tools.at.site),
                run.allowance(),
                run.start.places.clone(),
                run.definition.project.clone(),
                run.waits_out_trouble(),
            )
        });
        let (own_tools, records) =
            (step.own_tools(), sandbox::conversations(&places.dir).join(agent.harness.to_string()));
        let quarters = self.launcher.sandbox.as_ref().map(|(_, layout)| Quarters {
            workdir: &layout.workdir,
            workspace: layout.worktree.as_ref().unwrap_or(&layout.workdir),
            records: &records,
            extra_args: &agent.args,
            tools: &own_tools,
        });
        quarters.iter().try_for_each(|_| home::create_folder(&records))?;
        let ready = match &quarters {
            Some(quarters) => self.prepare_inside(quarters),
            None => self.prepare_outside(waits || project.budget.is_some()),
        };
        let Prepared { troth, mut program, mut around, proxy } = match ready {
            Ok(ready) => ready,
            Err(outcome) => return Ok(Err(outcome)),
        };
        let git_folders = places
            .working_copy()
            .map(|copy| folders_for_commits(copy.path.as_ref()))
            .unwrap_or_default();
        let task = Task {
            troth: &troth,
            model: permit.args().get("model").and_then(Value::as_str).or(agent.model.as_deref()),
            tools: &own_tools,
            extra_args: &agent.args,
            conversation: earlier.id.as_deref().map(|id| (id, earlier.usage)),
            cost_left: step.max_cost_usd.map(|most| most - used.cost_usd.unwrap_or_default()),
            shared_cost_left: allowance.cost_usd,
            tokens_left: step.max_tokens.map(|most| most.saturating_sub(used.tokens())),
            turns_left: step.max_turns.map(|most| most.saturating_sub(used.turns)),
            prices: &project.prices,
            stall: waits.then_some(agent.stall),
            proxy: proxy.as_ref(),
            writable: Path::new(&places.dir),
            git_folders: &git_folders,
            quarters: quarters.as_ref(),
        };
        if [task.cost_left, allowance.cost_usd].into_iter().flatten().any(|left| left <= 0.0)
            || [task.turns_left, task.tokens_left, allowance.tokens].contains(&Some(0))
        {
            return Ok(Err(FailureKind::Limit
                .failure("the agent has no budget left under its `limits`")
                .into()));
        }
        self.harness.set_up(&mut program, &task);
        let input = self.harness.input(&mut program, &self.prompt(&task));
        match around.confine(program) {
            Ok(program) => self.invoke(&task, &program, &input, &around).map(Ok),
            Err(outcome) => Ok(Err(outcome)),
        }
    }

    fn prepare_outside(&self, wants_proxy: bool) -> Result<Prepared<'_>, Outcome> {
        let troth = host::own_program().map_err(|cause| {
            Outcome::Stalled(format!(
                "Troth's own program is gone ({cause}); start Troth again, then run `troth resume`"
            ))
        })?;
        let mut program = self.launcher.program(&[])?;
        let (around, _) = self.launcher.surround(&mut program, Needs::default())?;
        let provider = wants_proxy
            .then(|| self.harness.provider(&program, &self.launcher.agent.args))
            .flatten();
        let open = |provider| {
            Proxy::open(provider, &random_id(26).map_err(no_proxy)?, &mut program).map_err(no_proxy)
        };
        let proxy = provider.map(open).transpose()?;
        Ok(Prepared { troth, program, around, proxy })
    }

    fn prepare_inside(&self, quarters: &Quarters<'_>) -> Result<Prepared<'_>, Outcome> {
        let mut program = self.launcher.program(&[])?;
        let Inside { mut needs, variables, provider } = self
            .harness
            .move_in(&program, quarters)
            .map_err(|remedy| Outcome::Stalled(format!("{remedy}, then run `troth resume`")))?;
        needs.preparation.listeners.extend(
            provider.as_ref().map(|_| Address::Tcp(SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))),
        );
        let (around, mut listeners) = self.launcher.surround(&mut program, needs)?;
        variables.iter().for_each(|(name, value)| _ = program.env(name, value));
        let guard = |(provider, listener): (_, std::os::fd::OwnedFd)| {
            Proxy::guarding(listener.into(), provider, quarters.tools, &program)
        };
        let proxy = provider.zip(listeners.pop()).map(guard).transpose().map_err(no_proxy)?;
        Ok(Prepared { troth: OWN_PROGRAM.into(), program, around, proxy })
    }

    fn prompt(&self, task: &Task<'_>) -> Prompt {
        let (at, args) = (self.launcher.tools.at, self.launcher.permit.args());
        at.inspect(|run| {
            let text =
                brief::message(run, at.site, args, task.conversation.is_some(), at.call.continues);
            let mut written = run
                .step(at.site)
                .and_then(|step| step.effect())
                .into_iter()
                .flat_map(|effect| &effect.args);
            Prompt::new(
                text,
                written.find(|argument| argument.name == "prompt").map(|prompt| &prompt.value),
            )
        })
    }

    fn invoke(
        &self,
        task: &Task<'_>,
        program: &Program,
        input: &str,
        around: &Surroundings<'_>,
    ) -> Result<Ending> {
        let Launcher { tools, permit, setting, .. } = *self.launcher;
        let stream = transcripts::stream(tools)?;
        let work = around.serve_during(Some(self.harness), program, |own| {
            let meter = Meter::new(tools, own, self.conversation);
            let (mut file, bounds) =
                (Overheard(File::create(&stream)?, tools.at), meter.bound(setting.bounds));
            let setting = Setting { bounds: &bounds, ..setting };
            let work = troth_agent::invoke(
                permit,
                (self.harness, task, &meter),
                program,
                input,
                setting,
                &mut file,
            )?;
            file.0.sync_all().map(|()| (work, meter.passed_limit()))
        });
        let (Work { conversation: session, usage, reply, mut ending }, passed_limit) =
            work.map_err(Error::io("write", &stream))?;

        let has_login_inside = task.quarters.is_some() && task.proxy.is_none();
        let mut report = AgentReport {
            usage,
            reply: value::clip(reply.trim(), LONGEST_REPLY).into_owned(),
            is_metered: true,
            has_login_inside,
            ..around.report(self.conversation.to_owned())
        };
        // A client that could not begin has left no context to resume, and no calls to audit.
        if !matches!(ending, Ending::Stalled(_) | Ending::Forgot) || usage.output_tokens > 0 {
            let own = session
                .iter()
                .flat_map(|id| self.harness.own_transcripts(program, task, id))
                .collect();
            report = AgentReport { session, transcripts: transcripts::keep(tools, own)?, ..report };
        }
        tools.report(report)?;
        match &mut ending {
            Ending::Halted(_) => return Ok(passed_limit.unwrap_or(ending)),
            Ending::Unruled(reason) => tools.fail(FailureKind::Denied.in_doubt(reason.clone())),
            Ending::Failed(failure) => around.explain(failure),
            _ => {}
        }
        Ok(ending)
    }
}

fn no_proxy(cause: impl std::fmt::Display) -> Outcome {
    Outcome::Stalled(format!("cannot open the model proxy: {cause}; then run `troth resume`"))
}

fn conclude(tools: &StepTools<'_>, harness: &dyn Harness, ending: Ending) -> Result<Outcome> {
    let stopped_by = |key| {
        FailureKind::Limit.in_doubt(format!("the agent was stopped by `limits.{key}`")).into()
    };
    let stalled = |remedy| Outcome::Stalled(format!("{remedy}, then run `troth resume`"));
    // What its calls have settled stands, whatever the client did afterwards.
    if let Some(outcome) = tools.conclusion()? {
        return Ok(outcome);
    }
    Ok(match ending {
        Ending::OutOfMoney => stopped_by("cost_usd"),
        Ending::OutOfTokens => stopped_by("tokens"),
        Ending::OutOfTurns => stopped_by("turns"),
        Ending::Halted(halt) => halted("the agent", halt).into(),
        Ending::SetBack(setback) => Outcome::SetBack(setback),
        Ending::Stalled(remedy) => stalled(remedy),
        Ending::Forgot => stalled(format!(
            "`{}` has no record of the conversation that this step continues; restore its home folder, or go to the user and machine that began it",
            harness.client().program
        )),
        Ending::Failed(failure) => failure.into(),
        Ending::Unruled(reason) => FailureKind::Denied.in_doubt(reason).into(),
        Ending::Finished if let Some(news) = tools.news() => Outcome::SetBack(news),
        Ending::Finished => {
            match tools.at.inspect(|run| run.check_returns(tools.at.site, Map::new())) {
                Ok(none) => Value::Object(none).into(),
                Err(missing) => {
                    let cause = tools.last_refusal().unwrap_or(missing);
                    FailureKind::Agent
                        .failure(format!("the agent ended without its returns: {cause}"))
                        .into()
                }
            }
        }
    })
}
