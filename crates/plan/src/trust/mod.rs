//! What the model says of untrusted text and of facts. The check, the machine and the audit each follow them by this.

mod conduct;
mod grounds;
mod text;

pub use self::{
    conduct::{Conduct, Reach, argv_of},
    text::{Path, Typing},
};

/// The local names of a step.
pub const RESULT: &str = "result";
pub const ERROR: &str = "error";
