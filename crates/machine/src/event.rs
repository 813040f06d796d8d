//! What a ledger holds. These types are a stored format: add to them, and never change one.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troth_plan::{Digest, Language, Map, QuestionId, RunId, Value};

use crate::{
    AgentReport, Allowance, Answer, Call, Failure, Inheritance, Message, Provenance, Question,
    SetbackKind, Sight, Site, Spend, Spender, Trace, WaitingFor, is_default,
};

/// An event, with the provenance that the engine gave it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub at: Timestamp,
    pub source: Source,
    pub principal: Principal,
    pub event: Event,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Engine,
    Person,
    Agent,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Principal {
    User(String),
    Agent(String),
}

impl Principal {
    pub fn name(&self) -> &str {
        let (Self::User(name) | Self::Agent(name)) = self;
        name
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::User(_) => "User",
            Self::Agent(_) => "Agent",
        }
    }
}

/// As a policy names it.
impl std::fmt::Display for Principal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}::{:?}", self.kind(), self.name())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(tag = "type", rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Event {
    RunStarted(Box<Start>),
    /// A process took the run up. Any effect that was in flight has an unknown outcome.
    RunResumed,
    /// A retry takes its place in the workflow, as its start says.
    RunContinued,
    /// It does nothing until it has a slot.
    RunQueued {
        reason: String,
    },
    RunAdmitted,
    /// From a person, for the run's agents.
    MessageSent {
        text: String,
    },

    ActivityEntered {
        activity: String,
        visit: u32,
        via: Via,
    },
    /// The workspace, as a step or the run's end found it. It moves nothing.
    TreeSeen {
        #[serde(default, skip_serializing_if = "is_default")]
        before: Option<Site>,
        sight: Sight,
    },
    StepSkipped {
        site: Site,
    },
    /// A loop or a `parallel` began.
    StepOpened {
        site: Site,
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        elements: Vec<Value>,
    },
    /// One iteration or branch of the step at `site` began.
    BodyStarted {
        site: Site,
        index: u64,
    },
    BodyFinished {
        site: Site,
        index: u64,
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        collected: Map,
    },
    /// The intent of an effect, with the ruling that allows it.
    CallStarted {
        site: Site,
        call: Box<Call>,
    },
    CallDenied {
        site: Site,
        call: Box<Call>,
        reason: String,
    },
    /// The end of a call that an agent made. A step's own call ends with the step.
    CallFinished {
        site: Site,
        trace: Box<Trace>,
    },
    /// An agent that had been interrupted made a call again, and was given its first result.
    CallReplayed {
        site: Site,
        call: Box<Call>,
    },
    Spent {
        site: Site,
        by: Spender,
        #[serde(flatten)]
        spend: Spend,
    },
    AgentReported {
        site: Site,
        report: Box<AgentReport>,
    },
    ReturnsSubmitted {
        site: Site,
        values: Map,
        #[serde(default, skip_serializing_if = "is_default")]
        harness_id: Option<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        refusal: Option<String>,
    },
    /// The effect let go of its process until its questions, or its child run's, are answered.
    StepSuspended {
        site: Site,
        #[serde(default, skip_serializing_if = "is_default")]
        child: Option<RunId>,
    },
    /// The step holds no process until a time, or a signal.
    StepParked {
        site: Site,
        wait: WaitingFor,
        #[serde(default, skip_serializing_if = "is_default")]
        setback: Option<SetbackKind>,
        #[serde(default, skip_serializing_if = "is_default")]
        trace: Option<Box<Trace>>,
    },
    SignalReceived {
        name: String,
        value: Value,
    },
    /// The child run that the step waited for has stopped waiting, or its setback is over.
    StepWoken {
        site: Site,
    },
    StepFinished {
        site: Site,
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        writes: Map,
        /// The writes that give only the items which their arrays gain.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        appends: Vec<String>,
        #[serde(default, skip_serializing_if = "is_default")]
        trace: Option<Box<Trace>>,
    },
    StepFailed {
        site: Site,
        failure: Box<Failure>,
        then: Recovery,
        #[serde(default, skip_serializing_if = "is_default")]
        trace: Option<Box<Trace>>,
    },
    QuestionAsked(Box<Question>),
    QuestionAnswered(Box<Answer>),
    /// A delegated activity's writes: handed back by its agent, or the effect of an answer.
    VariablesSet {
        activity: Option<String>,
        writes: Map,
        #[serde(default, skip_serializing_if = "is_default")]
        question: Option<QuestionId>,
    },
    /// Something that a delegated run's agent has said. It moves nothing, and may follow the end.
    Noted {
        topic: String,
        data: Map,
    },
    /// A cancel came while `finally` was running, which goes on to its end.
    CancelDeferred {
        reason: String,
    },
    /// The run is ending, and waits for these cancelled child runs, whose `finally` needs a person.
    ChildrenAwaited {
        children: Vec<RunId>,
    },
    /// No more steps start. Those in flight settle, and then `finally` runs.
    RunEnding {
        cause: Cause,
        #[serde(default, skip_serializing_if = "is_default")]
        error: Option<String>,
    },
    RunFinished {
        status: Status,
        #[serde(default, skip_serializing_if = "Map::is_empty")]
        outputs: Map,
        #[serde(default, skip_serializing_if = "is_default")]
        error: Option<String>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Start {
    pub workflow: String,
    /// Of the pinned definition.
    pub digest: Digest,
    /// By which it was read.
    #[serde(default = "first_language")]
    pub language: Language,
    /// Whose permissions the steps have.
    pub principal: Principal,
    pub caller: Caller,
    pub places: Places,
    /// The inputs and the defaults.
    pub variables: Map,
    #[serde(default, skip_serializing_if = "is_default")]
    pub allowance: Allowance,
    /// What became of the answered decisions just before this run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub decisions: Vec<DecisionNote>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub retry: Option<Inheritance>,
    /// From its parent, or from the run that it retries.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provenance: Provenance,
    /// What people had told its parent, for the next agent.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub messages: Vec<Message>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Caller {
    #[default]
    Person,
    /// An agent in an editor, which takes the agent steps itself.
    Attached,
    /// `troth call`, with the id of the token that was shown, if one was.
    Direct {
        token: Option<String>,
    },
    Schedule {
        #[schemars(with = "String")]
        slot: Timestamp,
    },
    Trigger {
        name: String,
        key: Option<String>,
    },
    /// One call that Troth makes for itself: to poll, or to notify.
    Errand {
        purpose: String,
    },
    Parent {
        run: RunId,
        /// The event that began the call.
        call: u64,
    },
    /// A decision's fixer, or its checks.
    Decision {
        id: String,
    },
    /// A workflow-server session, whose agents run the activities and choose the moves.
    Session(Box<SessionSettings>),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SessionSettings {
    pub agent: String,
    pub planning_folder: Option<String>,
    pub repo: Option<String>,
    pub parent: Option<String>,
    /// One context does all the work, so nothing need be delivered twice.
    pub is_persistent: bool,
    /// No agent may relay an answer.
    pub needs_inbox: bool,
}

/// Where a run works, as absolute paths.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Places {
    /// The folder that the pinned paths start from, and where policy and roles are read.
    pub root: String,
    pub file: String,
    pub workdir: String,
    /// `run.dir`
    pub dir: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub worktree: Option<Worktree>,
    /// The worktree of a run above this one, which it works in or began from.
    #[serde(default, skip_serializing_if = "is_default")]
    pub above: Option<WorkingCopy>,
    /// A sandboxed step may write its workspace, so nothing there is trusted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_sandboxed: bool,
    /// The workspace's git tree is recorded with each fact, and at the end.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_watched: bool,
}

/// A worktree, and the checkout that holds the project's own files.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkingCopy {
    pub path: String,
    pub original: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Worktree {
    pub repository: String,
    pub path: String,
    pub commit: String,
    /// What a retry makes it from: a commit of all its files, whose parent was its `HEAD`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub snapshot: Option<String>,
    /// As the workflow asked for them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub base: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub branch: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DecisionNote {
    pub id: String,
    pub state: String,
    pub outcome: String,
}

/// The edge that led to an activity.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Via {
    Start,
    Route(usize),
    /// The `on_error.to` of this step.
    Error(String),
    Finally,
    /// A delegated run's agent chose it.
    Agent,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Recovery {
    Retry {
        at: Timestamp,
    },
    /// By `on_error`.
    Handled {
        writes: Map,
        #[serde(default, skip_serializing_if = "is_default")]
        to: Option<String>,
    },
    Fatal,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// The activity has no `next`.
    LastActivity,
    /// This route leads to `end` or `fail`.
    Route(usize),
    /// So does the `on_error.to` of this step.
    Error(String),
    /// No route could be chosen.
    Routing,
    Limit,
    Cancel,
    /// A cancel that does without `finally`, or without the rest of it.
    ForcedCancel,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::VariantNames,
    JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    Running,
    Waiting,
    Completed,
    Failed,
    Cancelled,
    Blocked,
}

impl Status {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Running | Self::Waiting)
    }
}

impl Places {
    /// `None` where the run works on the project's own files.
    pub fn working_copy(&self) -> Option<WorkingCopy> {
        let own = self.worktree.as_ref().map(|worktree| WorkingCopy {
            path: worktree.path.clone(),
            original: self
                .above
                .as_ref()
                .map_or(&worktree.repository, |above| &above.original)
                .clone(),
        });
        own.or_else(|| self.above.clone())
    }
}

impl Caller {
    /// Other runs serve something that has moved on by now.
    pub fn is_retriable(&self) -> bool {
        self.is_unattended() || *self == Self::Attached
    }

    /// Any server or worker may drive it.
    pub fn is_unattended(&self) -> bool {
        matches!(self, Self::Person | Self::Schedule { .. } | Self::Trigger { .. })
    }
}

fn first_language() -> Language {
    Language::FIRST
}

impl Event {
    /// The first version of the ledger's format that has this event. An older Troth then knows to ask for
    /// an upgrade.
    pub fn format(&self) -> u32 {
        match self {
            Self::RunStarted(start)
                if start.retry.is_some()
                    || start.places.is_sandboxed
                    || start.provenance != Provenance::default() =>
            {
                2
            }
            Self::RunStarted(start)
                if matches!(start.caller, Caller::Trigger { .. } | Caller::Errand { .. }) =>
            {
                2
            }
            Self::QuestionAsked(question)
                if question.call.iter().any(|call| !call.ruling.approvers.is_empty()) =>
            {
                2
            }
            Self::StepFinished { appends, .. } if !appends.is_empty() => 2,
            Self::RunContinued
            | Self::RunQueued { .. }
            | Self::RunAdmitted
            | Self::MessageSent { .. }
            | Self::TreeSeen { .. }
            | Self::CallReplayed { .. }
            | Self::Spent { .. }
            | Self::StepParked { .. }
            | Self::SignalReceived { .. }
            | Self::CancelDeferred { .. }
            | Self::ChildrenAwaited { .. }
            | Self::RunEnding { cause: Cause::ForcedCancel, .. } => 2,
            _ => 1,
        }
    }

    pub fn site(&self) -> Option<&Site> {
        match self {
            Self::StepSkipped { site }
            | Self::StepOpened { site, .. }
            | Self::BodyStarted { site, .. }
            | Self::BodyFinished { site, .. }
            | Self::CallStarted { site, .. }
            | Self::CallDenied { site, .. }
            | Self::CallFinished { site, .. }
            | Self::CallReplayed { site, .. }
            | Self::Spent { site, .. }
            | Self::StepParked { site, .. }
            | Self::AgentReported { site, .. }
            | Self::ReturnsSubmitted { site, .. }
            | Self::StepSuspended { site, .. }
            | Self::StepWoken { site }
            | Self::StepFinished { site, .. }
            | Self::StepFailed { site, .. } => Some(site),
            Self::QuestionAsked(question) => Some(&question.site),
            Self::RunStarted(_)
            | Self::RunResumed
            | Self::RunContinued
            | Self::RunQueued { .. }
            | Self::RunAdmitted
            | Self::MessageSent { .. }
            | Self::SignalReceived { .. }
            | Self::TreeSeen { .. }
            | Self::ActivityEntered { .. }
            | Self::QuestionAnswered(_)
            | Self::VariablesSet { .. }
            | Self::Noted { .. }
            | Self::CancelDeferred { .. }
            | Self::ChildrenAwaited { .. }
            | Self::RunEnding { .. }
            | Self::RunFinished { .. } => None,
        }
    }

    /// The variables that the event gives new values.
    pub fn writes(&self) -> Option<&Map> {
        match self {
            Self::StepFinished { writes, .. }
            | Self::VariablesSet { writes, .. }
            | Self::StepFailed { then: Recovery::Handled { writes, .. }, .. } => Some(writes),
            _ => None,
        }
    }

    pub fn appends(&self) -> &[String] {
        if let Self::StepFinished { appends, .. } = self { appends } else { &[] }
    }

    pub fn trace(&self) -> Option<&Trace> {
        match self {
            Self::CallFinished { trace, .. } => Some(trace),
            Self::StepFinished { trace, .. }
            | Self::StepFailed { trace, .. }
            | Self::StepParked { trace, .. } => trace.as_deref(),
            _ => None,
        }
    }
}
