//! Confining an agent, which keeps the host and loses Troth's state and the definition's files.

use std::{collections::BTreeSet, path::PathBuf};

use troth_sys::process::Program;

use crate::Bubblewrap;

/// The host as an agent may have it.
pub struct Confinement {
    pub hidden: PathBuf,
    /// Inside `hidden`, and still the agent's to use.
    pub open: Vec<PathBuf>,
    pub read_only: Vec<PathBuf>,
}

impl Confinement {
    /// The same process inside the confinement, or why this machine cannot confine it.
    pub fn wrap(&self, inner: &Program) -> Result<Program, String> {
        let mut command = Bubblewrap::working()?.command();
        command.args(["--dev-bind", "/", "/", "--proc", "/proc"]);
        // Root needs it to enter a user namespace, as Codex does for each command.
        command.args(
            troth_sys::host::is_root()
                .then_some(["--cap-add", "CAP_SETFCAP"])
                .into_iter()
                .flatten(),
        );
        let files: BTreeSet<_> =
            self.read_only.iter().filter_map(|file| file.canonicalize().ok()).collect();
        // A mount point cannot be renamed, so no folder can be swapped from around a file.
        let folders: BTreeSet<_> = files
            .iter()
            .flat_map(|file| file.ancestors().skip(1))
            .filter(|folder| folder.parent().is_some())
            .collect();
        folders.iter().for_each(|folder| _ = command.arg("--dev-bind").args([folder, folder]));
        // A read-only folder may hold the hidden one.
        files.iter().for_each(|file| _ = command.arg("--ro-bind").args([file, file]));
        command.arg("--tmpfs").arg(&self.hidden);
        let open = self.open.iter().filter(|folder| folder.starts_with(&self.hidden));
        open.for_each(|folder| _ = command.arg("--bind").args([folder, folder]));
        let inside = files.iter().filter(|file| file.starts_with(&self.hidden));
        inside.for_each(|file| _ = command.arg("--ro-bind").args([file, file]));
        Ok(inner.inside(command.arg("--")))
    }
}
