//! `troth changes`, `merge` and `clean`.

use std::time::Duration;

use troth_engine::{Result, work};
use troth_plan::{digest::short, duration};

use super::{acting_engine, engine};
use crate::{
    console::{Console, Exit},
    render,
};

#[derive(clap::Args)]
pub(crate) struct Changes {
    /// A run's id, or `last`
    run: String,
}

#[derive(clap::Args)]
pub(crate) struct Merge {
    /// A run's id, or `last`
    run: String,
    /// Even if the run did not complete
    #[arg(long)]
    force: bool,
}

#[derive(clap::Args)]
pub(crate) struct Clean {
    /// Only these runs
    runs: Vec<String>,
    /// Only runs that ended at least this long ago
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    older_than: Option<Duration>,
    /// Also remove work that is not merged, which is then lost
    #[arg(long)]
    unmerged: bool,
    /// Only say what it would remove
    #[arg(long)]
    dry_run: bool,
}

impl Changes {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let ledger = &engine()?.runtime.ledger;
        let diff = work::diff(ledger, &ledger.resolve(&self.run)?)?;
        if console.is_json {
            console.json(&diff)?;
        } else if diff.bytes.is_empty() && diff.changes.merged {
            console.note("Its work is merged, and its worktree has been removed.");
        } else if diff.bytes.is_empty() {
            console.note("It has changed nothing, or its work has been removed.");
        } else {
            console.pass_on(&diff.bytes)?;
        }
        diff.changes
            .edited_submodules
            .iter()
            .for_each(|path| console.note(&format!("note: the submodule `{path}` was edited too")));
        Ok(Exit::Success)
    }
}

impl Merge {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let ledger = &acting_engine()?.runtime.ledger;
        let (run, here) = (ledger.resolve(&self.run)?, troth_analysis::files::current_folder()?);
        console.answer(&work::merge(ledger, &run, Some(&here), self.force)?, |merged| match merged.unchanged {
            true => format!("{} has the work of run {run} already.", merged.into),
            false => format!("merged run {run} into {}, which is now at {}\nRemove its worktree with: troth clean", merged.into, short(&merged.commit)),
        })?;
        Ok(Exit::Success)
    }
}

impl Clean {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let ledger = &acting_engine()?.runtime.ledger;
        let runs = self.runs.iter().map(|run| ledger.resolve(run)).collect::<Result<_>>()?;
        let cleaning = work::Cleaning {
            runs,
            older_than: self.older_than.unwrap_or_default(),
            takes_unmerged: self.unmerged,
            is_dry_run: self.dry_run,
        };
        console.answer(&work::clean(ledger, &cleaning)?, |cleaned| {
            render::work::cleaned(cleaned, self.dry_run)
        })?;
        Ok(Exit::Success)
    }
}
