//! `troth check`

use std::{io::Write, path::PathBuf};

use serde_json::json;
use troth_engine::{Result, survey::Survey};
use troth_plan::suggest::count;

use crate::{
    console::{Console, Exit},
    render::findings,
};

#[derive(clap::Args)]
pub(crate) struct Check {
    /// Workflow files, or folders to search
    #[arg(default_value = ".")]
    paths: Vec<PathBuf>,
    /// Make warnings count
    #[arg(long)]
    strict: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

impl Check {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let console = Console { is_json: console.is_json || self.format == Format::Json };
        let survey = match Survey::of(&self.paths) {
            Ok(survey) => survey,
            Err(error) => return Ok(console.fail(&error)),
        };
        let all: Vec<_> = survey.parts.iter().flat_map(|part| &part.findings).collect();
        if console.is_json {
            let entries: Vec<_> = survey.parts.iter().flat_map(findings::entries).collect();
            console.json(&json!({ "workflows": survey.workflows, "activities": survey.activities, "findings": entries }));
        } else {
            survey
                .parts
                .iter()
                .for_each(|part| _ = write!(anstream::stdout(), "{}", findings::text(part)));
            let (workflows, activities) =
                (count(survey.workflows, "workflow"), count(survey.activities, "activity"));
            console
                .say(&format!("checked {workflows} with {activities}: {}", findings::tally(&all)));
        }
        Ok(Exit::yes_if(!all.iter().any(|finding| self.strict || finding.is_error())))
    }
}
