//! Which paths the kernel shows, and how.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use troth_sys::process::Program;

use crate::Bubblewrap;

/// Troth, inside a sandbox.
pub const OWN_PROGRAM: &str = "/run/troth/bin/troth";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    None,
    /// The sandbox's own, which begins empty and ends with it.
    Scratch,
    Read,
    Write,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Mount {
    Read(PathBuf),
    Write(PathBuf),
    Link(PathBuf),
    Scratch,
    /// Covers what the mount around it would show.
    Hidden,
}

/// Each mount comes after those around it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Walls {
    mounts: BTreeMap<PathBuf, Mount>,
    protected: BTreeSet<PathBuf>,
}

impl Walls {
    pub(crate) fn mount(&mut self, path: impl Into<PathBuf>, mount: Mount) {
        self.mounts.insert(path.into(), mount);
    }

    /// Shows one of the host's paths, if it is there and is not shown yet.
    pub(crate) fn show(&mut self, path: &Path) {
        if !self.is_shown(path) && path.exists() {
            self.mount(path, Mount::Read(path.to_owned()));
        }
    }

    pub(crate) fn open(&mut self, path: &Path) {
        self.mount(path, Mount::Write(path.to_owned()));
    }

    pub(crate) fn hide(&mut self, path: &Path) {
        if self.is_shown(path) && path.exists() {
            self.mount(path, Mount::Hidden);
        }
    }

    /// Makes a path read-only. A link may have been planted on the way to it, so it never shows what was not shown.
    pub(crate) fn protect(&mut self, path: &Path) {
        if let Some(real) =
            path.canonicalize().ok().filter(|real| self.access(real) == Access::Write)
        {
            self.mount(&real, Mount::Read(real.clone()));
            self.protected.insert(real);
        }
    }

    pub(crate) fn access(&self, path: &Path) -> Access {
        match self.around(path) {
            Some((_, Mount::Read(_) | Mount::Link(_))) => Access::Read,
            Some((_, Mount::Write(_))) => Access::Write,
            Some((_, Mount::Scratch)) => Access::Scratch,
            Some((_, Mount::Hidden)) | None => Access::None,
        }
    }

    pub(crate) fn is_protected(&self, path: &Path) -> bool {
        path.ancestors().any(|each| self.protected.contains(each))
    }

    fn is_shown(&self, path: &Path) -> bool {
        matches!(self.access(path), Access::Read | Access::Write)
    }

    fn around<'p>(&self, path: &'p Path) -> Option<(&'p Path, &Mount)> {
        path.ancestors().find_map(|each| Some((each, self.mounts.get(each)?)))
    }

    /// It ends where the program to run is named, and has no variable.
    pub(crate) fn command(&self, bubblewrap: &Bubblewrap) -> Program {
        let mut command = bubblewrap.command();
        command.env_clear().args([
            "--unshare-user",
            "--unshare-net",
            "--unshare-ipc",
            "--unshare-cgroup-try",
        ]);
        command.args(["--proc", "/proc", "--dev", "/dev"]);
        for (path, mount) in &self.mounts {
            match mount {
                Mount::Read(source) => command.arg("--ro-bind").arg(source),
                Mount::Write(source) => {
                    self.pin(&mut command, path, source).arg("--bind").arg(source)
                }
                Mount::Link(target) => command.arg("--symlink").arg(target),
                Mount::Hidden if !path.is_dir() => command.args(["--ro-bind", "/dev/null"]),
                Mount::Scratch | Mount::Hidden => command.arg("--tmpfs"),
            }
            .arg(path);
        }
        command.args(["--remount-ro", "/", "--chdir", "/", "--"]).clone()
    }

    /// Keeps the folders on the way to an inner mount from being swapped. A mount point cannot be renamed, even one
    /// that a later mount covers, and covered ones do not get in the way of renames between folders.
    fn pin<'c>(&self, command: &'c mut Program, path: &Path, source: &Path) -> &'c mut Program {
        let inner = self.mounts.keys().filter_map(|each| each.parent());
        let inner =
            inner.filter(|folder| self.around(folder).is_some_and(|(around, _)| around == path));
        let folders: BTreeSet<_> =
            inner.flat_map(|folder| folder.ancestors().take_while(|each| *each != path)).collect();
        if !folders.is_empty() {
            // In a namespace of its own, a process could leave the covered mounts behind.
            command.args(["--disable-userns", "--bind"]).args([source, path]);
            folders.iter().rev().for_each(|folder| _ = command.arg("--tmpfs").arg(folder));
        }
        command
    }
}
