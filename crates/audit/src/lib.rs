//! The audit: a pure comparison of a definition, the record of a run, and an agent's own account.

mod report;
pub mod run;

pub use self::report::{Kind, Report, Verdict, Violation};
