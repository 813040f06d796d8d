//! `concurrency` and `--max-runs`: which runs may work now, and the queue of the others.
//!
//! A slot is a lock that a run's driver holds, so one that waits, or whose driver has died, has none.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use troth_machine::Run;
use troth_plan::{RunId, suggest};

use crate::{
    Ledger, Lock, Result,
    stored::{Storable, Stored, Which},
};

/// A run that leaves a free slot untaken for this long has nobody to drive it, and may be passed.
const PATIENCE: SignedDuration = SignedDuration::from_secs(10);
const MOST_PASSED: usize = 100;

/// How many runs one process may drive at once. Clones share the count.
#[derive(Clone, Default)]
pub struct Capacity(Option<(usize, Arc<AtomicUsize>)>);

/// Given back when it is dropped.
#[derive(Default)]
pub(crate) struct Slot {
    _lock: Option<Lock>,
    room: Option<Arc<AtomicUsize>>,
}

/// A place in a workflow's queue, whose key sorts by the run's start. A stored format.
#[derive(Serialize, Deserialize)]
struct Place {
    run: RunId,
    file: String,
    concurrency: Option<usize>,
    offered_at: Option<Timestamp>,
}

impl Storable for Place {
    const KIND: &str = "queue";

    fn group(&self) -> String {
        self.file.clone()
    }
}

impl Capacity {
    pub fn of(most: usize) -> Self {
        Self(Some((most, Arc::new(AtomicUsize::new(most)))))
    }

    pub fn free(&self) -> usize {
        self.0.as_ref().map_or(usize::MAX, |(_, free)| free.load(Ordering::SeqCst))
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.room.iter().for_each(|free| _ = free.fetch_add(1, Ordering::SeqCst));
    }
}

/// A slot for the run, or why it has to wait.
pub(crate) fn take(
    ledger: &Ledger,
    capacity: &Capacity,
    run: &Run,
) -> Result<Result<Slot, String>> {
    let (mut slot, concurrency) = (Slot::default(), run.definition.plan.concurrency);
    let full = |most| {
        format!("`{}` lets {} work at once", run.start.workflow, suggest::count(most, "run"))
    };
    if let Some((most, free)) = capacity.0.as_ref().filter(|_| run.start.caller.is_unattended()) {
        let had = free.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |free| free.checked_sub(1));
        slot.room = had.is_ok().then(|| free.clone());
        if !is_next(ledger, run, had.unwrap_or(0))? {
            return Ok(Err(concurrency
                .filter(|_| had.is_ok())
                .map_or_else(|| format!("its server has `--max-runs {most}`"), full)));
        }
    }
    let Some(most) = concurrency else { return Ok(Ok(slot)) };
    if slot.room.is_some() || is_next(ledger, run, most)? {
        for name in names(&run.start.places.file, most) {
            if let Some(lock) = ledger.try_lock(&name)? {
                slot._lock = Some(lock);
                return Ok(Ok(slot));
            }
        }
    }
    Ok(Err(full(most)))
}

pub(crate) fn join_queue(ledger: &Ledger, run: &Run) -> Result<()> {
    place(run).save_once(ledger)
}

pub(crate) fn leave_queue(ledger: &Ledger, run: &Run) -> Result<()> {
    place(run).remove(ledger)
}

/// Whether there is a free slot for the run, once those before it have theirs. `room` bounds how many may go.
pub(crate) fn is_next(ledger: &Ledger, run: &Run, room: usize) -> Result<bool> {
    let own = place(run);
    let free = room.min(free_slots(ledger, &own.value)?);
    if free == 0 {
        return Ok(false);
    }
    let first = first_in_line(ledger, &own.value.file, free, Some(&own.key))?;
    Ok(first.iter().filter(|(_, is_passed)| !is_passed).count() < free)
}

/// The queued runs that could go now, oldest first.
pub fn due(ledger: &Ledger) -> Result<Vec<RunId>> {
    let mut due = Vec::new();
    for file in ledger.store.document_groups(Place::KIND)? {
        let Some(first) =
            Stored::<Place>::some(ledger, Which::First { group: &file, most: 1 })?.pop()
        else {
            continue;
        };
        if let free @ 1.. = free_slots(ledger, &first.value)? {
            due.extend(first_in_line(
                ledger,
                &file,
                free.min(first.value.concurrency.unwrap_or(MOST_PASSED)),
                None,
            )?);
        }
    }
    due.sort_by(|(a, _), (b, _)| a.key.cmp(&b.key));
    Ok(due.into_iter().map(|(place, _)| place.value.run).collect())
}

/// Those that `free` slots are offered to, before the key `until`, and whether each has let its offer lapse.
fn first_in_line(
    ledger: &Ledger,
    file: &str,
    free: usize,
    until: Option<&String>,
) -> Result<Vec<(Stored<Place>, bool)>> {
    let (mut line, mut left, now) = (Vec::new(), free, Timestamp::now());
    let most = free.saturating_add(MOST_PASSED).try_into().unwrap_or(u32::MAX);
    for mut place in Stored::<Place>::some(ledger, Which::First { group: file, most })? {
        if left == 0 || until.is_some_and(|until| place.key >= *until) {
            break;
        }
        // A crash may have come between a run's end and its leaving the queue.
        if ledger
            .store
            .run(&place.value.run)?
            .map_or(!ledger.store.is_locked(&place.value.run)?, |entry| entry.status.is_final())
        {
            place.remove(ledger)?;
            continue;
        }
        if place.value.concurrency.is_some() && place.value.offered_at.is_none() {
            place.value.offered_at = Some(now);
            place
                .save(ledger)
                .or_else(|error| if error.is_conflict() { Ok(()) } else { Err(error) })?;
        }
        let is_passed = place.value.offered_at.is_some_and(|at| now.duration_since(at) > PATIENCE);
        left -= usize::from(!is_passed);
        line.push((place, is_passed));
    }
    Ok(line)
}

fn free_slots(ledger: &Ledger, place: &Place) -> Result<usize> {
    let Some(most) = place.concurrency else { return Ok(usize::MAX) };
    names(&place.file, most).map(|name| Ok(usize::from(!ledger.store.is_locked(&name)?))).sum()
}

fn names(file: &str, most: usize) -> impl Iterator<Item = String> {
    (0..most).map(move |number| format!("slot {number} of {file}"))
}

fn place(run: &Run) -> Stored<Place> {
    let place = Place {
        run: run.id.clone(),
        file: run.start.places.file.clone(),
        concurrency: run.definition.plan.concurrency,
        offered_at: None,
    };
    Stored::new(format!("{:020} {}", run.started_at.as_microsecond(), run.id), place)
}
