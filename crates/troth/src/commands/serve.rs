//! `troth serve` and `troth schedules`.

use std::{fmt::Write, num::NonZeroUsize, path::PathBuf, sync::Arc};

use jiff::tz::TimeZone;
use serde_json::json;
use troth_analysis::Workflow;
use troth_engine::{Error, Result, schedules::ScheduleReport};
use troth_load::discover;
use troth_runtime::slots::Capacity;
use troth_server::http::{Server, Settings};
use troth_service::Service;

use super::{acting_engine, engine, interruptible_engine};
use crate::{
    console::{Console, Exit},
    progress::ServerLog,
    render,
};

#[derive(clap::Args)]
pub(crate) struct Serve {
    /// Workflow files, or folders to search
    #[arg(default_value = ".")]
    paths: Vec<PathBuf>,
    /// Where to listen [default: 127.0.0.1:7878, or a free port if that is taken]
    #[arg(long, value_name = "ADDRESS")]
    listen: Option<String>,
    /// A name that the server is reached by, besides `localhost` and plain addresses
    #[arg(long, value_name = "NAME")]
    host: Vec<String>,
    /// Requests a second for each token; five seconds' worth may come at once
    #[arg(long, value_name = "COUNT", default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..))]
    rate: u32,
    /// How many runs may work at once; the others wait for a slot
    #[arg(long, value_name = "COUNT")]
    max_runs: Option<NonZeroUsize>,
    /// Let anyone with a token hand an agent a task of their own, as `troth do` does
    #[arg(long)]
    allow_do: bool,
}

#[derive(clap::Args)]
pub(crate) struct Schedules {
    /// Workflow files, or folders to search
    #[arg(default_value = ".")]
    paths: Vec<PathBuf>,
    /// Skip the slots of these workflows, until they are resumed
    #[arg(long, conflicts_with = "resume")]
    pause: bool,
    /// Fire their slots again, from now on
    #[arg(long)]
    resume: bool,
}

impl Serve {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let mut engine = interruptible_engine()?;
        if self.max_runs.is_some() && engine.ledger().has_workers {
            return Err(Error::Usage(
                "with workers, a server drives no run; cap each with `troth worker --slots`"
                    .to_owned(),
            ));
        }
        engine.runtime.capacity =
            self.max_runs.map(|most| Capacity::of(most.get())).unwrap_or_default();
        let service = Service::new(engine, &self.paths, Arc::new(ServerLog(console)))?;
        let server = Server::bind(
            service.clone(),
            Settings {
                listen: self.listen,
                hosts: self.host,
                rate: self.rate,
                allows_tasks: self.allow_do,
            },
        )?;
        let (url, files) = (format!("http://{}", server.address), service.files());
        console.answer(&json!({ "url": url, "workflows": files }), |_| {
            let workflows = troth_plan::suggest::count(files.len(), "workflow");
            format!(
                "serving {workflows} at {url}\nSign in with a token from: troth token create {}",
                service.engine.runtime.user
            )
        })?;
        if !server.address.ip().is_loopback() {
            console.note("warning: Troth speaks plain HTTP; put a proxy with TLS before it");
        }
        server.run()?;
        Ok(Exit::Success)
    }
}

impl Schedules {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let is_acting = self.pause || self.resume;
        let (engine, mut schedules) =
            (if is_acting { acting_engine() } else { engine() }?, Vec::new());
        for path in &self.paths {
            for file in discover::files(path, discover::WORKFLOW)? {
                let workflow = Workflow::open(&file)?;
                if let Err(error) = workflow.checked() {
                    console.note(&format!("warning: {} cannot run: {error}", file.display()));
                }
                if is_acting && workflow.definition.plan.schedule.is_some() {
                    troth_engine::schedules::set_pause(
                        engine.ledger(),
                        &workflow,
                        self.pause.then_some(&engine.runtime.user),
                    )?;
                }
                schedules.extend(troth_engine::schedules::report(engine.ledger(), &workflow)?);
            }
        }
        console.answer(&json!({ "schedules": schedules }), |_| match schedules.as_slice() {
            [] => "No workflow there has a schedule.".to_owned(),
            _ => schedules.iter().map(describe).collect(),
        })?;
        Ok(Exit::yes_if(!is_acting || !schedules.is_empty()))
    }
}

fn describe(
    ScheduleReport { workflow, cron, timezone, next, slots, paused, .. }: &ScheduleReport,
) -> String {
    let zone = TimeZone::get(timezone).unwrap_or(TimeZone::UTC);
    let time = |slot| render::time_in(slot, zone.clone());
    let mut text = format!("{workflow}: {cron} in {timezone}\n");
    match paused {
        Some(pause) => _ = writeln!(text, "  {}  paused by {}", time(pause.at), pause.by),
        None => next.iter().take(1).for_each(|slot| _ = writeln!(text, "  {}  next", time(*slot))),
    }
    for slot in slots {
        let outcome = slot.run.as_ref().map_or_else(
            || format!("skipped: {}", slot.skipped.as_deref().unwrap_or_default()),
            |run| format!("run {run}"),
        );
        _ = writeln!(text, "  {}  {outcome}", time(slot.slot));
    }
    text
}
