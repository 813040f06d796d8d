//! Drives one run: commit what the machine says, start its effects, and bring their results back.

mod admit;
pub(crate) mod agent;
mod child;
mod lane;
mod perform;

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread::{self, Scope},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;

use troth_gate::Secrets;
use troth_machine::{
    Caller, Command, Event, Failure, Next, Outcome, Request, Run, Status, Trace, Via, next,
};
use troth_plan::builtin;
use troth_sys::{Bounds, Stop, catch_panic, process};

use self::{admit::Launch, child::Awaited};
pub(crate) use self::{
    admit::{Occasion, derived_id},
    lane::outcome as lane_outcome,
};
use crate::{Attendant, Engine, Error, Result, Started, journal::Journal, secrets_of, worktree};

/// How soon a run notices an answer or a cancel from another process.
const POLL: Duration = Duration::from_millis(50);
const CHILD_POLL: Duration = Duration::from_millis(200);
/// Steps with no effect share a commit, up to this many events.
const LARGEST_COMMIT: usize = 512;

pub(crate) struct Drive<'e> {
    engine: &'e Engine,
    attendant: &'e dyn Attendant,
    /// An agent's thread records its calls here too.
    journal: Mutex<Journal<'e>>,
    secrets: Secrets,
    /// Its own, or that of a run above it.
    is_in_worktree: bool,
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
    /// The run would go to its `finally`, or end, and a child run has not ended.
    ForChildren,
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
                // The processes of a driver that was killed may still be in their grace period.
                let folder = occupied_folder(&journal.run);
                process::wait_until_vacant(&folder).map_err(Error::io("lock", &folder))?;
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
        Ok(is_waiting && (self.entry(&run.id)?.head.length > run.length || !self.is_stuck(run)?))
    }

    fn is_in_worktree(&self, run: &Run) -> Result<bool> {
        match (&run.start.places.worktree, &run.start.caller) {
            (None, Caller::Parent { run: parent, .. }) => {
                self.is_in_worktree(&self.opening(parent)?)
            }
            (own, _) => Ok(own.is_some()),
        }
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
            let_go: lock.lease.as_ref().map(|lease| lease.lost.clone()).unwrap_or_default(),
            engine: self,
            attendant,
            is_in_worktree: self.is_in_worktree(&journal.run)?,
            secrets: secrets_of(&journal.run.definition.project),
            journal: Mutex::new(journal),
            conversations: Mutex::default(),
        };
        thread::scope(|scope| drive.until_rest(scope))?;
        let run = drive.journal.into_inner().run;
        if run.status().is_final() {
            worktree::release(&run)
                .unwrap_or_else(|cause| attendant.warn(&format!("the worktree is kept: {cause}")));
        }
        drop(lock);
        self.send_notices(&run, attendant)?;
        if run.status().is_final() && (is_news || run.length > length) {
            self.send_trace(&run, attendant)?;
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
        let (mut arrived, mut awaited) = (Vec::new(), Awaited::default());
        // A run that was begun here has had no time to be written to.
        let mut looked_at = self.journal.lock().is_own().then(Instant::now);
        let (mut children_seen, mut has_ended_children, mut has_forced_children) =
            (None::<Instant>, false, false);
        while !self.engine.interrupt.is_requested() {
            if looked_at.is_none_or(|at| at.elapsed() >= POLL) {
                self.look_outside()?;
                looked_at = Some(Instant::now());
            }
            if children_seen.is_none_or(|at| at.elapsed() >= CHILD_POLL) {
                arrived.extend(self.wake_children(&mut awaited)?);
                children_seen = Some(Instant::now());
            }
            if !has_forced_children && self.inspect(|run| run.is_forced) {
                self.cancel_children()?;
                has_forced_children = true;
            }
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
            let is_draining = self.engine.drain.is_requested();
            if pause == Pause::ForChildren
                && flight.count == 0
                && !is_draining
                && !(has_ended_children && status == Status::Waiting)
            {
                has_ended_children = true;
                flight.spawn(scope, || self.end_children())?;
            }
            let is_over_here =
                status != Status::Running || pause == Pause::ForAnother || is_draining;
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
        }
        self.keep_results(arrived, flight)
    }

    /// Takes in what people have sent, or have appended themselves.
    fn look_outside(&self) -> Result<()> {
        let mut journal = self.journal.lock();
        journal.refresh(self.attendant)?;
        self.engine.take_letters(&mut journal, self.attendant)
    }

    /// Records results, then goes on until the run needs an effect or has to wait.
    fn advance(
        &self,
        journal: &mut Journal<'_>,
        arrived: &[Command],
    ) -> Result<(Vec<Launch>, Pause)> {
        for command in arrived {
            match (journal.apply(command), command) {
                // A cancel may have ended the wait that a wake-up was meant for.
                (Err(Error::Refused(_)), Command::Wake { .. }) => {}
                (Err(Error::Unstorable(cause)), Command::Settle { site, trace, .. }) => journal
                    .apply(&Command::Settle {
                        site: site.clone(),
                        outcome: Failure::in_doubt(cause.to_string()).into(),
                        trace: Trace {
                            call: trace.call,
                            driver: trace.driver.clone(),
                            ..Trace::default()
                        },
                    })?,
                (result, _) => result?,
            }
        }
        let (mut launches, began) = (Vec::new(), Instant::now());
        let pause = loop {
            if journal.pending().len() >= LARGEST_COMMIT || began.elapsed() > POLL {
                break Pause::CommitIsFull;
            }
            let now = self.engine.now();
            let recorded = match next(&journal.run, now) {
                Next::Record(event)
                    if is_closing(&event) && !self.live_children(&journal.run)?.is_empty() =>
                {
                    break Pause::ForChildren;
                }
                Next::Record(event) => journal.record(event, now),
                Next::Call(request) if self.is_for_another(&journal.run, &request) => {
                    break Pause::ForAnother;
                }
                Next::Call(request) => {
                    self.admit_step(journal, request).map(|launch| launches.extend(launch))
                }
                Next::Wait => break Pause::NothingToDo,
            };
            match recorded {
                Err(Error::Unstorable(cause)) if !journal.run.is_aborting() => {
                    journal.apply(&Command::Fail { reason: cause.to_string() })?
                }
                result => result?,
            }
        };
        if !journal.pending().is_empty() && journal.run.status() != Status::Running {
            self.engine.owe_notice(&journal.run)?;
        }
        Ok((launches, pause))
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
            self.perform(launch, Bounds::until(stops)).map(|(outcome, trace)| Command::Settle {
                site,
                outcome,
                trace,
            })
        };
        if is_instant {
            return settle().map(Some);
        }
        flight.spawn(scope, settle).map(|()| None)
    }

    /// After an interrupt: an effect that finished in time need not be left in doubt.
    fn keep_results(&self, mut arrived: Vec<Command>, flight: &Flight) -> Result<()> {
        arrived.extend(flight.receiver.iter().take(flight.count).flatten());
        arrived
            .retain(|command| matches!(command, Command::Settle { outcome: Outcome::Done(_), .. }));
        self.transact(|journal| arrived.iter().try_for_each(|command| journal.apply(command)))
    }

    fn transact<T>(&self, work: impl FnMut(&mut Journal<'e>) -> Result<T>) -> Result<T> {
        self.journal.lock().transact(self.attendant, work)
    }

    fn inspect<T>(&self, look: impl FnOnce(&Run) -> T) -> T {
        look(&self.journal.lock().run)
    }
}

/// The folder around `run.dir`. On a worker it need not be in that worker's state folder.
fn occupied_folder(run: &Run) -> PathBuf {
    Path::new(&run.start.places.dir).with_file_name("")
}

fn is_closing(event: &Event) -> bool {
    matches!(event, Event::ActivityEntered { via: Via::Finally, .. } | Event::RunFinished { .. })
}

impl Flight {
    fn spawn<'s>(
        &mut self,
        scope: &'s Scope<'s, '_>,
        work: impl FnOnce() -> Result<Command> + Send + 's,
    ) -> Result<()> {
        let sender = self.sender.clone();
        // Whatever happens, the driver must hear that this thread has ended.
        let report =
            move || _ = sender.send(catch_panic(work).unwrap_or_else(|bug| Err(Error::Setup(bug))));
        thread::Builder::new()
            .spawn_scoped(scope, report)
            .map_err(|cause| Error::Setup(format!("cannot start a thread for a step: {cause}")))?;
        self.count += 1;
        Ok(())
    }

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
