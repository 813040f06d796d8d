//! What holds on every path of a workflow, through its children and under its policy.

pub mod bounds;
mod flow;

pub use self::flow::{Inherited, findings, findings_of_retry};
