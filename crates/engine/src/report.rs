//! Runs and questions as the outside sees them. The JSON keys here are a promise.

use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
pub use troth_ledger::RunFilter;
use troth_machine::{
    Caller, Deadline, DecisionNote, Offer, Question, QuestionKind, Record, Run, Status, Usage,
};
use troth_plan::{Map, value};

use crate::{
    Engine, Error, Result,
    decisions::{Decision, State},
};

#[derive(Clone, Debug, Serialize)]
pub struct RunReport {
    pub run: String,
    pub workflow: String,
    pub digest: String,
    pub status: Status,
    /// It is `running`, and no process is driving it.
    pub interrupted: bool,
    pub variables: Map,
    pub outputs: Map,
    pub error: Option<String>,
    pub warnings: Vec<String>,
    /// It is running its `finally`, which only a forced cancel ends.
    pub in_finally: bool,
    pub cost_usd: f64,
    pub questions: Vec<QuestionReport>,
    pub path: Vec<String>,
    pub started_at: Timestamp,
    pub duration_ms: u64,
    pub started_by: String,
    pub caller: Caller,
    pub spending: Vec<SpendingReport>,
    pub decisions: Vec<DecisionNote>,
    pub dir: String,
    /// While it exists.
    pub worktree: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SpendingReport {
    pub step: String,
    pub sessions: u64,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Clone, Debug, Serialize)]
pub struct QuestionReport {
    pub id: String,
    pub kind: QuestionKind,
    pub text: String,
    pub options: Vec<OptionReport>,
    pub workflow: String,
    pub run: Option<String>,
    pub step: Option<String>,
    pub roles: Vec<String>,
    pub deadline: Option<Deadline>,
    /// The call that is in question.
    pub capability: Option<String>,
    pub args: Option<Map>,
}

#[derive(Clone, Debug, Serialize, serde::Deserialize)]
pub struct OptionReport {
    pub id: String,
    pub label: String,
    pub note_required: bool,
    /// What choosing it would change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct RunSummary {
    pub run: String,
    pub workflow: String,
    pub digest: String,
    pub status: Status,
    pub interrupted: bool,
    pub started_at: Timestamp,
    pub duration_ms: u64,
    pub cost_usd: f64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Inbox {
    pub questions: Vec<QuestionReport>,
    /// How many decisions are answered and not applied.
    pub unapplied: usize,
}

/// Each event as one flat object.
pub fn events(records: &[Record]) -> Vec<Map> {
    let flatten = |(seq, record): (u64, &Record)| {
        let mut fields = value::into_map(
            json!({ "seq": seq, "at": record.at, "source": record.source, "principal": record.principal }),
        );
        fields.extend(value::into_map(json!(record.event)));
        // A whole result is reached only through its handle.
        fields.get_mut("trace").and_then(|trace| trace.as_object_mut()?.shift_remove("value"));
        fields
    };
    (0..).zip(records).map(flatten).collect()
}

impl QuestionReport {
    fn new(run: &str, workflow: &str, question: &Question) -> Self {
        let option = |Offer { id, label, needs_note, .. }: &Offer| OptionReport {
            id: id.clone(),
            label: label.clone(),
            note_required: *needs_note,
            preview: None,
        };
        let call = question.call.as_ref().filter(|_| question.kind != QuestionKind::Ask);
        Self {
            id: question.id.clone(),
            kind: question.kind,
            text: question.text.clone(),
            options: question.options.iter().map(option).collect(),
            workflow: workflow.to_owned(),
            run: Some(run.to_owned()),
            step: Some(question.site.label()),
            roles: question.roles.clone(),
            deadline: question.deadline.clone(),
            capability: call.map(|call| call.capability.clone()),
            args: call.map(|call| call.args.clone()),
        }
    }
}

impl Engine {
    pub fn report(&self, run: &str) -> Result<RunReport> {
        self.report_on(&self.run(run)?)
    }

    pub fn report_on(&self, run: &Run) -> Result<RunReport> {
        let spending = run.spending.iter().map(|(step, spent)| SpendingReport {
            step: step.clone(),
            sessions: spent.visits,
            usage: spent.usage,
        });
        let stalled = run
            .questions
            .iter()
            .find(|question| question.stalled)
            .map(|question| question.text.clone());
        let worktree = run.start.places.worktree.as_ref().map(|worktree| worktree.path.clone());
        Ok(RunReport {
            run: run.id.clone(),
            workflow: run.start.workflow.clone(),
            digest: run.start.digest.clone(),
            status: run.status(),
            interrupted: self.is_interrupted(&run.id, run.status(), run.length)?,
            variables: run.variables.clone(),
            outputs: run.outputs.clone(),
            error: run.error.clone().or(stalled),
            warnings: run.warnings.clone(),
            in_finally: run.is_in_finally && !run.status().is_final(),
            cost_usd: run.used.cost_usd,
            questions: self.open_questions(run)?,
            path: run.path.clone(),
            started_at: run.started_at,
            duration_ms: run.worked.as_millis() as u64,
            started_by: run.start.principal.name().to_owned(),
            caller: run.start.caller.clone(),
            spending: spending.collect(),
            decisions: run.start.decisions.clone(),
            dir: run.start.places.dir.clone(),
            worktree: worktree.filter(|path| Path::new(path).exists()),
        })
    }

    /// A run's questions, and those of the child runs that it waits for.
    pub(crate) fn open_questions(&self, run: &Run) -> Result<Vec<QuestionReport>> {
        let mut questions: Vec<_> = run
            .questions
            .iter()
            .map(|question| QuestionReport::new(&run.id, &run.start.workflow, question))
            .collect();
        for child in run.awaited_children() {
            questions.extend(self.open_questions(&self.run(&child)?)?);
        }
        Ok(questions)
    }

    pub fn runs(&self, filter: &RunFilter) -> Result<Vec<RunSummary>> {
        let summarise = |entry: troth_ledger::RunEntry| {
            Ok::<_, Error>(RunSummary {
                interrupted: self.is_interrupted(&entry.id, entry.status, entry.head.length)?,
                run: entry.id,
                workflow: entry.workflow,
                digest: entry.digest,
                status: entry.status,
                started_at: entry.started_at,
                duration_ms: entry.worked.as_millis() as u64,
                cost_usd: entry.cost_usd,
            })
        };
        self.store.runs(filter)?.into_iter().map(summarise).collect()
    }

    pub fn inbox(&self) -> Result<Inbox> {
        let open = self.store.questions()?;
        let of_runs =
            open.iter().map(|open| QuestionReport::new(&open.run, &open.workflow, &open.question));
        let questions = of_runs
            .chain(self.decisions(Some(State::Pending))?.iter().map(Decision::as_question))
            .collect();
        Ok(Inbox { questions, unapplied: self.decisions(Some(State::Answered))?.len() })
    }

    /// Changes whenever the run's report would, and costs no reading of its events.
    pub fn revision(&self, run: &str) -> Result<String> {
        let entry = self.entry(run)?;
        Ok(format!(
            "{}-{}",
            entry.head.length,
            self.is_interrupted(run, entry.status, entry.head.length)?
        ))
    }

    /// Takes `last` for the newest run.
    pub fn resolve(&self, run: &str) -> Result<String> {
        if run != "last" {
            return Ok(run.to_owned());
        }
        let newest = self.store.runs(&RunFilter { limit: Some(1), ..RunFilter::default() })?.pop();
        newest.map(|entry| entry.id).ok_or_else(|| Error::Usage("there are no runs yet".to_owned()))
    }

    /// A run that has only been recorded waits for a driver, and so does any where there are workers.
    fn is_interrupted(&self, run: &str, status: Status, length: u64) -> Result<bool> {
        Ok(status == Status::Running
            && length > 1
            && self.dispatcher.is_none()
            && !self.store.is_locked(run)?)
    }
}
