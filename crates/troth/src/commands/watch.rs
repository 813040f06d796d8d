//! Staying with a run until it has ended, or needs someone who is not here.

use serde_json::json;
use troth_engine::{Engine, Result, direct::View, dispatch, work};
use troth_machine::{Caller, Run, Status, WaitKind, WaitingFor};
use troth_plan::{RunId, value};
use troth_runtime::{
    Started,
    report::{self, RunReport},
};

use crate::{
    console::{Console, Exit},
    progress::Progress,
    prompt, render,
};

/// How to follow a run while driving it.
#[derive(clap::Args)]
pub(super) struct Watch {
    /// Show no progress
    #[arg(short, long)]
    pub quiet: bool,
    /// Audit the run once it has ended
    #[arg(long)]
    audit: bool,
    /// Only record it, for a worker or `troth serve` to drive
    #[arg(long, conflicts_with = "audit")]
    detach: bool,
    /// It leaves a run that waits for a time.
    #[arg(skip)]
    pub is_in_haste: bool,
}

impl Watch {
    pub(super) fn start(
        &self,
        engine: &Engine,
        console: Console,
        started: Started,
        progress: Progress,
    ) -> Result<Exit> {
        if self.detach || engine.ledger().has_workers {
            return self.resume(engine, console, &engine.runtime.record(started, &progress)?);
        }
        let run = engine.runtime.drive(started, &progress)?;
        drop(progress);
        self.see_through(engine, console, run)
    }

    pub(super) fn resume(&self, engine: &Engine, console: Console, id: &RunId) -> Result<Exit> {
        let (progress, length) =
            (Progress::new(console, self.quiet), engine.ledger().entry(id)?.head.length);
        let run = if self.detach {
            engine.ledger().run(id)
        } else {
            dispatch::go_on(engine, id, &progress)
        }?;
        if self.detach && engine.is_for_workers(&run) {
            dispatch::hand_over(engine, &run, &progress)?;
        }
        drop(progress);
        // No event has told of a wait that was under way already.
        let wait = report::waiting_for(engine.ledger(), &run)?
            .filter(|wait| run.length == length && self.sleeps_through(wait));
        if let Some(wait) = wait.filter(|_| !self.quiet) {
            console.note(&format!("… the run {}", render::run::waiting(&wait)));
        }
        self.see_through(engine, console, run)
    }

    fn sleeps_through(&self, wait: &WaitingFor) -> bool {
        wait.kind != WaitKind::Signal && !self.is_in_haste && !self.detach
    }

    /// Asks a question where there is a terminal, or sleeps until a time. Says whether the run can go on.
    fn outlast_wait(
        &self,
        engine: &Engine,
        console: Console,
        run: &Run,
        report: &RunReport,
    ) -> Result<bool> {
        if let Some(question) = report.questions.first().filter(|_| prompt::is_available()) {
            return prompt::ask(engine, console, question);
        }
        if !report.waiting_for.as_ref().is_some_and(|wait| self.sleeps_through(wait)) {
            return Ok(false);
        }
        if !self.quiet {
            report
                .questions
                .iter()
                .for_each(|question| console.note(&render::run::question(question)));
        }
        dispatch::sleep_through(engine, run)
    }

    /// Goes on through its waits, then says how it stands.
    fn see_through(&self, engine: &Engine, console: Console, mut run: Run) -> Result<Exit> {
        let mut report = report::of(engine.ledger(), &run)?;
        while report.status == Status::Waiting
            && !self.detach
            && self.outlast_wait(engine, console, &run, &report)?
        {
            run = dispatch::go_on(engine, &run.id, &Progress::new(console, self.quiet))?;
            report = report::of(engine.ledger(), &run)?;
        }
        let mut document = value::into_map(json!(report));
        let changes =
            report.status.is_final().then(|| work::changes(engine.ledger(), &run)).flatten();
        document.insert("changes".into(), json!(changes));
        let mut text = render::run::outcome(&report, changes.as_ref());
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
