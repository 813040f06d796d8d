//! Decisions: what an option would change, whether that change is sound, and what it did.

pub mod change;
pub mod impact;
mod merge;
mod proposal;
pub mod validate;

pub use self::proposal::*;

/// Texts by their paths from the project's folder.
pub type Files = std::collections::BTreeMap<String, String>;
