//! Fires a workflow's slots. A slot's run has an id derived from the slot, so that neither a crash
//! nor a second server can start it twice.

use std::{
    collections::{BTreeSet, VecDeque},
    path::Path,
};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use troth_analysis::Workflow;
use troth_engine::{
    Error, Ledger, Result,
    schedules::{Slot, pause_of, timetable},
    starts,
};
use troth_ledger::RunFilter;
use troth_machine::{Caller, Status};
use troth_plan::{Overlap, RunId, Schedule};
use troth_runtime::{
    Origin,
    stored::{Storable, Stored},
};

use crate::{LONGEST_PAUSE, Service};

const LONGEST_QUEUE: usize = 100;

/// A cursor that is further ahead than this was written under another clock.
const CLOCK_SLACK: SignedDuration = SignedDuration::from_secs(2);

/// How far a schedule has got. A stored format.
#[derive(Serialize, Deserialize)]
struct Cursor {
    /// Empty while the schedule is off.
    pattern: (String, String),
    /// Every slot up to here has been dealt with, or is queued.
    reached: Timestamp,
    queue: VecDeque<Timestamp>,
}

impl Cursor {
    fn is_ahead_of(&self, now: Timestamp) -> bool {
        self.reached.duration_since(now) > CLOCK_SLACK
    }
}

impl Storable for Cursor {
    const KIND: &str = "schedule";
}

fn pattern(schedule: &Schedule) -> (String, String) {
    (schedule.cron.clone(), schedule.timezone.clone())
}

fn has_unfinished_run(ledger: &Ledger, file: &str) -> Result<bool> {
    let any = |status| {
        ledger
            .store
            .runs(&RunFilter {
                file: Some(file.to_owned()),
                status: Some(status),
                limit: Some(1),
                ..RunFilter::default()
            })
            .map(|runs| !runs.is_empty())
    };
    // A run that goes from waiting to running between two looks is caught by the third.
    Ok(any(Status::Running)? || any(Status::Waiting)? || any(Status::Running)?)
}

impl Service {
    /// A schedule that comes back then starts from that moment, as one whose pattern has changed does.
    pub(crate) fn switch_off_others(&self, scheduled: &BTreeSet<String>) -> Result<()> {
        for mut stored in Stored::<Cursor>::all(self.ledger(), None)? {
            let (file, cursor) = (&stored.key, &mut stored.value);
            if self.serves(file)
                && !scheduled.contains(file)
                && cursor.pattern != Default::default()
            {
                cursor.pattern = Default::default();
                for slot in std::mem::take(&mut cursor.queue) {
                    self.note_slot(file, slot, Err("the schedule was switched off".to_owned()))?;
                }
                stored.save(self.ledger())?;
            }
        }
        Ok(())
    }

    /// When it next needs firing, as things stand.
    pub(crate) fn due_at(&self, file: &str, schedule: &Schedule) -> Result<Option<Timestamp>> {
        let now = Timestamp::now();
        let Some(Stored { value: cursor, .. }) = Stored::<Cursor>::find(self.ledger(), file)?
        else {
            return Ok(Some(now));
        };
        let is_overdue = cursor.is_ahead_of(now)
            || cursor.pattern != pattern(schedule)
            || (!cursor.queue.is_empty() && !has_unfinished_run(self.ledger(), file)?);
        Ok(if is_overdue { Some(now) } else { timetable(schedule)?.next_after(cursor.reached) })
    }

    /// Slots before `awake_since` passed with no server to fire them.
    pub(crate) fn fire(
        &self,
        file: &str,
        schedule: &Schedule,
        awake_since: Timestamp,
    ) -> Result<()> {
        let ledger = self.ledger();
        let Some(_lock) = ledger.try_lock(&format!("schedule of {file}"))? else {
            return Ok(());
        };
        let (now, timetable) = (Timestamp::now(), timetable(schedule)?);
        let fresh = || Cursor { pattern: pattern(schedule), reached: now, queue: VecDeque::new() };
        let mut stored =
            Stored::find(ledger, file)?.unwrap_or_else(|| Stored::new(file.to_owned(), fresh()));
        let cursor = &mut stored.value;
        if cursor.is_ahead_of(now) {
            self.observer.warn(&format!(
                "the clock has gone back from {}; the schedule of {file} goes on from now",
                cursor.reached
            ));
            cursor.reached = now;
            cursor.queue.retain(|slot| *slot <= now);
        }
        if cursor.pattern != pattern(schedule) {
            (cursor.pattern, cursor.reached) = (pattern(schedule), now.max(cursor.reached));
        }
        let paused =
            pause_of(ledger, file)?.map(|pause| format!("{} has paused the schedule", pause.by));
        if let Some(reason) = &paused {
            std::mem::take(&mut cursor.queue)
                .into_iter()
                .try_for_each(|slot| self.note_slot(file, slot, Err(reason.clone())))?;
        }
        while let Some(slot) = cursor.queue.front().copied()
            && !has_unfinished_run(ledger, file)?
        {
            self.start_slot(file, slot)?;
            cursor.queue.pop_front();
        }
        if let Some(first) = timetable.next_after(cursor.reached).filter(|slot| *slot <= now) {
            // A server that could not reach its ledger was as good as off.
            let awake_since = awake_since.clamp(now - LONGEST_PAUSE, now);
            let latest_missed =
                timetable.latest_until(awake_since).filter(|latest| *latest >= first);
            let slot = latest_missed.unwrap_or(first);
            if slot > first {
                self.note_slot(
                    file,
                    first,
                    Err(format!("no server was running, from this slot until the one at {slot}")),
                )?;
            }
            match schedule.overlap {
                _ if ledger.has(&run_id(file, slot))? => self.start_slot(file, slot)?,
                _ if let Some(reason) = paused => self.note_slot(file, slot, Err(reason))?,
                _ if latest_missed.is_some() && !schedule.catches_up => {
                    self.note_slot(file, slot, Err("no server was running".to_owned()))?
                }
                Overlap::Allow => self.start_slot(file, slot)?,
                _ if cursor.queue.is_empty() && !has_unfinished_run(ledger, file)? => {
                    self.start_slot(file, slot)?
                }
                Overlap::Queue if cursor.queue.len() < LONGEST_QUEUE => {
                    cursor.queue.push_back(slot)
                }
                Overlap::Queue => self.note_slot(
                    file,
                    slot,
                    Err(format!("the queue is at its limit of {LONGEST_QUEUE} slots")),
                )?,
                Overlap::Skip => {
                    self.note_slot(file, slot, Err("an earlier run had not ended".to_owned()))?
                }
            }
            cursor.reached = slot;
        }
        stored.save(ledger)
    }

    fn start_slot(&self, file: &str, slot: Timestamp) -> Result<()> {
        let (runtime, id) = (&self.engine.runtime, run_id(file, slot));
        if !runtime.ledger.has(&id)? {
            let inputs = |workflow: &Workflow| {
                workflow
                    .definition
                    .plan
                    .schedule
                    .as_ref()
                    .map(|schedule| schedule.inputs.clone())
                    .unwrap_or_default()
            };
            let origin = Origin {
                caller: Caller::Schedule { slot },
                id: Some(id.clone()),
                ..Origin::default()
            };
            match starts::prepare(runtime, Path::new(file), inputs, origin, &*self.observer) {
                Ok(started) => _ = runtime.record(started, &*self.observer)?,
                Err(error @ (Error::Ledger(_) | Error::Interrupted)) => return Err(error),
                Err(error) => {
                    return self.note_slot(
                        file,
                        slot,
                        Err(format!("the run could not start: {error}")),
                    );
                }
            }
        }
        self.take_up(&id)?;
        self.note_slot(file, slot, Ok(id))
    }

    fn note_slot(&self, file: &str, slot: Timestamp, outcome: Result<RunId, String>) -> Result<()> {
        if let Err(reason) = &outcome {
            self.observer.warn(&format!("the slot at {slot} of {file} is skipped: {reason}"));
        }
        let record =
            Slot { file: file.to_owned(), slot, run: outcome.clone().ok(), skipped: outcome.err() };
        let key = format!("{slot} {file}");
        match Stored::<Slot>::find(self.ledger(), &key)? {
            // It was skipped under a clock that was ahead, and has now come.
            Some(mut earlier) if earlier.value.run.is_none() => {
                earlier.value = record;
                earlier
            }
            _ => Stored::new(key, record),
        }
        .save_once(self.ledger())
    }
}

fn run_id(file: &str, slot: Timestamp) -> RunId {
    RunId::derived(&format!("{slot} {file}"))
}
