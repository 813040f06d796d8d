//! The commands that only look: `runs`, `show`, `log` and `inbox`.

use serde_json::json;
use troth_engine::{Result, lists, lists::RunFilter};
use troth_machine::Status;
use troth_runtime::report;

use super::{engine, one_of};
use crate::{
    console::{Console, Exit},
    render,
};

#[derive(clap::Args)]
pub(crate) struct Runs {
    #[arg(long, value_parser = one_of::<Status>())]
    status: Option<Status>,
    #[arg(long, value_name = "NAME")]
    workflow: Option<String>,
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
}

impl Runs {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let limit = self.limit.or((!console.is_json).then_some(50));
        let filter = RunFilter {
            status: self.status,
            workflow: self.workflow,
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
        console.answer(
            &report::of(ledger, &ledger.run(&ledger.resolve(&self.run)?)?)?,
            render::run::details,
        )?;
        Ok(Exit::Success)
    }
}

impl Log {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let ledger = &engine()?.runtime.ledger;
        let run = ledger.resolve(&self.run)?;
        let records = ledger.records(&run)?;
        let events = if console.is_json { lists::events(&records) } else { Vec::new() };
        console.answer(&json!({ "run": run, "events": events }), |_| {
            render::events::log(&run, &records)
        })?;
        Ok(Exit::Success)
    }
}

pub(super) fn inbox(console: Console) -> Result<Exit> {
    console.answer(&lists::inbox(engine()?.ledger())?, render::run::inbox)?;
    Ok(Exit::Success)
}
