//! `troth serve` and `troth schedules`.

use std::{fmt::Write, path::PathBuf, sync::Arc};

use serde_json::json;
use troth_engine::{
    Result, Workflow,
    service::{ScheduleReport, Service},
};
use troth_load::discover;

use super::{engine, interruptible_engine};
use crate::{
    console::{Console, Exit},
    progress::Logbook,
    render,
};

#[derive(clap::Args)]
pub(crate) struct Serve {
    /// Workflow files, or folders to search
    #[arg(default_value = ".")]
    paths: Vec<PathBuf>,
}

#[derive(clap::Args)]
pub(crate) struct Schedules {
    /// Workflow files, or folders to search
    #[arg(default_value = ".")]
    paths: Vec<PathBuf>,
}

impl Serve {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let service =
            Service::new(interruptible_engine()?, &self.paths, Arc::new(Logbook(console)))?;
        console.answer(&json!({ "workflows": service.files() }), |_| {
            format!("serving {}", troth_plan::suggest::count(service.files().len(), "workflow"))
        });
        service.run();
        Ok(Exit::Success)
    }
}

impl Schedules {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let (engine, mut schedules) = (engine()?, Vec::new());
        for path in &self.paths {
            for file in discover::files(path, discover::WORKFLOW)? {
                schedules.extend(engine.schedule(&Workflow::open(&file)?)?);
            }
        }
        console.answer(&json!({ "schedules": schedules }), |_| match schedules.as_slice() {
            [] => "No workflow there has a schedule.".to_owned(),
            _ => schedules.iter().map(describe).collect(),
        });
        Ok(Exit::Success)
    }
}

fn describe(
    ScheduleReport { workflow, cron, timezone, next, slots, .. }: &ScheduleReport,
) -> String {
    let mut text = format!("{workflow}: {cron} in {timezone}\n");
    next.iter().take(1).for_each(|slot| _ = writeln!(text, "  {}  next", render::time(*slot)));
    for slot in slots {
        let outcome = slot.run.as_ref().map_or_else(
            || format!("skipped: {}", slot.skipped.as_deref().unwrap_or_default()),
            |run| format!("run {run}"),
        );
        _ = writeln!(text, "  {}  {outcome}", render::time(slot.slot));
    }
    text
}
