//! Where a run's values have come from: a stranger, or a witness of the files. These are a stored format.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::is_default;

pub type Labels = BTreeMap<String, Label>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    #[serde(skip_serializing_if = "is_default")]
    pub variables: Labels,
    /// Untrusted text may be in the workspace's files,
    #[serde(skip_serializing_if = "is_default")]
    pub workspace: bool,
    /// in others that outlast a worktree,
    #[serde(skip_serializing_if = "is_default")]
    pub host: bool,
    /// or in these agents' contexts.
    #[serde(skip_serializing_if = "is_default")]
    pub conversations: BTreeSet<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Label {
    #[serde(skip_serializing_if = "is_default")]
    pub untrusted: bool,
    /// With none, the value is no fact.
    #[serde(skip_serializing_if = "is_default")]
    pub grounds: Vec<Ground>,
}

/// What a fact rests on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ground {
    pub tree: String,
    pub step: String,
    pub by: Witness,
}

/// As the workflow has it written, so with none of a run's values.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Witness {
    Command(Vec<String>),
    Capability(String),
    Lane(String),
    Person(String),
}

/// One look at the workspace.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sight {
    Tree {
        id: String,
        /// The first few files in which it differs from a tree that it was held against.
        #[serde(default, skip_serializing_if = "is_default")]
        changed: Vec<String>,
    },
    Fault(String),
}

impl Label {
    pub fn of_text(untrusted: bool) -> Self {
        Self { untrusted, grounds: Vec::new() }
    }

    pub fn is_fact_of(&self, tree: &str) -> bool {
        !self.grounds.is_empty() && self.grounds.iter().all(|ground| ground.tree == tree)
    }
}

impl Sight {
    pub fn tree(&self) -> Option<&str> {
        if let Self::Tree { id, .. } = self { Some(id) } else { None }
    }
}
