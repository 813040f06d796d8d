//! `workspace: worktree`: a git worktree and a branch of the run's own.

use std::path::Path;

use troth_machine::{Places, Run, Status, Worktree};
use troth_plan::{Project, RunId};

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
    places.worktree =
        Some(Worktree { repository, path: home::path_text(path), commit, snapshot: None });
    Ok(())
}

/// Made by whoever takes the first step, so that it is on that machine.
pub(crate) fn create(run: &Run) -> Result<()> {
    let Some(worktree) = &run.start.places.worktree else { return Ok(()) };
    let git = |folder: &str, arguments: &[&str]| git(folder, arguments, &run.definition.project);
    let (Worktree { repository, path, commit, snapshot }, branch) = (worktree, branch(&run.id));
    let make = || {
        // A child run's id is the same after a crash, and so is its worktree.
        if !Path::new(path).exists() {
            let head =
                snapshot.as_ref().map_or_else(|| commit.clone(), |snapshot| format!("{snapshot}^"));
            git(
                repository,
                &["worktree", "add", "--quiet", "--force", "-B", &branch, path, &head],
            )?;
        } else if !Path::new(path).starts_with(Path::new(&run.start.places.dir).with_file_name(""))
        {
            // It is the retried run's. A branch that one of its steps chose stays checked out.
            let is_ours = git(path, &["branch", "--show-current"])?.starts_with("troth/");
            let [verb, flag] = if is_ours { ["checkout", "-B"] } else { ["branch", "--force"] };
            return git(path, &[verb, "--quiet", flag, &branch]).map(drop);
        }
        if let Some(snapshot) = snapshot {
            git(path, &["read-tree", "-u", "--reset", snapshot])?;
            git(path, &["reset", "--quiet"])?;
        }
        Ok(())
    };
    make().map_err(|cause: String| {
        Error::Setup(format!("cannot make a worktree of `{repository}`: {cause}"))
    })?;
    home::create_folder(Path::new(&run.start.places.workdir))
}

/// Removes a finished run's worktree and branch, unless they hold changes.
pub(crate) fn release(run: &Run) -> Result<(), String> {
    let Some(Worktree { repository, path, commit, .. }) =
        run.start.places.worktree.as_ref().filter(|each| Path::new(&each.path).exists())
    else {
        return Ok(());
    };
    let git = |folder, arguments: &[&str]| git(folder, arguments, &run.definition.project);
    let base = git(path, &["show", "--no-patch", "--format=%T %H", commit])?;
    let saved = git(path, &["for-each-ref", "--format=%(tree) %(parent)", &snapshots(&run.id)])?;
    let branch = branch(&run.id);
    let tips = git(path, &["rev-parse", "HEAD", &branch])?;
    if tips.lines().all(|tip| tip == commit)
        && git(path, &["status", "--porcelain", "--untracked-files=all"])?.is_empty()
    {
        git(repository, &["worktree", "remove", "--force", path])?;
        git(repository, &["branch", "--quiet", "-D", &branch])?;
        if saved.lines().all(|each| each == base) {
            forget_snapshots(run)?;
        }
    }
    if run.status() == Status::Completed {
        forget_snapshots(run)?;
    }
    Ok(())
}

fn snapshots(run: &RunId) -> String {
    format!("refs/troth/{run}")
}

/// Commits all that git does not ignore, through an index of its own and under a ref that is no branch.
pub(crate) fn save(run: &Run) -> Result<(), String> {
    let Some(Worktree { path, .. }) =
        run.start.places.worktree.as_ref().filter(|each| Path::new(&each.path).exists())
    else {
        return Ok(());
    };
    // Until its first effect, a new run's is its commit.
    if run.last_effect == 0 && run.start.retry.is_none() {
        return Ok(());
    }
    let secrets = secrets_of(&run.definition.project);
    let commit =
        troth_sys::git::commit_aside(Path::new(path), &secrets.variables().collect::<Vec<_>>())?;
    let name = format!("{}/{}", snapshots(&run.id), run.last_effect);
    git(path, &["update-ref", &name, &commit], &run.definition.project).map(drop)
}

/// The one that was saved after this effect.
pub(crate) fn snapshot(
    worktree: &Worktree,
    run: &RunId,
    effect: u64,
    project: &Project,
) -> Option<String> {
    git(
        &worktree.repository,
        &["rev-parse", "--verify", &format!("{}/{effect}", snapshots(run))],
        project,
    )
    .ok()
}

pub fn forget_snapshots(run: &Run) -> Result<(), String> {
    let Some(Worktree { repository, .. }) = &run.start.places.worktree else { return Ok(()) };
    let git = |arguments: &[&str]| git(repository, arguments, &run.definition.project);
    let names = git(&["for-each-ref", "--format=%(refname)", &snapshots(&run.id)])?;
    names.lines().try_for_each(|name| git(&["update-ref", "-d", name]).map(drop))
}
