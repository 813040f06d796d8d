//! What a run has changed, and whether that is still needed.

use std::{
    fs,
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troth_machine::{Run, Status, Worktree};
use troth_plan::limits::MIB;
use troth_sys::git::Git;

use crate::{
    branch, commit_of, copies, git_for, make::discard, snapshots, submodules, synchronise,
};

const LARGEST_DIFF: u64 = 64 * MIB as u64;
const PLAIN_DIFF: [&str; 6] =
    ["diff", "--no-ext-diff", "--no-textconv", "--no-color", "--no-renames", "--no-relative"];

/// The work as it stands at one moment.
pub struct Work<'r> {
    pub(crate) run: &'r Run,
    pub(crate) worktree: &'r Worktree,
    /// In the checkout that the run began from.
    pub(crate) git: Git,
    pub branch: Option<String>,
    /// Its last commit.
    pub(crate) head: String,
    /// A commit on top of that with all its files, where some are not committed.
    pub(crate) uncommitted: Option<String>,
    pub(crate) edited_submodules: Vec<String>,
}

/// A stored format, whose JSON keys are also a promise, as are those of the type below.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    pub base: String,
    pub branch: Option<String>,
    pub files: Vec<FileChange>,
    pub uncommitted: bool,
    pub merged: bool,
    /// What was changed inside these is in no diff.
    pub edited_submodules: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FileChange {
    pub path: String,
    /// In lines, which a binary file has none of.
    pub added: Option<u64>,
    pub removed: Option<u64>,
}

impl Changes {
    /// Of a run that has no work left: what was merged before that was removed, or else nothing.
    pub fn without_work(run: &Run) -> Self {
        let Some(worktree) = &run.start.places.worktree else { return Self::default() };
        let merged = fs::read(merged_record(worktree))
            .ok()
            .and_then(|bytes| serde_json::from_slice(&bytes).ok());
        merged.unwrap_or_else(|| Self { base: worktree.commit.clone(), ..Self::default() })
    }
}

fn merged_record(worktree: &Worktree) -> PathBuf {
    Path::new(&worktree.path).with_file_name("merged.json")
}

impl<'r> Work<'r> {
    /// `None` where it has neither a worktree nor a branch, or no longer.
    pub fn of(run: &'r Run) -> Result<Option<Self>, String> {
        Self::read(run, true)
    }

    /// Of a run whose worktree a retry has taken over, and with it any branch that the workflow named.
    pub fn on_branch(run: &'r Run) -> Result<Option<Self>, String> {
        Ok(Self::read(run, false)?.filter(|work| work.worktree.branch.is_none()))
    }

    fn read(run: &'r Run, has_worktree: bool) -> Result<Option<Self>, String> {
        let Some(worktree) =
            run.start.places.worktree.as_ref().filter(|each| Path::new(&each.repository).exists())
        else {
            return Ok(None);
        };
        let git = git_for(run, &worktree.repository)?;
        let branch =
            branch(run).filter(|name| commit_of(&git, &format!("refs/heads/{name}")).is_some());
        let path = Path::new(&worktree.path);
        if !has_worktree || !path.join(".git").exists() {
            let head =
                branch.as_ref().and_then(|name| commit_of(&git, &format!("refs/heads/{name}")));
            return Ok(head.map(|head| Self {
                run,
                worktree,
                git,
                branch,
                head,
                uncommitted: None,
                edited_submodules: Vec::new(),
            }));
        }
        synchronise(&run.start.places)?;
        let inside = git_for(run, path)?;
        let (head, whole) = (
            inside.run(&["rev-parse", "HEAD"])?,
            inside.commit_on_head(&inside.working_tree(&copies::as_brought(path))?)?,
        );
        let uncommitted = (tree(&git, &whole)? != tree(&git, &head)?).then_some(whole);
        let edited_submodules = submodules::edited(&inside, path, &worktree.commit)?;
        Ok(Some(Self { run, worktree, git, branch, head, uncommitted, edited_submodules }))
    }

    pub fn changes(&self) -> Result<Changes, String> {
        let counts = self.git.run(
            &[&PLAIN_DIFF[..], &["--numstat", "-z", &self.worktree.commit, self.tip()]].concat(),
        )?;
        let file = |entry: &str| {
            let mut parts = entry.splitn(3, '\t');
            let (added, removed) = (parts.next()?.parse().ok(), parts.next()?.parse().ok());
            Some(FileChange { path: parts.next()?.to_owned(), added, removed })
        };
        let files: Vec<_> = counts.split('\0').filter_map(file).collect();
        Ok(Changes {
            base: self.worktree.commit.clone(),
            branch: self.branch.clone(),
            uncommitted: self.uncommitted.is_some(),
            merged: !files.is_empty() && self.is_merged(self.tip()),
            edited_submodules: self.edited_submodules.clone(),
            files,
        })
    }

    /// As `git apply` takes it.
    pub fn diff(&self) -> Result<Vec<u8>, String> {
        let file = tempfile::NamedTempFile::new()
            .map_err(|cause| format!("cannot make a temporary file: {cause}"))?;
        let output = format!("--output={}", file.path().display());
        self.git.run(
            &[
                &PLAIN_DIFF[..],
                &["--src-prefix=a/", "--dst-prefix=b/", &output, &self.worktree.commit, self.tip()],
            ]
            .concat(),
        )?;
        if file.path().metadata().is_ok_and(|about| about.len() > LARGEST_DIFF) {
            return Err(format!(
                "the diff is past the limit of {} MiB; use `git diff {} {}`",
                LARGEST_DIFF >> 20,
                self.worktree.commit,
                self.tip()
            ));
        }
        fs::read(file.path()).map_err(|cause| format!("cannot read the diff: {cause}"))
    }

    /// What would be lost with the worktree and the branch.
    pub fn unmerged(&self) -> Result<Option<String>, String> {
        let aside = self.git.run(&["for-each-ref", "--format=%(refname)", &self.aside()])?;
        let own = self.branch.iter().map(|name| format!("refs/heads/{name}"));
        let mut tips =
            [self.tip().to_owned()].into_iter().chain(own).chain(aside.lines().map(str::to_owned));
        Ok(match (self.edited_submodules.first(), tips.find(|tip| !self.is_merged(tip))) {
            (Some(path), _) => Some(format!("the repository `{path}` inside it has work")),
            (_, Some(name)) if name.starts_with("refs/") => Some(format!("`{name}` is not merged")),
            (_, tip) => tip.map(|_| "its work is not merged".to_owned()),
        })
    }

    /// Whatever it holds. A worktree that a retry has taken over must not be `with_worktree`.
    pub fn remove(self, with_worktree: bool) -> Result<(), String> {
        if let Some(changes) = self.changes().ok().filter(|changes| with_worktree && changes.merged)
        {
            // Only for showing, and the run's folder may be gone.
            _ = fs::write(
                merged_record(self.worktree),
                serde_json::json!(Changes { branch: None, uncommitted: false, ..changes })
                    .to_string(),
            );
        }
        match &self.branch {
            _ if with_worktree => discard(self.run, self.worktree)
                .and_then(|()| snapshots::drop_refs(self.run, &self.aside()))?,
            Some(name) => _ = self.git.run(&["branch", "--quiet", "-D", name])?,
            None => {}
        }
        snapshots::forget(self.run)
    }

    pub(crate) fn tip(&self) -> &str {
        self.uncommitted.as_ref().unwrap_or(&self.head)
    }

    /// Into what is checked out, or into the run's base. A squash counts, since merging again would change nothing.
    fn is_merged(&self, commit: &str) -> bool {
        let targets = ["HEAD"]
            .into_iter()
            .chain(self.worktree.base.as_deref())
            .filter_map(|name| commit_of(&self.git, name));
        targets.chain([self.worktree.commit.clone()]).any(|target| {
            self.git.run(&["merge-base", "--is-ancestor", commit, &target]).is_ok()
                || self
                    .git
                    .run(&["merge-tree", "--write-tree", &target, commit])
                    .is_ok_and(|merged| Ok(merged) == tree(&self.git, &target))
        })
    }

    /// Where a sandbox's other branches and its stash are kept.
    fn aside(&self) -> String {
        let owner =
            Path::new(&self.worktree.path).parent().and_then(Path::file_name).unwrap_or_default();
        format!("refs/troth-aside/{}", owner.display())
    }
}

pub(crate) fn tree(git: &Git, commit: &str) -> Result<String, String> {
    git.run(&["rev-parse", &format!("{commit}^{{tree}}")])
}

/// Removes a finished run's worktree and branch, unless they hold changes.
pub fn release(run: &Run) -> Result<(), String> {
    let exists =
        run.start.places.worktree.as_ref().is_some_and(|each| Path::new(&each.path).exists());
    let Some(work) = exists.then(|| Work::of(run)).transpose()?.flatten() else { return Ok(()) };
    let (git, commit) = (&work.git, &work.worktree.commit);
    let tips = work.branch.iter().filter_map(|name| commit_of(git, &format!("refs/heads/{name}")));
    let is_empty = tips.chain([work.tip().to_owned()]).all(|tip| tip == *commit)
        && work.edited_submodules.is_empty();
    if is_empty {
        discard(run, work.worktree)?;
    }
    let base = format!("{} {commit}", tree(git, commit)?);
    let saved =
        git.run(&["for-each-ref", "--format=%(tree) %(parent)", &snapshots::prefix(&run.id)])?;
    if run.status() == Status::Completed || (is_empty && saved.lines().all(|each| each == base)) {
        snapshots::forget(run)?;
    }
    Ok(())
}
