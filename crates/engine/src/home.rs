//! `$TROTH_HOME`: where the state lives, and whose it is.

use std::{
    env,
    fs::{self, DirBuilder, Permissions},
    io::Write,
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use crate::{Error, Result};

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
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create(path)?;
            // A sticky folder is a shared one such as `/tmp`, which is not ours to close.
            if matches!(fs::metadata(path)?.permissions().mode(), mode if mode & 0o077 != 0 && mode & 0o1000 == 0)
            {
                fs::set_permissions(path, Permissions::from_mode(0o700))?;
            }
            path.canonicalize()
        };
        open().map(Self).map_err(Error::io("use the state folder", path))
    }

    /// Refuses a process that an agent step of this state folder has started. This stops a slip;
    /// only confinement stops an agent that sets out to get round it.
    pub fn refuse_agents(&self) -> Result<()> {
        if env::var_os(crate::drive::agent::HOME_VARIABLE).is_some_and(|home| home == self.path()) {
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
    pub(crate) fn run_folder(&self, run: &str) -> PathBuf {
        self.runs_folder().join(run)
    }

    pub(crate) fn runs_folder(&self) -> PathBuf {
        self.0.join("runs")
    }

    /// Fails on a disk that is full or read-only.
    pub(crate) fn check_room(&self) -> Result<()> {
        let probe =
            tempfile::tempfile_in(&self.0).and_then(|mut file| file.write_all(&[0; 64 * 1024]));
        probe.map_err(Error::io("write in", &self.0))
    }

    /// Creating a run's folder would otherwise bring a deleted state folder back, empty.
    pub(crate) fn check_is_there(&self) -> Result<()> {
        self.0.metadata().map(drop).map_err(Error::io("use the state folder", &self.0))
    }

    /// `run.dir`
    pub(crate) fn run_files(&self, run: &str) -> PathBuf {
        self.run_folder(run).join("files")
    }
}

pub(crate) fn user() -> String {
    let uid = rustix::process::getuid().as_raw().to_string();
    let listed = || {
        let accounts = fs::read_to_string("/etc/passwd").ok()?;
        let account = accounts.lines().find(|line| line.split(':').nth(2) == Some(&uid))?;
        account.split(':').next().map(str::to_owned)
    };
    let named = ["USER", "LOGNAME"]
        .into_iter()
        .filter_map(|name| env::var(name).ok())
        .find(|name| !name.is_empty());
    named.or_else(listed).unwrap_or_else(|| uid.clone())
}

pub(crate) fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(Error::io("create", path))
}

pub(crate) fn current_folder() -> Result<PathBuf> {
    env::current_dir().map_err(Error::io("use", Path::new(".")))
}

/// A path that is to be stored, and used again.
pub(crate) fn exact_text(path: &Path) -> Result<String> {
    let refusal = || Error::Usage(format!("the path `{}` is not UTF-8; rename it", path.display()));
    path.to_str().map(str::to_owned).ok_or_else(refusal)
}

pub(crate) fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
