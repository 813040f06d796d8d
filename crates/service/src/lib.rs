//! What `troth serve` does unasked: it fires schedules, triggers and deadlines, gives out slots, and recovers
//! interrupted runs.

pub mod morning;
mod pace;
mod requests;
mod schedule;
mod tidy;
pub mod triggers;
mod watch;

use std::{
    collections::{BTreeSet, HashMap},
    path::{Path, PathBuf},
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use troth_engine::{Engine, Error, Ledger, Observer, Result, audit::Verdict, decisions, dispatch};
use troth_load::{ReadError, discover};
use troth_machine::Status;
use troth_plan::RunId;
use troth_runtime::{path_text, slots};
use troth_sys::{
    host::thread_time,
    room,
    wake::{Bell, Waiter},
};

pub use self::requests::{Answered, Served};
use self::{pace::Pace, triggers::Listener, watch::Watch};

const SHORTEST_PAUSE: Duration = Duration::from_millis(5);
/// A slot this close to the server's start is not counted as missed.
const GRACE: SignedDuration = SignedDuration::from_secs(1);
/// A longer silence means that the machine was asleep, or that its clock was set.
const LONGEST_PAUSE: SignedDuration = SignedDuration::from_secs(60);
const RETRY_AFTER: Duration = Duration::from_secs(10);

pub struct Service {
    pub engine: Engine,
    pub paths: Vec<PathBuf>,
    observer: Arc<dyn Observer + Send>,
    /// Work in the background by name and version: in progress, or failed at this time.
    jobs: Mutex<HashMap<(String, u64), Option<Instant>>>,
    /// Recent audits of finished runs, and when each was made.
    verdicts: Mutex<HashMap<RunId, (Instant, Verdict)>>,
    /// The same for what the morning's report says of them, which asks git.
    entries: Mutex<HashMap<RunId, (Instant, morning::Entry)>>,
    /// Each id that a file has had, so that its address outlasts a fault or a new name.
    former_ids: Mutex<HashMap<String, PathBuf>>,
    /// The served workflows that have triggers, as they were last read.
    listeners: Mutex<Arc<[Listener]>>,
    watch: Mutex<Watch>,
    /// Rung when a job ends, and when a delivery is accepted.
    has_work: Bell,
    this: Weak<Self>,
}

impl Service {
    pub fn new(
        engine: Engine,
        paths: &[PathBuf],
        observer: Arc<dyn Observer + Send>,
    ) -> Result<Arc<Self>> {
        let absolute =
            |path: &PathBuf| path.canonicalize().map_err(|cause| ReadError::io(path, cause));
        let paths = paths.iter().map(absolute).collect::<Result<_, _>>()?;
        let service = Arc::new_cyclic(|this| Self {
            engine,
            paths,
            observer,
            jobs: Mutex::default(),
            verdicts: Mutex::default(),
            entries: Mutex::default(),
            former_ids: Mutex::default(),
            listeners: Mutex::default(),
            watch: Mutex::default(),
            has_work: Bell::default(),
            this: this.clone(),
        });
        // A delivery may come before the first look.
        service.watch.lock().refresh(&service);
        Ok(service)
    }

    pub fn ledger(&self) -> &Ledger {
        self.engine.ledger()
    }

    /// The served workflows.
    pub fn files(&self) -> BTreeSet<PathBuf> {
        let found = self
            .paths
            .iter()
            .flat_map(|path| discover::files(path, discover::WORKFLOW).unwrap_or_default());
        found.filter_map(|file| file.canonicalize().ok()).collect()
    }

    /// Works until the engine is interrupted, and then waits for its runs to let go.
    pub fn run(&self) {
        let (mut watch, mut not_ours, mut pace) =
            (self.watch.lock(), HashMap::new(), Pace::default());
        let (mut awake_since, mut last_tick) = (Timestamp::now() - GRACE, Timestamp::now());
        let mut last_fault = None;
        let (interrupt, jobs) = (&self.engine.runtime.interrupt, Waiter::on([&self.has_work]));
        let waiter = Waiter::on([interrupt.bell(), &self.has_work]);
        while !interrupt.is_requested() {
            let now = Timestamp::now();
            let pause = now.duration_since(std::mem::replace(&mut last_tick, now));
            if pause > LONGEST_PAUSE || pause.is_negative() {
                awake_since = now - GRACE;
            }
            let is_tick = pace.is_tick();
            let (began, must_look) = (thread_time(), is_tick && pace.must_look(self));
            let mut done = if must_look || !is_tick {
                self.start_accepted().and(self.give_out_slots())
            } else {
                Ok(())
            };
            if must_look {
                let next_slot = self.fire_due(&mut watch, awake_since);
                let next_poll = self.poll_due();
                done = done.and(self.wake_runs(&mut not_ours));
                let due = [&next_slot, &next_poll].into_iter().flatten().flatten().min().copied();
                pace.note_look(thread_time() - began, due);
                done = done.and(next_slot).and(next_poll).map(drop);
            }
            if pace.is_time_to_tidy() {
                self.spawn("tidying".to_owned(), 0, tidy::tidy);
            }
            let fault = done.err().map(|error| error.to_string());
            fault
                .iter()
                .filter(|_| fault != last_fault)
                .for_each(|fault| self.observer.warn(fault));
            last_fault = fault;
            // A job that could do nothing rings too, and must not make this spin.
            if !is_tick {
                thread::sleep(SHORTEST_PAUSE);
            }
            waiter.wait(pace.until_tick());
        }
        while self.jobs.lock().values().any(Option::is_none) {
            jobs.wait(Duration::MAX);
        }
    }

    /// Drives a stored run in the background.
    fn take_up(&self, run: &RunId) -> Result<()> {
        // With the length as its version, a job that is just ending does not stand for this one.
        let (id, length) = (run.to_owned(), self.ledger().entry(run)?.head.length);
        self.spawn(format!("run {run}"), length, move |service| {
            let Self { engine, observer, .. } = service;
            if engine.is_for_workers(&engine.ledger().opening(&id)?) {
                dispatch::hand_over(engine, &engine.ledger().run(&id)?, &**observer).map(drop)
            } else {
                engine.runtime.try_resume(&id, &**observer).map(drop)
            }
        });
        Ok(())
    }

    /// Gives the time of the next slot.
    fn fire_due(&self, watch: &mut Watch, awake_since: Timestamp) -> Result<Option<Timestamp>> {
        // Before the files are looked at, so that no slot of a schedule fires once a decision has changed it.
        let mut changing = decisions::for_schedules(self.ledger())?;
        changing.retain(|(_, files)| files.iter().any(|file| self.serves(&path_text(file))));
        for id in changing.iter().map(|(id, _)| id.clone()) {
            self.spawn(format!("decision {id}"), 0, move |service| {
                decisions::apply_to_schedule(&service.engine.runtime, &id, &*service.observer)
            });
        }
        watch.refresh(self);
        let scheduled = watch.schedules().map(|(file, _)| path_text(file)).collect();
        if watch.scheduled.as_ref() != Some(&scheduled) {
            self.switch_off_others(&scheduled)?;
            watch.scheduled = Some(scheduled);
        }
        let mut next = None;
        for (file, schedule) in watch
            .schedules()
            .filter(|(file, _)| changing.iter().all(|(_, files)| !files.contains(*file)))
        {
            let (file, schedule) = (path_text(file), schedule.clone());
            let due = self.due_at(&file, &schedule)?;
            next = next.into_iter().chain(due).min();
            if due.is_some_and(|due| due <= Timestamp::now()) {
                self.spawn(format!("the schedule of {file}"), 0, move |service| {
                    service.fire(&file, &schedule, awake_since)
                });
            }
        }
        Ok(next)
    }

    fn wake_runs(&self, not_ours: &mut HashMap<RunId, u64>) -> Result<()> {
        for entry in dispatch::unattended(self.ledger(), |entry| {
            not_ours.get(&entry.id) == Some(&entry.head.length)
        })? {
            match self.ledger().topmost(&entry.id).and_then(|top| self.ledger().opening(&top)) {
                // An agent in an editor takes its own run up, as an application does its fixer.
                Ok(top)
                    if self.serves(&top.start.places.file)
                        && !self.engine.is_for_workers(&top)
                        && (entry.status != Status::Running
                            || top.start.caller.is_unattended()) =>
                {
                    self.take_up(&top.id)?
                }
                Ok(_) => _ = not_ours.insert(entry.id, entry.head.length),
                Err(error) if error.is_storage() => {
                    return Err(error);
                }
                Err(error) => {
                    self.observer.warn(&format!("run {} cannot be recovered: {error}", entry.id));
                    not_ours.insert(entry.id, entry.head.length);
                }
            }
        }
        Ok(())
    }

    /// Where there are workers, their sweep does this.
    fn give_out_slots(&self) -> Result<()> {
        let (ledger, mut room) = (self.ledger(), self.engine.runtime.capacity.free());
        if room == 0 || ledger.has_workers {
            return Ok(());
        }
        for run in slots::due(ledger)? {
            let Some(top) = ledger.lineage(&run).ok().and_then(|mut lineage| lineage.pop()) else {
                continue;
            };
            if room > 0
                && self.serves(&top.start.places.file)
                && top.start.caller.is_unattended()
                && !ledger.store.is_locked(&top.id)?
            {
                self.take_up(&top.id)?;
                room -= 1;
            }
        }
        Ok(())
    }

    fn listeners(&self) -> Arc<[Listener]> {
        self.listeners.lock().clone()
    }

    fn is_doing(&self, job: &str) -> bool {
        self.jobs.lock().get(&(job.to_owned(), 0)) == Some(&None)
    }

    fn serves(&self, file: &str) -> bool {
        self.paths.iter().any(|path| Path::new(file).starts_with(path))
    }

    /// Does nothing while this version of the work is in progress, or any has just failed.
    fn spawn(
        &self,
        name: String,
        version: u64,
        work: impl FnOnce(&Self) -> Result<()> + Send + 'static,
    ) {
        let mut jobs = self.jobs.lock();
        jobs.retain(|_, failed_at| failed_at.is_none_or(|at| at.elapsed() < RETRY_AFTER));
        let is_held_up = jobs.iter().any(|(other, failed_at)| {
            other.0 == name && (other.1 == version || failed_at.is_some())
        });
        let has_room = jobs.len() < room::for_runs();
        let Some(service) = self.this.upgrade().filter(|_| has_room && !is_held_up) else { return };
        let key = (name.clone(), version);
        let job = move || {
            match Error::catching(|| work(&service)) {
                Ok(()) | Err(Error::Interrupted) => {
                    _ = service.jobs.lock().remove(&(name, version))
                }
                Err(error) => {
                    service.observer.warn(&format!("{name} cannot go on: {error}"));
                    service.jobs.lock().insert((name, version), Some(Instant::now()));
                }
            }
            service.has_work.ring();
        };
        jobs.insert(key, thread::Builder::new().spawn(job).err().map(|_| Instant::now()));
    }
}
