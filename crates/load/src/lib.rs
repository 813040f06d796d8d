//! Front ends. Each reads files once, through a [`Snapshot`], and lowers them to a plan.
//!
//! Bad input never stops a load: it gives a partial plan and findings.

pub mod cases;
pub mod corpus;
pub mod cron;
pub mod discover;
pub mod edit;
mod native;
mod project;
pub mod reader;
pub mod snapshot;
pub mod yaml;

use std::sync::Arc;

use troth_plan::{Definition, Finding, Language};

pub use self::{
    project::PROJECT_FILE,
    reader::Reader,
    snapshot::{Pinned, ReadError, Snapshot},
};

/// A definition, and what was wrong with its files.
#[derive(Debug)]
pub struct Loaded {
    pub definition: Definition,
    pub findings: Vec<Finding>,
}

/// Loads the workflow in the file `entry`, with its project.
pub fn workflow(snapshot: &mut Snapshot, entry: &str) -> Result<Loaded, ReadError> {
    let file = snapshot.read(entry)?;
    let (project, mut findings) = project::load(snapshot)?;
    let (plan, own_findings) = native::load(snapshot, &file);
    findings.extend(own_findings);
    let definition = Definition {
        plan: Arc::new(plan),
        project: Arc::new(project),
        sources: snapshot.sources(),
    };
    // A wrapped workflow's faults matter only to the workflows that can reach it.
    let reachable = definition.reachable_plans();
    let is_reachable = |name: &String| reachable.iter().any(|plan| plan.name == *name);
    findings.retain(|finding| finding.workflow.as_ref().is_none_or(is_reachable));
    Ok(Loaded { definition, findings })
}

/// Loads the project alone, under an empty plan.
pub fn project(snapshot: &mut Snapshot) -> Result<Loaded, ReadError> {
    let (project, findings) = project::load(snapshot)?;
    let definition = Definition {
        plan: Arc::default(),
        project: Arc::new(project),
        sources: snapshot.sources(),
    };
    Ok(Loaded { definition, findings })
}

/// Loads what a run pinned. It touches no file.
pub fn pinned(pinned: Pinned) -> Result<Loaded, ReadError> {
    let entry = pinned.entry.clone();
    if pinned.language > Language::CURRENT {
        return Err(ReadError::Newer(entry));
    }
    if pinned.is_corpus {
        return Ok(corpus::Corpus::pinned(pinned).definition(&entry));
    }
    workflow(&mut Snapshot::pinned(pinned), &entry)
}
