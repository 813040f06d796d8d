//! The one folder that a guest can write, which goes away even if the engine is killed.

use std::{
    fs, io,
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

/// Waits for the engine's end of its pipe to close. A build may leave folders that cannot be written.
const JANITOR: &str = r#"trap '' HUP INT TERM; read _; for try in 1 2 3 4 5; do rm -rf "$0" && exit; chmod -R u+rwX "$0"; sleep 0.2; done"#;

pub(crate) struct Workspace {
    path: PathBuf,
    janitor: Child,
}

impl Workspace {
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let mut janitor = Command::new("/bin/sh");
        janitor
            .args(["-c", JANITOR])
            .arg(path)
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .process_group(0);
        let janitor =
            janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let workspace = Self { path: path.to_owned(), janitor };
        fs::create_dir_all(workspace.checkout())?;
        fs::create_dir(workspace.shared().join("home"))?;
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

impl Drop for Workspace {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        _ = self.janitor.wait();
    }
}
