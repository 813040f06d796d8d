//! An agent step whose agent is a client such as Claude Code, which Troth starts and waits for.

use std::{
    fs::File,
    io::{BufRead, BufReader, BufWriter, Write},
    path::{Path, PathBuf},
};

use troth_agent::{Ending, Harness, Task, Work};
use troth_gate::effect::halted;
use troth_machine::{AgentReport, FailureKind, Outcome, StoredFile, Usage};
use troth_plan::{AgentTask, Map, Value};
use troth_sys::host;

use super::{brief, launcher::Launcher, step_tools::StepTools};
use crate::{Error, Result, home, shared_files};

pub(super) fn run(
    launcher: &Launcher<'_>,
    harness: &dyn Harness,
    step: &AgentTask,
) -> Result<Outcome> {
    let Launcher { tools, agent, permit, setting, .. } = *launcher;
    let at = tools.at;
    let own_context = || format!("{}/{}", at.site, at.inspect(|run| run.failures(at.site)));
    let conversation =
        format!("{}: {}", tools.agent, step.conversation.clone().unwrap_or_else(own_context));
    // Two processes that resumed one context at once would each miss what the other said.
    let floor = at.turn.conversations.lock().entry(conversation.clone()).or_default().clone();
    let _speaking = floor.lock();

    let (earlier, used, run_left, dir) = at.inspect(|run| {
        let earlier = run.conversations.get(&conversation).cloned().unwrap_or_default();
        (earlier, run.usage_at(at.site), run.allowance().cost_usd, run.start.places.dir.clone())
    });
    let step_left = step.max_cost_usd.map(|most| most - used.cost_usd.unwrap_or_default());
    let troth = match host::own_program() {
        Ok(path) => path,
        Err(cause) => {
            return Ok(Outcome::Stalled(format!(
                "Troth's own program is gone ({cause}); start Troth again, then run `troth resume`"
            )));
        }
    };
    let task = Task {
        troth: &troth,
        model: permit.args().get("model").and_then(Value::as_str).or(agent.model.as_deref()),
        tools: step.harness_tools.as_deref(),
        extra_args: &agent.args,
        conversation: earlier.id.as_deref().map(|id| (id, earlier.usage)),
        cost_left: step_left.into_iter().chain(run_left).reduce(f64::min),
        turns_left: step.max_turns.map(|most| most.saturating_sub(used.turns)),
        writable: Path::new(&dir),
    };
    if task.cost_left.is_some_and(|left| left <= 0.0) || task.turns_left == Some(0) {
        return Ok(FailureKind::Limit
            .failure("the agent has no budget left under its `limits`")
            .into());
    }
    if !harness.client().reports_cost && task.cost_left.is_some() {
        at.turn.observer.warn(&format!("{} does not report money, so `limits.cost_usd` cannot stop it; use `limits.turns` or `timeout`", harness.client().title));
    }
    let (process, confined) = match launcher.process(&harness.arguments(&task)) {
        Ok(prepared) => prepared,
        Err(outcome) => return Ok(outcome),
    };
    let knows_task = at.call.continues && earlier.id.is_some();
    let prompt = at.inspect(|run| brief::message(run, at.site, permit.args(), knows_task));
    let stream = transcript_path(tools, "stream")?;
    let invoke = |mut file: File| {
        let work =
            troth_agent::invoke(permit, (harness, &task), &process, &prompt, setting, &mut file)?;
        file.sync_all().map(|()| work)
    };
    let Work { conversation: session, usage, ending } =
        File::create(&stream).and_then(invoke).map_err(Error::io("write", &stream))?;

    let mut report = AgentReport {
        harness: agent.harness.to_string(),
        confined,
        conversation,
        session: None,
        usage: Usage::default(),
        transcripts: Vec::new(),
    };
    // A client that could not begin has left no context to resume, and no calls to audit.
    if !matches!(ending, Ending::Stalled(_)) || usage.output_tokens > 0 {
        let own = session.as_deref().and_then(|id| harness.own_transcript(&process, id));
        let own = own.map(|source| copy_masked(tools, &source)).transpose()?;
        let transcripts = [stream]
            .into_iter()
            .chain(own)
            .map(|path| stored(tools, &path))
            .collect::<Result<_>>()?;
        report = AgentReport { session, usage, transcripts, ..report };
    }
    let is_overspent = report.usage.cost_usd.zip(step_left).is_some_and(|(cost, left)| cost > left);
    launcher.report(report)?;
    conclude(tools, if is_overspent { Ending::OutOfMoney } else { ending })
}

fn conclude(tools: &StepTools<'_>, ending: Ending) -> Result<Outcome> {
    Ok(match (ending, tools.conclusion()?) {
        (Ending::OutOfMoney, _) => {
            FailureKind::Limit.in_doubt("the agent was stopped by `limits.cost_usd`").into()
        }
        (_, Some(Outcome::Failed(failure))) => failure.into(),
        (Ending::Halted(halt), _) => halted("the agent", halt).into(),
        (Ending::Finished | Ending::OutOfTurns, Some(outcome))
        | (_, Some(outcome @ Outcome::Suspended { .. })) => outcome,
        (Ending::OutOfTurns, None) => {
            FailureKind::Limit.in_doubt("the agent was stopped by `limits.turns`").into()
        }
        (Ending::Stalled(remedy), _) => {
            Outcome::Stalled(format!("{remedy}, then run `troth resume`"))
        }
        (Ending::Failed(failure), _) => failure.into(),
        (Ending::Finished, None) => {
            match tools.at.inspect(|run| run.check_returns(tools.at.site, Map::new())) {
                Ok(none) => Value::Object(none).into(),
                Err(missing) => FailureKind::Agent
                    .failure(format!(
                        "the agent ended without its returns: {}",
                        tools.last_refusal().unwrap_or(missing)
                    ))
                    .into(),
            }
        }
    })
}

fn transcript_path(tools: &StepTools<'_>, kind: &str) -> Result<PathBuf> {
    let folder =
        tools.at.inspect(|run| tools.ledger().home.run_folder(&run.id)).join("transcripts");
    home::create_folder(&folder).map(|()| folder.join(format!("{}-{kind}.jsonl", tools.at.seq)))
}

/// Copies a client's own record of the conversation, with secrets masked.
fn copy_masked(tools: &StepTools<'_>, source: &Path) -> Result<PathBuf> {
    let (path, setting) = (transcript_path(tools, "rollout")?, tools.at.setting);
    let copy = || {
        let mut file = BufWriter::new(File::create(&path)?);
        for line in BufReader::new(File::open(source)?).split(b'\n') {
            writeln!(
                file,
                "{}",
                setting.secrets.mask(&setting.warnings.decode(&line?, "the agent's transcript"))
            )?;
        }
        file.into_inner()?.sync_all()
    };
    copy().map_err(Error::io("write", &path))?;
    Ok(path)
}

fn stored(tools: &StepTools<'_>, path: &Path) -> Result<StoredFile> {
    let (ledger, run) = (tools.ledger(), tools.at.inspect(|run| run.id.clone()));
    let below = |folder: &Path| path.strip_prefix(folder).unwrap_or(path);
    shared_files::share(ledger, &run, path, below(&ledger.home.run_folder(&run)))?;
    Ok(StoredFile {
        path: home::path_text(below(ledger.home.path())),
        sha256: home::digest_of(path)?,
    })
}
