//! `$TROTH_HOME`: where the state lives, and whose it is.

use std::{
    env, fs,
    path::{Path, PathBuf},
};

use troth_plan::{Digest, RunId, digest::sha256_of, id};
use troth_sys::{files, host};

use crate::{Error, Result};

/// In an agent's environment, names the state folder that it must not act on as a person.
pub const STEP_HOME: &str = "TROTH_STEP_HOME";

/// Set for a decision's fixer and checks.
pub const IN_DECISION: &str = "TROTH_DECISION";

#[derive(Clone, Debug)]
pub struct Home(PathBuf);

impl Home {
    pub fn from_environment() -> Result<Self> {
        let variable =
            |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let state =
            || variable("XDG_STATE_HOME").or_else(|| Some(env::home_dir()?.join(".local/state")));
        let path = variable("TROTH_HOME").or_else(|| Some(state()?.join("troth")));
        Self::at(&path.ok_or_else(|| {
            Error::Setup("there is no home directory; set `TROTH_HOME`".to_owned())
        })?)
    }

    /// Creates the folder if need be. Only its owner may enter it.
    pub fn at(path: &Path) -> Result<Self> {
        files::private_folder(path).map(Self).map_err(Error::io("use the state folder", path))
    }

    pub fn logins(&self) -> PathBuf {
        self.0.join("logins")
    }

    /// Refuses a process that an agent step of this state folder has started. This stops a slip;
    /// only confinement stops an agent that sets out to get round it.
    pub fn refuse_agents(&self) -> Result<()> {
        if env::var_os(IN_DECISION).is_some() {
            return Err(Error::Denied(
                "a decision's fixer and checks cannot start a run, or act as a person".to_owned(),
            ));
        }
        if env::var_os(STEP_HOME).is_some_and(|home| home == self.path()) {
            return Err(Error::Denied(
                "an agent cannot act as a person; use the tools of its step".to_owned(),
            ));
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Holds everything of one run that is not in the ledger.
    pub fn run_folder(&self, run: &RunId) -> PathBuf {
        self.runs_folder().join(run.as_str())
    }

    pub fn runs_folder(&self) -> PathBuf {
        self.0.join("runs")
    }

    /// Fails on a disk that is full or read-only.
    pub fn check_room(&self) -> Result<()> {
        files::check_room(&self.0).map_err(Error::io("write in", &self.0))
    }

    /// Creating a run's folder would otherwise bring a deleted state folder back, empty.
    pub fn check_is_there(&self) -> Result<()> {
        self.0.metadata().map(drop).map_err(Error::io("use the state folder", &self.0))
    }

    /// Holds a copy of a project, for a decision's fixer and checks.
    pub fn draft_folder(&self, decision: &str) -> PathBuf {
        self.0.join("drafts").join(decision)
    }

    /// `run.dir`
    pub fn run_files(&self, run: &RunId) -> PathBuf {
        self.run_folder(run).join("files")
    }
}

pub fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(Error::io("create", path))
}

/// A path that is to be stored, and used again.
pub fn exact_text(path: &Path) -> Result<String> {
    let refusal = || Error::Usage(format!("the path `{}` is not UTF-8; rename it", path.display()));
    path.to_str().map(str::to_owned).ok_or_else(refusal)
}

pub fn path_text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

pub fn digest_of(path: &Path) -> Result<Digest> {
    fs::File::open(path).and_then(sha256_of).map_err(Error::io("read", path))
}

pub fn random_id(length: usize) -> Result<String> {
    let bytes = host::random_bytes(length).map_err(|cause| {
        Error::Setup(format!("the system has no source of randomness: {cause}"))
    })?;
    Ok(id::spell(&bytes))
}

/// Copies what a folder holds, if there is one, with links as links.
pub fn copy_folder(from: &Path, to: &Path) -> Result<()> {
    for entry in from.exists().then(|| walkdir::WalkDir::new(from)).into_iter().flatten() {
        let entry = entry.map_err(|cause| Error::io("read", from)(cause.into()))?;
        let (source, kind) = (entry.path(), entry.file_type());
        let target = to.join(source.strip_prefix(from).unwrap_or(source));
        if kind.is_dir() {
            create_folder(&target)?;
        } else if target.symlink_metadata().is_err() {
            let copied = match kind {
                _ if kind.is_symlink() => {
                    source.read_link().and_then(|link| std::os::unix::fs::symlink(link, &target))
                }
                _ if kind.is_file() => std::fs::copy(source, &target).map(drop),
                _ => Ok(()),
            };
            copied.map_err(Error::io("copy", source))?;
        }
    }
    Ok(())
}
