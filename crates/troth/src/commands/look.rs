//! The commands that only look: `runs`, `show`, `log`, `report` and `inbox`.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::json;
use troth_engine::{
    Ledger, Result,
    follow::{Follower, News},
    lists,
    lists::RunFilter,
    retries, work,
};
use troth_machine::Status;
use troth_plan::{RunId, value};
use troth_runtime::report;
use troth_service::morning;

use super::{engine, one_of};
use crate::{
    console::{Console, Exit},
    render::{self, work::Format},
};

#[derive(clap::Args)]
pub(crate) struct Runs {
    #[arg(long, value_parser = one_of::<Status>())]
    status: Option<Status>,
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
    /// Only runs that have moved since this time, or in this long, such as `12h`
    #[arg(long, value_name = "WHEN", value_parser = morning::moment)]
    since: Option<Timestamp>,
    /// List only the newest [default: 50, or all with --json]
    #[arg(long, value_name = "COUNT")]
    limit: Option<u32>,
    /// Include child runs, direct calls, and the runs that apply decisions
    #[arg(long)]
    all: bool,
}

#[derive(clap::Args)]
pub(crate) struct Show {
    /// A run's id, or `last`
    run: String,
}

#[derive(clap::Args)]
pub(crate) struct Log {
    /// A run's id, or `last`
    run: String,
    /// Go on until the run ends, with what its agents and commands say; with --json, one object on each line
    #[arg(short, long)]
    follow: bool,
}

#[derive(clap::Args)]
pub(crate) struct Report {
    /// A time, or how long ago
    #[arg(long, value_name = "WHEN", default_value = "12h", value_parser = morning::moment)]
    since: Timestamp,
    #[arg(long, default_value = "text", value_parser = one_of::<Format>())]
    format: Format,
}

impl Runs {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let limit = self.limit.or((!console.is_json).then_some(50));
        let filter = RunFilter {
            status: self.status,
            workflow: self.workflow,
            since: self.since,
            includes_unlisted: self.all,
            limit,
            ..RunFilter::default()
        };
        let runs = lists::runs(engine()?.ledger(), &filter)?;
        console.answer(&json!({ "runs": runs }), |_| render::run::list(&runs))?;
        Ok(Exit::Success)
    }
}

impl Show {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let ledger = &engine()?.runtime.ledger;
        let run = ledger.run(&ledger.resolve(&self.run)?)?;
        let (mut report, changes) = (report::of(ledger, &run)?, work::changes(ledger, &run));
        let heir = retries::heir(ledger, &run.id)?;
        report.continue_with.take_if(|_| heir.is_some());
        let mut document = value::into_map(json!(report));
        document.insert("changes".into(), json!(changes));
        document.insert("retried_as".into(), json!(heir));
        console.answer(&document, |_| {
            render::run::details(&report, changes.as_ref(), heir.as_ref())
        })?;
        Ok(Exit::Success)
    }
}

impl Log {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let ledger = &engine()?.runtime.ledger;
        let run = ledger.resolve(&self.run)?;
        if self.follow {
            return follow(console, ledger, &run);
        }
        if console.is_json {
            // A fault that was found halfway would leave half a document.
            let length =
                ledger.stream(&run)?.try_fold(0, |length, record| record.map(|_| length + 1))?;
            console.json_list(
                ("run", &json!(run)),
                "events",
                lists::events(ledger, &run)?.take(length),
            )?;
        } else {
            let records = (0..).zip(ledger.stream(&run)?.with_whole_writes());
            console.say_each(
                records.map(|(seq, record)| Ok(render::events::line(&run, seq, &record?))),
            )?;
        }
        Ok(Exit::Success)
    }
}

fn follow(console: Console, ledger: &Ledger, top: &RunId) -> Result<Exit> {
    const PAUSE: Duration = Duration::from_millis(100);
    let (mut follower, mut is_read) = (Follower::new(ledger, top)?, true);
    loop {
        let has_ended = follower.catch_up(ledger, &mut |run, news| {
            let line = match (&news, console.is_json) {
                (News::Event(seq, record), true) => {
                    Some(json!({ "run": run, "event": lists::event(*seq, record) }).to_string())
                }
                (News::Remark(remark), true) => {
                    Some(json!({ "run": run, "remark": remark }).to_string())
                }
                (News::Event(seq, record), false) => Some(render::events::line(run, *seq, record)),
                (News::Remark(remark), false) => {
                    render::events::remark(remark).map(|text| render::indent(&text, 4))
                }
            };
            let depth = if run == top || console.is_json { 0 } else { 6 };
            line.map_or(Ok(()), |line| {
                console
                    .stream(render::indent(&line, depth).trim_end())
                    .map(|still| is_read &= still)
            })
        })?;
        if has_ended || !is_read {
            return Ok(Exit::Success);
        }
        std::thread::sleep(PAUSE);
    }
}

impl Report {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let console = Console { is_json: console.is_json || self.format == Format::Json };
        console.answer(&morning::since(engine()?.ledger(), self.since)?, |morning| {
            render::work::morning(morning, self.format)
        })?;
        Ok(Exit::Success)
    }
}

pub(super) fn inbox(console: Console) -> Result<Exit> {
    console.answer(&lists::inbox(engine()?.ledger())?, render::run::inbox)?;
    Ok(Exit::Success)
}
