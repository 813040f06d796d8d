//! The effects of a run that is meant: processes, requests, agents, lanes and child runs.

pub mod agent;
mod capability;
mod child;
mod confine;
mod lane;
mod sandbox;

use std::{path::Path, sync::Arc, time::Duration};

use jiff::Timestamp;
use troth_drivers::{command::CommandDriver, mcp::Servers};
use troth_gate::Permit;
use troth_machine::{Call, Caller, DecisionNote, FailureKind, Outcome, Places, Principal, Run};
use troth_plan::{Capability, Definition, EffectKind, Map, RunId, Value, builtin};
use troth_sys::wake::Waiter;
use troth_worktree as worktree;

pub use self::lane::outcome as lane_outcome;
use crate::{
    Drivers, Effects, Ledger, Lock, Observer, Performing, Result, Runtime, budget, driver, home,
    notify, waiting::time_until,
};

/// Clones share their idle MCP servers.
#[derive(Clone)]
pub struct Real {
    services: Arc<dyn Services>,
    servers: Arc<Servers>,
    editor: Option<Arc<dyn agent::Editor>>,
}

/// What a run needs of the services over many runs.
pub trait Services: Send + Sync {
    /// `core.propose`. A call that is repeated with the same `key` proposes once.
    fn propose(
        &self,
        ledger: &Ledger,
        from: &Places,
        by: &Principal,
        args: Map,
        key: &str,
    ) -> Result<Outcome>;

    /// `core.receipt`
    fn receipt(&self, ledger: &Ledger, child: &RunId) -> Result<Outcome>;

    fn run_ended(&self, runtime: &Runtime, run: &Run, observer: &dyn Observer) -> Result<()>;

    /// Applies the decisions of a workflow that is about to start as a child.
    fn before_child(
        &self,
        _runtime: &Runtime,
        _file: &Path,
        _pinned_at: Timestamp,
        _observer: &dyn Observer,
    ) -> Result<Decided> {
        Ok(Decided::default())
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
}

/// What a workflow's decisions have come to.
#[derive(Default)]
pub struct Decided {
    pub notes: Vec<DecisionNote>,
    pub block: Option<String>,
    /// One has changed it since its files were pinned.
    pub is_outdated: bool,
    /// Keeps the files as they are.
    pub lock: Option<Lock>,
}

impl Real {
    pub fn new(services: Arc<dyn Services>) -> Self {
        Self { services, servers: Arc::default(), editor: None }
    }

    /// Agent steps are then offered to it, and no harness is started for them.
    pub fn with_editor(&self, editor: Arc<dyn agent::Editor>) -> Self {
        Self { editor: Some(editor), ..self.clone() }
    }
}

impl Effects for Real {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn wait(&self, waiter: &Waiter, due: Option<Timestamp>) {
        // A deadline is by the wall clock, which may be set, and goes on while the machine sleeps.
        let nap = |left: Duration| {
            left.min((left / 10).clamp(Duration::from_secs(1), Duration::from_secs(60)))
        };
        waiter.wait(due.map_or(Duration::MAX, |_| nap(time_until(due))));
    }

    fn drivers<'a>(
        &'a self,
        capability: &'a Capability,
        at: Performing<'a>,
    ) -> Result<Drivers<'a>> {
        let is_for_decision = at.inspect(|run| matches!(run.start.caller, Caller::Decision { .. }));
        Ok(vec![match (at.kind, capability.name.as_str()) {
            (EffectKind::Run { ok }, _)
                if let Some(walls) = at.inspect(|run| run.sandbox(at.site).cloned()) =>
            {
                driver("command", move |permit| sandbox::run_command(permit, at, &walls, ok))
            }
            (EffectKind::Run { ok }, _) if is_for_decision => {
                driver("command", move |permit| Ok(confine::run_check(permit, at, ok)))
            }
            (EffectKind::Run { ok }, _) => {
                Box::new(CommandDriver { setting: at.setting, request: None, ok })
            }
            (EffectKind::Agent(task), _) => driver("agent", move |permit| {
                agent::perform(
                    self.editor.as_deref().filter(|_| !is_for_decision),
                    task,
                    permit,
                    at,
                )
            }),
            (EffectKind::Lane { .. }, _) => driver("lane", move |permit| lane::perform(permit, at)),
            (EffectKind::Call, builtin::ECHO) => driver("builtin", echo),
            (EffectKind::Call, builtin::PROPOSE) => driver("builtin", move |permit| {
                let (places, by) = at.inspect(|run| {
                    (run.start.places.clone(), at.call.principal(&run.start.principal))
                });
                self.services.propose(
                    &at.turn.runtime.ledger,
                    &places,
                    &by,
                    permit.args().clone(),
                    at.setting.idempotency_key,
                )
            }),
            (EffectKind::Call, builtin::RECEIPT) if capability.is_built_in() => {
                driver("builtin", move |permit| {
                    let (parent, children) = at.inspect(|run| {
                        (run.id.clone(), Vec::from_iter(run.children.iter().cloned()))
                    });
                    let asked = permit.args().get("run").and_then(Value::as_str);
                    let ledger = &at.turn.runtime.ledger;
                    match child::finished(ledger, &parent, &children, asked)? {
                        Ok(child) => self.services.receipt(ledger, &child),
                        Err(message) => Ok(FailureKind::Evaluation.failure(message).into()),
                    }
                })
            }
            (EffectKind::Call, _) => return capability::drivers(capability, self, at),
        }])
    }

    fn is_instant(&self, call: &Call) -> bool {
        call.capability == builtin::ECHO
    }

    fn has_files(&self) -> bool {
        true
    }

    fn has_editor(&self) -> bool {
        self.editor.is_some()
    }

    fn choose_workspace(
        &self,
        definition: &Definition,
        scope: &Map,
        places: &mut Places,
    ) -> Result<()> {
        let workspace = definition.plan.workspace.as_ref();
        workspace.map_or(Ok(()), |workspace| {
            worktree::choose(workspace, scope, places, &definition.project)
        })
    }

    fn block_of_queued(
        &self,
        runtime: &Runtime,
        run: &Run,
        observer: &dyn Observer,
    ) -> Result<Option<String>> {
        self.services.block_of_queued(runtime, run, observer)
    }

    fn create_workspace(&self, runtime: &Runtime, run: &Run) -> Result<()> {
        if let Some(retry) = &run.start.retry {
            let old = runtime.ledger.opening(&retry.of)?.start.places.dir;
            home::copy_folder(old.as_ref(), run.start.places.dir.as_ref())?;
            home::copy_folder(
                &sandbox::conversations(&old),
                &sandbox::conversations(&run.start.places.dir),
            )?;
        }
        worktree::create(run, &runtime.interrupt)
    }

    fn save_workspace(&self, run: &Run, observer: &dyn Observer) {
        if let Err(cause) = worktree::snapshots::save(run) {
            observer.warn(&format!(
                "`troth retry --from` cannot come back to this point of the worktree: {cause}"
            ));
        }
    }

    fn before_rest(&self, runtime: &Runtime, run: &Run) -> Result<()> {
        budget::note_unknown_cost(&runtime.ledger, run)?;
        notify::owe(&runtime.ledger, run)
    }

    fn release(&self, run: &Run, is_recorded: bool, observer: &dyn Observer) {
        // No other run works in this folder, so none could use the servers that were started there.
        if run.start.places.worktree.is_some()
            || matches!(run.start.caller, Caller::Decision { .. })
        {
            self.servers.close_in(Path::new(&run.start.places.workdir));
        }
        if is_recorded && run.status().is_final() {
            sandbox::drop_caches(run);
            if let Err(cause) = worktree::release(run) {
                observer.warn(&format!("the worktree is kept: {cause}"));
            }
        }
    }

    fn after_rest(
        &self,
        runtime: &Runtime,
        run: &Run,
        has_moved: bool,
        observer: &dyn Observer,
    ) -> Result<()> {
        notify::send(runtime, run, observer)?;
        if has_moved && run.status().is_final() {
            self.services.run_ended(runtime, run, observer)?;
        }
        Ok(())
    }
}

/// `core.echo`
pub fn echo(permit: &Permit) -> Result<Outcome> {
    Ok(Value::Object(permit.args().clone()).into())
}
