//! Worktrees whose maker was killed. A run is recorded only once it has its worktree, so no ledger knows of these.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use troth_machine::Worktree;
use troth_sys::{files::Scratch, git::Git};

use crate::exclusively;

/// Locked for as long as its maker lives.
pub(crate) struct Note {
    path: PathBuf,
    _lock: File,
}

impl Note {
    pub(crate) fn leave(worktree: &Worktree, branch: &str) -> Result<Self, String> {
        let run = Path::new(&worktree.path).with_file_name("");
        let home = run.ancestors().nth(2).unwrap_or(&run);
        let path = folder(home).join(run.file_name().unwrap_or_default());
        let write = || {
            fs::create_dir_all(folder(home))?;
            let mut file = File::create(&path)?;
            file.lock()?;
            file.write_all(
                [&worktree.repository, &worktree.path, branch, &worktree.commit]
                    .join("\0")
                    .as_bytes(),
            )
            .map(|()| file)
        };
        let _lock =
            write().map_err(|cause| format!("cannot write `{}`: {cause}", path.display()))?;
        Ok(Self { path, _lock })
    }
}

impl Drop for Note {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

fn folder(home: &Path) -> PathBuf {
    home.join("making")
}

/// No step has worked in any of them.
pub fn sweep(home: &Path) {
    for note in folder(home).read_dir().into_iter().flatten().flatten().map(|entry| entry.path()) {
        let is_abandoned = || File::open(&note).is_ok_and(|file| file.try_lock().is_ok());
        let text = fs::read_to_string(&note).ok().filter(|_| is_abandoned()).unwrap_or_default();
        let [repository, path, branch, commit] = text.split('\0').collect::<Vec<_>>()[..] else {
            continue;
        };
        let git = Git::new(repository, []).without_hooks();
        let clear = |git: &Git| {
            throw_away(path.as_ref());
            _ = git.run(&["worktree", "remove", "--force", "--force", path]);
            _ = git.run(&["update-ref", "-d", &format!("refs/heads/{branch}"), commit]);
            _ = fs::remove_file(&note);
        };
        // Notes are left under this lock, so its run cannot begin again meanwhile. The repository may be gone.
        if exclusively(&git, |git| Ok(is_abandoned().then(|| clear(git)))).is_err() {
            clear(&git);
        }
    }
}

/// It is moved aside first, since its janitor outlives a crash, and must not remove its successor.
pub(crate) fn throw_away(worktree: &Path) {
    let aside = worktree.with_extension(format!("gone-{}", std::process::id()));
    if worktree.exists()
        && let Ok(_janitor) = Scratch::create(&aside)
    {
        _ = fs::rename(worktree, &aside);
    }
}
