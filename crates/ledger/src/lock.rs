//! Locks. With SQLite one lasts as long as its process. With PostgreSQL it is a lease, which can run
//! out under a holder that is frozen or cut off.

use std::{any::Any, sync::Arc, time::Instant};

use parking_lot::Mutex;
use troth_sys::Stop;

/// Released when it is dropped.
pub struct Lock {
    pub lease: Option<Arc<Lease>>,
    pub(crate) _held: Box<dyn Any + Send + Sync>,
}

#[derive(Debug)]
pub struct Lease {
    /// Urgent, since another process may take the run up at any moment.
    pub lost: Stop,
    /// No two takings of any lock have the same one.
    pub(crate) epoch: i64,
    /// By this machine's clock, and sooner than the database's own.
    pub(crate) deadline: Mutex<Instant>,
}

impl Lock {
    pub fn is_lost(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.is_lost())
    }
}

impl Lease {
    /// Looks at the clock itself, since a process that has just been thawed has not noticed yet.
    pub fn is_lost(&self) -> bool {
        if Instant::now() >= *self.deadline.lock() {
            self.lose();
        }
        self.lost.is_requested()
    }

    pub(crate) fn lose(&self) {
        self.lost.request_urgently();
    }
}
