//! The `git` program, for Troth's own needs.

use std::{
    collections::HashSet,
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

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

/// A signal at the wrong moment makes git leave a lock file, or half a merge, in the user's repository.
const RESPITE: Duration = Duration::from_secs(2);

/// As many as a command line has room for.
const PATHS_AT_ONCE: usize = 500;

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
pub struct Git(Program, PathBuf);

impl Git {
    pub fn new<'a>(folder: impl AsRef<Path>, withheld: impl IntoIterator<Item = &'a str>) -> Self {
        let mut git = Program::new("git");
        git.arg("-C")
            .arg(folder.as_ref())
            .without(withheld)
            .without(REPOSITORY_VARIABLES)
            .with_respite(RESPITE);
        Self(git, folder.as_ref().to_owned())
    }

    pub fn occupying(mut self, folder: &Path) -> Self {
        self.0.occupying(folder);
        self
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
        self.commit_on_head(&self.working_tree(&[])?)
    }

    pub fn commit_on_head(&self, tree: &str) -> Result<String, String> {
        let name = ["-c", "user.name=Troth", "-c", "user.email=troth@localhost"];
        self.run(
            &[&name[..], &["commit-tree", "--no-gpg-sign", "-p", "HEAD", "-m", "Snapshot", tree]]
                .concat(),
        )
    }

    /// The tree of all that git does not ignore. A file that still is as one of the `disowned` entries of an index
    /// has it is taken as it is in `HEAD`.
    pub fn working_tree(&self, disowned: &[String]) -> Result<String, String> {
        let index = Path::new(&self.run(&["rev-parse", "--absolute-git-dir"])?).join("index");
        let folder = tempfile::tempdir()
            .map_err(|cause| format!("cannot make a temporary folder: {cause}"))?;
        let copy = folder.path().join("index");
        index.exists().then(|| copy_index(&index, &copy)).transpose()?;
        let mut git = self.clone();
        git.0.env("GIT_INDEX_FILE", &copy);
        // Either flag of an entry would hide an edit. Only a file that is not there may be left out, as by a sparse checkout.
        let entries = git.run(&["ls-files", "-v", "-z", ":/"])?;
        let hides = |(flag, path): &(&str, &str)| {
            *flag == "h"
                || (flag.eq_ignore_ascii_case("s") && self.1.join(path).symlink_metadata().is_ok())
        };
        let hidden: Vec<_> = entries
            .split('\0')
            .filter_map(|entry| entry.split_once(' '))
            .filter(hides)
            .map(|(_, path)| path.to_owned())
            .collect();
        for some in hidden.chunks(PATHS_AT_ONCE) {
            git.run_on(&["update-index", "--no-assume-unchanged"], some)?;
            git.run_on(&["update-index", "--no-skip-worktree"], some)?;
        }
        // To look for changes in a repository inside this one, git would obey that one's configuration.
        if let inner @ [_, ..] = git.links()?.as_slice() {
            git.run_on(&["update-index", "--assume-unchanged"], inner)?;
        }
        let excluded = self
            .untracked_repositories()?
            .into_iter()
            .map(|path| format!(":(top,exclude,literal){path}"));
        git.run_on(&["add", "--all"], &Vec::from_iter(excluded.chain([":/".to_owned()])))?;
        if !disowned.is_empty() {
            let entries = git.run(&["ls-files", "--stage", "-z", ":/"])?;
            let entries: HashSet<_> = entries.split('\0').collect();
            let unchanged = disowned.iter().filter(|entry| entries.contains(entry.as_str()));
            let paths: Vec<_> =
                unchanged.filter_map(|entry| Some(entry.split_once('\t')?.1.to_owned())).collect();
            for some in paths.chunks(PATHS_AT_ONCE) {
                git.run_on(&["--literal-pathspecs", "reset", "--quiet", "HEAD"], some)?;
            }
        }
        git.run(&["write-tree"])
    }

    /// Writes a revision's files into a new folder, beside which it leaves an index.
    pub fn export(&self, revision: &str, folder: &Path) -> Result<(), String> {
        let tree = self.run(&[
            "rev-parse",
            "--verify",
            "--end-of-options",
            &format!("{revision}^{{tree}}"),
        ])?;
        let mut git = self.clone();
        git.0.env("GIT_INDEX_FILE", folder.with_extension("index")).env("GIT_LFS_SKIP_SMUDGE", "1");
        git.run(&["read-tree", &tree])?;
        git.run(&["checkout-index", "--all", &format!("--prefix={}/", folder.display())]).map(drop)
    }

    /// The repositories inside this one that its index names.
    pub fn links(&self) -> Result<Vec<String>, String> {
        let entries = self.run(&["ls-files", "--stage", "-z", ":/"])?;
        let link =
            |entry: &str| Some(entry.strip_prefix("160000 ")?.split_once('\t')?.1.to_owned());
        Ok(entries.split('\0').filter_map(link).collect())
    }

    /// And those that it does not, from its top.
    pub fn untracked_repositories(&self) -> Result<Vec<String>, String> {
        let others =
            self.run(&["ls-files", "--others", "--exclude-standard", "--full-name", "-z", ":/"])?;
        Ok(others
            .split('\0')
            .filter_map(|path| path.strip_suffix('/'))
            .map(str::to_owned)
            .collect())
    }

    fn run_on(&self, arguments: &[&str], paths: &[String]) -> Result<String, String> {
        output_of(self.0.clone().args(arguments).arg("--").args(paths))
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
