//! A workflow as a capability: a child run, each of whose steps passes the gate itself.

use std::{collections::HashMap, sync::mpsc, thread};

use jiff::Timestamp;
use troth_drivers::halted;
use troth_gate::{Driver, Permit};
use troth_load::{Pinned, Snapshot};
use troth_machine::{Caller, Command, Failure, Outcome, Refusal, Run, Status, Used};
use troth_plan::Value;
use troth_sys::{Halt, Stop};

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
            (_, Some(halt)) => halted(&format!("workflow `{name}`"), halt).into(),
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
        while finished.recv_timeout(super::POLL) == Err(mpsc::RecvTimeoutError::Timeout) {
            let halt = self.at.setting.bounds.check().err().filter(|_| cancelled.is_none());
            if self.drive.engine.interrupt.is_requested() || self.drive.let_go.is_requested() {
                engine.interrupt.request();
            } else if let Some(halt) = halt {
                let asked = engine.cancel_because(
                    &self.id,
                    halted("the call from its parent run", halt).message,
                    false,
                );
                // The child's first commit may not have landed yet.
                cancelled = (!matches!(asked, Err(Error::NotFound { .. }))).then_some(halt);
            }
        }
        cancelled
    }
}

/// For each waiting child run: its length when it was last read, and the runs that it waits for.
#[derive(Default)]
pub(super) struct Awaited(HashMap<String, (u64, Vec<String>)>);

impl Awaited {
    /// As `Engine::is_stuck`, but reads a run only when it has grown.
    fn is_stuck(&mut self, engine: &Engine, id: &str) -> Result<bool> {
        let entry = engine.entry(id)?;
        if entry.status != Status::Waiting
            || entry.wake_at.is_some_and(|due| due <= Timestamp::now())
        {
            return Ok(false);
        }
        let children = match self.0.get(id).filter(|(length, _)| *length == entry.head.length) {
            Some((_, children)) => children.clone(),
            None => engine.run(id)?.awaited_children(),
        };
        self.0.insert(id.to_owned(), (entry.head.length, children.clone()));
        for child in children {
            if !self.is_stuck(engine, &child)? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Drive<'_> {
    pub(super) fn wake_children(&self, awaited: &mut Awaited) -> Result<Vec<Command>> {
        let mut commands = Vec::new();
        for (site, child) in self.inspect(Run::suspended_calls) {
            commands.extend(
                (!awaited.is_stuck(self.engine, &child)?).then_some(Command::Wake { site }),
            );
        }
        Ok(commands)
    }

    pub(super) fn live_children(&self, run: &Run) -> Result<Vec<String>> {
        let mut live = Vec::new();
        for child in &run.children {
            let entry = self.engine.store.run(child)?;
            live.extend(entry.filter(|entry| !entry.status.is_final()).map(|entry| entry.id));
        }
        Ok(live)
    }

    /// Cancels the children that would outlive the run, and sees each through its `finally`.
    pub(super) fn end_children(&self) -> Result<Command> {
        let mut children = Vec::new();
        for child in self.cancel_children()? {
            match self.engine.resume_or_wait(&child, self.attendant)?.status() {
                Status::Running => return Err(Error::Interrupted),
                Status::Waiting => children.push(child),
                _ => {}
            }
        }
        Ok(Command::AwaitChildren { children })
    }

    /// Gives those that had not ended.
    pub(super) fn cancel_children(&self) -> Result<Vec<String>> {
        let (live, reason, is_forced) = self.inspect(|run| {
            (self.live_children(run), format!("its parent run {} ended", run.id), run.is_forced)
        });
        let live = live?;
        live.iter()
            .try_for_each(|child| self.engine.cancel_if_live(child, reason.clone(), is_forced))?;
        Ok(live)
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
        for child in run.awaited_children() {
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

    /// Ends a run, if there is one of this id and it has not ended.
    pub(crate) fn abandon(&self, run: &str, reason: String) -> Result<()> {
        if self.store.run(run)?.is_some_and(|entry| !entry.status.is_final()) {
            self.cancel_if_live(run, reason, false)?;
            self.resume(run, &())?;
        }
        Ok(())
    }

    fn cancel_if_live(&self, run: &str, reason: String, is_forced: bool) -> Result<()> {
        match self.cancel_because(run, reason, is_forced) {
            Err(Error::Refused(Refusal::Finished(_))) => Ok(()),
            result => result,
        }
    }

    pub(super) fn used_by(&self, child: &str) -> Result<Used> {
        match self.store.run(child)? {
            Some(_) => Ok(self.run(child)?.used),
            None => Ok(Used::default()),
        }
    }
}
