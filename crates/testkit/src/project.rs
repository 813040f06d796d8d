//! A project folder, with a place for a state folder beside it.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::{Ran, dedent, one_activity, tools};

pub const FLOW: &str = "flow.troth.yaml";

pub struct Project {
    _folder: tempfile::TempDir,
    pub root: PathBuf,
    pub home: PathBuf,
    env: Vec<(String, String)>,
}

impl Project {
    pub fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let base = folder.path().canonicalize().unwrap();
        let (root, home) = (base.join("a prøject"), base.join("state"));
        fs::create_dir(&root).unwrap();
        Self { _folder: folder, root, home, env: Vec::new() }
    }

    pub fn copy_of(folder: impl AsRef<Path>) -> Self {
        let project = Self::new();
        Ran::from(
            project
                .program("cp")
                .arg("-r")
                .arg(folder.as_ref().join("."))
                .arg(".")
                .output()
                .unwrap(),
        )
        .exits(0);
        project
    }

    pub fn with_flow(text: &str) -> Self {
        Self::new().file(FLOW, text)
    }

    /// A workflow named `flow` with one activity, `main`, whose keys these are.
    pub fn with_activity(keys: &str) -> Self {
        Self::with_flow(&one_activity("", keys))
    }

    pub fn file(self, name: &str, text: &str) -> Self {
        self.write(name, text);
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, dedent(text)).unwrap();
    }

    /// A file that does not exist is empty.
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap_or_default()
    }

    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        let path = format!("{}:{}", tools().join("bin").display(), std::env::var("PATH").unwrap());
        command
            .current_dir(&self.root)
            .env("TROTH_HOME", &self.home)
            .env_remove("TROTH_DATABASE_URL")
            .env_remove("TROTH_TEMPORAL_ADDRESS")
            .env("USER", "ana")
            .env("PATH", path);
        command.envs([
            ("GIT_CONFIG_GLOBAL", "/dev/null"),
            ("GIT_AUTHOR_NAME", "test"),
            ("GIT_AUTHOR_EMAIL", "test@example.org"),
        ]);
        command.envs([("GIT_COMMITTER_NAME", "test"), ("GIT_COMMITTER_EMAIL", "test@example.org")]);
        command
            .envs(self.env.clone())
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    pub fn git(&self, args: &[&str]) -> String {
        Ran::from(self.program("git").args(args).output().unwrap())
            .exits(0)
            .stdout
            .trim()
            .to_owned()
    }

    /// Commits everything, and gives the commit's id.
    pub fn commit(&self, message: &str) -> String {
        self.git(&["init", "--quiet"]);
        self.git(&["add", "--all"]);
        self.git(&["commit", "--quiet", "--allow-empty", "--message", message]);
        self.git(&["rev-parse", "HEAD"])
    }
}

impl Default for Project {
    fn default() -> Self {
        Self::new()
    }
}
