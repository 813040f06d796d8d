//! A workflow with its tests and scripts: what a change to it can leave behind.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use troth_analysis::Workflow;
use troth_decisions::{
    Files, Proof,
    validate::{self, Receipt, validate},
};
use troth_load::{discover, snapshot, yaml};
use troth_plan::{FileId, SourceFile, Sources};
use troth_runtime::path_text;
use troth_sys::{files::normalise, git::Git};

use super::scripts;
use crate::{Error, Result};

pub(super) struct Version {
    pub workflow: Workflow,
    tests: Files,
    pub scripts: Files,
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
            match snapshot::read_text(&path) {
                Ok(text) if tested_by(&name, &text).as_ref() == Some(entry) => {
                    _ = tests.insert(name, text)
                }
                Err(error) if path.parent() == workflow.file().parent() => {
                    unreadable.push(error.to_string())
                }
                _ => {}
            }
        }
        let scripts = scripts::of(&workflow.definition, root, scripts::on_disk(root));
        Ok(Self { workflow, tests, scripts, unreadable })
    }

    pub(super) fn entry(&self) -> &str {
        &self.workflow.pinned.entry
    }

    pub(super) fn root(&self) -> &Path {
        &self.workflow.examined.root
    }

    pub(super) fn files(&self) -> Files {
        let pinned = self.workflow.pinned.files.iter();
        pinned
            .chain(&self.tests)
            .chain(&self.scripts)
            .map(|(path, text)| (path.clone(), text.clone()))
            .collect()
    }

    /// The files that a run of it reads or runs. A workflow that it calls has a start of its own.
    pub(super) fn uses(&self) -> BTreeSet<PathBuf> {
        let (definition, included) = (
            &self.workflow.definition,
            self.workflow.definition.plan.steps().map(|(_, step)| step.span.file),
        );
        let included: BTreeSet<_> = included.collect();
        let is_own = |file: &&Arc<SourceFile>| {
            included.contains(&file.id) || !definition.project.workflows.contains_key(&file.path)
        };
        let own = self.workflow.examined.sources.iter().filter(is_own).map(|file| &file.path);
        own.chain(self.scripts.keys()).map(|path| normalise(&self.root().join(path))).collect()
    }

    /// A change may touch text files in the project, and those of the definition wherever they are.
    pub(super) fn why_untouchable(&self, name: &str) -> Option<String> {
        let path = self.root().join(name);
        let existing = path.ancestors().find(|each| each.symlink_metadata().is_ok());
        let is_inside = existing
            .and_then(|each| each.canonicalize().ok())
            .is_some_and(|real| real.starts_with(self.root()));
        let fault = match snapshot::read_text(&path) {
            _ if self.workflow.pinned.files.contains_key(name) => return None,
            _ if !is_inside
                || name.starts_with("..")
                || name.split('/').any(|part| part == ".git") =>
            {
                "is not one of the project's files".to_owned()
            }
            _ if path.is_dir() => "is a folder; name each of its files".to_owned(),
            Err(error) if !error.is_not_found() => format!("cannot be edited: {error}"),
            _ => return None,
        };
        Some(format!("`{name}` {fault}"))
    }

    /// `issues` are those that were found elsewhere in the project.
    pub(super) fn validate(&self, new: &Self, proof: &Proof, mut issues: Vec<String>) -> Receipt {
        issues.splice(
            ..0,
            new.errors().chain(self.unreadable.iter().chain(&new.unreadable).cloned()),
        );
        issues.dedup();
        let sources = |files: &Files| {
            let mut sources = Sources::default();
            files.iter().for_each(|(path, text)| _ = sources.add(path, text));
            sources
        };
        let [old, new] = [self, new].map(|each| validate::Version {
            definition: &each.workflow.definition,
            digest: each.workflow.digest(),
            tests: sources(&each.tests),
            scripts: sources(&each.scripts),
            bounds: each.workflow.bounds().ok(),
        });
        validate(&old, &new, proof, issues)
    }

    pub(super) fn errors(&self) -> impl Iterator<Item = String> {
        self.workflow.examined.errors().map(|finding| self.workflow.examined.describe(finding))
    }
}

/// The workflow that a test file names.
fn tested_by(name: &str, text: &str) -> Option<String> {
    let tree = yaml::parse_text(FileId::default(), text).0;
    Some(snapshot::beside(name, tree.get("workflow")?.as_str()?))
}

/// Change validation by itself. Where it `must_not_widen`, what cannot be compared does not pass.
pub fn diff(old: &Path, new: &Path, proof: &Proof, must_not_widen: bool) -> Result<Receipt> {
    let (mut old, mut new) = (Version::open(old)?, Version::open(new)?);
    old.unreadable.clear();
    // A draft beside the old file is meant to replace it, and would inherit its tests.
    if old.root() == new.root() {
        new.tests.extend(old.tests.clone());
    }
    let mut receipt = old.validate(&new, proof, Vec::new());
    let fault = match receipt.widens.is_empty() {
        _ if !must_not_widen => None,
        true => old
            .workflow
            .bounds()
            .err()
            .map(|_| "the old version does not check, so what is widened cannot be known"),
        false => Some("it widens what the workflow may do"),
    };
    receipt.issues.extend(fault.map(str::to_owned));
    Ok(Receipt { passed: receipt.issues.is_empty(), ..receipt })
}

/// The same, with the workflow as a git revision has it for the old one.
pub fn diff_with_revision(
    revision: &str,
    file: &Path,
    proof: &Proof,
    must_not_widen: bool,
) -> Result<Receipt> {
    let file = file.canonicalize().map_err(Error::io("read", file))?;
    let git = Git::new(file.parent().unwrap_or(&file), []).without_hooks();
    let folder =
        tempfile::tempdir().map_err(Error::io("create a folder in", &std::env::temp_dir()))?;
    let top = git.run(&["rev-parse", "--show-toplevel"]).map_err(|cause| {
        Error::Usage(format!("`{}` is in no git repository: {cause}", file.display()))
    })?;
    let copy = folder.path().join("files");
    Git::new(&top, [])
        .without_hooks()
        .export(revision, &copy)
        .map_err(|cause| Error::Usage(format!("cannot read the revision `{revision}`: {cause}")))?;
    let name = file.strip_prefix(&top).unwrap_or(&file);
    if !copy.join(name).is_file() {
        return Err(Error::Denied(format!(
            "`{}` is not in `{revision}`, so all that it may do is new; see `troth bounds`",
            name.display()
        )));
    }
    diff(&copy.join(name), &file, proof, must_not_widen)
}
