//! What is asked of a project's files. Nothing here opens a ledger.

mod call;
pub mod check;
mod error;
mod examined;
pub mod files;
pub mod findings;
pub mod fix;
pub mod lanes;
pub mod one_off;
pub mod policy;
pub mod words;
mod workflow;

pub use self::{
    error::{Error, Result},
    examined::Examined,
    workflow::{Workflow, current_project},
};
