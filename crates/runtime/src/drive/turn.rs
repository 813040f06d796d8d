//! One driver's turn at one run: from taking its lock until it rests, or is left to another.

use std::{
    collections::HashMap,
    sync::{Arc, Once},
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use troth_gate::Secrets;
use troth_machine::{
    Caller, Command, Event, FailureKind, Look, Next, Outcome, Request, Run, Status, Trace, Via,
    next,
};
use troth_plan::builtin;
use troth_sys::{Bounds, Stop, room::Room, wake::Waiter};

use super::{Launch, Runtime, Started, children::Watched, flight::Flight, purse::Purse};
use crate::{Error, Journal, Observer, Result, feed::Feed, mailbox, policy::secrets_of};

/// Steps with no effect share a commit, up to this many events or this much time.
const LARGEST_COMMIT: usize = 512;
const LOOK_FOR_ROOM: Duration = Duration::from_millis(100);
const LONGEST_COMMIT: Duration = Duration::from_millis(50);

pub(crate) struct Turn<'e> {
    pub runtime: &'e Runtime,
    pub observer: &'e dyn Observer,
    /// An agent's thread records its calls here too.
    journal: Mutex<Journal>,
    pub(super) purse: Arc<Purse>,
    pub secrets: Secrets,
    pub(super) feed: Feed,
    /// Its own, or that of a run above it.
    pub is_in_worktree: bool,
    /// The run is left to another driver, though it has not been cancelled.
    pub let_go: Stop,
    saved_after: Mutex<Option<u64>>,
    /// Held by whichever step is using each agent's context.
    pub conversations: Mutex<HashMap<String, Arc<Mutex<()>>>>,
}

type Admitted = (Launch, Option<Room>);

/// Why `advance` stopped.
#[derive(Clone, Copy, PartialEq)]
enum Pause {
    CommitIsFull,
    NothingToDo,
    /// The next effect is for another worker, or for the agent that started the run.
    ForAnother,
    /// The run would go to its `finally`, or end, and a child run has not ended.
    ForChildren,
    /// The next effect waits, unrecorded, because this has run out.
    ForRoom(&'static str),
}

impl<'e> Turn<'e> {
    pub(super) fn take(
        runtime: &'e Runtime,
        Started { mut journal, lock }: Started,
        observer: &'e dyn Observer,
    ) -> Result<Run> {
        let (effects, stored_length) =
            (&runtime.effects, journal.run().length - journal.pending().len() as u64);
        let _span = tracing::info_span!("run", id = %journal.run().id, workflow = journal.run().start.workflow).entered();
        let Some(slot) = runtime.begin_turn(&mut journal, observer)? else {
            drop(lock);
            let run = journal.into_run();
            return effects.after_rest(runtime, &run, false, observer).map(|()| run);
        };
        let run = journal.run();
        let above = match &run.start.caller {
            Caller::Parent { run: parent, .. } => runtime.ledger.lineage(parent)?,
            _ => Vec::new(),
        };
        let is_in_worktree =
            above.iter().chain([run]).any(|each| each.start.places.worktree.is_some());
        let turn = Self {
            runtime,
            observer,
            secrets: secrets_of(&run.definition.project),
            is_in_worktree,
            feed: Feed::of(&runtime.ledger.home, &run.id),
            let_go: lock.lease().map(|lease| lease.lost.clone()).unwrap_or_default(),
            conversations: Mutex::default(),
            purse: Arc::new(Purse::new(run.allowance())),
            saved_after: Mutex::default(),
            journal: Mutex::new(journal),
        };
        let worked = thread::scope(|scope| {
            let mut flight = Flight::new(scope);
            // Before the flight is stopped, so that child runs are left resumable and not cancelled.
            turn.work(&mut flight).inspect_err(|_| turn.let_go.request())
        });
        let run = turn.journal.into_inner().into_run();
        effects.release(&run, worked.is_ok(), observer);
        worked?;
        drop((slot, lock));
        tracing::info!(status = %run.status(), events = run.length, "at rest");
        effects.after_rest(runtime, &run, run.length > stored_length, observer).map(|()| run)
    }

    fn work<'s>(&'s self, flight: &mut Flight<'s, '_>) -> Result<()> {
        let Runtime { ledger, interrupt, drain, effects, .. } = self.runtime;
        let watch = ledger.watch(&self.inspect(|run| run.id.clone()))?;
        let waiter = Waiter::on([
            watch.bell(),
            &flight.bell,
            &self.purse.bell,
            interrupt.bell(),
            drain.bell(),
            self.let_go.bell(),
        ]);
        let (mut arrived, mut children, told) = (Vec::new(), Watched::default(), Once::new());
        // Nobody can have written to a run that was begun here.
        let mut has_news = !self.journal.lock().is_new();
        while !interrupt.is_requested() {
            has_news |= watch.take_news();
            if has_news {
                self.look_outside()?;
            }
            let may_close = !children.are_being_ended(&arrived);
            let (launches, pause) =
                self.transact(|journal| self.advance(journal, &arrived, may_close))?;
            // `finally` must not inherit the stop that ended the steps before it.
            if flight.is_empty() && flight.stop.is_requested() {
                flight.stop = Stop::default();
            }
            arrived = children.look(self, std::mem::take(&mut has_news))?;
            for launch in launches {
                arrived.extend(self.launch(launch, flight)?);
            }
            let (status, is_aborting, wake_at) =
                self.inspect(|run| (run.status(), run.is_aborting(), run.wake_at()));
            if is_aborting {
                flight.stop.request();
            }
            if pause != Pause::CommitIsFull && arrived.is_empty() {
                if pause == Pause::ForChildren
                    && flight.is_empty()
                    && !drain.is_requested()
                    && children.need_ending(status)
                {
                    flight.spawn(|| self.end_children())?;
                }
                if flight.is_empty()
                    && (status != Status::Running
                        || pause == Pause::ForAnother
                        || drain.is_requested())
                {
                    return Ok(());
                }
                let mut due = wake_at.into_iter().chain(children.due).min();
                if let Pause::ForRoom(scarce) = pause {
                    due = Some(troth_machine::after(self.now(), LOOK_FOR_ROOM));
                    told.call_once(|| {
                        self.observer.warn(&format!(
                            "run {} waits for other work to end, since {scarce} have run out",
                            self.inspect(|run| run.id.clone())
                        ))
                    });
                }
                effects.wait(&waiter, due);
                self.check_lease()?;
            }
            arrived.extend(flight.collect()?);
        }
        self.keep_results([arrived, flight.land()].concat())
    }

    /// Takes in what people have sent, or have appended themselves.
    fn look_outside(&self) -> Result<()> {
        let mut journal = self.journal.lock();
        journal.refresh(self.observer)?;
        mailbox::take_letters(&self.runtime.ledger, &mut journal, self.observer, || self.now())
    }

    /// Records results, then goes on until the run needs an effect or has to wait.
    fn advance(
        &self,
        journal: &mut Journal,
        arrived: &[Command],
        may_close: bool,
    ) -> Result<(Vec<Admitted>, Pause)> {
        arrived.iter().try_for_each(|command| self.take_in(journal, command))?;
        let (mut launches, began) = (Vec::new(), Instant::now());
        let pause = loop {
            if journal.pending().len() >= LARGEST_COMMIT || began.elapsed() > LONGEST_COMMIT {
                break Pause::CommitIsFull;
            }
            let (run, now) = (journal.run(), self.now());
            let recorded = match next(run, now) {
                Next::Record(event)
                    if is_closing(&event)
                        && !(may_close && self.live_children(run)?.is_empty()) =>
                {
                    break Pause::ForChildren;
                }
                Next::Record(event) => {
                    if matches!(
                        event,
                        Event::ActivityEntered { .. }
                            | Event::RunContinued
                            | Event::RunFinished { .. }
                    ) {
                        self.save_workspace(run);
                    }
                    journal.record(event, now)
                }
                Next::Call(request) if self.is_for_another(run, &request) => {
                    break Pause::ForAnother;
                }
                Next::Call(request) => match self.room_for(run, &request) {
                    Ok(room) => self
                        .admit_step(journal, request)
                        .map(|launch| launches.extend(launch.map(|launch| (launch, room)))),
                    Err(scarce) => break Pause::ForRoom(scarce),
                },
                Next::Look(Look { site, trees }) => {
                    let sight = self.runtime.look(run, &trees);
                    journal.record(Event::TreeSeen { before: site, sight }, now)
                }
                Next::Wait => break Pause::NothingToDo,
            };
            match recorded {
                Err(Error::Unstorable(cause)) if !journal.run().is_aborting() => {
                    journal.apply(&Command::Fail { reason: cause.to_string() }, now)?
                }
                result => result?,
            }
        };
        if !journal.pending().is_empty() && journal.run().status() != Status::Running {
            self.runtime.effects.before_rest(self.runtime, journal.run())?;
        }
        Ok((launches, pause))
    }

    /// Between activities, if an effect may have changed it since the last time.
    fn save_workspace(&self, run: &Run) {
        if self.saved_after.lock().replace(run.last_effect) != Some(run.last_effect) {
            self.runtime.effects.save_workspace(run, self.observer);
        }
    }

    fn take_in(&self, journal: &mut Journal, command: &Command) -> Result<()> {
        match (journal.apply(command, self.now()), command) {
            // A cancel may have ended the wait that a wake-up was meant for.
            (Err(Error::Refused(_)), Command::Wake { .. }) => Ok(()),
            (Err(Error::Unstorable(cause)), Command::Settle { site, trace, .. }) => {
                let outcome = FailureKind::Limit.in_doubt(cause.to_string()).into();
                let trace =
                    Trace { call: trace.call, driver: trace.driver.clone(), ..Trace::default() };
                journal.apply(&Command::Settle { site: site.clone(), outcome, trace }, self.now())
            }
            (result, _) => result,
        }
    }

    /// A child run takes room for its own effects, and an editor's agent needs none here.
    fn room_for(
        &self,
        run: &Run,
        Request { capability, .. }: &Request,
    ) -> Result<Option<Room>, &'static str> {
        let drivers = run
            .definition
            .project
            .capabilities
            .get(capability)
            .map_or(&[][..], |each| &each.drivers);
        let needs_none = capability == builtin::ECHO
            || drivers.iter().any(|driver| driver.workflow().is_some())
            || (capability == builtin::AGENT_RUN && self.runtime.effects.has_editor());
        (!needs_none).then(|| Room::take(!run.start.caller.is_retriable())).transpose()
    }

    fn is_for_another(&self, run: &Run, request: &Request) -> bool {
        let is_for_editor =
            request.capability == builtin::AGENT_RUN && run.start.caller == Caller::Attached;
        self.runtime.drain.is_requested() || (is_for_editor && !self.runtime.effects.has_editor())
    }

    /// Starts an effect, and gives its result if it has one at once.
    fn launch<'s>(
        &'s self,
        (launch, room): Admitted,
        flight: &mut Flight<'s, '_>,
    ) -> Result<Option<Command>> {
        let (site, is_instant) =
            (launch.site.clone(), self.runtime.effects.is_instant(&launch.call));
        let bounds = Bounds::until(vec![
            flight.stop.clone(),
            self.runtime.interrupt.clone(),
            self.let_go.clone(),
        ]);
        let settle = move || {
            let _room = room;
            let _span = tracing::info_span!("step", at = %site).entered();
            self.perform(launch, &bounds).map(|(outcome, trace)| Command::Settle {
                site,
                outcome,
                trace,
            })
        };
        if is_instant { settle().map(Some) } else { flight.spawn(settle).map(|()| None) }
    }

    /// After an interrupt: an effect that finished in time need not be left in doubt.
    fn keep_results(&self, mut arrived: Vec<Command>) -> Result<()> {
        arrived
            .retain(|command| matches!(command, Command::Settle { outcome: Outcome::Done(_), .. }));
        self.transact(|journal| {
            arrived.iter().try_for_each(|command| self.take_in(journal, command))
        })
    }

    pub(crate) fn transact<T>(&self, work: impl FnMut(&mut Journal) -> Result<T>) -> Result<T> {
        let mut journal = self.journal.lock();
        let result =
            self.record_spending(&mut journal).and_then(|()| journal.transact(self.observer, work));
        // A loop that never pauses would otherwise take the lock again before any effect could.
        MutexGuard::unlock_fair(journal);
        result
    }

    fn record_spending(&self, journal: &mut Journal) -> Result<()> {
        let spending = self.purse.take_unrecorded();
        if spending.is_empty() {
            return Ok(());
        }
        journal.transact(self.observer, |journal| {
            spending.iter().try_for_each(|command| journal.apply(command, self.now()))
        })
    }

    pub(crate) fn inspect<T>(&self, look: impl FnOnce(&Run) -> T) -> T {
        look(self.journal.lock().run())
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.runtime.effects.now()
    }

    pub(super) fn check_lease(&self) -> Result<()> {
        self.journal.lock().check_lease()
    }
}

fn is_closing(event: &Event) -> bool {
    matches!(event, Event::ActivityEntered { via: Via::Finally, .. } | Event::RunFinished { .. })
}
