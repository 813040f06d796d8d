//! `troth ledger`: moving to PostgreSQL, and dropping old runs.

use std::{fs, path::Path, time::Duration};

use jiff::Timestamp;
use serde::Serialize;
use troth_lane::Evidence;
use troth_ledger::{Append, Blob, Document, Head, ONWARD, RunEntry, RunFilter, Sqlite};
use troth_machine::{Caller, Event, Status};
use troth_plan::{Digest, RunId};
use troth_runtime::{budget, shared_files};

use crate::{Error, Home, Ledger, Result, retries};

/// Writers wait while a batch is dropped.
const RUNS_PER_BATCH: usize = 500;

/// The JSON keys here, and in the type below, are a promise.
#[derive(Debug, Default, Serialize)]
pub struct Copied {
    pub to: String,
    pub runs: usize,
    pub events: usize,
    /// Decisions, tokens, and the state of schedules.
    pub documents: usize,
    /// Each run that was left out, and why.
    pub problems: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Pruned {
    pub runs: Vec<RunId>,
    /// Each run that is old enough and stays, and why.
    pub kept: Vec<String>,
}

/// Copies a state folder's SQLite ledger into this one. A second copy adds only what is new.
pub fn copy_from(ledger: &Ledger, folder: &Path) -> Result<Copied> {
    if ledger.store.shared_files().is_none() {
        return Err(Error::Usage(
            "set `TROTH_DATABASE_URL` to the database to copy into".to_owned(),
        ));
    }
    let file = folder.join(Sqlite::FILE);
    file.metadata().map_err(Error::io("read", &file))?;
    let source = Ledger::open(Home::at(folder)?)?;
    let mut copied = Copied { to: ledger.store.place(), ..Copied::default() };
    for entry in source.store.runs(&every_run())?.into_iter().rev() {
        match copy_run(ledger, &source, &entry.id, &mut copied) {
            Ok(()) => {}
            Err(error) if error.is_storage() => {
                return Err(error);
            }
            Err(error) => copied.problems.push(format!("run {}: {error}", entry.id)),
        }
    }
    for kind in source.store.document_kinds()? {
        for document in source.store.documents(&kind, troth_ledger::Which::All)? {
            let version = || {
                Ok::<_, Error>(
                    ledger.store.document(&kind, &document.key)?.map_or(0, |there| there.version),
                )
            };
            let behind = version()?..document.version;
            copied.documents += usize::from(!behind.is_empty());
            // Going through each version leaves the two counts comparable for a later copy.
            for version in behind {
                ledger.store.put_document(&kind, &Document { version, ..document.clone() })?;
            }
        }
    }
    Ok(copied)
}

fn copy_run(ledger: &Ledger, source: &Ledger, id: &RunId, copied: &mut Copied) -> Result<()> {
    let _lock = source.try_lock(id)?.ok_or_else(|| {
        Error::Denied("a process is driving it; stop that, and copy again".to_owned())
    })?;
    let (entry, run) = (source.entry(id)?, source.run(id)?);
    let (mut rows, there) = (source.store.rows(id, 0..ONWARD)?, ledger.store.rows(id, 0..ONWARD)?);
    rows.truncate(entry.head.length as usize);
    if rows.iter().zip(&there).any(|(ours, theirs)| ours != theirs) {
        return Err(Error::Denied("it has gone on differently in the two ledgers".to_owned()));
    }
    if there.len() >= rows.len() {
        return Ok(());
    }
    // A parent that found its child missing would start it again.
    for child in &run.children {
        if source.store.run(child)?.is_some() {
            copy_run(ledger, source, child, copied)?;
        }
    }

    let (mut head, mut blobs) = (Head::start(id), Vec::new());
    let mut take = |digest: &Digest| {
        source
            .store
            .blob(digest)
            .ok()
            .flatten()
            .inspect(|bytes| blobs.push(Blob::new(bytes.clone())))
    };
    take(&entry.digest);
    rows.iter()
        .try_for_each(|row| head.read(row, &mut take).map(drop))
        .map_err(|fault| troth_ledger::Error::in_chain(id, fault))?;

    let folder = source.home.run_folder(id);
    let evidence = source
        .home
        .run_files(id)
        .read_dir()
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| Evidence::read(path).is_some());
    for path in evidence.chain([folder.join("transcripts")]) {
        shared_files::share(ledger, id, &path, path.strip_prefix(&folder).unwrap_or(&path))?;
    }
    let rows = rows.split_off(there.len());
    let added = rows.len();
    ledger.store.append(Append {
        entry,
        rows,
        blobs,
        questions: Some(run.questions),
        lease: None,
    })?;
    // Reading it back verifies the whole chain, and every blob that it names.
    ledger.stream(id)?.try_for_each(|record| record.map(drop))?;
    (copied.runs, copied.events) = (copied.runs + 1, copied.events + added);
    Ok(())
}

/// Drops the runs that finished longer ago than `age`. A child run goes only with its parent.
pub fn prune(ledger: &Ledger, age: Duration, is_dry_run: bool) -> Result<Pruned> {
    let cutoff = Timestamp::now().checked_sub(age).unwrap_or(Timestamp::MIN);
    let mut old = ledger.store.runs(&every_run())?;
    old.retain(|entry| entry.status.is_final() && entry.updated_at <= cutoff);
    old.reverse();

    let mut pruned = Pruned::default();
    for batch in old.chunks(RUNS_PER_BATCH) {
        let mut doomed = Vec::new();
        for entry in batch {
            match check_retries(ledger, &entry.id, cutoff)
                .and_then(|()| family_of(ledger, entry, true))
            {
                Ok(family) => doomed.extend(family),
                // It went with its parent, in an earlier batch.
                Err(Error::NotFound { .. }) => {}
                Err(error) if error.is_storage() => {
                    return Err(error);
                }
                Err(error) => pruned.kept.push(format!("run {}: {error}", entry.id)),
            }
        }
        if !is_dry_run {
            drop_runs(ledger, &doomed)?;
        }
        pruned.runs.extend(doomed);
    }
    Ok(pruned)
}

/// Drops one finished run, with those below it.
pub fn drop_run(ledger: &Ledger, run: &RunId) -> Result<()> {
    let family = ledger.store.run(run)?.and_then(|entry| family_of(ledger, &entry, true).ok());
    drop_runs(ledger, &family.unwrap_or_default())
}

fn drop_runs(ledger: &Ledger, doomed: &[RunId]) -> Result<()> {
    budget::of_unknown_cost(ledger, doomed)?
        .iter()
        .try_for_each(|run| budget::forget_unknown_cost(ledger, run))?;
    doomed.iter().try_for_each(|run| forget_beside(ledger, run))?;
    ledger.store.forget(doomed)?;
    for folder in
        doomed.iter().map(|run| ledger.home.run_folder(run)).filter(|folder| folder.exists())
    {
        fs::remove_dir_all(&folder).map_err(Error::io("remove", &folder))?;
    }
    Ok(())
}

/// The audit of a retry reads the run that it goes on from.
fn check_retries(ledger: &Ledger, run: &RunId, cutoff: Timestamp) -> Result<()> {
    for retry in retries::successors(ledger, run)? {
        if let Some(entry) = ledger.store.run(&retry)? {
            let stays = !entry.status.is_final()
                || entry.updated_at > cutoff
                || family_of(ledger, &entry, true).is_err();
            if stays {
                return Err(Error::Denied(format!("its retry, run {retry}, stays")));
            }
            check_retries(ledger, &retry, cutoff)?;
        }
    }
    Ok(())
}

/// What is kept of a run outside its record and its folder.
fn forget_beside(ledger: &Ledger, run: &RunId) -> Result<()> {
    let Ok(opening) = ledger.opening(run) else { return Ok(()) };
    if ledger.entry(run)?.status != Status::Completed {
        // Its repository may be gone, or on another machine.
        _ = troth_worktree::snapshots::forget(&opening);
    }
    retries::forget(ledger, &opening)
}

/// A run and all below it, or why they must stay.
fn family_of(ledger: &Ledger, entry: &RunEntry, must_be_topmost: bool) -> Result<Vec<RunId>> {
    let mut family = vec![entry.id.clone()];
    let mut worktree = ledger.home.run_folder(&entry.id).join("worktree");
    let mut children = std::collections::BTreeSet::new();
    for record in ledger.stream(&entry.id)? {
        match record?.event {
            Event::RunStarted(start)
                if must_be_topmost && matches!(start.caller, Caller::Parent { .. }) =>
            {
                return Ok(Vec::new());
            }
            // It may have taken over another run's.
            Event::RunStarted(ref start)
                if start.retry.is_some()
                    && let Some(own) = &start.places.worktree =>
            {
                worktree = own.path.clone().into()
            }
            Event::CallStarted { call, .. } => children.extend(call.child),
            Event::StepSuspended { child, .. } => children.extend(child),
            _ => {}
        }
    }
    if !entry.status.is_final() || ledger.store.is_locked(&entry.id)? {
        return Err(Error::Denied(format!("run {} is still in use", entry.id)));
    }

    if worktree.exists() {
        return Err(Error::Denied(format!(
            "`{}` holds changes; merge them, and run `troth clean`",
            worktree.display()
        )));
    }
    for child in children {
        if let Some(child) = ledger.store.run(&child)? {
            family.extend(family_of(ledger, &child, false)?);
        }
    }
    Ok(family)
}

fn every_run() -> RunFilter {
    RunFilter { includes_unlisted: true, ..RunFilter::default() }
}
