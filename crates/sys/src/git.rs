//! The `git` program, for Troth's own needs.

use std::{fs, path::Path};

use crate::{
    Bounds, OnDrop,
    process::{Exit, Program, Stream},
};

/// The variables that tie git to one repository, as it sets them for its hooks. These are the ones
/// that git itself drops before it enters a submodule, and two that a server's hooks get.
pub const REPOSITORY_VARIABLES: [&str; 16] = [
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_CONFIG",
    "GIT_DIR",
    "GIT_GRAFT_FILE",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_INTERNAL_SUPER_PREFIX",
    "GIT_NAMESPACE",
    "GIT_NO_REPLACE_OBJECTS",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_QUARANTINE_PATH",
    "GIT_REPLACE_REF_BASE",
    "GIT_SHALLOW_FILE",
    "GIT_WORK_TREE",
];

/// Runs git in `folder`, and gives its trimmed output or its complaint. Hooks run under it, so it is
/// supervised as a step is, and gets none of the `withheld` variables.
pub fn run<'a>(
    folder: &Path,
    arguments: &[&str],
    withheld: impl IntoIterator<Item = &'a str>,
) -> Result<String, String> {
    finish(program(folder, withheld).args(arguments))
}

/// Commits the working files on top of `HEAD`, and gives the commit. No branch moves, and the index is not touched.
pub fn commit_aside(folder: &Path, withheld: &[&str]) -> Result<String, String> {
    let index =
        folder.join(run(folder, &["rev-parse", "--git-path", "index"], withheld.iter().copied())?);
    let copy = index.with_extension("troth");
    let _removed = OnDrop(|| _ = fs::remove_file(&copy));
    // With the copy's time kept, git reads only the files that have changed, and misses none.
    let duplicate = || {
        fs::copy(&index, &copy)?;
        fs::File::open(&copy)?.set_modified(index.metadata()?.modified()?)
    };
    duplicate().map_err(|cause| format!("cannot copy `{}`: {cause}", index.display()))?;
    let git = |arguments: &[&str]| {
        let mut git = program(folder, withheld.iter().copied());
        git.args(["-c", "user.name=Troth", "-c", "user.email=troth@localhost"]);
        finish(git.env("GIT_INDEX_FILE", &copy).args(arguments))
    };
    git(&["add", "--all"])?;
    git(&["commit-tree", "--no-gpg-sign", "-p", "HEAD", "-m", "Snapshot", &git(&["write-tree"])?])
}

fn program<'a>(folder: &Path, withheld: impl IntoIterator<Item = &'a str>) -> Program {
    let mut git = Program::new("git");
    git.arg("-C").arg(folder).without(withheld).without(REPOSITORY_VARIABLES);
    git
}

fn finish(git: &Program) -> Result<String, String> {
    let (mut out, mut err) = (Vec::new(), Vec::new());
    let keep = |stream, bytes: &[u8]| match stream {
        Stream::Out => out.extend(bytes),
        Stream::Err => err.extend(bytes),
    };
    let exit = git
        .spawn()
        .and_then(|process| process.finish(&[], &Bounds::until(Vec::new()), keep))
        .map_err(|error| format!("cannot run `git`: {error}"))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if exit == Exit::Code(0) { Ok(text(&out)) } else { Err(text(&err)) }
}
