//! A receipt: what a run can say of the tree that it left, signed, and checked with no ledger.

mod markdown;
mod statement;
mod verify;

pub use self::{
    statement::{Audit, Fact, Receipt, Refusal, Sandbox, Signed, Workflow},
    verify::{Demands, Verification, verify},
};
