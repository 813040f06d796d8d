//! Policy and roles, which are read afresh for every call.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use troth_gate::Policy;
use troth_load::{PROJECT_FILE, Snapshot, snapshot};
use troth_machine::Run;
use troth_plan::{Finding, Project};

use crate::{Engine, Examined};

/// A compiled policy, and the bytes that it was compiled from.
#[derive(Clone)]
pub(crate) struct Cached {
    /// Times would miss an edit within one tick of the clock, and these files are small.
    files: Arc<[(PathBuf, Option<Vec<u8>>)]>,
    policy: Arc<Policy>,
    has_project: bool,
}

impl Engine {
    pub(crate) fn policy(&self, run: &Run) -> Arc<Policy> {
        let root = Path::new(&run.start.places.root);
        let known = self.policies.lock().get(root).cloned();
        let current = known
            .filter(|known| known.files.iter().all(|(path, bytes)| fs::read(path).ok() == *bytes));
        let cached = current.unwrap_or_else(|| {
            let compiled = compile(root);
            self.policies.lock().insert(root.to_owned(), compiled.clone());
            compiled
        });
        let pinned = &run.definition.project;
        if !cached.has_project && pinned.permissions.policy.is_some() {
            return Arc::new(Policy::broken(
                pinned,
                format!("`{PROJECT_FILE}` named a policy when the run began, and is now missing"),
            ));
        }
        cached.policy
    }
}

fn compile(root: &Path) -> Cached {
    // Each file is read before it is parsed, so that an edit in between is noticed next time.
    let watch = |path: PathBuf| (path.clone(), fs::read(path).ok());
    let mut files = vec![watch(root.join(PROJECT_FILE))];
    let has_project = files.iter().all(|(_, bytes)| bytes.is_some());
    let mut snapshot = Snapshot::live(root);
    let policy = match troth_load::project(&mut snapshot) {
        Err(error) => Policy::broken(&Project::default(), error.to_string()),
        Ok(loaded) => {
            let project = &loaded.definition.project;
            files
                .extend(project.permissions.policy.iter().map(|file| watch(root.join(&file.name))));
            // A wrapped workflow that is gone from the disk is still pinned in the runs that use it.
            let wraps =
                |finding: &Finding| {
                    project.capabilities.values().flat_map(|each| &each.drivers).any(|driver| {
                        driver.workflow().is_some_and(|file| file.span == finding.span)
                    })
                };
            let own = loaded
                .findings
                .into_iter()
                .filter(|finding| finding.workflow.is_none() && !wraps(finding));
            match Examined::new(&snapshot, own.collect()).first_error() {
                fault if fault.is_empty() => read_policy(&mut snapshot, project).0,
                fault => Policy::broken(
                    &Project::default(),
                    format!("the project file is invalid: {fault}"),
                ),
            }
        }
    };
    Cached { files: files.into(), policy: Arc::new(policy), has_project }
}

pub(crate) fn read_policy(snapshot: &mut Snapshot, project: &Project) -> (Policy, Vec<Finding>) {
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
