//! Decisions: proposed, answered by a person, and applied before their workflow's next run.

mod apply;
mod copy;
mod draft;
mod impact;
mod proof;
mod propose;
mod revert;
mod scripts;
mod standing;
mod swap;
mod version;

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troth_decisions::{Choice, Files, Proposal, Undo};
pub use troth_decisions::{Proof, impact::Verdict, validate::Receipt};
use troth_machine::{QuestionKind, Refusal};
use troth_plan::{Digest, RunId, Value, suggest};
use troth_runtime::{
    report::{OptionReport, QuestionReport},
    stored::{Storable, Stored},
};

pub use self::{
    apply::{Application, apply, apply_one, apply_to_schedule, for_schedules},
    impact::{Impact, Window, impact},
    propose::propose,
    revert::revert,
    version::{diff, diff_with_revision},
};
pub(crate) use self::{
    apply::{apply_answered, before_child, block_of_queued},
    propose::propose_by_call,
    revert::watch_for_regression,
};
use crate::{Error, Ledger, Reply, Result};

const PREFIX: &str = "d-";

/// A stored format, whose JSON keys are also a promise: add to it, and never change it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Decision {
    pub id: String,
    pub state: State,
    /// What was done, or why nothing has been.
    pub outcome: Option<String>,
    pub workflow: String,
    pub file: String,
    pub question: String,
    pub options: Vec<OptionReport>,
    pub proposed_by: String,
    #[schemars(with = "String")]
    pub proposed_at: Timestamp,
    /// The last one stands.
    pub answers: Vec<Answer>,
    pub applied: Option<Applied>,
    /// The runs of its fixers and checks.
    pub runs: Vec<RunId>,
    #[serde(default)]
    pub issue: Option<String>,
    /// How often it was proposed again while it was open.
    #[serde(default)]
    pub repeats: u32,
    /// Why it could not be applied as things stand. It is worked out each time that the decision is shown.
    #[serde(default)]
    pub obstacle: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[schemars(rename = "DecisionState")]
pub enum State {
    Pending,
    Answered,
    Applied,
    Closed,
    Reverted,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "DecisionAnswer")]
pub struct Answer {
    pub option: String,
    pub note: String,
    pub by: String,
    #[schemars(with = "String")]
    pub at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Applied {
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub old_digest: Digest,
    pub new_digest: Digest,
    pub diff: String,
    pub receipt: Value,
    /// The plan's fingerprints, before and after.
    #[serde(default)]
    pub plans: Option<(Digest, Digest)>,
}

/// A decision, with what applying it needs.
#[derive(Serialize, Deserialize)]
struct Case {
    decision: Decision,
    proposal: Proposal,
    /// The files that its options may change, as they were when it was proposed.
    base: Files,
    /// Since the last answer.
    fixer_attempts: u32,
    /// Recorded before any file is replaced, so that recovery can tell by looking at them.
    swap: Option<swap::Swap>,
    /// Once it has been applied.
    #[serde(default)]
    undo: Option<Undo>,
    /// How each file that it removed was stored.
    #[serde(default)]
    forms: BTreeMap<String, swap::Form>,
    /// The workflow's file from the project's folder, when it was proposed.
    #[serde(default)]
    origin: Option<String>,
    /// Where the workflow was before it was renamed.
    #[serde(default)]
    former_files: Vec<String>,
}

impl Storable for Case {
    const KIND: &str = "decision";

    fn group(&self) -> String {
        self.decision.state.to_string()
    }
}

impl Case {
    fn new(decision: Decision, proposal: Proposal, base: Files, origin: &str) -> Self {
        let (undo, forms, former_files) = Default::default();
        Self {
            decision,
            proposal,
            base,
            fixer_attempts: 0,
            swap: None,
            undo,
            forms,
            origin: Some(origin.to_owned()),
            former_files,
        }
    }

    fn chosen(&self) -> Option<&Choice> {
        self.proposal.option(&self.decision.answers.last()?.option)
    }
}

impl Decision {
    pub fn is_id(text: &str) -> bool {
        text.starts_with(PREFIX)
    }

    pub fn is_open(&self) -> bool {
        matches!(self.state, State::Pending | State::Answered)
    }

    /// Without the `User::"…"` around the name.
    pub fn proposer(&self) -> String {
        let (kind, name) = self.proposed_by.split_once("::").unwrap_or(("User", &self.proposed_by));
        let name = name.trim_matches('"');
        if kind == "User" { name.to_owned() } else { format!("agent {name}") }
    }

    pub fn as_question(&self) -> QuestionReport {
        QuestionReport {
            id: self.id.as_str().into(),
            kind: QuestionKind::Decision,
            text: self.issue.as_ref().map_or_else(
                || self.question.clone(),
                |issue| format!("{}\n(issue: {issue})", self.question.trim_end()),
            ),
            options: self.options.clone(),
            workflow: self.workflow.clone(),
            run: None,
            step: None,
            roles: Vec::new(),
            deadline: None,
            capability: None,
            args: None,
        }
    }
}

/// Oldest first.
pub fn list(ledger: &Ledger, state: Option<State>) -> Result<Vec<Decision>> {
    let cases = Stored::<Case>::all(ledger, state.map(|state| state.to_string()).as_deref())?;
    Ok(cases.into_iter().map(|case| case.value.shown()).collect())
}

pub fn find(ledger: &Ledger, id: &str) -> Result<Decision> {
    Ok(stored_case(ledger, id)?.value.shown())
}

/// An answer can be replaced until it has been acted on.
pub fn answer(ledger: &Ledger, user: &str, reply: &Reply) -> Result<Decision> {
    amend(ledger, &reply.question, |case| {
        if case.proposal.option(&reply.option).is_none() || !reply.set.is_empty() {
            let ids = suggest::list(case.proposal.options.iter().map(|option| &option.id));
            return Err(Refusal::Invalid(format!(
                "the decision takes one of the options {ids}, and no values"
            ))
            .into());
        }
        let answer = Answer {
            option: reply.option.clone(),
            note: reply.note.clone(),
            by: user.to_owned(),
            at: Timestamp::now(),
        };
        case.decision.answers.push(answer);
        (case.decision.state, case.decision.outcome, case.fixer_attempts) =
            (State::Answered, None, 0);
        Ok(())
    })
}

pub fn withdraw(ledger: &Ledger, user: &str, id: &str, note: &str) -> Result<Decision> {
    amend(ledger, id, |case| {
        let because = if note.is_empty() { String::new() } else { format!(": {note}") };
        case.decision.state = State::Closed;
        case.decision.outcome = Some(format!("withdrawn by {user}, with nothing changed{because}"));
        Ok(())
    })
}

fn amend(ledger: &Ledger, id: &str, change: impl Fn(&mut Case) -> Result<()>) -> Result<Decision> {
    loop {
        let mut case = stored_case(ledger, id)?;
        let Decision { state, file, .. } = &case.value.decision;
        if !case.value.decision.is_open() {
            return Err(Error::Denied(format!("decision {id} is already {state}")));
        }
        if case.value.swap.is_some() {
            return Err(Error::Denied(format!(
                "decision {id} is being applied; if that was interrupted, run `troth decision apply {file}`"
            )));
        }
        change(&mut case.value)?;
        match case.save(ledger) {
            Err(error) if error.is_conflict() => {}
            saved => return saved.map(|()| case.value.shown()),
        }
    }
}

fn stored_case(ledger: &Ledger, id: &str) -> Result<Stored<Case>> {
    Stored::find(ledger, id)?.ok_or_else(|| Error::not_found("decision", id))
}
