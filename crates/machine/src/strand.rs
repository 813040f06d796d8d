//! A strand is one place in one block of steps. An activity has one, and so has each iteration
//! or branch in progress.

use std::collections::BTreeMap;

use jiff::Timestamp;
use troth_plan::{Block, Map, RunId, Step, StepKind, Value};

use crate::{Answer, Call, NamedCall, Question, Usage};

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
    pub state: State,
    pub history: History,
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
    /// The step's own question has been answered, and the answer not yet acted on.
    Answered,
    /// `on_error.to` leaves the activity.
    Leaving(String),
    Failed,
}

/// The progress of a loop or a `parallel`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Bodies {
    pub elements: Vec<Value>,
    pub started: u64,
    pub running: usize,
    /// By body: what it collected, or for a branch what it wrote.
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
}

impl Strand {
    pub(crate) fn step(&self) -> Option<&Step> {
        self.block.get(self.position)
    }

    pub(crate) fn advance(&mut self) {
        self.position += 1;
        self.state = State::Ready;
        self.history = History::default();
    }

    /// Whether only a person, or another strand, can move it.
    pub(crate) fn is_blocked(&self) -> bool {
        match (&self.state, self.step()) {
            (State::Waiting(_), _) => true,
            (State::Open(bodies), Some(step)) => bodies.running > 0 && !bodies.has_room(step),
            _ => false,
        }
    }
}

impl Bodies {
    /// Whether another body is due, as far as counting can tell.
    pub(crate) fn has_room(&self, step: &Step) -> bool {
        let (total, at_once) = match &step.kind {
            StepKind::ForEach(each) => (self.elements.len(), each.concurrency.unwrap_or(1)),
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
