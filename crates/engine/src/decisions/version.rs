//! A workflow with its test files: everything that a change to it can touch or leave behind.

use std::path::Path;

use troth_analysis::Workflow;
use troth_decisions::{
    Files, Proof,
    validate::{self, Receipt, validate},
};
use troth_load::{Snapshot, discover, snapshot, yaml};
use troth_plan::{FileId, Sources};
use troth_runtime::path_text;

use crate::Result;

pub(super) struct Version {
    pub workflow: Workflow,
    tests: Files,
    /// Why a test file beside the workflow could not be searched.
    unreadable: Vec<String>,
}

impl Version {
    pub(super) fn open(file: &Path) -> Result<Self> {
        let workflow = Workflow::open(file)?;
        let (root, entry) = (&workflow.examined.root, &workflow.pinned.entry);
        let (mut tests, mut unreadable) = (Files::new(), Vec::new());
        for path in discover::files(root, discover::TEST)? {
            let name = path_text(path.strip_prefix(root).unwrap_or(&path));
            let is_ours = |text: &str| {
                let tree = yaml::parse_text(FileId::default(), text).0;
                tree.get("workflow")
                    .and_then(|named| named.as_str())
                    .is_some_and(|named| snapshot::beside(&name, named) == *entry)
            };
            match snapshot::read_text(&path) {
                Ok(text) if is_ours(&text) => _ = tests.insert(name, text),
                Err(error) if path.parent() == workflow.file().parent() => {
                    unreadable.push(error.to_string())
                }
                _ => {}
            }
        }
        Ok(Self { workflow, tests, unreadable })
    }

    pub(super) fn entry(&self) -> &str {
        &self.workflow.pinned.entry
    }

    pub(super) fn root(&self) -> &Path {
        &self.workflow.examined.root
    }

    pub(super) fn files(&self) -> Files {
        self.workflow.pinned.files.clone().into_iter().chain(self.tests.clone()).collect()
    }

    /// As it would be with these texts.
    pub(super) fn with(&self, files: &Files) -> Result<Self> {
        let tests = self
            .tests
            .iter()
            .map(|(path, text)| (path.clone(), files.get(path).unwrap_or(text).clone()))
            .collect();
        let workflow =
            Workflow::load(Snapshot::live(self.root()).with(files.clone()), self.entry())?;
        Ok(Self { workflow, tests, unreadable: self.unreadable.clone() })
    }

    pub(super) fn validate(&self, new: &Self, proof: &Proof) -> Receipt {
        let examined = &new.workflow.examined;
        let issues = examined
            .errors()
            .map(|finding| examined.describe(finding))
            .chain(new.unreadable.clone());
        let mut tests = Sources::default();
        new.tests.iter().for_each(|(path, text)| _ = tests.add(path, text));
        let [old, new] = [self, new].map(|each| validate::Version {
            definition: &each.workflow.definition,
            digest: each.workflow.digest(),
        });
        validate(&old, &new, &tests, proof, issues.collect())
    }
}

/// Change validation by itself.
pub fn diff(old: &Path, new: &Path, proof: &Proof) -> Result<Receipt> {
    let (old, mut new) = (Version::open(old)?, Version::open(new)?);
    // A draft beside the old file is meant to replace it, and would inherit its tests.
    if old.root() == new.root() {
        new.tests.extend(old.tests.clone());
    }
    Ok(old.validate(&new, proof))
}
