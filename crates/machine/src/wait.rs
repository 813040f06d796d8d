//! What a step waits for, where that is not a person. Like events, these are a stored format.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct WaitingFor {
    pub kind: WaitKind,
    /// Only a signal or a slot may be waited for with no end.
    #[schemars(with = "Option<String>")]
    pub until: Option<Timestamp>,
    pub reason: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub signal: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum WaitKind {
    Provider,
    Budget,
    Timer,
    Signal,
    Slot,
}

/// What stopped an agent that could go on later.
#[derive(Clone, Debug, PartialEq)]
pub struct Setback {
    pub kind: SetbackKind,
    pub reason: String,
    /// When to try again, if anyone has said.
    pub until: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SetbackKind {
    UsageLimit,
    /// Or a server error, or a lost connection.
    Overload,
    Stall,
    /// The project's.
    Budget,
    /// A person has something to tell it.
    Message,
}

impl WaitingFor {
    pub fn new(kind: WaitKind, until: Timestamp, reason: String) -> Self {
        Self { kind, until: Some(until), reason, signal: None }
    }

    pub fn is_over(&self, now: Timestamp) -> bool {
        self.until.is_some_and(|until| until <= now)
    }

    /// The wait that ends first. One for a signal comes after the others, which end by themselves.
    pub fn soonest(waits: impl IntoIterator<Item = Self>) -> Option<Self> {
        waits.into_iter().min_by_key(|wait| {
            (wait.kind == WaitKind::Signal, wait.until.unwrap_or(Timestamp::MAX))
        })
    }
}
