//! Small services over many runs. Each is a module of functions that take what they need: the
//! [`Ledger`] to look, and the [`Runtime`] to act. [`Engine`] only puts those two together.
//!
//! Each module uses only those before it.

pub mod doctor;

pub mod housekeeping;
pub mod replay;
pub mod timeline;
pub mod tokens;

pub mod direct;
pub mod evidence;
pub mod follow;
mod telemetry;
pub mod testing;

pub mod audit;
pub mod decisions;
pub mod lists;
pub mod receipts;
pub mod schedules;
pub mod starts;

pub mod retries;
pub mod work;

mod engine;

pub mod dispatch;

pub use troth_runtime::{Error, Home, Ledger, Observer, Reply, Result, Runtime};

pub use self::engine::Engine;
