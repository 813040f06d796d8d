//! A project folder with a state folder of its own, and ways to run Troth in it.

mod servers;
mod site;

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
};

pub(crate) use serde_json::{Value, json};
pub(crate) use troth_testkit::{eventually, has, has_program, is_alive};

pub(crate) use self::{
    servers::{Server, isolated},
    site::Site,
};

pub(crate) const TROTH: &str = env!("CARGO_BIN_EXE_troth");
pub(crate) const FLOW: &str = "flow.troth.yaml";

pub(crate) struct Project {
    _folder: tempfile::TempDir,
    pub root: PathBuf,
    pub home: PathBuf,
    env: Vec<(String, String)>,
}

#[derive(Debug)]
pub(crate) struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// Killed when a test ends, however it ends.
pub(crate) struct Running(pub Option<Child>);

impl Project {
    pub(crate) fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let base = folder.path().canonicalize().unwrap();
        let (root, home) = (base.join("a prøject"), base.join("state"));
        fs::create_dir(&root).unwrap();
        Self { _folder: folder, root, home, env: Vec::new() }
    }

    /// A folder of `tests/fixtures`.
    pub(crate) fn copy_of(name: &str) -> Self {
        let project = Self::new();
        Ran::from(
            project
                .program("cp")
                .args(["-r", &fixture(&format!("{name}/.")), "."])
                .output()
                .unwrap(),
        )
        .exits(0);
        project
    }

    pub(crate) fn with_flow(text: &str) -> Self {
        Self::new().file(FLOW, text)
    }

    /// A workflow named `flow` with one activity, `main`, whose keys these are.
    pub(crate) fn with_activity(keys: &str) -> Self {
        Self::with_flow(&one_activity("", keys))
    }

    pub(crate) fn file(self, name: &str, text: &str) -> Self {
        self.write(name, text);
        self
    }

    pub(crate) fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.to_owned(), value.to_owned()));
        self
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        let path = self.root.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, dedent(text)).unwrap();
    }

    /// A file that does not exist is empty.
    pub(crate) fn read(&self, name: &str) -> String {
        fs::read_to_string(self.root.join(name)).unwrap_or_default()
    }

    pub(crate) fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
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

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(TROTH);
        command.args(args);
        command
    }

    pub(crate) fn troth(&self, args: &[&str]) -> Ran {
        self.command(args).output().unwrap().into()
    }

    /// The JSON of a command that must exit with `code`.
    #[track_caller]
    pub(crate) fn json(&self, code: i32, args: &[&str]) -> Value {
        self.troth(&[args, &["--json"]].concat()).exits(code).json()
    }

    #[track_caller]
    pub(crate) fn run(&self, code: i32) -> Value {
        self.json(code, &["run", FLOW])
    }

    pub(crate) fn spawn(&self, args: &[&str]) -> Running {
        Running(Some(self.command(args).spawn().unwrap()))
    }

    #[track_caller]
    pub(crate) fn assert_audit_passes(&self, run: &Value) {
        assert_eq!(self.json(0, &["audit", id(run)])["verdict"], "pass");
    }

    pub(crate) fn events(&self, run: &str, kind: &str) -> Vec<Value> {
        items(&self.json(0, &["log", run])["events"])
            .iter()
            .filter(|event| event["type"] == kind)
            .cloned()
            .collect()
    }

    pub(crate) fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.home.join("ledger.db")).unwrap()
    }

    pub(crate) fn git(&self, args: &[&str]) -> String {
        Ran::from(self.program("git").args(args).output().unwrap())
            .exits(0)
            .stdout
            .trim()
            .to_owned()
    }

    /// Commits everything, and gives the commit's id.
    pub(crate) fn commit(&self, message: &str) -> String {
        self.git(&["init", "--quiet"]);
        self.git(&["add", "--all"]);
        self.git(&["commit", "--quiet", "--allow-empty", "--message", message]);
        self.git(&["rev-parse", "HEAD"])
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Ran {
    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}\n{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, part: &str) -> Self {
        assert_has(format!("{}{}", self.stdout, self.stderr), part);
        self
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

impl Running {
    pub(crate) fn signal(&self, signal: rustix::process::Signal) {
        rustix::process::kill_process(
            rustix::process::Pid::from_child(self.0.as_ref().unwrap()),
            signal,
        )
        .unwrap();
    }

    pub(crate) fn finish(mut self) -> Ran {
        self.0.take().unwrap().wait_with_output().unwrap().into()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

pub(crate) fn one_activity(top: &str, keys: &str) -> String {
    let keys: String = dedent(keys).lines().map(|line| format!("    {line}\n")).collect();
    format!("workflow: flow\n{}\nactivities:\n  main:\n{keys}", dedent(top))
}

/// Takes out the indentation that a text has from the test around it.
pub(crate) fn dedent(text: &str) -> String {
    let Some(text) = text.strip_prefix('\n') else { return text.to_owned() };
    let margin = text.len() - text.trim_start_matches(' ').len();
    text.trim_end_matches(' ')
        .lines()
        .map(|line| format!("{}\n", line.get(margin..).unwrap_or_default()))
        .collect()
}

#[track_caller]
pub(crate) fn assert_has(text: impl Into<Value>, part: &str) {
    let text = troth_plan::value::text(&text.into()).into_owned();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[track_caller]
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[track_caller]
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

/// One text field of each item.
#[track_caller]
pub(crate) fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    items(list).iter().map(|item| item[field].as_str().unwrap_or_default()).collect()
}

pub(crate) fn id(run: &Value) -> &str {
    text(&run["run"])
}

/// An MCP request, on one line.
pub(crate) fn tool_call(id: u32, name: &str, arguments: &Value) -> String {
    let params = json!({ "name": name, "arguments": arguments });
    json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params }).to_string()
}

pub(crate) fn question(run: &Value) -> &str {
    text(&run["questions"][0]["id"])
}

pub(crate) fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// Where `scripts/install-test-tools` puts things.
pub(crate) fn tools() -> PathBuf {
    repository().join("target/tools")
}

/// Whether bubblewrap can make namespaces here.
pub(crate) fn has_bubblewrap() -> bool {
    let works =
        Command::new("bwrap").args(["--unshare-all", "--ro-bind", "/", "/", "true"]).output();
    has("a working bubblewrap", works.is_ok_and(|output| output.status.success()))
}

/// Public test data, which lives beside the repository.
pub(crate) fn data(path: &str) -> Option<PathBuf> {
    let path = repository().join("../shared/data").join(path);
    has(&path.display().to_string(), path.exists()).then_some(path)
}

/// The rows of a tab-separated file, without its header.
pub(crate) fn rows(path: &Path) -> Vec<Vec<String>> {
    fs::read_to_string(path)
        .unwrap()
        .lines()
        .skip(1)
        .map(|line| line.split('\t').map(str::to_owned).collect())
        .collect()
}

/// A program that `scripts/install-test-tools` installs.
pub(crate) fn tool(path: &str) -> Option<String> {
    let path = tools().join(path);
    has(&path.display().to_string(), path.exists()).then(|| path.display().to_string())
}

pub(crate) fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// Serves HTTP on loopback for the rest of the test, and gives its address.
pub(crate) fn serve(
    respond: impl Fn(&mut tiny_http::Request) -> (u16, String) + Send + Sync + 'static,
) -> String {
    let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let (address, respond) =
        (format!("http://{}", server.server_addr()), std::sync::Arc::new(respond));
    std::thread::spawn(move || {
        for mut request in server.incoming_requests() {
            let respond = respond.clone();
            std::thread::spawn(move || {
                let (status, body) = respond(&mut request);
                request.respond(tiny_http::Response::from_string(body).with_status_code(status))
            });
        }
    });
    address
}
