//! What a workflow's schedule has done, and will do next.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troth_analysis::Workflow;
use troth_load::cron::Timetable;
use troth_plan::{RunId, Schedule};
use troth_runtime::{
    path_text,
    stored::{Storable, Stored, Which},
};

use crate::{Error, Ledger, Result};

/// What became of a slot. A stored format, whose JSON keys are also a promise.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Slot {
    pub file: String,
    #[schemars(with = "String")]
    pub slot: Timestamp,
    pub run: Option<RunId>,
    /// Why it has no run.
    pub skipped: Option<String>,
}

impl Storable for Slot {
    const KIND: &str = "slot";

    fn group(&self) -> String {
        self.file.clone()
    }
}

/// While it stands, each slot of the schedule is skipped. A stored format, whose JSON keys are also a promise.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pause {
    pub by: String,
    #[schemars(with = "String")]
    pub at: Timestamp,
}

impl Storable for Pause {
    const KIND: &str = "schedule pause";
}

/// The JSON keys here are a promise.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Schedule")]
pub struct ScheduleReport {
    pub workflow: String,
    pub file: String,
    pub cron: String,
    pub timezone: String,
    pub paused: Option<Pause>,
    #[schemars(with = "Vec<String>")]
    pub next: Vec<Timestamp>,
    /// The latest, newest first.
    pub slots: Vec<Slot>,
}

pub fn timetable(schedule: &Schedule) -> Result<Timetable> {
    Timetable::zone(&schedule.timezone)
        .and_then(|zone| Timetable::new(&schedule.cron, zone))
        .map_err(Error::Setup)
}

/// The latest slot of each schedule that is not paused, where that was skipped since then.
pub fn held_up(ledger: &Ledger, since: Timestamp) -> Result<Vec<Slot>> {
    let mut skipped = Vec::new();
    for file in ledger.store.document_groups(Slot::KIND)? {
        let latest = latest_slots(ledger, &file, 1)?.pop();
        if let Some(slot) = latest.filter(|latest| latest.skipped.is_some() && latest.slot >= since)
            && pause_of(ledger, &file)?.is_none()
        {
            skipped.push(slot);
        }
    }
    Ok(skipped)
}

/// Newest first.
fn latest_slots(ledger: &Ledger, file: &str, most: u32) -> Result<Vec<Slot>> {
    let slots = Stored::<Slot>::some(ledger, Which::Newest { group: file, most })?;
    Ok(slots.into_iter().map(|slot| slot.value).collect())
}

pub fn pause_of(ledger: &Ledger, file: &str) -> Result<Option<Pause>> {
    Ok(Stored::find(ledger, file)?.map(|stored| stored.value))
}

/// Pauses the workflow's schedule in a person's name, or with none resumes it.
pub fn set_pause(ledger: &Ledger, workflow: &Workflow, by: Option<&str>) -> Result<ScheduleReport> {
    let (file, plan) = (path_text(&workflow.file()), &workflow.definition.plan);
    let none = || Error::Denied(format!("`{}` has no schedule", plan.name));
    plan.schedule.as_ref().ok_or_else(none)?;
    match by {
        Some(by) => Stored::new(file, Pause { by: by.to_owned(), at: Timestamp::now() })
            .save_once(ledger)?,
        None => {
            Stored::<Pause>::find(ledger, &file)?.map_or(Ok(()), |stored| stored.remove(ledger))?
        }
    }
    report(ledger, workflow)?.ok_or_else(none)
}

pub fn report(ledger: &Ledger, workflow: &Workflow) -> Result<Option<ScheduleReport>> {
    let plan = &workflow.definition.plan;
    let Some(schedule) = &plan.schedule else { return Ok(None) };
    let (file, timetable) = (path_text(&workflow.file()), timetable(schedule)?);
    let next = std::iter::successors(timetable.next_after(Timestamp::now()), |slot| {
        timetable.next_after(*slot)
    })
    .take(3)
    .collect();
    let slots = latest_slots(ledger, &file, 20)?;
    Ok(Some(ScheduleReport {
        workflow: plan.name.clone(),
        paused: pause_of(ledger, &file)?,
        file,
        cron: schedule.cron.clone(),
        timezone: schedule.timezone.clone(),
        next,
        slots,
    }))
}
