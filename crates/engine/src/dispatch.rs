//! Runs that workers drive. A dispatch only says "look at this run", so it may be repeated or lost:
//! the ledger says what is to be done, and which runs nobody has been told of.

use std::{
    collections::HashMap,
    path::Path,
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use troth_ledger::{RunEntry, RunFilter};
use troth_machine::{Run, Status};
use troth_plan::RunId;
use troth_runtime::{
    Lock, Reader, notify, shared_files, slots,
    waiting::{Children, Wait, time_until},
};
use troth_sys::{Bounds, wake::Waiter};

pub use crate::engine::{Dispatcher, Ticket};
use crate::{Engine, Error, Ledger, Observer, Result};

pub const DEFAULT_QUEUE: &str = "troth";
/// In case the dispatcher has lost it.
const SEND_AGAIN_AFTER: Duration = Duration::from_secs(30);

const LIST_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// How long a cancelled run's `finally` waits for the machine that has its files.
const WAIT_FOR_OWNER: SignedDuration = SignedDuration::from_mins(5);

/// How a worker's turn at a run has ended.
pub enum Turn {
    Over,
    /// The run needs another after this long.
    AgainIn(Duration),
    /// Another process has the run, and may die.
    Busy,
}

/// Dispatches the runs that need a worker and may have been sent to none.
#[derive(Default)]
pub struct Sweeper {
    /// One sweeper at a time is enough.
    lock: Option<Lock>,
    /// By run and length.
    seen: HashMap<(RunId, u64), Instant>,
}

/// For each queue, the runs that had not begun when they were last listed, newest first.
#[derive(Default)]
pub struct Backlog(Mutex<HashMap<String, Listed>>);

#[derive(Default)]
struct Listed {
    runs: Vec<RunId>,
    listed_at: Option<Instant>,
}

/// Says whether a worker will hear of it now.
pub fn hand_over(engine: &Engine, run: &Run, observer: &dyn Observer) -> Result<bool> {
    let warn = |cause: &String| {
        observer.warn(&format!(
            "run {} is recorded, and is dispatched once Temporal is back: {cause}",
            run.id
        ))
    };
    Ok(dispatch(engine, run)?.inspect_err(warn).is_ok())
}

/// Has a stored run driven, here or by a worker, and stays with it until it rests.
pub fn go_on(engine: &Engine, id: &RunId, observer: &dyn Observer) -> Result<Run> {
    let ledger = engine.ledger();
    if !engine.is_for_workers(&ledger.opening(id)?) {
        return engine.runtime.resume(id, observer);
    }
    let (mut reader, mut children) = (Reader::open(ledger, id)?, Children::default());
    let mut is_at_rest = |run: &Run| {
        Ok::<_, Error>(run.status().is_final() || children.wait_of(ledger, run)? != Wait::Over)
    };
    if !is_at_rest(&reader.run)? && hand_over(engine, &reader.run, observer)? {
        ledger.wait_for(id, &Bounds::until(vec![engine.runtime.interrupt.clone()]), || {
            reader.catch_up(ledger, |run, record| observer.recorded(run, &record))?;
            Ok(is_at_rest(&reader.run)?.then_some(()))
        })?;
    }
    Ok(reader.run)
}

/// Sleeps until a waiting run has something to do, and says whether it has. An interrupt ends the sleep.
pub fn sleep_through(engine: &Engine, run: &Run) -> Result<bool> {
    // The wall clock may be set, and goes on while the machine sleeps.
    const LONGEST_NAP: Duration = Duration::from_secs(1);
    let (ledger, interrupt, mut children) =
        (engine.ledger(), &engine.runtime.interrupt, Children::default());
    let watch = ledger.watch(&run.id)?;
    let waiter = Waiter::on([watch.bell(), interrupt.bell()]);
    while !interrupt.is_requested() {
        match children.wait_of(ledger, run)? {
            Wait::Until(due) if ledger.entry(&run.id)?.head.length == run.length => {
                waiter.wait(time_until(due).min(LONGEST_NAP))
            }
            _ => return Ok(true),
        }
    }
    Ok(false)
}

/// Cancels a run, and stays with it until it has ended, waits for a person, or `patience` runs out
/// while another process has it.
pub fn cancel(
    engine: &Engine,
    id: &RunId,
    is_forced: bool,
    patience: Duration,
    observer: &dyn Observer,
) -> Result<Run> {
    let (runtime, ledger) = (&engine.runtime, engine.ledger());
    let top = runtime.cancel(id, is_forced)?;
    let is_remote = engine.is_for_workers(&ledger.opening(&top)?);
    if is_remote {
        hand_over(engine, &ledger.run(&top)?, observer)?;
    }
    ledger.wait_for(id, &Bounds::new(patience, vec![runtime.interrupt.clone()]), || {
        let is_in_other_hands = ledger.entry(id)?.status == Status::Running
            && (is_remote || ledger.store.is_locked(id)?);
        Ok((!is_in_other_hands).then_some(()))
    })?;
    if is_remote {
        return ledger.run(id);
    }
    let run = runtime.resume(id, observer)?;
    if top != *id {
        runtime.try_resume(&top, observer)?;
    }
    Ok(run)
}

impl Backlog {
    /// Takes a turn at a run of this queue that nobody has begun, and says whether there may be more. A dispatch costs
    /// several times what a short run does, so a worker that is awake does not wait for one.
    pub fn take_turn(&self, engine: &Engine, queue: &str, observer: &dyn Observer) -> Result<bool> {
        let ledger = engine.ledger();
        let Some(id) = self.next(ledger, queue)? else { return Ok(false) };
        if !is_untouched(ledger, &ledger.entry(&id)?)? {
            return Ok(true);
        }
        let run = ledger.opening(&id)?;
        if engine.is_for_workers(&run)
            && queue_of(&run) == queue
            && check_folders(ledger, &run).is_ok()
            && let Turn::AgainIn(_) = take_turn(engine, &id, observer)?
        {
            hand_over(engine, &ledger.run(&id)?, observer)?;
        }
        Ok(true)
    }

    fn next(&self, ledger: &Ledger, queue: &str) -> Result<Option<RunId>> {
        let mut queues = self.0.lock();
        let Listed { runs, listed_at } = queues.entry(queue.to_owned()).or_default();
        if runs.is_empty() && listed_at.is_none_or(|at| at.elapsed() > LIST_AGAIN_AFTER) {
            let running = ledger
                .store
                .runs(&RunFilter { status: Some(Status::Running), ..RunFilter::default() })?;
            *runs = running
                .into_iter()
                .filter(|entry| entry.head.length == 1)
                .map(|entry| entry.id)
                .collect();
            *listed_at = Some(Instant::now());
        }
        Ok(runs.pop())
    }
}

fn is_untouched(ledger: &Ledger, entry: &RunEntry) -> Result<bool> {
    Ok(entry.head.length == 1 && !ledger.store.is_locked(&entry.id)?)
}

fn queue_of(run: &Run) -> &str {
    run.definition.plan.queue.as_deref().unwrap_or(DEFAULT_QUEUE)
}

/// A worker's part. It refuses a run whose files are on another machine.
pub fn take_turn(engine: &Engine, id: &RunId, observer: &dyn Observer) -> Result<Turn> {
    let ledger = engine.ledger();
    if !ledger.has(id)? {
        return Ok(Turn::Over);
    }
    let run = ledger.run(id)?;
    let has_waited = Timestamp::now().duration_since(run.updated_at) > WAIT_FOR_OWNER;
    let may_end_anywhere =
        run.is_aborting() && (has_waited || run.is_forced || run.definition.plan.finally.is_none());
    if !may_end_anywhere {
        check_folders(ledger, &run)?;
    }
    shared_files::fetch(ledger, id)?;

    let run = engine.runtime.resume(id, observer)?;
    // It may have given up a slot, and the next sweep is a while off.
    for next in run
        .definition
        .plan
        .concurrency
        .map(|_| slots::due(ledger))
        .transpose()?
        .into_iter()
        .flatten()
    {
        _ = dispatch(engine, &ledger.run(&ledger.topmost(&next)?)?)?;
    }
    Ok(match run.status() {
        Status::Running if engine.runtime.drain.is_requested() => Turn::AgainIn(Duration::ZERO),
        Status::Running => Turn::Busy,
        _ => match awaited(ledger, &run)?.iter().chain([&run]).filter_map(Run::wake_at).min() {
            None => Turn::Over,
            due => Turn::AgainIn(time_until(due)),
        },
    })
}

/// The runs that nobody drives and that are running, have something due, or are owed a notice.
pub fn unattended(ledger: &Ledger, is_known: impl Fn(&RunEntry) -> bool) -> Result<Vec<RunEntry>> {
    let with = |status, due_by| {
        ledger.store.runs(&RunFilter {
            status: Some(status),
            due_by,
            includes_unlisted: true,
            ..RunFilter::default()
        })
    };
    let mut found = Vec::new();
    for entry in with(Status::Running, None)?
        .into_iter()
        .rev()
        .chain(with(Status::Waiting, Some(Timestamp::now()))?)
        .chain(notify::owed_notices(ledger)?)
    {
        if !is_known(&entry) && !ledger.store.is_locked(&entry.id)? {
            found.push(entry);
        }
    }
    Ok(found)
}

fn check_folders(ledger: &Ledger, run: &Run) -> Result<()> {
    if run.status().is_final() {
        return Ok(());
    }
    let places = &run.start.places;
    let workdir = places
        .worktree
        .as_ref()
        .filter(|_| run.path.is_empty())
        .map_or(&places.workdir, |worktree| &worktree.repository);
    if let Some(folder) =
        [&places.root, workdir].into_iter().find(|folder| !Path::new(folder).is_dir())
    {
        return Err(Error::Setup(format!("it works in `{folder}`, which this machine lacks")));
    }
    for child in &run.children {
        if ledger.store.run(child)?.is_some_and(|entry| !entry.status.is_final()) {
            check_folders(ledger, &ledger.run(child)?)?;
        }
    }
    Ok(())
}

/// The child runs that a run waits for, and theirs.
fn awaited(ledger: &Ledger, run: &Run) -> Result<Vec<Run>> {
    let mut all = Vec::new();
    for child in run.awaited_children() {
        let child = ledger.run(&child)?;
        all.extend(awaited(ledger, &child)?);
        all.push(child);
    }
    Ok(all)
}

fn dispatch(engine: &Engine, run: &Run) -> Result<Result<(), String>> {
    let below = awaited(engine.ledger(), run)?;
    let latest = below
        .iter()
        .chain([run])
        .filter_map(|each| each.touched_by_person_at)
        .fold(run.started_at, Timestamp::max);
    let ticket = Ticket {
        run: run.id.clone(),
        queue: queue_of(run).to_owned(),
        key: format!("{}@{latest}", run.id),
    };
    Ok(engine.dispatcher.as_ref().map_or(Ok(()), |dispatcher| dispatcher.dispatch(&ticket)))
}

impl Sweeper {
    pub fn sweep(&mut self, engine: &Engine, observer: &dyn Observer) -> Result<()> {
        // A sweeper that fails drops the lock, so that one which can reach Temporal takes over.
        let held = self.lock.take().filter(|lock| !lock.is_lost());
        let Some(lock) =
            held.map_or_else(|| engine.ledger().try_lock("the sweep"), |lock| Ok(Some(lock)))?
        else {
            return Ok(());
        };
        self.seen.retain(|_, at| at.elapsed() < SEND_AGAIN_AFTER);
        let key = |entry: &RunEntry| (entry.id.clone(), entry.head.length);
        let mut entries = unattended(engine.ledger(), |entry| self.seen.contains_key(&key(entry)))?;
        for run in slots::due(engine.ledger())? {
            entries.extend(engine.ledger().store.run(&run)?);
        }
        for entry in entries {
            // A worker may have taken it from the backlog meanwhile.
            if engine.ledger().store.run(&entry.id)?.is_none_or(|now| now.head != entry.head) {
                continue;
            }
            match engine.ledger().topmost(&entry.id).and_then(|top| engine.ledger().run(&top)) {
                _ if engine.runtime.drain.is_requested() => return Ok(()),
                Ok(top) if engine.is_for_workers(&top) => {
                    dispatch(engine, &top)?.map_err(Error::Setup)?
                }
                Ok(_) => {}
                Err(error) => {
                    observer.warn(&format!("run {} cannot be dispatched: {error}", entry.id))
                }
            }
            self.seen.insert(key(&entry), Instant::now());
        }
        self.lock = Some(lock);
        Ok(())
    }
}
