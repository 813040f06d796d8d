//! A strand is one place in one block of steps. An activity has one, and so has each iteration
//! or branch in progress.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use troth_plan::{Block, Map, RunId, Step, StepKind, Value, limits::WAITING_ELEMENTS};

use crate::{
    Answer, Call, FinishedCall, Labels, Message, NamedCall, Question, Sight, Usage, WaitingFor,
};

pub(crate) type StrandId = u64;

#[derive(Clone, Debug, Default)]
pub(crate) struct Strand {
    /// The strand whose step this one is a body of, and which body.
    pub parent: Option<(StrandId, u64)>,
    pub block: Block,
    pub position: usize,
    pub iteration: Vec<u64>,
    pub element: Option<(String, Value)>,
    /// Writes that its siblings must not see. Without it, writes pass to the parent.
    pub overlay: Option<Map>,
    /// Of its element, and of the writes that it keeps to itself.
    pub labels: Labels,
    pub state: State,
    pub history: History,
    /// It waits, and so does every body that it has begun. Its parent counts these.
    pub is_idle: bool,
}

#[derive(Clone, Debug, Default)]
pub(crate) enum State {
    #[default]
    Ready,
    Open(Bodies),
    Calling,
    /// The process that made the call is gone.
    Interrupted,
    Backoff(Timestamp),
    /// For its questions, and for this child run.
    Waiting(Option<RunId>),
    Parked(WaitingFor),
    /// The signal that it waited for has come, with this value.
    Signalled(Value),
    /// The step's own question has been answered, and the answer not yet acted on.
    Answered,
    /// `on_error.to` leaves the activity.
    Leaving(String),
    Failed,
}

/// The progress of a loop or a `parallel`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bodies {
    pub elements: Vec<Value>,
    pub started: u64,
    pub running: usize,
    /// Those of the running ones that only wait.
    #[serde(skip)]
    pub idle: usize,
    /// By body: what it collected, or for a branch what it wrote.
    #[serde(with = "pairs")]
    pub results: BTreeMap<u64, Map>,
}

/// What has happened at the strand's current step.
#[derive(Clone, Debug, Default)]
pub(crate) struct History {
    pub has_begun: bool,
    pub failures: u32,
    pub last_error: String,
    /// The step's own latest call, until it fails.
    pub call: Option<Box<Call>>,
    /// The next call takes that one up.
    pub is_suspended: bool,
    pub answers: Vec<(Question, Answer)>,
    /// Approved calls that have not been made.
    pub approvals: Vec<Call>,
    /// Calls that the agent began and has not finished, by event.
    pub open_calls: BTreeMap<u64, Call>,
    pub finished_calls: Vec<Call>,
    /// By `request_id`.
    pub requests: BTreeMap<String, NamedCall>,
    pub usage: Usage,
    /// Attempts that earlier runs made, which use up none of this run's.
    pub earlier_failures: u32,
    /// Its own call may have taken effect.
    pub is_in_doubt: bool,
    /// The run that left it so, whose idempotency key a repeat must carry.
    pub doubted_in: Option<RunId>,
    /// The child runs that it had in the runs which this one retries, newest first.
    pub earlier_children: Vec<RunId>,
    /// The one that it waits for.
    pub signal: Option<String>,
    pub agent: AgentHistory,
    /// The workspace, if nothing has happened at the step since it was seen.
    pub sight: Option<Sight>,
    /// The tree when its question was put.
    pub asked_about: Option<String>,
    /// Of a loop's elements, and of what it has collected.
    pub gathered: Labels,
    /// Its agent has called something that gives untrusted text.
    pub has_read_text: bool,
}

/// What lets an agent go on where its process stopped.
#[derive(Clone, Debug, Default)]
pub(crate) struct AgentHistory {
    /// The event that began its latest process, until that has reported.
    pub process: Option<u64>,
    /// Those that died with their driver instead.
    pub lost: Vec<u64>,
    /// Its returns, once they have been accepted.
    pub submitted: Option<Map>,
    /// Why its last process stopped short.
    pub interruption: Option<String>,
    /// Toward the step's `timeout`.
    pub worked: Duration,
    /// Since the model last replied.
    pub setbacks: u32,
    pub stalls: u32,
    /// Since it was last interrupted.
    pub replies: u32,
    /// How many of the step's answers the model had been sent when it last replied.
    pub answers_heard: usize,
    /// Its calls that were cut short, and may have taken effect.
    pub doubts: Vec<Call>,
    /// Its calls that have ended since the model last replied.
    pub latest: Vec<FinishedCall>,
    /// Those whose results may have died with its process.
    pub unseen: Vec<FinishedCall>,
    /// From people. A process has been given the first `messages_heard`.
    pub messages: Vec<Message>,
    pub messages_heard: usize,
    pub reply: String,
}

/// Inside a tagged event, serde cannot read a number as a map's key.
mod pairs {
    use serde::{Deserializer, Serializer};

    use super::*;

    pub(super) fn serialize<S: Serializer>(
        map: &BTreeMap<u64, Map>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(map)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<BTreeMap<u64, Map>, D::Error> {
        Vec::deserialize(from).map(BTreeMap::from_iter)
    }
}

impl Strand {
    pub(crate) fn has_agent_at_work(&self) -> bool {
        self.history.has_begun && self.step().and_then(|step| step.effect()?.agent()).is_some()
    }

    pub(crate) fn step(&self) -> Option<&Step> {
        self.block.get(self.position)
    }

    pub(crate) fn advance(&mut self) {
        self.position += 1;
        self.state = State::Ready;
        self.history = History::default();
    }

    /// Whether only a person, a long wait or another strand can move it.
    pub(crate) fn is_blocked(&self) -> bool {
        match (&self.state, self.step()) {
            (State::Waiting(_) | State::Parked(_), _) => true,
            (State::Open(bodies), Some(step)) => bodies.running > 0 && !bodies.has_room(step),
            _ => false,
        }
    }
}

impl Bodies {
    /// Whether another body is due, as far as counting can tell.
    pub(crate) fn has_room(&self, step: &Step) -> bool {
        let (total, at_once) = match &step.kind {
            StepKind::ForEach(each) => {
                let freed =
                    if each.continues_on_wait { self.idle.min(WAITING_ELEMENTS) } else { 0 };
                (self.elements.len(), each.concurrency.unwrap_or(1) + freed)
            }
            StepKind::While(_) => (usize::MAX, 1),
            _ => (step.blocks().len(), usize::MAX),
        };
        (self.started as usize) < total && self.running < at_once
    }
}

impl Call {
    pub fn is_same_request(&self, other: &Self) -> bool {
        self.capability == other.capability
            && self.agent == other.agent
            && troth_plan::value::equal_maps(&self.args, &other.args)
    }
}
