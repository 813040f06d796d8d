//! One run: its journal, and the loop that performs its effects.
//!
//! Each module uses only those before it: the [`Ledger`], a run's journal, what a call is ruled by, the
//! [`Runtime`] that drives, and the [`Real`] effects.

mod error;
mod home;
mod keys;

mod changes;
pub mod environment;
mod ledger;
mod reader;
pub mod shared_files;
pub mod stored;

mod journal;
mod mailbox;
mod observer;

pub mod budget;
pub mod lanes;
pub mod notify;
mod policy;
pub mod report;
pub mod results;
pub mod token;
pub mod waiting;
mod worktree;

pub mod providers;
pub mod retry;

mod drive;
pub mod real;

pub use troth_ledger::Error as LedgerError;
pub use troth_sys::Stop;

pub use self::{
    changes::Watch,
    drive::{Drivers, Effects, Origin, Performing, Reply, Runtime, Started, driver},
    error::{Error, Result},
    home::{Home, digest_of, path_text, random_id},
    journal::{Journal, index_entry},
    ledger::{Ledger, Lock},
    observer::Observer,
    reader::Reader,
    real::Real,
    worktree::forget_snapshots,
};
