//! The commands that move a run: `run`, `resume`, `answer` and `cancel`.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use serde_json::json;
use troth_analysis::{Examined, Workflow};
use troth_engine::{
    Engine, Error, Reply, Result, decisions::Decision, direct::View, dispatch, starts,
};
use troth_load::{Reader, Snapshot};
use troth_machine::{Caller, Run, Status};
use troth_plan::{Map, QuestionId, RunId, Type, value};
use troth_runtime::{Origin, report};

use super::{assignment, interruptible_engine};
use crate::{
    console::{Console, Exit},
    progress::Progress,
    prompt, render,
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
pub(crate) struct Cancel {
    /// A run's id, or `last`
    run: String,
    /// Do without `finally`, or cut it short, in child runs too
    #[arg(long)]
    force: bool,
}

/// How to follow a run while driving it.
#[derive(clap::Args)]
struct Watch {
    /// Show no progress
    #[arg(short, long)]
    quiet: bool,
    /// Audit the run once it has ended
    #[arg(long)]
    audit: bool,
    /// Only record it, for a worker or `troth serve` to drive
    #[arg(long, conflicts_with = "audit")]
    detach: bool,
}

impl Start {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let mut inputs = self.inputs.as_deref().map(read_inputs).transpose()?.unwrap_or_default();
        let typed = |workflow: &Workflow| {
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
        if self.watch.detach || engine.ledger().has_workers {
            return self.watch.resume(
                &engine,
                console,
                &engine.runtime.record(started, &progress)?,
            );
        }
        let run = engine.runtime.drive(started, &progress)?;
        drop(progress);
        self.watch.see_through(&engine, console, run)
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

impl Cancel {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        const PATIENCE: Duration = Duration::from_secs(10);
        let engine = interruptible_engine()?;
        let id = engine.ledger().resolve(&self.run)?;
        let run =
            dispatch::cancel(&engine, &id, self.force, PATIENCE, &Progress::new(console, false))?;
        console.answer(&report::of(engine.ledger(), &run)?, render::run::outcome)?;
        Ok(if run.status().is_final() { Exit::Success } else { Exit::Unsettled })
    }
}

impl Watch {
    fn resume(&self, engine: &Engine, console: Console, id: &RunId) -> Result<Exit> {
        let progress = Progress::new(console, self.quiet);
        let run = if self.detach {
            engine.ledger().run(id)
        } else {
            dispatch::go_on(engine, id, &progress)
        }?;
        if self.detach && engine.is_for_workers(&run) {
            dispatch::hand_over(engine, &run, &progress)?;
        }
        drop(progress);
        self.see_through(engine, console, run)
    }

    /// Asks the run's questions where there is a terminal, then says how it stands.
    fn see_through(&self, engine: &Engine, console: Console, mut run: Run) -> Result<Exit> {
        let mut report = report::of(engine.ledger(), &run)?;
        while report.status == Status::Waiting
            && !self.detach
            && prompt::is_available()
            && let Some(question) = report.questions.first()
            && prompt::ask(engine, console, question)?
        {
            run = dispatch::go_on(engine, &run.id, &Progress::new(console, self.quiet))?;
            report = report::of(engine.ledger(), &run)?;
        }
        let mut document = value::into_map(json!(report));
        let mut text = render::run::outcome(&report);
        let mut exit = Exit::from(report.status);
        if matches!(run.start.caller, Caller::Direct { .. }) && run.status().is_final() {
            let action = troth_engine::direct::outcome_of_call(engine.ledger(), &run, View::Auto)?;
            text = render::action::result(&action);
            document.insert("call".into(), json!(action));
        }
        if self.audit && report.status.is_final() {
            let audit = troth_engine::audit::audit_run(engine.ledger(), &run.id, &[])?;
            text += &format!("\n{}", render::audit::text(&audit));
            exit = if exit == Exit::Success { super::audit::exit(&audit) } else { exit };
            document.insert("audit".into(), json!(audit));
        }
        console.answer(&document, |_| text)?;
        Ok(exit)
    }
}
