//! Drives one run: commit what the machine says, start its effects, and bring their results back.

mod admit;
pub(crate) mod agent;
mod child;
mod lane;
mod perform;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread::{self, Scope},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use troth_drivers::{Bounds, Stop};
use troth_gate::Secrets;
use troth_machine::{Caller, Command, Next, Outcome, Request, Run, Status, next};
use troth_plan::{builtin, limits};

use self::admit::Launch;
pub(crate) use self::{
    admit::{Occasion, derived_id},
    lane::outcome as lane_outcome,
};
use crate::{Attendant, Engine, Error, Result, Started, journal::Journal, secrets_of, worktree};

/// How soon a run notices an answer or a cancel from another process.
const POLL: Duration = Duration::from_millis(50);
const CHILD_POLL: Duration = Duration::from_millis(500);
/// Steps with no effect share a commit, up to this many events.
const LARGEST_COMMIT: usize = 512;

pub(crate) struct Drive<'e> {
    engine: &'e Engine,
    attendant: &'e dyn Attendant,
    /// An agent's thread records its calls here too.
    journal: Mutex<Journal<'e>>,
    secrets: Secrets,
    /// The run is left to another driver, though it has not been cancelled.
    let_go: Stop,
    /// Held by whichever step is using each agent's context.
    conversations: Mutex<HashMap<String, Arc<Mutex<()>>>>,
}

/// Why `advance` stopped.
#[derive(Clone, Copy, PartialEq)]
enum Pause {
    CommitIsFull,
    NothingToDo,
    /// The next effect is for another worker, or for the agent that started the run.
    ForAnother,
}

/// The effects that have started and not come back.
struct Flight {
    count: usize,
    stop: Stop,
    sender: Sender<Result<Command>>,
    receiver: Receiver<Result<Command>>,
}

/// However the driving ends, no effect goes on without it.
impl Drop for Flight {
    fn drop(&mut self) {
        self.stop.request();
    }
}

impl Engine {
    /// Drives a new run until it ends, waits for a person or is interrupted.
    pub fn drive(&self, started: Started<'_>, attendant: &dyn Attendant) -> Result<Run> {
        let run = self.drive_locked(started, attendant)?;
        if self.has_moved_on(&run)? { self.resume(&run.id, attendant) } else { Ok(run) }
    }

    /// Drives a stored run, unless another process is driving it.
    pub fn resume(&self, id: &str, attendant: &dyn Attendant) -> Result<Run> {
        loop {
            let Some(lock) = self.store.try_lock(id)? else { return self.run(id) };
            let mut started = Started::new(Journal::load(self, id)?, lock);
            let journal = &mut started.journal;
            if journal.run.is_delegated() {
                return Ok(started.journal.run);
            }
            if journal.run.status() == Status::Running && !journal.run.path.is_empty() {
                journal.transact(attendant, |journal| journal.apply(&Command::Resume))?;
            }
            let run = self.drive_locked(started, attendant)?;
            if !self.has_moved_on(&run)? {
                return Ok(run);
            }
        }
    }

    /// An answer that came while the lock was still held has nobody else to act on it.
    fn has_moved_on(&self, run: &Run) -> Result<bool> {
        let is_waiting = run.status() == Status::Waiting && !self.is_stopping();
        Ok(is_waiting && !self.is_stuck(&self.run(&run.id)?)?)
    }

    fn is_stopping(&self) -> bool {
        self.interrupt.is_requested() || self.drain.is_requested()
    }

    fn drive_locked(
        &self,
        Started { journal, lock }: Started<'_>,
        attendant: &dyn Attendant,
    ) -> Result<Run> {
        let is_blocked_now = journal.run.status() == Status::Blocked && journal.is_own();
        let (length, is_news) =
            (journal.run.length, is_blocked_now || journal.run.status() == Status::Running);
        if journal.run.path.is_empty()
            && journal.run.status() == Status::Running
            && !journal.run.is_aborting()
        {
            worktree::create(&journal.run)?;
        }
        let drive = Drive {
            let_go: lock.lease.as_ref().map(|lease| Stop(lease.lost.clone())).unwrap_or_default(),
            engine: self,
            attendant,
            secrets: secrets_of(&journal.run.definition.project),
            journal: Mutex::new(journal),
            conversations: Mutex::default(),
        };
        thread::scope(|scope| drive.until_rest(scope))?;
        let run = drive.journal.into_inner().run;
        if run.status().is_final() {
            self.end_children(&run, attendant)?;
            worktree::release(&run)
                .unwrap_or_else(|cause| attendant.warn(&format!("the worktree is kept: {cause}")));
        }
        drop(lock);
        if is_news || run.length > length {
            self.notify(&run, attendant)?;
            if run.status().is_final() {
                self.send_trace(&run, attendant)?;
            }
        }
        Ok(run)
    }
}

impl<'e> Drive<'e> {
    fn until_rest<'s>(&'s self, scope: &'s Scope<'s, '_>) -> Result<()> {
        let (sender, receiver) = mpsc::channel();
        let mut flight = Flight { count: 0, stop: Stop::default(), sender, receiver };
        // Before the flight is stopped, so that child runs are left resumable and not cancelled.
        self.work(&mut flight, scope).inspect_err(|_| self.let_go.request())
    }

    fn work<'s>(&'s self, flight: &mut Flight, scope: &'s Scope<'s, '_>) -> Result<()> {
        let mut arrived = self.wake_children()?;
        let mut children_seen = Instant::now();
        while !self.engine.interrupt.is_requested() {
            let (launches, pause) = self.transact(|journal| self.advance(journal, &arrived))?;
            arrived.clear();
            // `finally` must not inherit the stop that ended the steps before it.
            if flight.count == 0 && flight.stop.is_requested() {
                flight.stop = Stop::default();
            }
            for launch in launches {
                arrived.extend(self.launch(launch, flight, scope)?);
            }
            if pause == Pause::CommitIsFull || !arrived.is_empty() {
                continue;
            }
            let (status, is_aborting, wake_at) =
                self.inspect(|run| (run.status(), run.is_aborting(), run.wake_at()));
            let is_over_here = status != Status::Running
                || pause == Pause::ForAnother
                || self.engine.drain.is_requested();
            if flight.count == 0 && is_over_here {
                return Ok(());
            }
            if flight.count == 0 && wake_at.is_some_and(|due| self.engine.skip_to(due)) {
                continue;
            }
            if is_aborting {
                flight.stop.request();
            }
            arrived = flight.collect(wake_at)?;
            self.journal.lock().check_lease()?;
            self.journal.lock().refresh(self.attendant)?;
            if children_seen.elapsed() > CHILD_POLL {
                arrived.extend(self.wake_children()?);
                children_seen = Instant::now();
            }
        }
        self.keep_results(arrived, flight)
    }

    /// Records results, then goes on until the run needs an effect or has to wait.
    fn advance(
        &self,
        journal: &mut Journal<'_>,
        arrived: &[Command],
    ) -> Result<(Vec<Launch>, Pause)> {
        for command in arrived {
            match journal.apply(command) {
                // A cancel may have ended the wait that a wake-up was meant for.
                Err(Error::Refused(_)) if matches!(command, Command::Wake { .. }) => {}
                result => result?,
            }
        }
        let mut launches = Vec::new();
        while journal.pending().len() < LARGEST_COMMIT {
            let now = self.engine.now();
            match next(&journal.run, now) {
                Next::Record(event) => journal.record(event, now),
                Next::Call(request) if self.is_for_another(&journal.run, &request) => {
                    return Ok((launches, Pause::ForAnother));
                }
                Next::Call(request) => launches.extend(self.admit_step(journal, request)?),
                Next::Wait => return Ok((launches, Pause::NothingToDo)),
            }
        }
        Ok((launches, Pause::CommitIsFull))
    }

    fn is_for_another(&self, run: &Run, request: &Request) -> bool {
        let is_for_editor =
            request.capability == builtin::AGENT_RUN && run.start.caller == Caller::Attached;
        self.engine.drain.is_requested() || (is_for_editor && !self.attendant.takes_tasks())
    }

    /// Starts an effect, and gives its result if it has one at once.
    fn launch<'s>(
        &'s self,
        launch: Launch,
        flight: &mut Flight,
        scope: &'s Scope<'s, '_>,
    ) -> Result<Option<Command>> {
        let is_instant = launch.is_instant() || self.engine.is_rehearsal();
        let (site, stops) = (
            launch.site.clone(),
            vec![flight.stop.clone(), self.engine.interrupt.clone(), self.let_go.clone()],
        );
        let settle = move || {
            self.perform(launch, Bounds::new(limits::LONGEST_DURATION, stops))
                .map(|(outcome, trace)| Command::Settle { site, outcome, trace })
        };
        if is_instant {
            return settle().map(Some);
        }
        let sender = flight.sender.clone();
        let spawned = thread::Builder::new().spawn_scoped(scope, move || _ = sender.send(settle()));
        spawned
            .map_err(|cause| Error::Setup(format!("cannot start a thread for a step: {cause}")))?;
        flight.count += 1;
        Ok(None)
    }

    /// After an interrupt: an effect that finished in time need not be left in doubt.
    fn keep_results(&self, mut arrived: Vec<Command>, flight: &Flight) -> Result<()> {
        arrived.extend(flight.receiver.iter().take(flight.count).flatten());
        arrived
            .retain(|command| matches!(command, Command::Settle { outcome: Outcome::Done(_), .. }));
        self.transact(|journal| arrived.iter().try_for_each(|command| journal.apply(command)))
    }

    fn wake_children(&self) -> Result<Vec<Command>> {
        let mut commands = Vec::new();
        for (site, child) in self.inspect(Run::awaited_children) {
            commands.extend(
                (!self.engine.is_stuck(&self.engine.run(&child)?)?)
                    .then_some(Command::Wake { site }),
            );
        }
        Ok(commands)
    }

    fn transact<T>(&self, work: impl FnMut(&mut Journal<'e>) -> Result<T>) -> Result<T> {
        self.journal.lock().transact(self.attendant, work)
    }

    fn inspect<T>(&self, look: impl FnOnce(&Run) -> T) -> T {
        look(&self.journal.lock().run)
    }
}

impl Flight {
    /// The results that arrive by the next poll, or by `wake_at` if that is sooner.
    fn collect(&mut self, wake_at: Option<Timestamp>) -> Result<Vec<Command>> {
        let until_due =
            wake_at.map(|at| at.duration_since(Timestamp::now()).try_into().unwrap_or_default());
        let first = self
            .receiver
            .recv_timeout(until_due.map_or(POLL, |left: Duration| left.min(POLL)))
            .ok();
        let results: Vec<_> = first.into_iter().chain(self.receiver.try_iter()).collect();
        self.count -= results.len();
        results.into_iter().filter(|result| !matches!(result, Err(Error::Interrupted))).collect()
    }
}
