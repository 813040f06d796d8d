//! Decisions: what an option would change, whether that change is sound, and what it did.

pub mod change;
pub mod impact;
mod merge;
pub mod permissions;
mod proposal;
mod scope;
mod undo;
pub mod validate;

pub use self::{proposal::*, scope::Scope, undo::Undo};

/// Texts by their paths from the project's folder.
pub type Files = std::collections::BTreeMap<String, String>;
