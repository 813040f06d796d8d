//! A workflow as a capability: a child run, each of whose steps passes the gate itself.

use std::{sync::mpsc, thread};

use jiff::Timestamp;
use troth_drivers::{Bounds, Halt, Stop};
use troth_gate::{Driver, Permit};
use troth_load::{Pinned, Snapshot};
use troth_machine::{Caller, Failure, Outcome, Run, Status, Used};
use troth_plan::Value;

use super::{Drive, perform::Performing};
use crate::{Attendant, Engine, Error, Result, Started, Workflow, start::Origin};

pub(super) struct ChildRun<'a, 'e> {
    pub drive: &'a Drive<'e>,
    pub at: Performing<'a>,
    pub id: String,
    pub file: &'a str,
}

impl Driver<Error> for ChildRun<'_, '_> {
    fn name(&self) -> &'static str {
        "workflow"
    }

    fn invoke(&self, permit: &Permit) -> Result<Outcome> {
        let Drive { engine: above, attendant, .. } = *self.drive;
        // An agent cannot hand its call over to another worker, so its child is not drained.
        let drain =
            if self.at.call.agent.is_some() { Stop::default() } else { above.drain.clone() };
        let engine = &Engine { interrupt: Stop::default(), drain, ..above.clone() };
        // A process that died while it was starting the child may still have its lease.
        while engine.store.run(&self.id)?.is_none() && engine.store.is_locked(&self.id)? {
            if above.is_stopping() {
                return Err(Error::Interrupted);
            }
            thread::sleep(super::POLL);
        }
        let started = match engine.store.run(&self.id)? {
            Some(_) => None,
            None => match self.start(engine, permit) {
                Ok(started) => Some(started),
                Err(error @ (Error::Ledger(_) | Error::Io { .. })) => return Err(error),
                Err(error) => {
                    return Ok(Failure::new(format!(
                        "workflow `{}` cannot start: {error}",
                        self.file
                    ))
                    .into());
                }
            },
        };
        let (done, finished) = mpsc::channel::<()>();
        let (child, halt) = thread::scope(|scope| {
            let watcher = scope.spawn(move || self.watch(engine, &finished));
            let child = match started.map(|started| engine.drive(started, attendant)) {
                Some(Ok(child)) if child.status() != Status::Running || engine.is_stopping() => {
                    Ok(child)
                }
                Some(Err(error)) => Err(error),
                _ => engine.resume_or_wait(&self.id, attendant),
            };
            drop(done);
            (child, watcher.join().unwrap_or_default())
        });
        let child = child?;
        let name = &child.start.workflow;
        Ok(match (child.status(), halt) {
            (Status::Running, _) => return Err(Error::Interrupted),
            (Status::Completed, _) => Value::Object(child.outputs).into(),
            (Status::Waiting, _) => Outcome::Suspended { child: Some(child.id) },
            (_, Some(halt)) => halt.failure(&format!("workflow `{name}`")).into(),
            (status, None) => {
                let ended = if status == Status::Failed {
                    "failed".to_owned()
                } else {
                    format!("was {status}")
                };
                let message = format!(
                    "workflow `{name}` {ended}: {}",
                    child.error.as_deref().unwrap_or_default()
                );
                Failure {
                    in_doubt: child.is_in_doubt || status == Status::Cancelled,
                    ..Failure::new(message)
                }
                .into()
            }
        })
    }
}

impl ChildRun<'_, '_> {
    /// From the parent's pinned files, with the caller's principal.
    fn start<'e>(&self, engine: &'e Engine, permit: &Permit) -> Result<Started<'e>> {
        let (digest, origin) = self.drive.inspect(|parent| {
            let origin = Origin {
                caller: Caller::Parent { run: parent.id.clone(), call: self.at.seq },
                id: Some(self.id.clone()),
                principal: Some(self.at.call.principal(&parent.start.principal)),
                workdir: Some(parent.start.places.workdir.clone().into()),
                root: Some(parent.start.places.root.clone().into()),
                allowance: parent.allowance(),
                decisions: Vec::new(),
            };
            (parent.start.digest.clone(), origin)
        });
        let pinned = Pinned { entry: self.file.to_owned(), ..engine.pinned(&digest)? };
        engine.start_from(
            &Workflow::load(Snapshot::pinned(pinned), self.file)?,
            permit.args().clone(),
            origin,
        )
    }

    /// A timeout, or the parent's cancel, cancels the child. A parent that only lets go leaves it resumable.
    fn watch(&self, engine: &Engine, finished: &mpsc::Receiver<()>) -> Option<Halt> {
        let mut cancelled = None;
        while finished.recv_timeout(Bounds::TICK) == Err(mpsc::RecvTimeoutError::Timeout) {
            let halt = self.at.setting.bounds.check().err().filter(|_| cancelled.is_none());
            if self.drive.engine.interrupt.is_requested() || self.drive.let_go.is_requested() {
                engine.interrupt.request();
            } else if let Some(halt) = halt {
                let asked = engine
                    .cancel_because(&self.id, halt.failure("the call from its parent run").message);
                // The child's first commit may not have landed yet.
                cancelled = (!matches!(asked, Err(Error::NotFound { .. }))).then_some(halt);
            }
        }
        cancelled
    }
}

impl Engine {
    /// Whether only a person can move a run.
    pub(crate) fn is_stuck(&self, run: &Run) -> Result<bool> {
        if run.status() != Status::Waiting
            || run.wake_at().is_some_and(|due| due <= Timestamp::now())
        {
            return Ok(false);
        }
        for (_, child) in run.awaited_children() {
            if !self.is_stuck(&self.run(&child)?)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Like `resume`, but outlasts another process that is driving the run.
    fn resume_or_wait(&self, id: &str, attendant: &dyn Attendant) -> Result<Run> {
        loop {
            let run = self.resume(id, attendant)?;
            if run.status() != Status::Running || self.is_stopping() {
                return Ok(run);
            }
            thread::sleep(super::POLL);
        }
    }

    /// Cancels the children that a finished run leaves behind, which closes their questions.
    pub(super) fn end_children(&self, parent: &Run, attendant: &dyn Attendant) -> Result<()> {
        parent.children.iter().try_for_each(|child| {
            self.abandon(child, format!("its parent run {} ended", parent.id), attendant)
        })
    }

    /// Ends a run, if there is one of this id and it has not ended.
    pub(crate) fn abandon(
        &self,
        run: &str,
        reason: String,
        attendant: &dyn Attendant,
    ) -> Result<()> {
        if self.store.run(run)?.is_none_or(|entry| entry.status.is_final()) {
            return Ok(());
        }
        // A second cancel would cut its `finally` short.
        if !self.run(run)?.is_in_finally || self.resume(run, attendant)?.status() == Status::Waiting
        {
            self.cancel_because(run, reason)?;
            self.resume(run, attendant)?;
        }
        Ok(())
    }

    pub(super) fn used_by(&self, child: &str) -> Result<Used> {
        match self.store.run(child)? {
            Some(_) => Ok(self.run(child)?.used),
            None => Ok(Used::default()),
        }
    }
}
