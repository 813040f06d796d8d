//! `workspace: worktree`: a git worktree and a branch of the run's own.

use std::path::Path;

use troth_machine::{Places, Run, Status, Worktree};
use troth_plan::{Project, RunId};
use troth_sandbox::PrivateGit;
use troth_sys::git::Git;

use crate::{Error, Result, home, policy::secrets_of};

pub(crate) fn git(folder: &str, arguments: &[&str], project: &Project) -> Result<String, String> {
    Git::new(folder, secrets_of(project).variables()).run(arguments)
}

/// Where a sandboxed step may have written, it runs nothing that the files hold.
fn git_for(run: &Run, folder: &str) -> Result<Git, String> {
    let git = Git::new(folder, secrets_of(&run.definition.project).variables());
    if run.start.places.is_sandboxed { git.without_hooks().without_filters() } else { Ok(git) }
}

/// Takes over what a sandbox has committed, and shows it what was done outside.
pub(crate) fn synchronise(places: &Places) -> Result<(), String> {
    let copy = places.working_copy().filter(|_| places.is_sandboxed);
    copy.and_then(|copy| PrivateGit::of(copy.path.as_ref()))
        .map_or(Ok(()), |git| git.synchronise().map(drop))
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
    let (Worktree { repository, path, commit, snapshot }, branch) = (worktree, branch(&run.id));
    // A commit of the user's own is checked out as git always would.
    let is_user_s = snapshot.is_none() && run.start.places.above.is_none();
    let git = |folder: &str, arguments: &[&str]| match is_user_s && folder == repository {
        true => git(folder, arguments, &run.definition.project),
        false => git_for(run, folder)?.run(arguments),
    };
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
            synchronise(&run.start.places)?;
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
    synchronise(&run.start.places)?;
    let (inside, outside) = (git_for(run, path)?, git_for(run, repository)?);
    let base = inside.run(&["show", "--no-patch", "--format=%T %H", commit])?;
    let saved = inside.run(&["for-each-ref", "--format=%(tree) %(parent)", &snapshots(&run.id)])?;
    let submodules = if run.start.places.is_sandboxed {
        "--ignore-submodules=dirty"
    } else {
        "--ignore-submodules=none"
    };
    let branch = branch(&run.id);
    let tips = inside.run(&["rev-parse", "HEAD", &branch])?;
    if tips.lines().all(|tip| tip == commit)
        && inside.run(&["status", "--porcelain", "--untracked-files=all", submodules])?.is_empty()
    {
        PrivateGit::of(path.as_ref()).iter().for_each(PrivateGit::remove);
        outside.run(&["worktree", "remove", "--force", path])?;
        outside.run(&["branch", "--quiet", "-D", &branch])?;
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
    synchronise(&run.start.places)?;
    let (git, name) = (git_for(run, path)?, format!("{}/{}", snapshots(&run.id), run.last_effect));
    git.run(&["update-ref", &name, &git.commit_aside()?]).map(drop)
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
    let git = git_for(run, repository)?;
    let git = |arguments: &[&str]| git.run(arguments);
    let names = git(&["for-each-ref", "--format=%(refname)", &snapshots(&run.id)])?;
    names.lines().try_for_each(|name| git(&["update-ref", "-d", name]).map(drop))
}
