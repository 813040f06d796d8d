//! When a server looks at everything that it serves. The more there is, the rarer that is while nothing happens.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use troth_engine::lists::RunFilter;
use troth_machine::Status;

use crate::Service;

/// How often the clock and the ledger are looked at.
const TICK: Duration = Duration::from_millis(200);
/// A write may be followed by what writes nothing, such as the release of a lock.
const AFTERMATH: Duration = Duration::from_secs(1);
/// A quiet server waits this many times as long as its last look took.
const REST: u32 = 700;
const LONGEST_REST: Duration = Duration::from_secs(15);
const TIDY_EVERY: Duration = Duration::from_secs(600);

pub(crate) struct Pace {
    next_tick: Instant,
    next_look: Instant,
    next_tidying: Instant,
    /// The ledger's, and when it was first seen.
    generation: (String, Instant),
    /// Of the next slot or poll.
    due: Option<Timestamp>,
}

impl Default for Pace {
    fn default() -> Self {
        let now = Instant::now();
        Self {
            next_tick: now,
            next_look: now,
            next_tidying: now,
            generation: (String::new(), now),
            due: None,
        }
    }
}

impl Pace {
    pub(crate) fn is_tick(&mut self) -> bool {
        has_come(&mut self.next_tick, TICK)
    }

    pub(crate) fn is_time_to_tidy(&mut self) -> bool {
        has_come(&mut self.next_tidying, TIDY_EVERY)
    }

    pub(crate) fn until_tick(&self) -> Duration {
        self.next_tick.saturating_duration_since(Instant::now())
    }

    /// A ledger that fails is looked at too, so that the fault is told.
    pub(crate) fn must_look(&mut self, service: &Service) -> bool {
        let (store, now) = (&service.ledger().store, Timestamp::now());
        let Ok(generation) = store.generation() else { return true };
        if generation != self.generation.0 {
            self.generation = (generation, Instant::now());
        }
        let waking = RunFilter {
            status: Some(Status::Waiting),
            due_by: Some(now),
            includes_unlisted: true,
            limit: Some(1),
            ..RunFilter::default()
        };
        self.generation.1.elapsed() < AFTERMATH
            || self.next_look <= Instant::now()
            || self.due.is_some_and(|due| due <= now)
            || !store.runs(&waking).is_ok_and(|runs| runs.is_empty())
    }

    pub(crate) fn note_look(&mut self, cost: Duration, due: Option<Timestamp>) {
        (self.next_look, self.due) = (Instant::now() + (cost * REST).min(LONGEST_REST), due);
    }
}

fn has_come(time: &mut Instant, every: Duration) -> bool {
    let now = Instant::now();
    let has_come = *time <= now;
    if has_come {
        *time = now + every;
    }
    has_come
}
