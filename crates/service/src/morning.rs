//! `troth report`: what needs a person, what has finished, what has failed, and what it cost.

use std::collections::{BTreeMap, HashMap, HashSet};

use jiff::{Timestamp, tz::TimeZone};
use schemars::JsonSchema;
use serde::Serialize;
use troth_engine::{
    Ledger, Result,
    lists::{self, Job, RunFilter, RunSummary},
    schedules::{self, Slot},
    work::{self, Changes},
};
use troth_machine::{Status, WaitKind, WaitingFor};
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
    /// The latest slot of each schedule that is not paused, where that started no run.
    pub skipped_slots: Vec<Slot>,
    /// How many earlier runs a shortened report has counted, and not listed.
    #[serde(skip)]
    pub left_out: HashMap<Group, usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Group {
    Interrupted,
    Failed,
    Finished,
    InProgress,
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
    /// The first line of its first input that is text.
    pub title: Option<String>,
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

#[derive(Debug, Serialize, JsonSchema)]
pub struct Cost {
    pub workflow: String,
    pub runs: usize,
    pub cost_usd: f64,
    pub cost_known: bool,
}

/// A time, or how long ago. A date or a time with no zone is this machine's.
pub fn moment(text: &str) -> Result<Timestamp, String> {
    let ago = |length| Timestamp::now().checked_sub(length).unwrap_or(Timestamp::MIN);
    let local = || TimeZone::system().to_timestamp(text.parse().ok()?).ok();
    duration::parse(text).map(ago).or_else(|fault| {
        duration::parse_time(text)
            .ok()
            .or_else(local)
            .ok_or_else(|| format!("{fault}, or a time such as `2026-03-01 07:00`"))
    })
}

pub fn last_night() -> Timestamp {
    Timestamp::now() - jiff::SignedDuration::from_hours(12)
}

/// Of the runs that have moved since then, and all that have not ended.
pub fn since(ledger: &Ledger, since: Timestamp) -> Result<Morning> {
    gather(ledger, since, usize::MAX, |summary| entry(ledger, summary))
}

/// It lists the newest `most` runs of each group, and holds nothing of the others.
pub(crate) fn gather(
    ledger: &Ledger,
    since: Timestamp,
    most: usize,
    mut describe: impl FnMut(RunSummary) -> Result<Entry>,
) -> Result<Morning> {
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
        skipped_slots: schedules::held_up(ledger, since)?,
        left_out: HashMap::new(),
    };
    // A run may move from one list to a later one while they are read.
    let mut unended = HashSet::new();
    for (status, since) in
        [(Some(Status::Running), None), (Some(Status::Waiting), None), (None, Some(since))]
    {
        lists::each_run(ledger, RunFilter { status, since, ..RunFilter::default() }, |summary| {
            if unended.contains(&summary.run) {
                return Ok(());
            }
            unended.extend((!summary.status.is_final()).then(|| summary.run.clone()));
            costs
                .entry(summary.workflow.clone())
                .or_insert_with_key(|workflow| Cost::none(workflow))
                .add(&summary);
            let group = Group::of(&summary);
            if morning.list(group).len() < most {
                let entry = describe(summary)?;
                morning
                    .list(if entry.is_overdue() { Group::Interrupted } else { group })
                    .push(entry);
            } else {
                *morning.left_out.entry(group).or_default() += 1;
            }
            Ok(())
        })?;
    }
    for group in [Group::Interrupted, Group::Failed, Group::Finished, Group::InProgress] {
        morning
            .list(group)
            .sort_by_key(|Entry { summary, .. }| (summary.started_at, summary.run.clone()));
    }
    morning.cost = costs.into_values().collect();
    Ok(morning)
}

impl Morning {
    pub fn count_needs(&self) -> usize {
        let NeedsYou { questions, deliveries, unapplied_decisions, .. } = &self.needs_you;
        self.count(Group::Interrupted)
            + questions.len()
            + deliveries.len()
            + usize::from(*unapplied_decisions > 0)
    }

    /// With those that are left out.
    pub fn count(&self, group: Group) -> usize {
        self.entries(group).len() + self.left_out.get(&group).unwrap_or(&0)
    }

    pub fn entries(&self, group: Group) -> &[Entry] {
        match group {
            Group::Interrupted => &self.needs_you.interrupted,
            Group::Failed => &self.failed,
            Group::Finished => &self.finished,
            Group::InProgress => &self.in_progress,
        }
    }

    fn list(&mut self, group: Group) -> &mut Vec<Entry> {
        match group {
            Group::Interrupted => &mut self.needs_you.interrupted,
            Group::Failed => &mut self.failed,
            Group::Finished => &mut self.finished,
            Group::InProgress => &mut self.in_progress,
        }
    }
}

impl Group {
    fn of(run: &RunSummary) -> Self {
        match run.status {
            Status::Completed => Self::Finished,
            status if status.is_final() => Self::Failed,
            _ if run.interrupted => Self::Interrupted,
            _ => Self::InProgress,
        }
    }
}

impl Cost {
    fn none(workflow: &str) -> Self {
        Self { workflow: workflow.to_owned(), runs: 0, cost_usd: 0.0, cost_known: true }
    }

    fn add(&mut self, run: &RunSummary) {
        self.runs += 1;
        self.cost_usd += run.cost_usd;
        self.cost_known &= run.cost_known;
    }
}

impl Entry {
    /// Its time has come, and nothing has taken it up.
    fn is_overdue(&self) -> bool {
        let a_minute_ago = Timestamp::now() - jiff::SignedDuration::from_mins(1);
        !self.summary.status.is_final()
            && self
                .waiting_for
                .as_ref()
                .is_some_and(|wait| wait.kind != WaitKind::Slot && wait.is_over(a_minute_ago))
    }
}

impl From<RunSummary> for Entry {
    fn from(summary: RunSummary) -> Self {
        Self {
            summary,
            key: None,
            title: None,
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
    let (plan, Job { key, title }) = (&run.definition.plan, lists::job(ledger, &run.id));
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
        key,
        title,
        inputs: only(&run.start.variables, &|name| plan.inputs.contains_key(name)),
        notes: only(&run.variables, &|name| {
            plan.declarations().any(|(each, declared, _)| each == name && declared.is_for_people)
        }),
        changes: run.status().is_final().then(|| work::changes(ledger, &run)).flatten(),
        reply: report.reply.clone().or_else(reply_below),
        outputs: report.outputs,
        error: report.error,
        waiting_for: report.waiting_for,
        continue_with: report.continue_with.filter(|_| retried_as.is_none()),
        retried_as,
        ..bare
    })
}
