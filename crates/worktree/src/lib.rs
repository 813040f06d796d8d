//! `workspace`: a git worktree and a branch of a run's own. An error that is text is git's complaint.

mod choose;
mod copies;
mod make;
mod merge;
pub mod snapshots;
mod submodules;
pub mod trees;
mod unfinished;
mod work;

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
};

use troth_gate::Secrets;
use troth_machine::{Places, Run, Worktree};
use troth_plan::Project;
use troth_sandbox::PrivateGit;
use troth_sys::git::Git;

pub use self::{
    choose::choose,
    make::create,
    merge::Merged,
    unfinished::sweep,
    work::{Changes, FileChange, Work, release},
};

/// Takes over what a sandbox has committed, and shows it what was done outside.
pub fn synchronise(places: &Places) -> Result<(), String> {
    let copy = places.working_copy().filter(|_| places.is_sandboxed);
    copy.and_then(|copy| PrivateGit::of(copy.path.as_ref()))
        .map_or(Ok(()), |git| git.synchronise().map(drop))
}

/// The branch that was made for a run. It may be gone.
pub fn branch(run: &Run) -> Option<String> {
    let worktree = run.start.places.worktree.as_ref()?;
    match worktree.branch {
        Some(_) => fs::read_to_string(branch_record(worktree)).ok(),
        None => Some(format!("troth/{}", run.id)),
    }
}

/// Holds the name that a branch got, where the workflow has asked for one.
fn branch_record(worktree: &Worktree) -> PathBuf {
    Path::new(&worktree.path).with_file_name("branch")
}

fn secrets(project: &Project) -> Secrets {
    Secrets::of(project, |variable| std::env::var(variable).ok())
}

pub fn git(folder: impl AsRef<Path>, project: &Project) -> Git {
    Git::new(folder, secrets(project).variables())
}

/// Where a sandboxed step may have written, it runs nothing that the files hold.
fn git_for(run: &Run, folder: impl AsRef<Path>) -> Result<Git, String> {
    let git = git(folder, &run.definition.project);
    if run.start.places.is_sandboxed { git.without_hooks().without_filters() } else { Ok(git) }
}

fn common_folder(git: &Git) -> Result<String, String> {
    git.run(&["rev-parse", "--path-format=absolute", "--git-common-dir"])
}

/// Git fails, and does not wait, where another git is fetching or adding a worktree.
fn exclusively<T>(git: &Git, work: impl FnOnce(&Git) -> Result<T, String>) -> Result<T, String> {
    let folder = common_folder(git)?;
    let lock = File::open(&folder)
        .and_then(|file| file.lock().map(|()| file))
        .map_err(|cause| format!("cannot lock `{folder}`: {cause}"))?;
    // The git of a holder that was killed may still be finishing.
    let busy = Path::new(&folder).join("refs");
    let done = troth_sys::process::wait_until_vacant(&busy)
        .map_err(|cause| format!("cannot lock `{}`: {cause}", busy.display()))
        .and_then(|()| work(&git.clone().occupying(&busy)));
    _ = lock.unlock();
    done
}

fn commit_of(git: &Git, name: &str) -> Option<String> {
    git.run(&[
        "rev-parse",
        "--verify",
        "--quiet",
        "--end-of-options",
        &format!("{name}^{{commit}}"),
    ])
    .ok()
}
