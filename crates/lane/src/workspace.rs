//! The one folder that a guest can write, which goes away even if the engine is killed.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use troth_sys::files::Scratch;

pub(crate) struct Workspace {
    path: PathBuf,
    _scratch: Scratch,
}

impl Workspace {
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let workspace = Self { path: path.to_owned(), _scratch: Scratch::create(path)? };
        fs::create_dir_all(workspace.checkout())?;
        ["home", "tmp"]
            .iter()
            .try_for_each(|name| fs::create_dir(workspace.shared().join(name)))?;
        Ok(workspace)
    }

    /// For the engine's own files. No guest sees it.
    pub(crate) fn private(&self) -> &Path {
        &self.path
    }

    /// What a guest has at `/work`.
    pub(crate) fn shared(&self) -> PathBuf {
        self.path.join("work")
    }

    pub(crate) fn checkout(&self) -> PathBuf {
        self.shared().join("src")
    }
}
