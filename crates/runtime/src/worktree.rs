//! `workspace: worktree`: a git worktree and a branch of the run's own.

use std::path::Path;

use troth_machine::{Places, Run, Worktree};
use troth_plan::Project;

use crate::{Error, Result, home, policy::secrets_of};

pub(crate) fn git(folder: &str, arguments: &[&str], project: &Project) -> Result<String, String> {
    troth_sys::git::run(Path::new(folder), arguments, secrets_of(project).variables())
}

fn branch(run: &str) -> String {
    format!("troth/{run}")
}

/// Moves the run's working directory to the same place in a worktree that does not exist yet.
pub(crate) fn choose(path: &Path, places: &mut Places, project: &Project) -> Result<()> {
    let source = places.workdir.clone();
    let git = |arguments: &[&str]| {
        git(&source, arguments, project).map_err(|cause| {
            Error::Setup(format!(
                "`workspace: worktree` needs a git repository with a commit at `{source}`: {cause}"
            ))
        })
    };
    let repository = git(&["rev-parse", "--show-toplevel"])?;
    let commit = git(&["rev-parse", "--verify", "HEAD^{commit}"])?;
    let workdir: std::path::PathBuf =
        path.join(git(&["rev-parse", "--show-prefix"])?).components().collect();

    places.workdir = home::path_text(&workdir);
    places.worktree = Some(Worktree { repository, path: home::path_text(path), commit });
    Ok(())
}

/// Made by whoever takes the first step, so that it is on that machine.
pub(crate) fn create(run: &Run) -> Result<()> {
    let Some(Worktree { repository, path, commit }) = &run.start.places.worktree else {
        return Ok(());
    };
    // A child run's id is the same after a crash, and so is its worktree.
    if !Path::new(path).exists() {
        git(
            repository,
            &["worktree", "add", "--quiet", "-B", &branch(&run.id), path, commit],
            &run.definition.project,
        )
        .map_err(|cause| {
            Error::Setup(format!("cannot make a worktree of `{repository}`: {cause}"))
        })?;
    }
    home::create_folder(Path::new(&run.start.places.workdir))
}

/// Removes a finished run's worktree and branch, unless they hold changes.
pub(crate) fn release(run: &Run) -> Result<(), String> {
    let Some(Worktree { repository, path, commit }) =
        run.start.places.worktree.as_ref().filter(|each| Path::new(&each.path).exists())
    else {
        return Ok(());
    };
    let git = |folder, arguments: &[&str]| git(folder, arguments, &run.definition.project);
    let branch = branch(&run.id);
    let tips = git(path, &["rev-parse", "HEAD", &branch])?;
    if tips.lines().all(|tip| tip == commit)
        && git(path, &["status", "--porcelain", "--untracked-files=all"])?.is_empty()
    {
        git(repository, &["worktree", "remove", "--force", path])?;
        git(repository, &["branch", "--quiet", "-D", &branch])?;
    }
    Ok(())
}
