//! Ways to run the binary in a test's project.

mod site;

use std::process::{Command, Stdio};

pub(crate) use troth_testkit::*;

pub(crate) use self::site::Site;

pub(crate) const TROTH: &str = env!("CARGO_BIN_EXE_troth");

pub(crate) trait Cli {
    fn project(&self) -> &Project;

    fn command(&self, args: &[&str]) -> Command {
        let mut command = self.project().program(TROTH);
        command.args(args);
        command
    }

    fn troth(&self, args: &[&str]) -> Ran {
        self.command(args).output().unwrap().into()
    }

    /// The JSON of a command that must exit with `code`.
    #[track_caller]
    fn json(&self, code: i32, args: &[&str]) -> Value {
        self.troth(&[args, &["--json"]].concat()).exits(code).json()
    }

    #[track_caller]
    fn run(&self, code: i32) -> Value {
        self.json(code, &["run", FLOW])
    }

    fn spawn(&self, args: &[&str]) -> Running {
        Running(Some(self.command(args).spawn().unwrap()))
    }

    #[track_caller]
    fn assert_audit_passes(&self, run: &Value) {
        assert_eq!(self.json(0, &["audit", id(run)])["verdict"], "pass");
    }

    fn events(&self, run: &str, kind: &str) -> Vec<Value> {
        items(&self.json(0, &["log", run])["events"])
            .iter()
            .filter(|event| event["type"] == kind)
            .cloned()
            .collect()
    }

    fn database(&self) -> rusqlite::Connection {
        rusqlite::Connection::open(self.project().home.join("ledger.db")).unwrap()
    }

    fn site(&self, args: &[&str]) -> Site {
        self.site_for(self.token(&["ana"]), args)
    }

    fn site_for(&self, token: String, args: &[&str]) -> Site {
        let mut command =
            self.command(&[&["serve", "--listen", "127.0.0.1:0", "--json"], args].concat());
        let mut child = command.stderr(Stdio::inherit()).spawn().unwrap();
        let said: Value = serde_json::Deserializer::from_reader(child.stdout.take().unwrap())
            .into_iter()
            .next()
            .unwrap()
            .unwrap();
        Site { server: Running(Some(child)), url: text(&said["url"]).to_owned(), token }
    }

    fn token(&self, args: &[&str]) -> String {
        text(&self.json(0, &[&["token", "create"], args].concat())["token"]).to_owned()
    }
}

impl Cli for Project {
    fn project(&self) -> &Project {
        self
    }
}

pub(crate) fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}
