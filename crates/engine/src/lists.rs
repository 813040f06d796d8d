//! Lists of runs, questions and events. The JSON keys here are a promise.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
pub use troth_ledger::RunFilter;
use troth_machine::{Principal, Record, Source, Status};
use troth_plan::{Digest, Map, RunId, value};
use troth_runtime::{
    budget,
    report::{QuestionReport, is_interrupted},
};

use crate::{
    Error, Ledger, Result,
    decisions::{self, Decision, State},
};

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct RunSummary {
    pub run: RunId,
    pub workflow: String,
    pub digest: Digest,
    pub status: Status,
    pub interrupted: bool,
    #[schemars(with = "String")]
    pub started_at: Timestamp,
    pub duration_ms: u64,
    pub cost_usd: f64,
    pub cost_known: bool,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Inbox {
    pub questions: Vec<QuestionReport>,
    /// How many decisions are answered and not applied.
    pub unapplied: usize,
}

/// An event as one flat object.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Event")]
pub struct EventEntry {
    seq: u64,
    #[schemars(with = "String")]
    at: Timestamp,
    source: Source,
    principal: Principal,
    r#type: &'static str,
    /// They depend on the type.
    #[serde(flatten)]
    fields: Map,
}

pub fn events(records: &[Record]) -> Vec<EventEntry> {
    (0..).zip(records).map(|(seq, record)| event(seq, record)).collect()
}

pub fn event(seq: u64, Record { at, source, principal, event }: &Record) -> EventEntry {
    let mut fields = value::into_map(json!(event));
    fields.shift_remove("type");
    // A whole result is reached only through its handle.
    fields.get_mut("trace").and_then(|trace| trace.as_object_mut()?.shift_remove("value"));
    EventEntry {
        seq,
        at: *at,
        source: *source,
        principal: principal.clone(),
        r#type: event.into(),
        fields,
    }
}

pub fn runs(ledger: &Ledger, filter: &RunFilter) -> Result<Vec<RunSummary>> {
    let unknown = budget::runs_of_unknown_cost(ledger)?;
    let summarise = |entry: troth_ledger::RunEntry| {
        Ok::<_, Error>(RunSummary {
            interrupted: is_interrupted(ledger, &entry.id, entry.status, entry.head.length)?,
            cost_known: !unknown.contains(&entry.id),
            run: entry.id,
            workflow: entry.workflow,
            digest: entry.digest,
            status: entry.status,
            started_at: entry.started_at,
            duration_ms: entry.worked.as_millis() as u64,
            cost_usd: entry.cost_usd,
        })
    };
    ledger.store.runs(filter)?.into_iter().map(summarise).collect()
}

pub fn inbox(ledger: &Ledger) -> Result<Inbox> {
    let open = ledger.store.questions()?;
    let of_runs =
        open.iter().map(|open| QuestionReport::new(&open.run, &open.workflow, &open.question));
    let questions = of_runs
        .chain(decisions::list(ledger, Some(State::Pending))?.iter().map(Decision::as_question))
        .collect();
    Ok(Inbox { questions, unapplied: decisions::list(ledger, Some(State::Answered))?.len() })
}

/// Changes whenever the run's report would, and costs no reading of its events.
pub fn revision(ledger: &Ledger, run: &RunId) -> Result<String> {
    let entry = ledger.entry(run)?;
    Ok(format!(
        "{}-{}",
        entry.head.length,
        is_interrupted(ledger, run, entry.status, entry.head.length)?
    ))
}
