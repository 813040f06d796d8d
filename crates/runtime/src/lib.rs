//! One run, and the loop that performs its effects.
//!
//! Each module uses only those before it: what a call is ruled by, the [`Runtime`] that drives, and the [`Real`]
//! effects.

pub mod budget;
pub mod lanes;
mod policy;
pub mod slots;

pub mod report;
pub mod results;
pub mod token;
pub mod waiting;

pub mod providers;
pub mod retry;

mod drive;

pub mod errand;
pub mod notify;

pub mod real;

pub use troth_journal::*;
pub use troth_ledger::Error as LedgerError;
pub use troth_sys::Stop;

pub use self::{
    drive::{Drivers, Effects, Origin, Performing, Reply, Runtime, Started, driver},
    real::Real,
};
