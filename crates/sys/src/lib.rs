//! What Troth needs of the operating system: supervised processes, waiting, locks, files, sockets
//! and git.

mod bounds;
pub mod files;
pub mod git;
pub mod host;
pub mod http;
pub mod lock;
pub mod process;
pub mod room;
pub mod socket;
pub mod wake;

use std::panic::{self, AssertUnwindSafe};

pub use self::bounds::{Bounds, Halt, Stop};

/// Turns a panic into its message, so that whoever waits for `work` hears of it.
pub fn catch_panic<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    panic::catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
        let fixed = payload.downcast_ref::<&str>().copied();
        let said = fixed.or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        format!("Troth has a bug: {}", said.unwrap_or("a thread panicked"))
    })
}

/// Runs its closure when it is dropped, so also while a panic unwinds.
pub struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}
