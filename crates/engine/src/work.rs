//! `troth changes`, `merge` and `clean`: what becomes of the work in runs' worktrees.

use std::{collections::HashSet, path::Path, time::Duration};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use troth_ledger::RunFilter;
use troth_machine::{Run, Status};
use troth_plan::{RunId, suggest};
use troth_worktree::Work;
pub use troth_worktree::{Changes, FileChange, Merged};

use crate::{Error, Ledger, Result};

/// The JSON keys here, and in the types below, are a promise.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Diff {
    pub run: RunId,
    #[serde(flatten)]
    pub changes: Changes,
    pub diff: String,
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Cleaned {
    pub removed: Vec<Leftover>,
    pub kept: Vec<Leftover>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Leftover {
    pub run: RunId,
    pub branch: Option<String>,
    /// Why it is kept.
    pub reason: Option<String>,
    /// Its retry has its work, and only a branch is left to it.
    #[serde(skip)]
    pub is_retried: bool,
}

pub struct Cleaning {
    /// With none, any.
    pub runs: Vec<RunId>,
    pub older_than: Duration,
    pub takes_unmerged: bool,
    pub is_dry_run: bool,
}

/// `None` where it has left no work, a retry has taken that over, or git cannot say.
pub fn changes(ledger: &Ledger, run: &Run) -> Option<Changes> {
    let worker = worker(ledger, run).ok()?;
    if crate::retries::heir(ledger, &worker.id).ok()?.is_some() {
        return None;
    }
    let changes = match Work::of(&worker).ok()? {
        Some(work) => work.changes().ok(),
        None => Some(Changes::without_work(&worker)),
    };
    changes.filter(|changes| !changes.files.is_empty() || !changes.edited_submodules.is_empty())
}

pub fn diff(ledger: &Ledger, id: &RunId) -> Result<Diff> {
    let run = worker(ledger, &ledger.run(id)?)?;
    let (changes, bytes) = match Work::of(&run).map_err(Error::Setup)? {
        Some(work) => (work.changes().map_err(Error::Setup)?, work.diff().map_err(Error::Setup)?),
        None => (Changes::without_work(&run), Vec::new()),
    };
    Ok(Diff { run: run.id, changes, diff: String::from_utf8_lossy(&bytes).into_owned(), bytes })
}

/// Into the checkout around `near`, if that is of the run's repository.
pub fn merge(ledger: &Ledger, id: &RunId, near: Option<&Path>, is_forced: bool) -> Result<Merged> {
    let refusal = |cause: String| {
        Error::Denied(format!("run {id} is not merged, and nothing has changed: {cause}"))
    };
    let asked = ledger.run(id)?;
    let run = worker(ledger, &asked)?;
    match asked.status() {
        status if !status.is_final() => return Err(refusal(format!("it is still {status}"))),
        status if status != Status::Completed && !is_forced => {
            return Err(refusal(format!("it is {status}; `--force` merges its work all the same")));
        }
        _ => {}
    }
    if let Some(heir) = crate::retries::heir(ledger, &run.id)? {
        return Err(refusal(format!("its retry, run {heir}, has its worktree")));
    }
    let work = Work::of(&run)
        .map_err(refusal)?
        .ok_or_else(|| refusal("it changed nothing, or its work has been removed".to_owned()))?;
    work.merge(near).map_err(refusal)
}

pub fn clean(ledger: &Ledger, cleaning: &Cleaning) -> Result<Cleaned> {
    let cutoff = Timestamp::now().checked_sub(cleaning.older_than).unwrap_or(Timestamp::MIN);
    cleaning.runs.iter().try_for_each(|run| ledger.entry(run).map(drop))?;
    if !cleaning.is_dry_run {
        troth_worktree::sweep(ledger.home.path());
    }
    let (mut cleaned, mut taken) = (Cleaned::default(), HashSet::new());
    for entry in
        ledger.store.runs(&RunFilter { includes_unlisted: true, ..RunFilter::default() })?
    {
        let Some((run, path)) = ledger
            .opening(&entry.id)
            .ok()
            .and_then(|run| run.start.places.worktree.clone().map(|worktree| (run, worktree.path)))
        else {
            continue;
        };
        // Newest first, so that a worktree is its last retry's.
        let is_owner = taken.insert(path);
        let is_asked = cleaning.runs.is_empty() || cleaning.runs.contains(&run.id);
        if !is_asked || !entry.status.is_final() || entry.updated_at > cutoff {
            continue;
        }
        // A retry that began now would take the worktree over.
        let Some(_lock) = ledger.try_lock(&run.id)? else { continue };
        let Some(work) = if is_owner { Work::of(&run) } else { Work::on_branch(&run) }.transpose()
        else {
            continue;
        };
        let branch = work.as_ref().ok().and_then(|work| work.branch.clone());
        let remove = |work: Work<'_>| match work.unmerged()? {
            Some(reason) if !cleaning.takes_unmerged => Err(reason),
            _ if cleaning.is_dry_run => Ok(()),
            _ => work.remove(is_owner),
        };
        let reason = work.and_then(remove).err();
        if reason.is_some() { &mut cleaned.kept } else { &mut cleaned.removed }.push(Leftover {
            run: run.id.clone(),
            branch,
            reason,
            is_retried: !is_owner,
        });
    }
    Ok(cleaned)
}

pub fn owner(ledger: &Ledger, run: &RunId) -> Result<RunId> {
    worker(ledger, &ledger.run(run)?).map(|run| run.id)
}

/// The run itself, or the one below it that has the worktree.
fn worker(ledger: &Ledger, run: &Run) -> Result<Run> {
    let own = run.start.places.worktree.as_ref();
    if own.is_some_and(|worktree| Path::new(&worktree.path).exists()) {
        return Ok(run.clone());
    }
    let mut below = Vec::new();
    for child in run
        .children
        .iter()
        .filter(|_| run.definition.reachable_plans().iter().any(|plan| plan.workspace.is_some()))
    {
        below.extend(
            ledger.opening(child).ok().filter(|child| child.start.places.worktree.is_some()),
        );
    }
    match (below.len(), &run.start.caller) {
        (1, _) => Ok(below.remove(0)),
        _ if own.is_some() => Ok(run.clone()),
        (0, troth_machine::Caller::Parent { run: parent, .. })
            if run.start.places.above.is_some() =>
        {
            worker(ledger, &ledger.opening(parent)?)
        }
        (0, _) => Err(Error::Denied(format!(
            "run {} has no `workspace`, so it worked on the project's own files",
            run.id
        ))),
        _ => Err(Error::Usage(format!(
            "name one of its child runs: {}",
            suggest::list(below.iter().map(|child| child.id.as_str()))
        ))),
    }
}
