//! `troth policy`

use std::{path::PathBuf, time::Duration};

use jiff::Timestamp;
use troth_engine::{Result, replay};
use troth_plan::{duration, suggest::count};

use crate::{
    console::{Console, Exit},
    render,
};

#[derive(clap::Subcommand)]
pub(crate) enum Policy {
    /// List the project's past rulings that another policy would change
    Replay {
        /// A Cedar file
        file: PathBuf,
        /// How far back to look
        #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = duration::parse)]
        since: Duration,
    },
}

impl Policy {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let Self::Replay { file, since } = self;
        let from = Timestamp::now().checked_sub(since).unwrap_or(Timestamp::MIN);
        let policy = (
            &*file.file_name().unwrap_or_default().to_string_lossy(),
            troth_load::snapshot::read_text(&file)?,
        );
        console.answer(
            &replay::replay(
                super::engine()?.ledger(),
                &troth_analysis::current_project()?,
                policy,
                from,
            )?,
            |replay| {
                let rows = replay.changed.iter().map(|each| {
                    [
                        each.action.to_string(),
                        each.was.to_string(),
                        each.now.to_string(),
                        each.step.clone(),
                        render::events::call(&each.call),
                    ]
                });
                let table = (!replay.changed.is_empty()).then(|| {
                    render::table(["ACTION", "WAS", "WOULD BE", "STEP", "CALL"], rows) + "\n\n"
                });
                let (changed, all) =
                    (replay.changed.len(), count(replay.replayed as usize, "ruling"));
                format!(
                    "{}It would change {changed} of {all} in the last {}.",
                    table.unwrap_or_default(),
                    duration::show(since)
                )
            },
        )?;
        Ok(Exit::Success)
    }
}
