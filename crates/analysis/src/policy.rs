//! A project's policy, as its file now stands.

use std::path::Path;

use troth_gate::Policy;
use troth_load::{PROJECT_FILE, Snapshot, snapshot};
use troth_plan::{Finding, Project};

use crate::{Examined, Result};

pub fn read(snapshot: &mut Snapshot, project: &Project) -> (Policy, Vec<Finding>) {
    let Some(named) = &project.permissions.policy else { return Policy::new(project, None) };
    match snapshot.read(&snapshot::beside(PROJECT_FILE, &named.name)) {
        Ok(file) => Policy::new(project, Some(&file)),
        Err(error) => {
            let finding = Finding::invalid(
                named.span,
                format!("every call is denied without the policy: {error}"),
            )
            .warning();
            (
                Policy::broken(project, format!("denied because the policy is missing: {error}")),
                vec![finding],
            )
        }
    }
}

/// A file that could be the policy of the project at `root`.
pub fn candidate(root: &Path, name: &str, text: String) -> Result<Policy> {
    // In brackets, so that it takes the place of no file of the project.
    let name = format!("({name})");
    let mut snapshot = Snapshot::live(root).with([(name.clone(), text)]);
    let project = troth_load::project(&mut snapshot)?.definition.project;
    let (policy, findings) = Policy::new(&project, Some(&*snapshot.read(&name)?));
    let examined = Examined::new(&snapshot, findings);
    if examined.errors().next().is_some() { Err(examined.into()) } else { Ok(policy) }
}
