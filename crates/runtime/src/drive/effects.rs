//! The one way from a run to the world outside it.

use jiff::Timestamp;
use troth_gate::{Driver, Permit};
use troth_machine::{Call, Outcome, Places, Run};
use troth_plan::{Capability, Definition, Map};
use troth_sys::wake::Waiter;

use super::{Performing, Runtime};
use crate::{Error, Observer, Result};

/// Tried in order.
pub type Drivers<'a> = Vec<Box<dyn Driver<Error> + 'a>>;

/// Real, or scripted by a test case. What has a default does nothing.
pub trait Effects: Send + Sync {
    fn now(&self) -> Timestamp;

    /// Returns once the waiter's bell has rung, or it is `due`.
    fn wait(&self, waiter: &Waiter, due: Option<Timestamp>);

    /// What carries out a call that the gate has permitted.
    fn drivers<'a>(&'a self, capability: &'a Capability, at: Performing<'a>)
    -> Result<Drivers<'a>>;

    /// Whether the call needs no thread of its own.
    fn is_instant(&self, call: &Call) -> bool;

    /// Whether agent steps go to an agent in an editor, which has a person beside it.
    fn has_editor(&self) -> bool {
        false
    }

    /// Whether its steps work on real files.
    fn has_files(&self) -> bool {
        false
    }

    /// May move a new run to a workspace of its own, which need not exist yet.
    fn choose_workspace(
        &self,
        _definition: &Definition,
        _scope: &Map,
        _places: &mut Places,
    ) -> Result<()> {
        Ok(())
    }

    /// Why a run that was recorded earlier must not begin now.
    fn block_of_queued(
        &self,
        _runtime: &Runtime,
        _run: &Run,
        _observer: &dyn Observer,
    ) -> Result<Option<String>> {
        Ok(None)
    }

    /// On the machine that takes the run's first step.
    fn create_workspace(&self, _runtime: &Runtime, _run: &Run) -> Result<()> {
        Ok(())
    }

    /// Keeps the workspace as it is now, for a retry to go back to.
    fn save_workspace(&self, _run: &Run, _observer: &dyn Observer) {}

    /// Before the commit in which the run ends, or begins to wait.
    fn before_rest(&self, _runtime: &Runtime, _run: &Run) -> Result<()> {
        Ok(())
    }

    /// Once its effects have ended, and while its lock is still held. After an error, what `run` shows may
    /// not be what `is_recorded`.
    fn release(&self, _run: &Run, _is_recorded: bool, _observer: &dyn Observer) {}

    /// After its lock has been let go. It `has_moved` if this driver recorded anything.
    fn after_rest(
        &self,
        _runtime: &Runtime,
        _run: &Run,
        _has_moved: bool,
        _observer: &dyn Observer,
    ) -> Result<()> {
        Ok(())
    }
}

/// A driver that is only a function.
pub fn driver<'a>(
    name: &'static str,
    invoke: impl Fn(&Permit) -> Result<Outcome> + 'a,
) -> Box<dyn Driver<Error> + 'a> {
    struct Function<F>(&'static str, F);

    impl<F: Fn(&Permit) -> Result<Outcome>> Driver<Error> for Function<F> {
        fn name(&self) -> &'static str {
            self.0
        }

        fn invoke(&self, permit: &Permit) -> Result<Outcome> {
            (self.1)(permit)
        }
    }

    Box::new(Function(name, invoke))
}
