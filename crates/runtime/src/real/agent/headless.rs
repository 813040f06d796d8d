//! An agent step whose agent is a client such as Claude Code, which Troth starts and waits for.

use std::{fs::File, path::Path};

use troth_agent::{Ending, Harness, Proxy, Task, Work};
use troth_gate::effect::{Setting, halted};
use troth_machine::{AgentReport, Conversation, FailureKind, Outcome, Run};
use troth_plan::{AgentTask, Map, Value};
use troth_sys::{host, process::Program};

use super::{brief, launcher::Launcher, meter::Meter, step_tools::StepTools, transcripts};
use crate::{Error, Result, random_id};

pub(super) fn run(
    launcher: &Launcher<'_>,
    harness: &'static dyn Harness,
    step: &AgentTask,
) -> Result<Outcome> {
    let (tools, at) = (launcher.tools, launcher.tools.at);
    let own_context = || format!("{}/{}", at.site, at.inspect(|run| run.failures(at.site)));
    let conversation =
        format!("{}: {}", tools.agent, step.conversation.clone().unwrap_or_else(own_context));
    // Two processes that resumed one context at once would each miss what the other said.
    let floor = at.turn.conversations.lock().entry(conversation.clone()).or_default().clone();
    let _speaking = floor.lock();

    let earlier =
        at.inspect(|run| run.conversations.get(&conversation).cloned().unwrap_or_default());
    let client = Client { launcher, harness, step, conversation: &conversation };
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
    step: &'a AgentTask,
    conversation: &'a str,
}

impl Client<'_> {
    /// How one process ended, or how the step ends without one.
    fn run(&self, earlier: &Conversation) -> Result<Result<Ending, Outcome>> {
        let (&Launcher { tools, agent, permit, .. }, step) = (self.launcher, self.step);
        let (used, allowance, dir, project) = tools.at.inspect(|run| {
            (
                run.usage_at(tools.at.site),
                run.allowance(),
                run.start.places.dir.clone(),
                run.definition.project.clone(),
            )
        });
        let ready = host::own_program()
            .map_err(|cause| Outcome::Stalled(format!("Troth's own program is gone ({cause}); start Troth again, then run `troth resume`")))
            .and_then(|troth| Ok((troth, self.launcher.program(&[])?)));
        let (troth, mut program) = match ready {
            Ok(ready) => ready,
            Err(outcome) => return Ok(Err(outcome)),
        };
        let waits = tools.at.inspect(Run::waits_out_trouble);
        let provider = (waits || project.budget.is_some())
            .then(|| self.harness.provider(&program, &agent.args))
            .flatten();
        let secret = random_id(26)?;
        let proxy =
            provider.map(|provider| Proxy::open(provider, &secret, &mut program)).transpose();
        let proxy =
            proxy.map_err(|cause| Error::Setup(format!("cannot open the model proxy: {cause}")))?;
        let task = Task {
            troth: &troth,
            model: permit.args().get("model").and_then(Value::as_str).or(agent.model.as_deref()),
            tools: step.harness_tools.as_deref(),
            extra_args: &agent.args,
            conversation: earlier.id.as_deref().map(|id| (id, earlier.usage)),
            cost_left: step.max_cost_usd.map(|most| most - used.cost_usd.unwrap_or_default()),
            shared_cost_left: allowance.cost_usd,
            tokens_left: step.max_tokens.map(|most| most.saturating_sub(used.tokens())),
            turns_left: step.max_turns.map(|most| most.saturating_sub(used.turns)),
            prices: &project.prices,
            stall: waits.then_some(agent.stall),
            proxy: proxy.as_ref(),
            writable: Path::new(&dir),
        };
        if [task.cost_left, allowance.cost_usd].into_iter().flatten().any(|left| left <= 0.0)
            || [task.turns_left, task.tokens_left, allowance.tokens].contains(&Some(0))
        {
            return Ok(Err(FailureKind::Limit
                .failure("the agent has no budget left under its `limits`")
                .into()));
        }
        self.harness.set_up(&mut program, &task);
        match self.launcher.confine(program) {
            Ok((program, confined)) => self.invoke(&task, &program, confined).map(Ok),
            Err(outcome) => Ok(Err(outcome)),
        }
    }

    fn invoke(&self, task: &Task<'_>, program: &Program, confined: bool) -> Result<Ending> {
        let Launcher { tools, agent, permit, setting, .. } = *self.launcher;
        let (at, meter) = (tools.at, Meter::new(tools, self.conversation));
        let prompt = at.inspect(|run| {
            brief::message(
                run,
                at.site,
                permit.args(),
                task.conversation.is_some(),
                at.call.continues,
            )
        });
        let (stream, bounds) = (transcripts::stream(tools)?, meter.bound(setting.bounds));
        let invoke = |mut file: File| {
            let setting = Setting { bounds: &bounds, ..setting };
            let work = troth_agent::invoke(
                permit,
                (self.harness, task, &meter),
                program,
                &prompt,
                setting,
                &mut file,
            )?;
            file.sync_all().map(|()| work)
        };
        let Work { conversation: session, usage, ending } =
            File::create(&stream).and_then(invoke).map_err(Error::io("write", &stream))?;

        let mut report = AgentReport {
            harness: agent.harness.to_string(),
            confined,
            conversation: self.conversation.to_owned(),
            usage,
            is_metered: true,
            ..AgentReport::default()
        };
        // A client that could not begin has left no context to resume, and no calls to audit.
        if !matches!(ending, Ending::Stalled(_) | Ending::Forgot) || usage.output_tokens > 0 {
            let own = session.as_deref().and_then(|id| self.harness.own_transcript(program, id));
            report = AgentReport { session, transcripts: transcripts::keep(tools, own)?, ..report };
        }
        tools.report(report)?;
        Ok(match ending {
            Ending::Halted(_) => meter.passed_limit().unwrap_or(ending),
            _ => ending,
        })
    }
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
