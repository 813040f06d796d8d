//! The `git` program, for Troth's own needs.

use std::{fs, path::Path, time::Duration};

use crate::process::{Program, output_of, output_within};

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

/// They keep git from running programs that lie in a worktree, or that a repository inside it names.
const NO_HOOKS: [&str; 5] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=",
    "diff.ignoreSubmodules=dirty",
    "safe.bareRepository=explicit",
    "submodule.recurse=false",
];

/// Turns hooks off for every git that `program` runs.
pub fn turn_off_hooks(program: &mut Program) {
    configure(program, NO_HOOKS);
}

fn configure(program: &mut Program, settings: impl IntoIterator<Item = impl AsRef<str>>) {
    // What `git -c` itself passes on, which every version reads.
    const VARIABLE: &str = "GIT_CONFIG_PARAMETERS";
    let quoted = settings
        .into_iter()
        .map(|setting| format!("'{}'", setting.as_ref().replace('\'', r"'\''")));
    let earlier = program.variable(VARIABLE).map(|earlier| earlier.to_string_lossy().into_owned());
    let all: Vec<_> =
        earlier.into_iter().filter(|earlier| !earlier.is_empty()).chain(quoted).collect();
    program.env(VARIABLE, all.join(" "));
}

/// Git in one folder. Hooks run under it, so it is supervised as a step is. An error is its complaint.
#[derive(Clone)]
pub struct Git(Program);

impl Git {
    pub fn new<'a>(folder: impl AsRef<Path>, withheld: impl IntoIterator<Item = &'a str>) -> Self {
        let mut git = Program::new("git");
        git.arg("-C").arg(folder.as_ref()).without(withheld).without(REPOSITORY_VARIABLES);
        Self(git)
    }

    pub fn without_hooks(mut self) -> Self {
        turn_off_hooks(&mut self.0);
        self
    }

    /// A filter may be a script in the worktree. That of LFS is known not to be.
    pub fn without_filters(mut self) -> Result<Self, String> {
        let keys = self.run(&["config", "--list", "--name-only"])?;
        let filters = keys
            .lines()
            .filter(|key| key.starts_with("filter.") && !key.starts_with("filter.lfs."));
        configure(&mut self.0, filters.map(|key| format!("{key}=")));
        Ok(self)
    }

    /// Gives its output, trimmed.
    pub fn run(&self, arguments: &[&str]) -> Result<String, String> {
        output_of(self.0.clone().args(arguments))
    }

    /// Its output, even where it fails.
    pub fn run_anyhow(&self, arguments: &[&str]) -> String {
        let mut shell = Program::new("/bin/sh");
        shell.args(["-c", r#""$@" || true"#, "-"]);
        output_of(&self.0.clone().args(arguments).inside(&shell)).unwrap_or_default()
    }

    /// For what reaches another machine, where nobody is here to type a password.
    pub fn run_remote(&self, arguments: &[&str], timeout: Duration) -> Result<String, String> {
        output_within(self.0.clone().env("GIT_TERMINAL_PROMPT", "0").args(arguments), timeout)
    }

    /// With a file of any size as its input.
    pub fn feed(&self, input: &Path, arguments: &[&str]) -> Result<String, String> {
        let mut shell = Program::new("/bin/sh");
        shell.args(["-c", r#"exec "$@" < "$0""#]).arg(input);
        output_of(&self.0.clone().args(arguments).inside(&shell))
    }

    /// Commits the working files on top of `HEAD`, and gives the commit. No branch moves, and the index is not touched.
    pub fn commit_aside(&self) -> Result<String, String> {
        self.commit_aside_without(&[])
    }

    /// The same, with these paths as they are in `HEAD`.
    pub fn commit_aside_without(&self, paths: &[String]) -> Result<String, String> {
        let index = Path::new(&self.run(&["rev-parse", "--absolute-git-dir"])?).join("index");
        let folder = tempfile::tempdir()
            .map_err(|cause| format!("cannot make a temporary folder: {cause}"))?;
        let copy = folder.path().join("index");
        copy_index(&index, &copy)?;
        let mut git = self.clone();
        git.0
            .args(["-c", "user.name=Troth", "-c", "user.email=troth@localhost"])
            .env("GIT_INDEX_FILE", &copy);
        // To look for changes in a repository inside this one, git would obey that one's configuration.
        let entries = git.run(&["ls-files", "--stage", "-z"])?;
        let inner = entries
            .split('\0')
            .filter_map(|entry| Some(entry.strip_prefix("160000 ")?.split_once('\t')?.1));
        if let inner @ [_, ..] = inner.collect::<Vec<_>>().as_slice() {
            git.run(&[&["update-index", "--assume-unchanged", "--"], inner].concat())?;
        }
        git.run(&["add", "--all"])?;
        if !paths.is_empty() {
            let paths = Vec::from_iter(paths.iter().map(String::as_str));
            git.run(
                &[&["--literal-pathspecs", "reset", "--quiet", "HEAD", "--"], &paths[..]].concat(),
            )?;
        }
        git.run(&[
            "commit-tree",
            "--no-gpg-sign",
            "-p",
            "HEAD",
            "-m",
            "Snapshot",
            &git.run(&["write-tree"])?,
        ])
    }
}

/// With its time kept, git reads only the files that have changed, and misses none.
pub fn copy_index(index: &Path, copy: &Path) -> Result<(), String> {
    let duplicate = || {
        fs::copy(index, copy)?;
        fs::File::open(copy)?.set_modified(index.metadata()?.modified()?)
    };
    duplicate().map_err(|cause| format!("cannot copy `{}`: {cause}", index.display()))
}
