//! A run: the fold of its events.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    time::Duration,
};

use indexmap::IndexMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use troth_plan::{Activity, Declaration, Definition, Map, RunId, Value};

use crate::{
    Allowance, Answer, Call, Provenance, Question, Sight, Site, Spend, Start, Status, Usage, Used,
    WaitingFor,
    growth::Growable,
    labels::Following,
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
    /// By its agents and those of its child runs.
    pub spent: Spend,
    /// The event that began its latest effect, after which its files may have changed.
    pub last_effect: u64,
    /// By step.
    pub spending: IndexMap<String, Spending>,

    pub conversations: HashMap<String, Conversation>,
    pub error: Option<String>,
    /// The latest closing message of any of its agents.
    pub reply: Option<String>,
    /// Why it waits for a slot, if it does.
    pub queued: Option<String>,
    /// Those that came while no agent was at work.
    pub(crate) messages: Vec<Message>,
    /// The first few, each once.
    pub warnings: Vec<String>,
    /// The first few of the `denied` calls.
    pub denials: Vec<Denial>,
    pub denied: u64,
    /// One of its steps failed at an effect that may have happened.
    pub is_in_doubt: bool,
    /// The child runs that its calls have named, whether or not they came to start.
    pub children: std::collections::BTreeSet<RunId>,

    /// In a delegated run: the checkpoints that have been answered in this visit to the activity.
    pub checkpoints: Vec<(Question, Answer)>,

    pub provenance: Provenance,
    /// The workspace at its end.
    pub last_sight: Option<Sight>,

    pub(crate) following: Option<Following>,
    pub(crate) growable: Growable,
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
    /// What each child run's spending has added so far.
    pub(crate) counted: HashMap<RunId, Spend>,
    /// Those that came before any step waited for them.
    pub(crate) signals: VecDeque<(String, Value)>,
    /// What is left of `limits.wait`, where that was asked for.
    pub(crate) wait_left: Option<Duration>,
    /// How long it has waited out trouble, and the end of the last such wait. Waits that overlap count once.
    pub(crate) waited: (Duration, Timestamp),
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

#[derive(Clone, Debug)]
pub struct Denial {
    pub seq: u64,
    pub site: Site,
    pub call: Call,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub by: String,
    pub text: String,
}

#[derive(Clone, Debug, Default)]
pub struct Spending {
    pub visits: u64,
    pub usage: Usage,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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

/// An agent's call, and the event that holds its result.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FinishedCall {
    pub call: Call,
    pub run: RunId,
    pub ended: u64,
}

impl Run {
    /// The run as its first event leaves it.
    pub fn new(id: RunId, definition: Definition, start: Start, at: Timestamp) -> Self {
        let variables = definition.plan.variables().into_iter();
        Self {
            declarations: variables.map(|(name, each)| (name.to_owned(), each.clone())).collect(),
            facts: json!({ "id": id, "dir": start.places.dir, "started_at": at, "status": Status::Running }),
            variables: start.variables.clone(),
            growable: Growable::default(),
            messages: start.messages.clone(),
            provenance: Provenance::at_start(&definition, &start),
            following: Following::of(&definition, &start),
            last_sight: None,
            wait_left: definition
                .plan
                .limits
                .wait
                .into_iter()
                .chain(start.allowance.wait)
                .min()
                .filter(|wait| !wait.is_zero()),
            waited: (Duration::ZERO, at),
            spent: Spend::default(),
            last_effect: 0,
            counted: HashMap::new(),
            signals: VecDeque::new(),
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
            reply: None,
            queued: None,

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
            denials: Vec::new(),
            denied: 0,
            asked: 0,
            steps: 0,
            idle_moves: 0,
        }
    }

    pub fn status(&self) -> Status {
        match self.phase {
            Phase::Finished => self.ending.unwrap_or(Status::Completed),
            Phase::Working if self.queued.is_some() => Status::Waiting,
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

    /// It has been cancelled, and has not ended yet.
    pub fn is_cancelling(&self) -> bool {
        self.ending == Some(Status::Cancelled) && self.phase != Phase::Finished
    }

    /// When something is next due with no event to prompt it.
    pub fn wake_at(&self) -> Option<Timestamp> {
        let retries = self.strands.values().filter_map(|strand| match &strand.state {
            State::Backoff(until) => Some(*until),
            State::Parked(wait) => wait.until,
            _ => None,
        });
        let deadlines =
            self.questions.iter().filter_map(|question| Some(question.deadline.as_ref()?.at));
        let time_limit =
            self.time_left(self.updated_at).filter(|_| self.status() == Status::Running);
        let all = retries
            .chain(deadlines)
            .chain(time_limit.map(|left| crate::after(self.updated_at, left)));
        all.min().filter(|_| self.phase == Phase::Working && self.queued.is_none())
    }

    /// What its own steps wait for, besides people.
    pub fn waits(&self) -> impl Iterator<Item = (Site, &WaitingFor)> {
        self.strands.values().filter(|_| self.phase == Phase::Working).filter_map(|strand| {
            match &strand.state {
                State::Parked(wait) => Some((self.site(strand)?, wait)),
                _ => None,
            }
        })
    }

    /// Whether one of its agent steps has begun, and not ended.
    pub fn has_agent_at_work(&self) -> bool {
        self.strands.values().any(Strand::has_agent_at_work)
    }

    /// Whether `limits.wait` was asked for, here or above.
    pub fn waits_out_trouble(&self) -> bool {
        self.wait_left.is_some()
    }

    /// What is left for the runs above it of their `limits.wait`.
    pub fn wait_left_above(&self) -> Option<Duration> {
        Some(self.start.allowance.wait?.saturating_sub(self.waited.0))
    }

    pub fn is_cost_known(&self) -> bool {
        self.spent.unpriced <= 0
    }

    /// What a child run has spent that this one has not counted.
    pub fn uncounted(&self, child: &Self) -> Spend {
        child.spent.since(self.counted.get(&child.id).unwrap_or(&Spend::default()))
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
            return Allowance { wait: self.wait_left, ..Allowance::default() };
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
        let tokens = self.most_tokens().map(|most| most.saturating_sub(self.spent.usage.tokens()));
        Allowance {
            cost_usd: most.map(|most| most - self.used.cost_usd),
            calls,
            tokens,
            wait: self.wait_left,
        }
    }

    pub(crate) fn most_tokens(&self) -> Option<u64> {
        let most =
            self.definition.plan.limits.tokens.into_iter().chain(self.start.allowance.tokens).min();
        most.filter(|_| !self.is_in_finally)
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

    /// Strands are numbered from 0, in the order that they begin.
    pub(crate) fn add_strand(&mut self, strand: Strand) {
        let id = self.strands.last_key_value().map_or(0, |(last, _)| last + 1);
        self.strands.insert(id, strand);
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
