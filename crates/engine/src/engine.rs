//! A runtime with real effects, and the workers that it may hand runs to.

use std::{path::Path, sync::Arc};

use jiff::Timestamp;
use troth_machine::{Outcome, Places, Principal, Run};
use troth_plan::{Map, RunId};
use troth_runtime::{
    Real,
    real::{Decided, Services, agent::Editor},
};

use crate::{Ledger, Observer, Result, Runtime, decisions, receipts, telemetry};

/// Clones share one ledger and one interrupt.
#[derive(Clone)]
pub struct Engine {
    pub runtime: Runtime,
    real: Real,
    pub(crate) dispatcher: Option<Arc<dyn Dispatcher>>,
}

pub trait Dispatcher: Send + Sync {
    fn dispatch(&self, ticket: &Ticket) -> Result<(), String>;
}

pub struct Ticket {
    pub run: RunId,
    pub queue: String,
    /// The same until a person answers or cancels, which is all that can wake a run early.
    pub key: String,
}

impl Engine {
    pub fn new(ledger: Ledger) -> Self {
        let real = Real::new(Arc::new(AllServices));
        Self { runtime: Runtime::new(ledger, Arc::new(real.clone())), real, dispatcher: None }
    }

    pub fn with_workers(mut self, dispatcher: Arc<dyn Dispatcher>) -> Self {
        self.runtime.ledger.has_workers = true;
        Self { dispatcher: Some(dispatcher), ..self }
    }

    pub fn as_user(&self, user: &str) -> Self {
        Self { runtime: self.runtime.as_user(user), ..self.clone() }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.runtime.ledger
    }

    /// A runtime that offers its agent steps to `editor`.
    pub fn for_editor(&self, editor: Arc<dyn Editor>) -> Runtime {
        let mut runtime = self.runtime.clone();
        runtime.effects = Arc::new(self.real.with_editor(editor));
        runtime
    }

    /// A run that an editor or `troth call` began stays on its machine.
    pub fn is_for_workers(&self, run: &Run) -> bool {
        self.dispatcher.is_some() && run.start.caller.is_unattended()
    }
}

struct AllServices;

impl Services for AllServices {
    fn propose(
        &self,
        ledger: &Ledger,
        from: &Places,
        by: &Principal,
        args: Map,
        key: &str,
    ) -> Result<Outcome> {
        decisions::propose_by_call(ledger, from, by, args, key)
    }

    fn receipt(&self, ledger: &Ledger, child: &RunId) -> Result<Outcome> {
        receipts::by_call(ledger, child)
    }

    fn run_ended(&self, runtime: &Runtime, run: &Run, observer: &dyn Observer) -> Result<()> {
        decisions::watch_for_regression(&runtime.ledger, &run.start.workflow, observer)?;
        telemetry::send_trace(runtime, run, observer)
    }

    fn before_child(
        &self,
        runtime: &Runtime,
        file: &Path,
        pinned_at: Timestamp,
        observer: &dyn Observer,
    ) -> Result<Decided> {
        decisions::before_child(runtime, file, pinned_at, observer)
    }

    fn block_of_queued(
        &self,
        runtime: &Runtime,
        run: &Run,
        observer: &dyn Observer,
    ) -> Result<Option<String>> {
        decisions::block_of_queued(runtime, run, observer)
    }
}
