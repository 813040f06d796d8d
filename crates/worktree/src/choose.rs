//! Where a new run's worktree will be, and from which commit.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use troth_journal::{Error, Result, path_text};
use troth_machine::{Places, Worktree};
use troth_plan::{Expr, Map, Project, Workspace, value};
use troth_sys::git::Git;

use crate::{commit_of, exclusively};

const FETCH_WITHIN: Duration = Duration::from_mins(10);
const LONGEST_NAME: usize = 200;

/// Moves the run's working directory to the same place in a worktree that does not exist yet.
pub fn choose(
    workspace: &Workspace,
    scope: &Map,
    places: &mut Places,
    project: &Project,
) -> Result<()> {
    let (source, git) = (places.workdir.clone(), crate::git(&places.workdir, project));
    let ask = |arguments: &[&str]| {
        git.run(arguments).map_err(|cause| {
            Error::Setup(format!(
                "`workspace` needs a git repository with a commit at `{source}`: {cause}"
            ))
        })
    };
    let evaluate = |key, expr: &Option<Expr>| {
        let text =
            expr.as_ref().map(|expr| expr.eval(scope).map(|name| value::text(&name).into_owned()));
        text.transpose()
            .map_err(|error| Error::Usage(format!("cannot make `workspace.{key}`: {error}")))
    };
    let repository = ask(&["rev-parse", "--show-toplevel"])?;
    let (base, branch) =
        (evaluate("base", &workspace.base)?, evaluate("branch", &workspace.branch)?);
    let remotes =
        if base.is_some() || branch.is_some() { ask(&["remote"])? } else { String::new() };
    if let Some((name, fault)) =
        branch.as_ref().and_then(|name| Some((name, why_no_branch(&git, name, &remotes)?)))
    {
        return Err(Error::Usage(format!(
            "`workspace.branch` gives {}, which {fault}",
            value::preview(&name.as_str().into())
        )));
    }
    let commit = match &base {
        Some(base) => fetched(&git, base, &remotes, project)?,
        None => ask(&["rev-parse", "--verify", "HEAD^{commit}"])?,
    };
    let path = Path::new(&places.dir).with_file_name("worktree");
    let workdir: PathBuf = path.join(ask(&["rev-parse", "--show-prefix"])?).components().collect();
    places.workdir = path_text(&workdir);
    places.worktree =
        Some(Worktree { repository, path: path_text(&path), commit, snapshot: None, base, branch });
    Ok(())
}

/// The name may hold a stranger's text. Git takes much that a shell, or a later git command, would misread.
fn why_no_branch(git: &Git, name: &str, remotes: &str) -> Option<&'static str> {
    let first = name.split('/').next().unwrap_or_default();
    if !name.chars().all(|c| c.is_alphanumeric() || "._/-+#".contains(c)) {
        Some("holds more than letters, digits and `._/-+#`; `slug(text)` makes a name of any text")
    } else if name.starts_with(['-', '+'])
        || name.len() > LONGEST_NAME
        || git.run(&["check-ref-format", &format!("refs/heads/{name}")]).is_err()
    {
        Some("cannot name a branch")
    } else if remotes
        .lines()
        .chain(["refs", "heads", "tags", "remotes"])
        .any(|taken| taken == first)
        || name.ends_with("HEAD")
        || name == "troth"
    {
        Some("git would take for something else")
    } else {
        None
    }
}

fn fetched(git: &Git, base: &str, remotes: &str, project: &Project) -> Result<String> {
    let unknown = || {
        Error::Usage(format!(
            "`workspace.base` gives {}, which names no commit",
            value::preview(&base.into())
        ))
    };
    if let Some((remote, name)) = remotes
        .lines()
        .find_map(|remote| Some((remote, base.strip_prefix(remote)?.strip_prefix('/')?)))
    {
        let source = if name == "HEAD" { name.to_owned() } else { format!("refs/heads/{name}") };
        git.run(&["check-ref-format", "--allow-onelevel", &source]).map_err(|_| unknown())?;
        let fetch = [
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-auto-gc",
            "--",
            remote,
            &format!("+{source}:refs/remotes/{base}"),
        ];
        exclusively(git, |git| git.run_remote(&fetch, FETCH_WITHIN)).map_err(|cause| {
            Error::Setup(format!("cannot fetch `{base}`: {}", crate::secrets(project).mask(&cause)))
        })?;
    }
    commit_of(git, base).ok_or_else(unknown)
}
