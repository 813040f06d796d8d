//! A workflow's files, loaded and checked. None of this needs a ledger.

use std::path::{Path, PathBuf};

use troth_check::Checked;
use troth_load::{Loaded, Pinned, Snapshot, snapshot};
use troth_plan::{Definition, Finding, Sources};

use crate::{Error, Result, home, permissions};

/// Findings, and the files that they point into.
#[derive(Debug, Default)]
pub struct Examined {
    pub root: PathBuf,
    pub sources: Sources,
    pub findings: Vec<Finding>,
}

impl Examined {
    pub fn new(snapshot: &Snapshot, mut findings: Vec<Finding>) -> Self {
        troth_check::sort(&mut findings);
        Self { root: snapshot.root().to_owned(), sources: snapshot.sources(), findings }
    }

    pub fn errors(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.is_error())
    }

    /// One line, for where there is no room to show the source.
    pub fn first_error(&self) -> String {
        let more = match self.errors().count() {
            0 | 1 => String::new(),
            count => format!(" (and {} more)", count - 1),
        };
        self.errors().next().map(|finding| self.describe(finding) + &more).unwrap_or_default()
    }

    pub fn describe(&self, finding: &Finding) -> String {
        format!("{}: {} [{}]", self.sources.place(finding.span), finding.message, finding.rule)
    }

    pub(crate) fn into_error(self) -> Error {
        Error::Unchecked(Box::new(self))
    }
}

pub struct Workflow {
    pub definition: Definition,
    pub examined: Examined,
    pub(crate) pinned: Pinned,
    checked: Option<Checked>,
}

impl Workflow {
    pub fn open(file: &Path) -> Result<Self> {
        let (snapshot, entry) = Snapshot::around(file)?;
        Self::load(snapshot, &entry)
    }

    pub fn load(mut snapshot: Snapshot, entry: &str) -> Result<Self> {
        let Loaded { definition, mut findings } = troth_load::workflow(&mut snapshot, entry)?;
        // Pinned before the policy is read, since a run keeps its definition and not its permissions.
        let pinned = snapshot.pin(entry);
        findings.extend(permissions::read_policy(&mut snapshot, &definition.project).1);
        findings.extend(crate::lanes::findings(&definition));
        let checked = Checked::new(&definition, &mut findings);
        Ok(Self { definition, examined: Examined::new(&snapshot, findings), pinned, checked })
    }

    /// Checks a project by itself, for a folder that has no workflow yet.
    pub fn examine_project(root: &Path) -> Result<Examined> {
        let mut snapshot = Snapshot::live(root);
        let Loaded { definition, mut findings } = troth_load::project(&mut snapshot)?;
        findings.extend(troth_check::project(&definition.project));
        findings.extend(permissions::read_policy(&mut snapshot, &definition.project).1);
        Ok(Examined::new(&snapshot, findings))
    }

    pub fn checked(&self) -> Result<&Checked> {
        let Examined { root, sources, findings } = &self.examined;
        self.checked.as_ref().ok_or_else(|| {
            Examined { root: root.clone(), sources: sources.clone(), findings: findings.clone() }
                .into_error()
        })
    }

    /// What a run of it would pin.
    pub fn digest(&self) -> String {
        troth_plan::digest::sha256(self.pinned.to_bytes())
    }

    pub fn file(&self) -> PathBuf {
        self.examined.root.join(&self.pinned.entry)
    }

    /// The project's folder, or without a project the current one.
    pub(crate) fn workdir(&self) -> Result<PathBuf> {
        match self.pinned.files.contains_key(troth_load::PROJECT_FILE) {
            true => Ok(self.examined.root.clone()),
            false => home::current_folder(),
        }
    }
}

/// The project around the current folder, or else that folder.
pub(crate) fn current_project() -> Result<PathBuf> {
    let current = home::current_folder()?;
    Ok(snapshot::project_root(&current).unwrap_or(&current).to_owned())
}
