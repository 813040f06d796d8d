//! A worktree has the submodules that the user's checkout has, cloned from there.

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::SystemTime,
};

use troth_plan::Project;
use troth_sys::git::Git;
use walkdir::WalkDir;

use crate::{commit_of, git};

/// Each one's path and commit.
fn listed(git: &Git, checkout: &Path, commit: &str) -> Result<Vec<(PathBuf, String)>, String> {
    if !checkout.join(".gitmodules").exists() {
        return Ok(Vec::new());
    }
    let entries = git.run(&["ls-tree", "-r", "-z", "--full-tree", commit])?;
    let link = |entry: &str| {
        entry
            .strip_prefix("160000 commit ")?
            .split_once('\t')
            .map(|(commit, path)| (path.into(), commit.to_owned()))
    };
    Ok(entries.split('\0').filter_map(link).collect())
}

pub(crate) fn check_out(original: &Path, copy: &Path, project: &Project) -> Result<(), String> {
    let outer = git(copy, project).without_hooks();
    for (path, commit) in listed(&outer, copy, "HEAD")? {
        let (source, target) = (original.join(&path), copy.join(&path));
        if !source.join(".git").exists() {
            continue;
        }
        let (theirs, ours) = (git(&source, project), git(&target, project).without_hooks());
        if commit_of(&theirs, &commit).is_none() {
            return Err(format!(
                "the submodule `{}` lacks its commit {commit}; run `git submodule foreach git fetch`",
                path.display()
            ));
        }
        // Through a hard link, a step could write to the user's own objects.
        let clone = [
            "-c",
            "protocol.file.allow=always",
            "clone",
            "--quiet",
            "--no-checkout",
            "--no-hardlinks",
            "--",
        ];
        outer
            .run(&[&clone[..], &[&source.to_string_lossy(), &target.to_string_lossy()]].concat())?;
        ours.run(&["checkout", "--quiet", "--detach", &commit])?;
        if let Ok(address) = theirs.run(&["remote", "get-url", "origin"]) {
            ours.run(&["remote", "set-url", "origin", &address])?;
        }
        check_out(&source, &target, project)?;
    }
    Ok(())
}

pub(crate) fn mark_as_made(worktree: &Path) -> Result<(), String> {
    let marked =
        File::open(worktree.join(".git")).and_then(|file| file.set_modified(SystemTime::now()));
    marked.map_err(|cause| format!("cannot write in `{}`: {cause}", worktree.display()))
}

/// Those that the run has made, and those with a file that is newer than the worktree. Git cannot be asked about one,
/// since a sandbox may have written its settings.
pub(crate) fn edited(git: &Git, worktree: &Path, base: &str) -> Result<Vec<String>, String> {
    let time = |path: &Path| path.symlink_metadata().and_then(|about| about.modified()).ok();
    let made = time(&worktree.join(".git"));
    let is_edited = |path: &PathBuf| {
        let entries = WalkDir::new(worktree.join(path))
            .into_iter()
            .filter_entry(|entry| entry.file_name() != ".git");
        entries.flatten().any(|entry| time(entry.path()) > made)
    };
    let given: Vec<_> = listed(git, worktree, base)?.into_iter().map(|(path, _)| path).collect();
    let is_new =
        |path: &String| !given.contains(&path.into()) && worktree.join(path).join(".git").exists();
    let new = git.links()?.into_iter().chain(git.untracked_repositories()?).filter(is_new);
    Ok(given
        .iter()
        .filter(|path| is_edited(path))
        .map(|path| path.display().to_string())
        .chain(new)
        .collect())
}
