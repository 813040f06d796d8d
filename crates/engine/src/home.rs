//! `$TROTH_HOME`: where the state lives, and whose it is.

use std::{
    env,
    fs::{self, DirBuilder, Permissions},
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

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Holds everything of one run that is not in the ledger.
    pub(crate) fn run_folder(&self, run: &str) -> PathBuf {
        self.0.join("runs").join(run)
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

pub(crate) fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}
