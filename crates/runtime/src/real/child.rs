//! A workflow as a capability: a child run, each of whose steps passes the gate itself.

use std::{thread, time::Duration};

use troth_analysis::Workflow;
use troth_gate::{Driver, Permit, effect::halted};
use troth_load::{Pinned, Snapshot};
use troth_machine::{Caller, Failure, FailureKind, Outcome, Run, Status};
use troth_plan::{RunId, Value};
use troth_sys::{Halt, OnDrop, Stop, wake::Waiter};

use super::Services;
use crate::{Error, Ledger, Origin, Performing, Result, Runtime, Started, retry::Takeover};

const FIRST_COMMIT_WITHIN: Duration = Duration::from_millis(20);

pub(super) struct ChildRun<'a> {
    pub at: Performing<'a>,
    pub id: RunId,
    pub file: &'a str,
    pub services: &'a dyn Services,
}

impl Driver<Error> for ChildRun<'_> {
    fn name(&self) -> &'static str {
        "workflow"
    }

    fn invoke(&self, permit: &Permit) -> Result<Outcome> {
        let (above, id) = (self.at.turn.runtime, &self.id);
        let mut runtime = above.clone();
        runtime.interrupt = Stop::default();
        runtime.payers = self.at.turn.payers_of(self.at.site, id);
        // An agent cannot hand its call over to another worker, so its child is not drained.
        if self.at.call.agent.is_some() {
            runtime.drain = Stop::default();
        }
        if let Some(finished) =
            self.earlier()?.filter(|earlier| earlier.status() == Status::Completed)
        {
            return outcome(finished, None);
        }
        // A process that died while it was starting the child may still have its lease.
        let ledger = &above.ledger;
        let is_stored = ledger.wait_for(id, &above.until_stopped(), || {
            let is_stored = ledger.has(id)?;
            Ok((is_stored || !ledger.store.is_locked(id)?).then_some(is_stored))
        })?;
        let started = match (!is_stored.ok_or(Error::Interrupted)?)
            .then(|| self.start(&runtime, permit))
            .transpose()
        {
            Ok(started) => started,
            Err(error @ (Error::Ledger(_) | Error::Io { .. } | Error::Interrupted)) => {
                return Err(error);
            }
            Err(error) => {
                return Ok(FailureKind::Setup
                    .failure(format!("workflow `{}` cannot start: {error}", self.file))
                    .into());
            }
        };
        let finished = Stop::default();
        let (child, halt) = thread::scope(|scope| {
            let watcher = scope.spawn(|| self.watch(&runtime, &finished));
            let ending = OnDrop(|| finished.request());
            let child = self.drive(&runtime, started);
            drop(ending);
            (child, watcher.join().unwrap_or_default())
        });
        outcome(child?, halt)
    }
}

impl ChildRun<'_> {
    /// From the parent's pinned files, unless a decision has changed them since. It has the caller's principal.
    fn start(&self, runtime: &Runtime, permit: &Permit) -> Result<Started> {
        let (pinned, mut origin) = self.at.inspect(|parent| {
            let origin = Origin {
                caller: Caller::Parent { run: parent.id.clone(), call: self.at.seq },
                id: Some(self.id.clone()),
                principal: Some(self.at.call.principal(&parent.start.principal)),
                workdir: Some(parent.start.places.workdir.clone().into()),
                root: Some(parent.start.places.root.clone().into()),
                above: Some(parent.start.places.clone()),
                allowance: parent.allowance(),
                messages: if self.at.call.is_own() {
                    parent.messages(self.at.site).0.to_vec()
                } else {
                    Vec::new()
                },
                provenance: parent.provenance_for_child(self.at.site, self.at.call),
                ..Origin::default()
            };
            (runtime.ledger.pinned(&parent.start), origin)
        });
        let (above, root) = (self.at.turn.runtime, origin.root.clone().unwrap_or_default());
        let top = above
            .ledger
            .opening(&above.ledger.topmost(&self.at.inspect(|parent| parent.id.clone()))?)?;
        let file = troth_sys::files::normalise(&root.join(self.file));
        let decided = self.services.before_child(
            &above.apart(),
            &file,
            top.started_at,
            self.at.turn.observer,
        )?;
        let workflow = match decided.is_outdated {
            true => Workflow::load(Snapshot::live(root), self.file)?,
            false => Workflow::pinned(Pinned { entry: self.file.to_owned(), ..pinned? })?,
        };
        origin.decisions = decided.notes;
        if let Some(earlier) = self
            .earlier()?
            .filter(|earlier| decided.block.is_none() && earlier.status() != Status::Blocked)
        {
            let mut changed = permit.args().clone();
            changed.retain(|name, value| earlier.start.variables.get(name) != Some(value));
            origin.takeover = Some(Takeover::new(
                &runtime.ledger,
                &earlier.id,
                &workflow.definition,
                None,
                changed,
            )?);
        }
        let mut started = runtime.start(&workflow, permit.args().clone(), origin)?;
        decided.block.map_or(Ok(()), |reason| started.block(reason)).map(|()| started)
    }

    /// The child that this step had in the run which its own retries.
    fn earlier(&self) -> Result<Option<Run>> {
        let (ledger, at) = (&self.at.turn.runtime.ledger, self.at);
        let children = at.inspect(|run| run.earlier_children(at.site).to_vec());
        let earlier = ledger.first_of(&children)?.filter(|_| at.call.agent.is_none());
        Ok(earlier.filter(|earlier| earlier.start.places.file.ends_with(self.file)))
    }

    fn drive(&self, runtime: &Runtime, started: Option<Started>) -> Result<Run> {
        let observer = self.at.turn.observer;
        match started.map(|started| runtime.drive(started, observer)).transpose()? {
            Some(child) if child.status() != Status::Running || runtime.is_stopping() => Ok(child),
            _ => runtime.resume_or_wait(&self.id, observer),
        }
    }

    /// A timeout, or the parent's cancel, cancels the child. A parent that only lets go leaves it resumable.
    fn watch(&self, runtime: &Runtime, finished: &Stop) -> Option<Halt> {
        let (bounds, turn) = (self.at.setting.bounds, self.at.turn);
        let (waiter, mut cancelled) = (Waiter::on(bounds.bells().chain([finished.bell()])), None);
        while !finished.is_requested() {
            let halt = bounds.check().err().filter(|_| cancelled.is_none());
            if turn.runtime.interrupt.is_requested() || turn.let_go.is_requested() {
                runtime.interrupt.request();
                break;
            }
            if let Some(halt) = halt {
                let reason = halted("the call from its parent run", halt).message;
                // The child's first commit may not have landed yet.
                cancelled = runtime.cancel_if_live(&self.id, reason, false).is_ok().then_some(halt);
            }
            waiter.wait(match (cancelled, halt) {
                (Some(_), _) => Duration::MAX,
                (None, Some(_)) => FIRST_COMMIT_WITHIN,
                (None, None) => bounds.time_left(),
            });
        }
        cancelled
    }
}

/// The one that is asked for, or else the last to have finished.
pub(super) fn finished(
    ledger: &Ledger,
    parent: &RunId,
    children: &[RunId],
    asked: Option<&str>,
) -> Result<Result<RunId, String>> {
    let mut children = children.to_vec();
    // A retry goes on behind the children of the runs before it.
    let mut earlier = ledger.opening(parent)?.start.retry.map(|retry| retry.of);
    while let Some(run) = earlier.take().map(|id| ledger.run(&id)).transpose()? {
        children.extend(run.children);
        earlier = run.start.retry.map(|retry| retry.of);
    }
    let mut entries = Vec::new();
    for child in children.iter().filter(|child| asked.is_none_or(|asked| asked == child.as_str())) {
        entries.extend(ledger.store.run(child)?.filter(|entry| entry.status.is_final()));
    }
    Ok(entries.into_iter().max_by_key(|entry| entry.updated_at).map(|entry| entry.id).ok_or_else(
        || match asked {
            Some(asked) => format!(
                "{} is no child of this run that has finished",
                troth_plan::value::preview(&asked.into())
            ),
            None => "no child of this run has finished".to_owned(),
        },
    ))
}

fn outcome(child: Run, halt: Option<Halt>) -> Result<Outcome> {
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
                ..FailureKind::Inner.failure(message)
            }
            .into()
        }
    })
}
