use troth_machine::{Record, Run};

use crate::feed::Remark;

/// Whoever watches a run while it is driven.
pub trait Observer: Sync {
    /// Hears of each event once it is durable.
    fn recorded(&self, _run: &Run, _record: &Record) {}

    /// Hears what an agent or a command says, as it does.
    fn overheard(&self, _remark: &Remark) {}

    /// Hears of trouble that does not change the run.
    fn warn(&self, _message: &str) {}
}

/// Nobody is watching.
impl Observer for () {}
