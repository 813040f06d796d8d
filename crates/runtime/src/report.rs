//! One run as the outside sees it. The JSON keys here are a promise.

use std::{path::Path, time::Duration};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use troth_gate::firewall::{self, View};
use troth_machine::{
    Call, Caller, Deadline, DecisionNote, Denial, Offer, Question, QuestionKind, Run, Status,
    Usage, WaitKind, WaitingFor,
};
use troth_plan::{Digest, EffectId, Map, QuestionId, RunId, Value};

use crate::{Ledger, Result};

const MOST_CHILDREN: usize = 1000;

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Run")]
pub struct RunReport {
    pub run: RunId,
    pub workflow: String,
    pub digest: Digest,
    pub status: Status,
    /// It is `running`, and no process is driving it.
    pub interrupted: bool,
    pub variables: Map,
    pub outputs: Map,
    pub error: Option<String>,
    pub warnings: Vec<String>,
    /// It is running its `finally`, which only a forced cancel ends.
    pub in_finally: bool,
    /// It has been cancelled, and has not ended yet.
    pub cancelling: bool,
    pub cost_usd: f64,
    /// Without this, `cost_usd` is only the part that is known.
    pub cost_known: bool,
    pub tokens: u64,
    /// Of its waits for anything but a person, the one that ends first.
    pub waiting_for: Option<WaitingFor>,
    pub retry_of: Option<RunId>,
    /// The command that takes up a run which has stopped short.
    pub continue_with: Option<String>,
    pub questions: Vec<QuestionReport>,
    pub path: Vec<String>,
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    pub duration_ms: u64,
    pub started_by: String,
    pub caller: Caller,
    pub spending: Vec<SpendingReport>,
    /// The first 100 of the `refused_count` calls that were denied.
    pub refused: Vec<RefusalReport>,
    pub refused_count: u64,
    pub decisions: Vec<DecisionNote>,
    pub dir: String,
    /// While it exists.
    pub worktree: Option<String>,
    pub branch: Option<String>,
    /// The latest closing message of any of its agents.
    pub reply: Option<String>,
    /// The first 1,000, oldest first.
    pub children: Vec<ChildReport>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Child")]
pub struct ChildReport {
    pub run: RunId,
    pub workflow: String,
    pub status: Status,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Refusal")]
pub struct RefusalReport {
    pub action: EffectId,
    pub step: String,
    pub capability: String,
    pub args: Value,
    pub reason: String,
    /// The line of `troth.yaml` that would allow it.
    pub remedy: Option<String>,
    #[serde(skip)]
    pub call: Call,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Spending")]
pub struct SpendingReport {
    pub step: String,
    pub sessions: u64,
    #[serde(flatten)]
    pub usage: Usage,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "Question")]
pub struct QuestionReport {
    pub id: QuestionId,
    pub kind: QuestionKind,
    pub text: String,
    pub options: Vec<OptionReport>,
    pub workflow: String,
    pub run: Option<RunId>,
    pub step: Option<String>,
    pub roles: Vec<String>,
    pub deadline: Option<Deadline>,
    /// The call that is in question.
    pub capability: Option<String>,
    pub args: Option<Map>,
}

#[derive(Clone, Debug, Serialize, serde::Deserialize, JsonSchema)]
#[schemars(rename = "QuestionOption")]
pub struct OptionReport {
    pub id: String,
    pub label: String,
    pub note_required: bool,
    /// What choosing it would change.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<String>,
    /// Which of `policy`, `roles` and `sandbox` it may change.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub permissions: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub widens: Vec<troth_proof::bounds::Widening>,
}

impl QuestionReport {
    pub fn new(run: &RunId, workflow: &str, question: &Question) -> Self {
        let option = |Offer { id, label, needs_note, .. }: &Offer| OptionReport {
            id: id.clone(),
            label: label.clone(),
            note_required: *needs_note,
            preview: None,
            permissions: Vec::new(),
            widens: Vec::new(),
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

pub fn of(ledger: &Ledger, run: &Run) -> Result<RunReport> {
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
    let worktree = run
        .start
        .places
        .worktree
        .as_ref()
        .map(|worktree| worktree.path.clone())
        .filter(|path| Path::new(path).exists());
    let is_retriable = matches!(run.status(), Status::Failed | Status::Cancelled)
        && run.start.caller.is_retriable();
    let refusal = |Denial { seq, site, call, reason }: &Denial| RefusalReport {
        action: EffectId::new(&run.id, *seq),
        step: site.label(),
        capability: call.capability.clone(),
        args: firewall::view(&call.args.clone().into(), None, View::Auto),
        reason: reason.clone(),
        remedy: call.inner.as_ref().and_then(|inner| inner.remedy.clone()),
        call: call.clone(),
    };
    let interrupted = is_interrupted(ledger, &run.id, run.status(), run.length)?;
    Ok(RunReport {
        run: run.id.clone(),
        workflow: run.start.workflow.clone(),
        digest: run.start.digest.clone(),
        status: run.status(),
        interrupted,
        variables: run.variables.clone(),
        outputs: run.outputs.clone(),
        error: run.error.clone().or(stalled),
        warnings: run.warnings.clone(),
        in_finally: run.is_in_finally && !run.status().is_final(),
        cancelling: run.is_cancelling(),
        cost_usd: run.used.cost_usd,
        cost_known: run.is_cost_known(),
        tokens: run.spent.usage.tokens(),
        waiting_for: waiting_for(ledger, run)?,
        retry_of: run.start.retry.as_ref().map(|retry| retry.of.clone()),
        continue_with: is_retriable.then(|| format!("troth retry {}", run.id)),
        questions: open_questions(ledger, run)?,
        path: run.path.clone(),
        started_at: run.started_at,
        duration_ms: millis_worked(
            run.worked,
            (run.status() == Status::Running && !interrupted).then_some(run.updated_at),
        ),
        started_by: run.start.principal.name().to_owned(),
        caller: run.start.caller.clone(),
        spending: spending.collect(),
        refused: run.denials.iter().map(refusal).collect(),
        refused_count: run.denied,
        decisions: run.start.decisions.clone(),
        dir: run.start.places.dir.clone(),
        branch: worktree.as_ref().and_then(|_| troth_worktree::branch(run)),
        worktree,
        reply: run.reply.clone(),
        children: children(ledger, run)?,
    })
}

fn children(ledger: &Ledger, run: &Run) -> Result<Vec<ChildReport>> {
    let entries = run.children.iter().take(MOST_CHILDREN).map(|child| ledger.store.run(child));
    let mut entries = Vec::from_iter(entries.collect::<Result<Vec<_>, _>>()?.into_iter().flatten());
    entries.sort_by_key(|entry| entry.started_at);
    Ok(entries
        .into_iter()
        .map(|entry| ChildReport { run: entry.id, workflow: entry.workflow, status: entry.status })
        .collect())
}

/// A run's questions, and those of the child runs that it waits for.
pub fn open_questions(ledger: &Ledger, run: &Run) -> Result<Vec<QuestionReport>> {
    let mut questions: Vec<_> = run
        .questions
        .iter()
        .map(|question| QuestionReport::new(&run.id, &run.start.workflow, question))
        .collect();
    for child in run.awaited_children() {
        questions.extend(open_questions(ledger, &ledger.run(&child)?)?);
    }
    Ok(questions)
}

pub fn waiting_for(ledger: &Ledger, run: &Run) -> Result<Option<WaitingFor>> {
    if run.status() != Status::Waiting {
        return Ok(None);
    }
    if let Some(reason) = run.queued.clone() {
        return Ok(Some(WaitingFor { kind: WaitKind::Slot, until: None, reason, signal: None }));
    }
    let mut waits: Vec<_> = run.waits().map(|(_, wait)| wait.clone()).collect();
    for child in run.awaited_children() {
        waits.extend(waiting_for(ledger, &ledger.run(&child)?)?);
    }
    Ok(WaitingFor::soonest(waits))
}

/// With the time since its last event, where it is at work.
pub fn millis_worked(recorded: Duration, at_work_since: Option<Timestamp>) -> u64 {
    let since =
        at_work_since.and_then(|at| Duration::try_from(Timestamp::now().duration_since(at)).ok());
    (recorded + since.unwrap_or_default()).as_millis() as u64
}

/// A run that has only been recorded waits for a driver, and so does any where there are workers.
pub fn is_interrupted(ledger: &Ledger, run: &RunId, status: Status, length: u64) -> Result<bool> {
    Ok(status == Status::Running
        && length > 1
        && !ledger.has_workers
        && !ledger.store.is_locked(run)?)
}
