//! The commands that move a run: `run`, `resume`, `retry`, `answer`, `signal`, `tell` and `cancel`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use troth_analysis::{Examined, Workflow};
use troth_engine::{Error, Reply, Result, decisions::Decision, dispatch, retries, starts};
use troth_load::{Reader, Snapshot};
use troth_plan::{Map, QuestionId, Severity, Type, Value, json, value};
use troth_runtime::{Origin, report};

use super::{assignment, interruptible_engine, watch::Watch};
use crate::{
    console::{Console, Exit},
    progress::Progress,
    render,
};

#[derive(clap::Args)]
pub(crate) struct Start {
    workflow: PathBuf,
    /// An input. Anything but a string is written as JSON
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = assignment)]
    input: Vec<(String, String)>,
    /// A YAML or JSON file of inputs
    #[arg(long, value_name = "FILE")]
    inputs: Option<PathBuf>,
    #[command(flatten)]
    watch: Watch,
}

#[derive(clap::Args)]
pub(crate) struct Resume {
    /// A run's id, or `last`
    run: String,
    #[command(flatten)]
    watch: Watch,
}

#[derive(clap::Args)]
pub(crate) struct Answer {
    /// A question's id, or that of a run with one open question
    question: QuestionId,
    option: String,
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true,
        allow_hyphen_values = true
    )]
    note: String,
    /// With `done`: a value that the step in doubt would have written
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    #[command(flatten)]
    watch: Watch,
}

#[derive(clap::Args)]
pub(crate) struct Retry {
    /// A run's id, or `last`
    run: String,
    /// Go back to the latest start of this activity
    #[arg(long, value_name = "ACTIVITY")]
    from: Option<String>,
    /// Another value for a variable. Anything but a string is written as JSON
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    set: Vec<(String, String)>,
    /// Only say what it would do
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    watch: Watch,
}

#[derive(clap::Args)]
pub(crate) struct Signal {
    /// A run's id, or `last`
    run: String,
    name: String,
    /// What the step that waits gets as `result.value`
    #[arg(long, value_name = "JSON", value_parser = signal_value, allow_hyphen_values = true)]
    value: Option<Value>,
    #[command(flatten)]
    watch: Watch,
}

#[derive(clap::Args)]
pub(crate) struct Tell {
    /// A run's id, or `last`
    run: String,
    #[arg(allow_hyphen_values = true)]
    message: String,
}

#[derive(clap::Args)]
pub(crate) struct Cancel {
    /// A run's id, or `last`
    run: String,
    /// Do without `finally`, or cut it short, in child runs too
    #[arg(long)]
    force: bool,
}

impl Start {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let mut inputs = self.inputs.as_deref().map(read_inputs).transpose()?.unwrap_or_default();
        let typed = |workflow: &Workflow| {
            let notes = workflow
                .examined
                .findings
                .iter()
                .filter(|finding| finding.severity == Severity::Note);
            notes.for_each(|note| {
                console.note(&format!("note: {}", workflow.examined.describe(note)))
            });
            let ty = |name| {
                workflow.definition.plan.inputs.get(name).map_or(&Type::Any, |input| &input.ty)
            };
            inputs
                .extend(self.input.iter().map(|(name, text)| (name.clone(), ty(name).parse(text))));
            inputs
        };
        let (engine, progress) =
            (interruptible_engine()?, Progress::new(console, self.watch.quiet));
        let started =
            starts::prepare(&engine.runtime, &self.workflow, typed, Origin::default(), &progress)?;
        self.watch.start(&engine, console, started, progress)
    }
}

fn read_inputs(path: &Path) -> Result<Map> {
    let mut snapshot = Snapshot::live("");
    let (reader, root) = Reader::open(snapshot.read(&path.to_string_lossy())?);
    reader.entries((!root.is_null()).then_some(&root));
    match Examined::new(&snapshot, reader.take_findings()).first_error() {
        fault if fault.is_empty() => Ok(value::into_map(root.to_value())),
        fault => Err(Error::Usage(fault)),
    }
}

impl Resume {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let engine = interruptible_engine()?;
        let id = engine.ledger().topmost(&engine.ledger().resolve(&self.run)?)?;
        engine.runtime.retry_stalled(&id)?;
        self.watch.resume(&engine, console, &id)
    }
}

impl Answer {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let engine = interruptible_engine()?;
        let Self { question, option, note, set, watch } = self;
        let reply = Reply { question, option, note, set, ..Reply::default() };
        if Decision::is_id(&reply.question) {
            console.answer(
                &troth_engine::decisions::answer(engine.ledger(), &engine.runtime.user, &reply)?,
                render::decision::standing,
            )?;
            return Ok(Exit::Success);
        }
        watch.resume(&engine, console, &engine.runtime.answer(&reply)?)
    }
}

impl Retry {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let engine = interruptible_engine()?;
        let request = retries::Request {
            run: engine.ledger().resolve(&self.run)?,
            from: self.from,
            set: self.set,
        };
        if self.dry_run {
            console.answer(&retries::preview(engine.ledger(), &request)?, render::run::retry)?;
            return Ok(Exit::Success);
        }
        let progress = Progress::new(console, self.watch.quiet);
        let (started, preview) = retries::prepare(&engine.runtime, &request, &progress)?;
        if !self.watch.quiet {
            console.note(render::run::retry(&preview).trim_end());
        }
        self.watch.start(&engine, console, started, progress)
    }
}

impl Signal {
    pub(super) fn run(mut self, console: Console) -> Result<Exit> {
        let engine = interruptible_engine()?;
        let run = engine.ledger().resolve(&self.run)?;
        let top = engine.runtime.signal(&run, &self.name, self.value.unwrap_or_default())?;
        // Whatever sent it, such as a CI job, must not be held for hours.
        self.watch.is_in_haste = true;
        self.watch.resume(&engine, console, &top)
    }
}

impl Tell {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let runtime = super::acting_engine()?.runtime;
        let run = runtime.ledger.resolve(&self.run)?;
        let is_at_work = runtime.tell(&run, &self.message)?;
        let when = if is_at_work {
            "Its agent gets the message at its next turn."
        } else {
            "No agent is at work, so the run's next one gets the message."
        };
        console.answer(&serde_json::json!({ "run": run, "agent_at_work": is_at_work }), |_| {
            when.to_owned()
        })?;
        Ok(Exit::Success)
    }
}

fn signal_value(text: &str) -> Result<Value, String> {
    json::parse(text)
        .map_err(|error| format!("it is not JSON ({error}); a string needs its double quotes"))
}

impl Cancel {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        const PATIENCE: Duration = Duration::from_secs(10);
        let engine = interruptible_engine()?;
        let id = engine.ledger().resolve(&self.run)?;
        let run =
            dispatch::cancel(&engine, &id, self.force, PATIENCE, &Progress::new(console, false))?;
        console.answer(&report::of(engine.ledger(), &run)?, |report| {
            render::run::outcome(report, None)
        })?;
        Ok(if run.status().is_final() { Exit::Success } else { Exit::Unsettled })
    }
}
