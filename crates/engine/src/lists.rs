//! Lists of runs, questions and events. The JSON keys here are a promise.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
pub use troth_ledger::RunFilter;
use troth_machine::{Caller, Event, Principal, Record, Run, Source, Status};
use troth_plan::{Digest, Map, QuestionId, RunId, value};
use troth_runtime::{
    budget,
    feed::Feed,
    report::{QuestionReport, is_interrupted, millis_worked},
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

pub fn events<'l>(
    ledger: &'l Ledger,
    run: &'l RunId,
) -> Result<impl Iterator<Item = Result<EventEntry>>> {
    Ok((0..)
        .zip(ledger.stream(run)?.with_whole_writes())
        .map(|(seq, record)| Ok(event(seq, &record?))))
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
    let entries = ledger.store.runs(filter)?;
    let unknown = budget::of_unknown_cost(ledger, entries.iter().map(|entry| &entry.id))?;
    let summarise = |entry: troth_ledger::RunEntry| {
        let interrupted = is_interrupted(ledger, &entry.id, entry.status, entry.head.length)?;
        Ok::<_, Error>(RunSummary {
            interrupted,
            cost_known: !unknown.contains(&entry.id),
            run: entry.id,
            workflow: entry.workflow,
            digest: entry.digest,
            status: entry.status,
            started_at: entry.started_at,
            duration_ms: millis_worked(
                entry.worked,
                (entry.status == Status::Running && !interrupted).then_some(entry.updated_at),
            ),
            cost_usd: entry.cost_usd,
        })
    };
    entries.into_iter().map(summarise).collect()
}

/// Newest first, holding only a page of them at a time.
pub fn each_run(
    ledger: &Ledger,
    filter: RunFilter,
    mut take: impl FnMut(RunSummary) -> Result<()>,
) -> Result<()> {
    const PAGE: u32 = 128;
    let mut filter = RunFilter { limit: Some(PAGE), ..filter };
    loop {
        let page = runs(ledger, &filter)?;
        filter.before = page.get(PAGE as usize - 1).map(|last| last.run.clone());
        page.into_iter().try_for_each(&mut take)?;
        if filter.before.is_none() {
            return Ok(());
        }
    }
}

/// What tells a run from the others of its workflow.
#[derive(Default)]
pub struct Job {
    /// Its trigger's, also in a retry.
    pub key: Option<String>,
    /// The first line of its first input that is text.
    pub title: Option<String>,
}

/// It is empty where the run cannot be read.
pub fn job(ledger: &Ledger, run: &RunId) -> Job {
    const MOST_RETRIES: usize = 20;
    let Ok(run) = ledger.opening(run) else { return Job::default() };
    let mut texts = run
        .definition
        .plan
        .inputs
        .keys()
        .filter_map(|name| run.start.variables.get(name)?.as_str());
    let title =
        texts.find_map(|text| Some(value::clip(text.trim().lines().next()?, 100).into_owned()));
    let earlier = |run: &Run| ledger.opening(&run.start.retry.as_ref()?.of).ok();
    let key =
        std::iter::successors(Some(run), earlier).take(MOST_RETRIES).find_map(|run| {
            match &run.start.caller {
                Caller::Trigger { key, .. } => key.clone(),
                _ => None,
            }
        });
    Job { key, title }
}

/// What the index of runs cannot tell.
#[derive(Default)]
pub struct Search {
    pub started_until: Option<Timestamp>,
    /// In any letter case, in a run's id, workflow, inputs, error or reply.
    pub text: String,
}

/// Up to the filter's `limit`, and the last run that was looked at, if there may be more.
pub fn search(
    ledger: &Ledger,
    filter: &RunFilter,
    search: &Search,
) -> Result<(Vec<RunSummary>, Option<RunId>)> {
    const MOST_READ: usize = 1000;
    let (most, text) = (filter.limit.unwrap_or(u32::MAX - 1), search.text.trim().to_lowercase());
    let has = |part: &str| part.to_lowercase().contains(&text);
    let mentions = |run: Run| {
        let inputs = run
            .start
            .variables
            .iter()
            .filter(|(name, _)| run.definition.plan.inputs.contains_key(*name));
        inputs.map(|(_, each)| value::text(each)).any(|each| has(&each))
            || run.error.iter().chain(&run.reply).any(|each| has(each))
    };
    let (mut found, mut read, mut filter) =
        (Vec::<RunSummary>::new(), 0, RunFilter { limit: Some(most + 1), ..filter.clone() });
    loop {
        let batch = runs(ledger, &filter)?;
        let is_last = batch.len() <= most as usize;
        for each in batch {
            if read == MOST_READ {
                return Ok((found, filter.before));
            }
            let is_in_time = search.started_until.is_none_or(|until| each.started_at <= until);
            let is_named = has(&each.run) || has(&each.workflow);
            read += usize::from(is_in_time && !is_named);
            let is_wanted = is_in_time && (is_named || ledger.run(&each.run).is_ok_and(mentions));
            if is_wanted && found.len() == most as usize {
                return Ok((found, filter.before));
            }
            filter.before = Some(each.run.clone());
            found.extend(is_wanted.then_some(each));
        }
        if is_last {
            return Ok((found, None));
        }
    }
}

/// Why a question is no longer open, or `None` if it is.
pub fn fate(ledger: &Ledger, question: &QuestionId) -> Result<Option<String>> {
    let told = |by: &str, option: &str| Some(format!("{by} has answered this with `{option}`."));
    let Some(run) = question.run().filter(|_| !Decision::is_id(question)) else {
        let decision = decisions::find(ledger, question)?;
        return Ok(match (decision.state, decision.answers.last()) {
            (State::Pending, _) => None,
            (State::Answered, Some(answer)) => told(&answer.by, &answer.option),
            (state, _) => Some(format!("This decision is {state}.")),
        });
    };
    if ledger.store.questions()?.iter().any(|open| open.question.id == *question) {
        return Ok(None);
    }
    for record in ledger.stream(&run)? {
        if let Event::QuestionAnswered(answer) = record?.event
            && answer.question == *question
        {
            return Ok(told(&answer.by, &answer.option));
        }
    }
    Ok(Some("Its run has moved on without an answer.".to_owned()))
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

/// Changes whenever the run does or says anything, and costs no reading of its events. A child may not be recorded yet.
pub fn revision(ledger: &Ledger, run: &RunId) -> Result<String> {
    let Some(entry) = ledger.store.run(run)? else { return Ok(String::new()) };
    let is_interrupted = is_interrupted(ledger, run, entry.status, entry.head.length)?;
    Ok(format!("{}-{is_interrupted}-{}", entry.head.length, Feed::of(&ledger.home, run).size()))
}
