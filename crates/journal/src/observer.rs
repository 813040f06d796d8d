use troth_machine::{Record, Run};

/// Whoever watches a run while it is driven.
pub trait Observer: Sync {
    /// Hears of each event once it is durable.
    fn recorded(&self, _run: &Run, _record: &Record) {}

    /// Hears of trouble that does not change the run.
    fn warn(&self, _message: &str) {}
}

/// Nobody is watching.
impl Observer for () {}
