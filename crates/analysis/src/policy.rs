//! A project's policy, as its file now stands.

use troth_gate::Policy;
use troth_load::{PROJECT_FILE, Snapshot, snapshot};
use troth_plan::{Finding, Project};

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
