//! Calls through the gate, and how they end. Like events, these are a stored format.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troth_plan::{Class, Digest, Map, RunId, Value};

use crate::{Principal, Provenance, Setback, Usage, Used, is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub capability: String,
    pub class: Class,
    pub args: Map,
    /// The agent that made the call. Without one, the call is the step's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub agent: Option<String>,
    /// The id that the agent's transcript gives the call.
    #[serde(default, skip_serializing_if = "is_default")]
    pub harness_id: Option<String>,
    /// The agent's own name for the request, by which a resent one is known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub request_id: Option<String>,
    /// The id of the token that was shown for it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub token: Option<String>,
    pub ruling: Ruling,
    /// It may be made again when its outcome is unknown.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeatable: bool,
    /// It takes up a suspended call, and is not counted again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub continues: bool,
    /// The run that carries out a wrapped workflow.
    #[serde(default, skip_serializing_if = "is_default")]
    pub child: Option<RunId>,
    /// Set where Troth only rules on it, so that no end of it is recorded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inner: Option<Box<Inner>>,
    /// `context.untrusted`
    #[serde(default, skip_serializing_if = "is_default")]
    pub untrusted: bool,
}

/// Something that is done inside a sandbox.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inner {
    /// The client's name for its tool, or else what Troth saw it by.
    pub tool: String,
    /// The shell line that it is a part of.
    #[serde(default, skip_serializing_if = "is_default")]
    pub line: Option<String>,
    /// The line of `troth.yaml` that would allow it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub remedy: Option<String>,
}

impl Call {
    /// A call that has not been put to the gate yet.
    pub fn new(capability: String, args: Map) -> Self {
        Self {
            capability,
            class: Class::Destructive,
            args,
            agent: None,
            harness_id: None,
            request_id: None,
            token: None,
            ruling: Ruling::default(),
            repeatable: false,
            continues: false,
            child: None,
            inner: None,
            untrusted: false,
        }
    }

    /// Whether it is what its step stands for, and not something done on the way.
    pub fn is_own(&self) -> bool {
        self.agent.is_none() && self.inner.is_none()
    }

    pub fn principal(&self, starter: &Principal) -> Principal {
        self.agent.clone().map_or_else(|| starter.clone(), Principal::Agent)
    }
}

/// What policy said, and which policy it was.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ruling {
    pub policies: Vec<String>,
    /// Of the policy and the roles at that moment.
    pub digest: Digest,
    #[serde(default, skip_serializing_if = "is_default")]
    pub approved: bool,
    /// Only a rate limit stood in the way, so trying again is what the caller was told to do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_temporary: bool,
    /// It was the policy that denied, and not a list, a limit or a person.
    #[serde(default, skip_serializing_if = "is_default")]
    pub denies: bool,
    /// Whoever answers its approval needs one role from each of these lists.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvers: Vec<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Verdict {
    Allow,
    NeedsApproval,
    Deny(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    /// The event that began the call.
    pub call: u64,
    pub driver: String,
    pub millis: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub summary: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub error: Option<String>,
    /// Why each earlier driver gave way.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fell_through: Vec<String>,
    /// The whole result, where a handle gives access to it.
    #[serde(default, skip_serializing_if = "is_default", deserialize_with = "present")]
    pub value: Option<Value>,
    /// What a child run used.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inner: Used,
    /// What a child run left of this run's `limits.wait`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait_left: Option<Duration>,
    /// An agent's call was stopped, and may have taken effect.
    #[serde(default, skip_serializing_if = "is_default")]
    pub was_cut: bool,
    /// What was changed on the way in, such as bytes that were not UTF-8.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// The signed files of a lane's evidence, which give the digests of the rest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub evidence: Vec<StoredFile>,
    /// The git tree that its result is a fact about.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tree: Option<String>,
    /// Of a child run's outputs and files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub provenance: Option<Provenance>,
}

/// A result of `null` is still a result.
fn present<'de, D: serde::Deserializer<'de>>(stored: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(stored).map(Some)
}

/// How an effect ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Done(Output),
    Failed(Failure),
    /// It waits for a person, perhaps through a child run.
    Suspended {
        child: Option<RunId>,
    },
    /// It cannot go on until a person mends the set-up, as this message says.
    Stalled(String),
    SetBack(Setback),
    /// It was stopped at this call inside its sandbox, and starts again once that is approved.
    Unapproved(Box<Call>),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Output {
    pub value: Value,
    /// Fields that the value lacks, and why.
    pub withheld: Vec<(&'static str, String)>,
}

impl From<Value> for Outcome {
    fn from(value: Value) -> Self {
        Self::Done(Output { value, withheld: Vec::new() })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    #[serde(default)]
    pub kind: FailureKind,
    pub message: String,
    /// The effect may have happened.
    #[serde(default, skip_serializing_if = "is_default")]
    pub in_doubt: bool,
    /// How long the other side asked to be left alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_after_s: Option<u64>,
    /// A command's `stdout`, `stderr` and `exit_code`.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub details: Map,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FailureKind {
    /// An expression, an assertion or a value: the workflow's own logic.
    Evaluation,
    /// By policy, or by a person.
    Denied,
    /// Something was missing or wrong before the effect could begin.
    Setup,
    /// A process's exit code, or the signal that killed it.
    Exit,
    /// A server could not be reached, refused, or gave no proper answer.
    Service,
    Agent,
    /// A child run, or a lane.
    Inner,
    Limit,
    Timeout,
    /// By a cancel, an interrupt or a crash.
    Stopped,
    Bug,
    /// Release 0.1.0 recorded no kind, and a later one may know more.
    #[default]
    #[serde(other)]
    Unknown,
}

impl FailureKind {
    /// The effect is known not to have happened, or to have failed.
    pub fn failure(self, message: impl Into<String>) -> Failure {
        Failure { kind: self, message: message.into(), ..Failure::default() }
    }

    pub fn in_doubt(self, message: impl Into<String>) -> Failure {
        Failure { in_doubt: true, ..self.failure(message) }
    }
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

/// The work of one process of an agent's harness.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct AgentReport {
    pub harness: String,
    pub confined: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub sandbox: Option<String>,
    /// The client's login went into the sandbox, and its traffic was not read.
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_login_inside: bool,
    /// The context that the work belongs to, and the harness's id for it.
    pub conversation: String,
    pub session: Option<String>,
    /// Of this process alone.
    pub usage: Usage,
    pub transcripts: Vec<StoredFile>,
    /// Its closing message.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reply: String,
    /// Its usage was recorded as it was spent.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_metered: bool,
    /// It holds what was left behind by the process that this event began, which died with its driver.
    #[serde(default, skip_serializing_if = "is_default")]
    pub salvaged: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StoredFile {
    /// Below `$TROTH_HOME`.
    pub path: String,
    pub sha256: Digest,
}
