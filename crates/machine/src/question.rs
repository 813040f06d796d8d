//! Everything that needs a person. Like events, these are a stored format.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troth_plan::{Map, QuestionId};

use crate::{Call, Site, is_default};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Question {
    pub id: QuestionId,
    pub kind: QuestionKind,
    pub site: Site,
    pub text: String,
    pub options: Vec<Offer>,
    /// Who may answer. With none, anyone may.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub roles: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub deadline: Option<Deadline>,
    /// The one call that an approval would cover, or the `core.ask` behind an agent's question.
    #[serde(default, skip_serializing_if = "is_default")]
    pub call: Option<Box<Call>>,
    /// The set-up needs mending, and resuming the run tries again.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stalled: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum QuestionKind {
    Ask,
    Approval,
    InDoubt,
    Decision,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Offer {
    pub id: String,
    pub label: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_note: bool,
    /// In a delegated run: what choosing it writes, and where it sends the agent.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub set: Map,
    #[serde(default, skip_serializing_if = "is_default")]
    pub to: Option<String>,
}

/// The fixed options of approvals and of steps in doubt.
pub mod option {
    pub const APPROVE: &str = "approve";
    pub const DENY: &str = "deny";
    pub const RETRY: &str = "retry";
    pub const FAIL: &str = "fail";
    pub const DONE: &str = "done";
    /// Closes a delegated run's checkpoint whose condition does not hold.
    pub const DISMISSED: &str = "__condition_not_met__";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Deadline {
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub option: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "RecordedAnswer")]
pub struct Answer {
    pub question: QuestionId,
    pub option: String,
    pub by: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub note: String,
    /// With `done`: what the step would have written.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub set: Map,
    #[serde(default, skip_serializing_if = "is_default")]
    pub channel: Channel,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Channel {
    #[default]
    Inbox,
    /// The editor showed the person a form.
    Elicitation,
    /// Nobody answered in time.
    Deadline,
    /// An agent says that a person chose this.
    Relayed,
}

impl Offer {
    pub fn new(id: impl Into<String>, label: impl Into<String>) -> Self {
        Self { id: id.into(), label: label.into(), needs_note: false, set: Map::new(), to: None }
    }
}

impl Question {
    /// Whether it is about a call that an agent made.
    pub fn is_of_agent(&self) -> bool {
        self.call.as_ref().is_some_and(|call| call.agent.is_some())
    }

    pub fn offer(&self, id: &str) -> Option<&Offer> {
        self.options.iter().find(|offer| offer.id == id)
    }
}
