//! A workflow's files, loaded and checked. None of this needs a ledger.

use std::path::{Path, PathBuf};

use troth_check::Checked;
use troth_gate::Policy;
use troth_load::{Loaded, Pinned, Snapshot, snapshot};
use troth_plan::{Definition, Digest, Rule};
use troth_proof::{Inherited, bounds::Bounds};

use crate::{Examined, Result, files, lanes, policy};

pub struct Workflow {
    pub definition: Definition,
    pub examined: Examined,
    pub pinned: Pinned,
    checked: Option<Checked>,
    /// A run pins none.
    policy: Option<Policy>,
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
        let (policy, faults) = policy::read(&mut snapshot, &definition.project);
        findings.extend(
            [faults, lanes::findings(&definition), troth_proof::findings(&definition, &policy)]
                .concat(),
        );
        let checked = Checked::new(&definition, &mut findings);
        Ok(Self {
            definition,
            examined: Examined::new(&snapshot, findings),
            pinned,
            checked,
            policy: Some(policy),
        })
    }

    /// As a run has pinned it. It was checked when that run began, and is not checked again.
    pub fn pinned(pinned: Pinned) -> Result<Self> {
        let definition = troth_load::pinned(pinned.clone())?.definition;
        Ok(Self {
            checked: Some(Checked::pinned(definition.clone())),
            definition,
            examined: Examined::default(),
            policy: None,
            pinned,
        })
    }

    /// Checks a project by itself, for a folder that has no workflow yet.
    pub fn examine_project(root: &Path) -> Result<Examined> {
        let mut snapshot = Snapshot::live(root);
        let Loaded { definition, mut findings } = troth_load::project(&mut snapshot)?;
        findings.extend(troth_check::project(&definition.project));
        findings.extend(policy::read(&mut snapshot, &definition.project).1);
        Ok(Examined::new(&snapshot, findings))
    }

    pub fn checked(&self) -> Result<&Checked> {
        self.checked.as_ref().ok_or_else(|| self.examined.clone().into())
    }

    /// Of one whose only errors, if any, are the proofs'. What it would let in is then of the most interest.
    pub fn bounds(&self) -> Result<Bounds> {
        let is_sound = self
            .examined
            .errors()
            .all(|finding| [Rule::UntrustedFlow, Rule::StaleFact].contains(&finding.rule));
        let policy =
            self.policy.as_ref().filter(|_| is_sound).ok_or_else(|| self.examined.clone())?;
        Ok(Bounds::of(&self.definition, policy))
    }

    /// A pinned one cannot have been edited.
    pub fn check_retry<'a>(&'a self, inherited: &Inherited<'a>) -> Result<()> {
        let findings = Vec::from_iter(self.policy.iter().flat_map(|policy| {
            troth_proof::findings_of_retry(&self.definition, policy, inherited)
        }));
        if findings.is_empty() {
            Ok(())
        } else {
            Err(Examined { findings, ..self.examined.clone() }.into())
        }
    }

    /// What a run of it would pin.
    pub fn digest(&self) -> Digest {
        troth_plan::digest::sha256(self.pinned.to_bytes())
    }

    pub fn file(&self) -> PathBuf {
        self.examined.root.join(&self.pinned.entry)
    }

    /// The project's folder, or without a project the current one.
    pub fn workdir(&self) -> Result<PathBuf> {
        match self.pinned.files.contains_key(troth_load::PROJECT_FILE) {
            true => Ok(self.examined.root.clone()),
            false => files::current_folder(),
        }
    }
}

/// The project around the current folder, or else that folder.
pub fn current_project() -> Result<PathBuf> {
    let current = files::current_folder()?;
    Ok(snapshot::project_root(&current).unwrap_or(&current).to_owned())
}
