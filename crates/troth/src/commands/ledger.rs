//! `troth ledger`

use std::{path::PathBuf, time::Duration};

use serde_json::json;
use troth_engine::{Result, housekeeping};
use troth_plan::suggest::count;
use troth_runtime::shared_files;

use super::acting_engine;
use crate::{
    console::{Console, Exit},
    render::indent,
};

#[derive(clap::Subcommand)]
pub(crate) enum Ledger {
    /// Copy a SQLite ledger into the database at TROTH_DATABASE_URL
    Copy {
        /// The state folder to copy from [default: TROTH_HOME]
        #[arg(long, value_name = "FOLDER")]
        from: Option<PathBuf>,
    },
    /// Drop old finished runs, with their child runs and files
    Prune {
        /// How long ago a run must have finished
        #[arg(long, value_name = "DURATION", value_parser = troth_plan::duration::parse)]
        older_than: Duration,
        /// Only say which
        #[arg(long)]
        dry_run: bool,
    },
    /// Bring a run's transcripts and lane evidence to this machine
    Fetch {
        /// A run's id, or `last`
        run: String,
    },
}

impl Ledger {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let ledger = &acting_engine()?.runtime.ledger;
        match self {
            Self::Copy { from } => {
                let copied =
                    housekeeping::copy_from(ledger, from.as_deref().unwrap_or(ledger.home.path()))?;
                console.answer(&copied, |copied| {
                    let [runs, events, documents] = [
                        (copied.runs, "run"),
                        (copied.events, "event"),
                        (copied.documents, "other record"),
                    ]
                    .map(|(number, noun)| count(number, noun));
                    format!(
                        "copied {runs} with {events}, and {documents}, to {}\n{}",
                        copied.to,
                        exceptions("not copied", &copied.problems)
                    )
                })?;
                return Ok(Exit::yes_if(copied.problems.is_empty()));
            }
            Self::Prune { older_than, dry_run } => {
                console.answer(&housekeeping::prune(ledger, older_than, dry_run)?, |pruned| {
                    format!(
                        "{} {}\n{}",
                        if dry_run { "would drop" } else { "dropped" },
                        count(pruned.runs.len(), "run"),
                        exceptions("kept", &pruned.kept)
                    )
                })?
            }
            Self::Fetch { run } => {
                let run = ledger.resolve(&run)?;
                let folder = ledger.entry(&run).and_then(|_| shared_files::fetch(ledger, &run))?;
                console.answer(&json!({ "run": run, "folder": folder }), |_| {
                    folder.display().to_string()
                })?;
            }
        }
        Ok(Exit::Success)
    }
}

fn exceptions(heading: &str, lines: &[String]) -> String {
    if lines.is_empty() {
        String::new()
    } else {
        format!("{heading}:\n{}", indent(&lines.join("\n"), 2))
    }
}
