//! Lanes: one declared workload, at one commit, in a throwaway guest, with evidence of what happened.
//!
//! Nothing here knows any package or build tool.

mod checkout;
mod collect;
mod declaration;
mod disk;
mod evidence;
pub mod guest;
mod run;
mod submodule;
mod validate;
mod workspace;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use self::{
    declaration::{Declared, canonical},
    evidence::{Evidence, Status, Verification, verify},
    run::Lane,
};

/// One reason to refuse a declaration, or to distrust evidence.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    pub id: String,
    pub message: String,
}

impl Problem {
    pub(crate) fn new(id: &str, message: impl Into<String>) -> Self {
        Self { id: id.to_owned(), message: message.into() }
    }
}
