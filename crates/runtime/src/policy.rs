//! Policy and roles, which are read afresh for every call, and secrets.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use troth_analysis::Examined;
use troth_gate::{Policy, Secrets};
use troth_load::{PROJECT_FILE, Snapshot};
use troth_machine::Run;
use troth_plan::{Finding, Project};

/// By project folder.
#[derive(Default)]
pub(crate) struct Policies(Mutex<HashMap<PathBuf, Cached>>);

/// A compiled policy, and the bytes that it was compiled from.
#[derive(Clone)]
struct Cached {
    /// Times would miss an edit within one tick of the clock, and these files are small.
    files: Arc<[(PathBuf, Option<Vec<u8>>)]>,
    policy: Arc<Policy>,
    has_project: bool,
}

pub(crate) fn secrets_of(project: &Project) -> Secrets {
    Secrets::of(project, |variable| std::env::var(variable).ok())
}

impl Policies {
    pub(crate) fn of(&self, run: &Run) -> Arc<Policy> {
        let root = Path::new(&run.start.places.root);
        let known = self.0.lock().get(root).cloned();
        let current = known
            .filter(|known| known.files.iter().all(|(path, bytes)| fs::read(path).ok() == *bytes));
        let cached = current.unwrap_or_else(|| {
            let compiled = compile(root);
            self.0.lock().insert(root.to_owned(), compiled.clone());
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
                fault if fault.is_empty() => troth_analysis::policy::read(&mut snapshot, project).0,
                fault => Policy::broken(
                    &Project::default(),
                    format!("the project file is invalid: {fault}"),
                ),
            }
        }
    };
    Cached { files: files.into(), policy: Arc::new(policy), has_project }
}
