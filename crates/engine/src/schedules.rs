//! What a workflow's schedule has done, and will do next.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troth_analysis::Workflow;
use troth_load::cron::Timetable;
use troth_plan::{RunId, Schedule};
use troth_runtime::{
    path_text,
    stored::{Storable, Stored},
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

/// The JSON keys here are a promise.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Schedule")]
pub struct ScheduleReport {
    pub workflow: String,
    pub file: String,
    pub cron: String,
    pub timezone: String,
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

pub fn report(ledger: &Ledger, workflow: &Workflow) -> Result<Option<ScheduleReport>> {
    let plan = &workflow.definition.plan;
    let Some(schedule) = &plan.schedule else { return Ok(None) };
    let (file, timetable) = (path_text(&workflow.file()), timetable(schedule)?);
    let next = std::iter::successors(timetable.next_after(Timestamp::now()), |slot| {
        timetable.next_after(*slot)
    })
    .take(3)
    .collect();
    let slots = Stored::<Slot>::all(ledger, Some(&file))?
        .into_iter()
        .rev()
        .take(20)
        .map(|slot| slot.value)
        .collect();
    Ok(Some(ScheduleReport {
        workflow: plan.name.clone(),
        file,
        cron: schedule.cron.clone(),
        timezone: schedule.timezone.clone(),
        next,
        slots,
    }))
}
