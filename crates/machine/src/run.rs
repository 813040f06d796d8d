//! A run: the fold of its events.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use indexmap::IndexMap;
use jiff::Timestamp;
use serde_json::json;
use troth_plan::{
    Activity, Declaration, Declarations, Definition, Map, RunId, Step, Value, bind_arguments,
};

use crate::{
    Allowance, Answer, Call, Question, Site, Start, Status, Usage, Used,
    strand::{State, Strand, StrandId},
};

#[derive(Clone, Debug)]
pub struct Run {
    pub id: RunId,
    pub definition: Definition,
    pub start: Start,
    pub started_at: Timestamp,
    pub updated_at: Timestamp,
    /// The latest answer or cancel.
    pub touched_by_person_at: Option<Timestamp>,
    /// The number of events so far, which is also the next one's.
    pub length: u64,
    pub variables: Map,
    pub outputs: Map,
    /// The activities entered, in order.
    pub path: Vec<String>,
    pub questions: Vec<Question>,
    /// Time spent neither waiting for people nor interrupted.
    pub worked: Duration,
    pub used: Used,
    /// By step.
    pub spending: IndexMap<String, Spending>,

    pub conversations: HashMap<String, Conversation>,
    pub error: Option<String>,
    /// The first few, each once.
    pub warnings: Vec<String>,
    /// One of its steps failed at an effect that may have happened.
    pub is_in_doubt: bool,
    /// The child runs that its calls have named, whether or not they came to start.
    pub children: std::collections::BTreeSet<RunId>,

    /// In a delegated run: the checkpoints that have been answered in this visit to the activity.
    pub checkpoints: Vec<(Question, Answer)>,

    pub(crate) declarations: HashMap<String, Declaration>,
    /// The value of the name `run`.
    pub(crate) facts: Value,
    pub(crate) visits: HashMap<String, u32>,
    pub(crate) strands: BTreeMap<StrandId, Strand>,
    pub(crate) phase: Phase,
    /// How the run will end, once that is known.
    pub(crate) ending: Option<Status>,
    pub is_in_finally: bool,
    /// It was cancelled with `--force`.
    pub is_forced: bool,
    /// The cancelled child runs that keep it from ending.
    pub(crate) lingering: Vec<RunId>,
    pub(crate) asked: u64,
    pub(crate) steps: u64,
    /// Activities entered since a step last began, which bounds a cycle of empty activities.
    pub(crate) idle_moves: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Working,
    /// Effects in flight may finish.
    Settling,
    /// Effects in flight are to be stopped.
    Aborting,
    Finished,
}

#[derive(Clone, Debug, Default)]
pub struct Spending {
    pub visits: u64,
    pub usage: Usage,
}

#[derive(Clone, Debug, Default)]
pub struct Conversation {
    /// As the harness knows it.
    pub id: Option<String>,
    pub usage: Usage,
}

/// A call to which an agent gave a `request_id`.
#[derive(Clone, Debug)]
pub struct NamedCall {
    pub call: Call,
    /// The events that began it and ended it.
    pub began: u64,
    pub ended: Option<u64>,
}

impl Run {
    /// The run as its first event leaves it.
    pub fn new(id: RunId, definition: Definition, start: Start, at: Timestamp) -> Self {
        let variables = definition.plan.variables().into_iter();
        Self {
            declarations: variables.map(|(name, each)| (name.to_owned(), each.clone())).collect(),
            facts: json!({ "id": id, "dir": start.places.dir, "started_at": at, "status": Status::Running }),
            variables: start.variables.clone(),
            id,
            definition,
            start,
            started_at: at,
            updated_at: at,
            length: 1,
            outputs: Map::new(),
            path: Vec::new(),
            questions: Vec::new(),
            worked: Duration::ZERO,
            used: Used::default(),
            spending: IndexMap::new(),
            conversations: HashMap::new(),
            touched_by_person_at: None,
            error: None,
            is_in_doubt: false,
            children: Default::default(),
            checkpoints: Vec::new(),
            visits: HashMap::new(),
            strands: BTreeMap::new(),
            phase: Phase::Working,
            ending: None,
            is_in_finally: false,
            is_forced: false,
            lingering: Vec::new(),
            warnings: Vec::new(),
            asked: 0,
            steps: 0,
            idle_moves: 0,
        }
    }

    pub fn status(&self) -> Status {
        match self.phase {
            Phase::Finished => self.ending.unwrap_or(Status::Completed),
            Phase::Working
                if !self.strands.is_empty() && self.strands.values().all(Strand::is_blocked) =>
            {
                Status::Waiting
            }
            Phase::Working if self.is_delegated() && !self.questions.is_empty() => Status::Waiting,
            _ if !self.lingering.is_empty() => Status::Waiting,
            _ => Status::Running,
        }
    }

    /// Whether agents run its activities whole, so that the engine has nothing to drive.
    pub fn is_delegated(&self) -> bool {
        self.definition.plan.delegation.is_some()
    }

    pub fn activity(&self) -> Option<&Activity> {
        self.definition.plan.activities.get(self.path.last()?)
    }

    pub fn declaration(&self, name: &str) -> Option<&Declaration> {
        self.declarations.get(name)
    }

    /// Whether effects in flight should be stopped.
    pub fn is_aborting(&self) -> bool {
        self.phase == Phase::Aborting
    }

    /// When something is next due with no event to prompt it.
    pub fn wake_at(&self) -> Option<Timestamp> {
        let retries = self.strands.values().filter_map(|strand| match strand.state {
            State::Backoff(until) => Some(until),
            _ => None,
        });
        let deadlines =
            self.questions.iter().filter_map(|question| Some(question.deadline.as_ref()?.at));
        let time_limit =
            self.time_left(self.updated_at).filter(|_| self.status() == Status::Running);
        let all = retries
            .chain(deadlines)
            .chain(time_limit.map(|left| crate::after(self.updated_at, left)));
        all.min().filter(|_| self.phase == Phase::Working)
    }

    /// The child runs that it waits for.
    pub fn awaited_children(&self) -> Vec<RunId> {
        if self.lingering.is_empty() {
            self.suspended_calls().into_iter().map(|(_, child)| child).collect()
        } else {
            self.lingering.clone()
        }
    }

    /// The steps that wait for a child run, each with that run.
    pub fn suspended_calls(&self) -> Vec<(Site, RunId)> {
        let waiting = self.strands.values().filter_map(|strand| match &strand.state {
            State::Waiting(Some(child)) => Some((self.site(strand)?, child.clone())),
            _ => None,
        });
        waiting.collect()
    }

    /// What the run's own limits and those above it still allow. `finally` is bound by none.
    pub fn allowance(&self) -> Allowance {
        if self.is_in_finally {
            return Allowance::default();
        }
        let limits = &self.definition.plan.limits;
        let inherited = self.start.allowance.calls.iter().map(|(name, most)| (name, *most));
        let mut calls: BTreeMap<String, u64> = BTreeMap::new();
        for (name, most) in
            limits.calls.iter().map(|(name, most)| (&name.name, *most)).chain(inherited)
        {
            let left = most.saturating_sub(self.used.calls.get(name).copied().unwrap_or_default());
            calls.entry(name.clone()).and_modify(|least| *least = left.min(*least)).or_insert(left);
        }
        let most =
            limits.cost_usd.into_iter().chain(self.start.allowance.cost_usd).reduce(f64::min);
        Allowance { cost_usd: most.map(|most| most - self.used.cost_usd), calls }
    }

    pub(crate) fn time_left(&self, now: Timestamp) -> Option<Duration> {
        let limit = self.definition.plan.limits.duration.filter(|_| !self.is_in_finally)?;
        let since =
            if self.status() == Status::Running { self.since_update(now) } else { Duration::ZERO };
        Some(limit.saturating_sub(self.worked + since))
    }

    pub(crate) fn since_update(&self, now: Timestamp) -> Duration {
        now.duration_since(self.updated_at).try_into().unwrap_or_default()
    }

    pub fn step(&self, site: &Site) -> Option<&Step> {
        self.strand_at(site)?.1.step()
    }

    /// Whether the step at `site` has an effect in flight.
    pub fn is_calling(&self, site: &Site) -> bool {
        self.strand_at(site).is_some_and(|(_, strand)| matches!(strand.state, State::Calling))
    }

    /// The answers to the questions that the step at `site` has raised.
    pub fn answers(&self, site: &Site) -> &[(Question, Answer)] {
        self.strand_at(site).map_or(&[], |(_, strand)| &strand.history.answers)
    }

    pub fn is_approved(&self, site: &Site, call: &Call) -> bool {
        self.strand_at(site).is_some_and(|(_, strand)| {
            let taken_up = strand
                .history
                .call
                .iter()
                .map(|own| &**own)
                .filter(|_| strand.history.is_suspended);
            let mut approved = taken_up
                .chain(strand.history.open_calls.values().filter(|open| open.child.is_some()))
                .filter(|each| each.ruling.approved);
            strand
                .history
                .approvals
                .iter()
                .chain(&mut approved)
                .any(|approved| approved.is_same_request(call))
        })
    }

    /// How often the same call has already run to its end at `site`, and whether one is unfinished.
    pub fn repeats(&self, site: &Site, call: &Call) -> (usize, bool) {
        self.strand_at(site).map_or((0, false), |(_, Strand { history, .. })| match call.agent {
            None => (history.failures as usize, history.is_suspended),
            Some(_) => (
                history
                    .finished_calls
                    .iter()
                    .filter(|earlier| earlier.is_same_request(call))
                    .count(),
                history
                    .open_calls
                    .values()
                    .any(|earlier| earlier.child.is_some() && earlier.is_same_request(call)),
            ),
        })
    }

    /// The call that the agent at `site` has made under this name.
    pub fn named_call(&self, site: &Site, request_id: &str) -> Option<&NamedCall> {
        self.strand_at(site)?.1.history.requests.get(request_id)
    }

    /// The attempts at `site` that have failed.
    pub fn failures(&self, site: &Site) -> u32 {
        self.strand_at(site).map_or(0, |(_, strand)| strand.history.failures)
    }

    /// What the agent at `site` has used in this step.
    pub fn usage_at(&self, site: &Site) -> Usage {
        self.strand_at(site).map(|(_, strand)| strand.history.usage).unwrap_or_default()
    }

    /// The variables of the activity's contract, which are all that its agents see.
    pub fn contract_variables(&self, site: &Site) -> Map {
        let Some(((_, strand), activity)) = self.strand_at(site).zip(self.activity()) else {
            return Map::new();
        };
        let scope = self.scope(strand);
        let names = activity.contract.reads.keys().chain(activity.contract.writes.keys());
        names
            .filter_map(|name| {
                Some((name.clone(), troth_plan::expr::Scope::lookup(&scope, name)?.clone()))
            })
            .collect()
    }

    /// What the agent at `site` must hand back.
    pub fn returns(&self, site: &Site) -> Declarations {
        let names = self
            .step(site)
            .and_then(|step| step.effect()?.agent())
            .into_iter()
            .flat_map(|task| &task.returns);
        // A default is the value before the step, and no excuse for leaving a return out.
        let declared = |name: &String| {
            Some((
                name.clone(),
                Declaration { default: None, ..self.declarations.get(name)?.clone() },
            ))
        };
        names.filter_map(|returned| declared(&returned.name)).collect()
    }

    pub fn check_returns(&self, site: &Site, values: Map) -> Result<Map, String> {
        bind_arguments(&self.returns(site), values, "return")
    }

    pub(crate) fn site(&self, strand: &Strand) -> Option<Site> {
        let activity = self.path.last()?;
        Some(Site {
            activity: activity.clone(),
            visit: *self.visits.get(activity)?,
            step: strand.step()?.id.clone(),
            iteration: strand.iteration.clone(),
        })
    }

    pub(crate) fn strand_at(&self, site: &Site) -> Option<(StrandId, &Strand)> {
        if self.path.last() != Some(&site.activity)
            || self.visits.get(&site.activity) != Some(&site.visit)
        {
            return None;
        }
        let is_there = |strand: &Strand| {
            strand.iteration == site.iteration
                && strand.step().is_some_and(|step| step.id == site.step)
        };
        self.strands.iter().find(|(_, strand)| is_there(strand)).map(|(id, strand)| (*id, strand))
    }
}
