//! Merges a run's work into a checkout's branch. All is worked out aside, so that one fast-forward is the only change.

use std::path::Path;

use schemars::JsonSchema;
use serde::Serialize;
use troth_plan::{Value, suggest, value};
use troth_sys::git::Git;

use crate::{Work, commit_of, common_folder, git_for, work::tree};

/// The JSON keys here are a promise.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Merged {
    pub into: String,
    pub commit: String,
    /// The branch had all of it already.
    pub unchanged: bool,
}

impl Work<'_> {
    /// Into the checkout around `near`, if that is of the same repository, and otherwise into the one that the run began from.
    pub fn merge(&self, near: Option<&Path>) -> Result<Merged, String> {
        let is_ours = |git: &Git| {
            common_folder(git).is_ok_and(|folder| Ok(folder) == common_folder(&self.git))
        };
        let chosen = near
            .filter(|near| !near.starts_with(&self.worktree.path))
            .and_then(|near| git_for(self.run, near).ok());
        let git = &chosen.filter(is_ours).unwrap_or_else(|| self.git.clone());
        if let Some(path) = self.edited_submodules.first() {
            return Err(format!(
                "it has work in the submodule `{path}`, a repository of its own, which a merge would leave behind; see `{}`",
                self.worktree.path
            ));
        }
        let into = git
            .run(&["symbolic-ref", "--quiet", "--short", "HEAD"])
            .map_err(|_| "no branch is checked out".to_owned())?;
        let ours = commit_of(git, "HEAD").ok_or_else(|| format!("`{into}` has no commit"))?;
        let theirs = match &self.uncommitted {
            Some(whole) => commit(git, &tree(git, whole)?, &[&self.head], &self.subject())?,
            None => self.head.clone(),
        };
        let merged = git
            .run(&["merge-tree", "--write-tree", &ours, &theirs])
            .map_err(|cause| conflict(git, &into, [&ours, &theirs], cause))?;
        if merged == tree(git, &ours)? {
            return Ok(Merged { into, commit: ours, unchanged: true });
        }
        let result = match git.run(&["merge-base", "--is-ancestor", &ours, &theirs]) {
            Ok(_) => theirs.clone(),
            Err(_) => {
                commit(git, &merged, &[&ours, &theirs], &format!("Merge {}", self.subject()))?
            }
        };
        git.run(&[
            "merge",
            "--quiet",
            "--ff-only",
            "--no-autostash",
            "--no-overwrite-ignore",
            &result,
        ])?;
        if self.uncommitted.is_some() {
            // So that it is known to be merged, whatever the branch does next.
            _ = git_for(self.run, &self.worktree.path)?.run(&["reset", "--quiet", &theirs]);
        }
        Ok(Merged { into, commit: result, unchanged: false })
    }

    /// The first of its inputs that is text is the best guess at what it was for.
    fn subject(&self) -> String {
        let (start, inputs) = (&self.run.start, self.run.definition.plan.inputs.keys());
        let about = inputs
            .filter_map(|name| start.variables.get(name))
            .filter_map(Value::as_str)
            .find_map(|text| text.trim().lines().next());
        let title = about.map_or(start.workflow.as_str().into(), |about| value::clip(about, 70));
        format!(
            "{}\n\nFrom run {} of the Troth workflow {}.",
            title.replace('\0', ""),
            self.run.id,
            start.workflow
        )
    }
}

fn commit(git: &Git, tree: &str, parents: &[&str], message: &str) -> Result<String, String> {
    let has_name = git.run(&["var", "GIT_COMMITTER_IDENT"]).is_ok();
    let mut arguments = if has_name {
        Vec::new()
    } else {
        vec!["-c", "user.name=Troth", "-c", "user.email=troth@localhost"]
    };
    arguments.extend(["commit-tree", "-m", message, tree]);
    arguments.extend(parents.iter().flat_map(|parent| ["-p", parent]));
    git.run(&arguments)
}

/// At a conflict, `git merge-tree` fails with no complaint.
fn conflict(git: &Git, into: &str, [ours, theirs]: [&str; 2], complaint: String) -> String {
    if !complaint.is_empty() {
        return complaint;
    }
    let said = git.run_anyhow(&[
        "merge-tree",
        "--write-tree",
        "--name-only",
        "--no-messages",
        "-z",
        ours,
        theirs,
    ]);
    let files = suggest::list(said.split('\0').skip(1).filter(|name| !name.is_empty()));
    format!(
        "it conflicts with `{into}` in {files}; to settle that by hand, run `git merge {theirs}`"
    )
}
