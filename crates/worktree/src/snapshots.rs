//! The worktree as it was between activities, for `troth retry --from`.

use std::path::Path;

use troth_machine::{Run, Worktree};
use troth_plan::{Project, RunId};

use crate::{commit_of, copies, git, git_for, synchronise};

pub(crate) fn prefix(run: &RunId) -> String {
    format!("refs/troth/{run}")
}

/// Commits all that git does not ignore, through an index of its own and under a ref that is no branch.
pub fn save(run: &Run) -> Result<(), String> {
    let Some(worktree) =
        run.start.places.worktree.as_ref().filter(|each| Path::new(&each.path).exists())
    else {
        return Ok(());
    };
    // Until its first effect, a new run's is its commit.
    if run.last_effect == 0 && run.start.retry.is_none() {
        return Ok(());
    }
    synchronise(&run.start.places)?;
    let (git, name) =
        (git_for(run, &worktree.path)?, format!("{}/{}", prefix(&run.id), run.last_effect));
    git.run(&[
        "update-ref",
        &name,
        &git.commit_on_head(&git.working_tree(&copies::as_brought(worktree.path.as_ref()))?)?,
    ])
    .map(drop)
}

/// The one that was saved after this effect.
pub fn find(worktree: &Worktree, run: &RunId, effect: u64, project: &Project) -> Option<String> {
    commit_of(&git(&worktree.repository, project), &format!("{}/{effect}", prefix(run)))
}

pub fn forget(run: &Run) -> Result<(), String> {
    drop_refs(run, &prefix(&run.id))
}

pub(crate) fn drop_refs(run: &Run, prefix: &str) -> Result<(), String> {
    let Some(Worktree { repository, .. }) = &run.start.places.worktree else { return Ok(()) };
    let git = git_for(run, repository)?;
    let names = git.run(&["for-each-ref", "--format=%(refname)", prefix])?;
    names.lines().try_for_each(|name| git.run(&["update-ref", "-d", name]).map(drop))
}
