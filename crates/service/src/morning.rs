//! `troth report`: what needs a person, what has finished, what has failed, and what it cost.

use std::collections::BTreeMap;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use troth_engine::{
    Ledger, Result,
    lists::{self, RunFilter, RunSummary},
    work::{self, Changes},
};
use troth_machine::{Caller, Status, WaitKind, WaitingFor};
use troth_plan::{Map, RunId, duration};
use troth_runtime::report::{self, QuestionReport};

use crate::triggers::{Delivery, deliveries};

/// The JSON keys here, and in the types below, are a promise.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Report")]
pub struct Morning {
    #[schemars(with = "String")]
    pub since: Timestamp,
    pub needs_you: NeedsYou,
    /// Each of these is oldest first.
    pub finished: Vec<Entry>,
    pub failed: Vec<Entry>,
    pub in_progress: Vec<Entry>,
    pub cost: Vec<Cost>,
}

/// However old.
#[derive(Debug, Serialize, JsonSchema)]
pub struct NeedsYou {
    pub questions: Vec<QuestionReport>,
    pub interrupted: Vec<Entry>,
    pub deliveries: Vec<Delivery>,
    pub unapplied_decisions: usize,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
#[schemars(rename = "ReportEntry")]
pub struct Entry {
    #[serde(flatten)]
    pub summary: RunSummary,
    /// Its trigger's.
    pub key: Option<String>,
    pub inputs: Map,
    pub outputs: Map,
    /// The variables that are declared `for_people`.
    pub notes: Map,
    pub reply: Option<String>,
    pub error: Option<String>,
    pub changes: Option<Changes>,
    pub waiting_for: Option<WaitingFor>,
    pub continue_with: Option<String>,
    pub retried_as: Option<RunId>,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Cost {
    pub workflow: String,
    pub runs: usize,
    pub cost_usd: f64,
    pub cost_known: bool,
}

/// A time, or how long ago.
pub fn moment(text: &str) -> Result<Timestamp, String> {
    let ago = |length| Timestamp::now().checked_sub(length).unwrap_or(Timestamp::MIN);
    duration::parse(text).map(ago).or_else(|fault| {
        duration::parse_time(text).map_err(|_| format!("{fault}, or a time with its zone"))
    })
}

pub fn last_night() -> Timestamp {
    Timestamp::now() - jiff::SignedDuration::from_hours(12)
}

/// Of the runs that have moved since then, and all that have not ended.
pub fn since(ledger: &Ledger, since: Timestamp) -> Result<Morning> {
    gather(ledger, since, |summary| entry(ledger, summary))
}

/// `describe` is given the newest first.
pub(crate) fn gather(
    ledger: &Ledger,
    since: Timestamp,
    mut describe: impl FnMut(RunSummary) -> Result<Entry>,
) -> Result<Morning> {
    let mut runs = BTreeMap::new();
    for (status, since) in
        [(None, Some(since)), (Some(Status::Running), None), (Some(Status::Waiting), None)]
    {
        let listed = lists::runs(ledger, &RunFilter { status, since, ..RunFilter::default() })?;
        runs.extend(listed.into_iter().map(|each| ((each.started_at, each.run.clone()), each)));
    }
    let (inbox, mut costs) = (lists::inbox(ledger)?, BTreeMap::<String, Cost>::new());
    let needs_you = NeedsYou {
        questions: inbox.questions,
        interrupted: Vec::new(),
        deliveries: deliveries::in_trouble(ledger, since)?,
        unapplied_decisions: inbox.unapplied,
    };
    let mut morning = Morning {
        since,
        needs_you,
        finished: Vec::new(),
        failed: Vec::new(),
        in_progress: Vec::new(),
        cost: Vec::new(),
    };
    for summary in runs.into_values().rev() {
        let cost = costs.entry(summary.workflow.clone()).or_insert_with_key(|workflow| Cost {
            workflow: workflow.clone(),
            cost_known: true,
            ..Cost::default()
        });
        (cost.runs, cost.cost_usd, cost.cost_known) = (
            cost.runs + 1,
            cost.cost_usd + summary.cost_usd,
            cost.cost_known && summary.cost_known,
        );
        let entry = describe(summary)?;
        // Its time has come, and nothing has taken it up.
        let is_overdue = |wait: &WaitingFor| {
            wait.kind != WaitKind::Slot
                && wait.is_over(Timestamp::now() - jiff::SignedDuration::from_mins(1))
        };
        match entry.summary.status {
            Status::Completed => &mut morning.finished,
            status if status.is_final() => &mut morning.failed,
            _ if entry.summary.interrupted
                || entry.waiting_for.as_ref().is_some_and(is_overdue) =>
            {
                &mut morning.needs_you.interrupted
            }
            _ => &mut morning.in_progress,
        }
        .push(entry);
    }
    [
        &mut morning.finished,
        &mut morning.failed,
        &mut morning.in_progress,
        &mut morning.needs_you.interrupted,
    ]
    .into_iter()
    .for_each(|entries| entries.reverse());
    morning.cost = costs.into_values().collect();
    Ok(morning)
}

impl From<RunSummary> for Entry {
    fn from(summary: RunSummary) -> Self {
        Self {
            summary,
            key: None,
            inputs: Map::new(),
            outputs: Map::new(),
            notes: Map::new(),
            reply: None,
            error: None,
            changes: None,
            waiting_for: None,
            continue_with: None,
            retried_as: None,
        }
    }
}

/// One run that cannot be read must not cost the reader the others.
pub(crate) fn entry(ledger: &Ledger, summary: RunSummary) -> Result<Entry> {
    let bare = Entry::from(summary);
    let (report, run) =
        match ledger.run(&bare.summary.run).and_then(|run| Ok((report::of(ledger, &run)?, run))) {
            Err(error) if !error.is_storage() => {
                return Ok(Entry { error: Some(error.to_string()), ..bare });
            }
            read => read?,
        };
    let plan = &run.definition.plan;
    let only = |values: &Map, keep: &dyn Fn(&str) -> bool| {
        values
            .iter()
            .filter(|(name, _)| keep(name))
            .map(|(name, value)| (name.clone(), value.clone()))
            .collect()
    };
    let retried_as = troth_engine::retries::heir(ledger, &run.id)?;
    let reply_below =
        || report.children.iter().rev().find_map(|child| ledger.run(&child.run).ok()?.reply);
    Ok(Entry {
        key: if let Caller::Trigger { key, .. } = &run.start.caller { key.clone() } else { None },
        inputs: only(&run.start.variables, &|name| plan.inputs.contains_key(name)),
        notes: only(&run.variables, &|name| {
            plan.declarations().any(|(each, declared, _)| each == name && declared.is_for_people)
        }),
        changes: (run.status().is_final() && retried_as.is_none())
            .then(|| work::changes(ledger, &run))
            .flatten(),
        reply: report.reply.clone().or_else(reply_below),
        outputs: report.outputs,
        error: report.error,
        waiting_for: report.waiting_for,
        continue_with: report.continue_with.filter(|_| retried_as.is_none()),
        retried_as,
        ..bare
    })
}
