//! `troth check` and `troth graph`: the commands that only read workflows.

use std::{io::Write, path::PathBuf};

use serde_json::json;
use troth_analysis::check::CheckReport;
use troth_engine::{Error, Result};
use troth_plan::suggest::count;

use crate::{
    console::{Console, Exit},
    render::{self, findings},
};

#[derive(clap::Args)]
pub(crate) struct Check {
    /// Workflow files, folders to search, or workflow-server corpora
    #[arg(default_value = ".")]
    paths: Vec<PathBuf>,
    /// Make warnings count
    #[arg(long)]
    strict: bool,
    /// Write missing contracts and correct stale ones first
    #[arg(long)]
    fix: bool,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    Sarif,
}

#[derive(clap::Args)]
pub(crate) struct Graph {
    workflow: PathBuf,
    #[arg(long, value_enum, default_value_t)]
    format: Drawing,
}

#[derive(Clone, Copy, Default, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Drawing {
    #[default]
    Mermaid,
    Svg,
}

impl Check {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let console = Console { is_json: console.is_json || self.format == Format::Json };
        Ok(self.check(console).unwrap_or_else(|error| console.fail(&error)))
    }

    fn check(&self, console: Console) -> Result<Exit> {
        let fixed = if self.fix { troth_analysis::fix::fix(&self.paths)? } else { Vec::new() };
        let fixed: Vec<_> = fixed.iter().map(|path| render::path(path)).collect();
        fixed.iter().for_each(|path| console.note(&format!("fixed {path}")));
        let checked = CheckReport::of(&self.paths)?;
        let (workflows, activities) =
            (checked.plans().count(), checked.plans().map(|plan| plan.activities.len()).sum());
        let entries = || {
            checked
                .parts
                .iter()
                .flat_map(|part| findings::entries(&part.examined))
                .collect::<Vec<_>>()
        };
        if self.format == Format::Sarif {
            console.json(&render::sarif::log(&entries()))?;
        } else if console.is_json {
            console.json(&findings::Document {
                workflows,
                activities,
                findings: entries(),
                fixed,
            })?;
        } else {
            for part in &checked.parts {
                crate::console::written(write!(
                    anstream::stdout(),
                    "{}",
                    findings::text(&part.examined)
                ))?;
            }
            let tally = findings::tally(&checked.findings().collect::<Vec<_>>());
            console.say(&format!(
                "checked {} with {}: {tally}",
                count(workflows, "workflow"),
                count(activities, "activity")
            ))?;
        }
        let exit = Exit::yes_if(!checked.findings().any(|finding| {
            finding.is_error() || (self.strict && finding.severity == troth_plan::Severity::Warning)
        }));
        // The process ends here, so freeing a corpus piece by piece would only cost time.
        std::mem::forget(checked);
        Ok(exit)
    }
}

impl Graph {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let mut parts = CheckReport::of(std::slice::from_ref(&self.workflow))?.parts;
        let Some(part) = parts.pop().filter(|part| parts.is_empty() && part.plans.len() == 1)
        else {
            return Err(Error::Usage(format!(
                "`{}` does not name exactly one workflow",
                self.workflow.display()
            )));
        };
        let Some(plan) = part.plans.first().filter(|plan| !plan.is_partial) else {
            return Err(Error::Unchecked(Box::new(part.examined)));
        };
        let graph = match self.format {
            Drawing::Mermaid => troth_server::graph::mermaid(plan, &part.examined.sources),
            Drawing::Svg => troth_server::graph::svg(plan, &part.examined.sources),
        };
        console.answer(
            &json!({ "workflow": plan.name, "format": self.format, "graph": graph }),
            |_| graph.clone(),
        )?;
        Ok(Exit::Success)
    }
}
