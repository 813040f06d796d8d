//! Servers on loopback: real PostgreSQL and Temporal, as `scripts/dev-cluster` starts them, and HTTP.

use std::{
    fs,
    net::TcpStream,
    path::Path,
    process::{Command, Stdio},
};

use rustix::process::Signal;

use crate::{Ran, Running, eventually, has, has_bubblewrap, repository, tool};

const INSIDE: &str = "TROTH_TEST_IS_ISOLATED";

const POOLER: &str = "127.0.0.1:54330";

/// Whether Troth is to reach PostgreSQL through PgBouncer, in transaction mode.
fn is_pooled() -> bool {
    std::env::var_os("TROTH_TEST_POOLED").is_some()
}

pub struct Server {
    name: &'static str,
    pub folder: tempfile::TempDir,
    process: Running,
    pooler: Running,
}

/// Runs the calling test again with a loopback and a process table of its own, so that its servers
/// have their usual ports, reach nothing else, and end with it.
pub fn isolated(test: impl FnOnce()) {
    if std::env::var_os(INSIDE).is_some() {
        return test();
    }
    if !has_bubblewrap()
        || !has("PostgreSQL", Path::new("/usr/lib/postgresql").exists())
        || tool("bin/temporal").is_none()
    {
        return;
    }
    let thread = std::thread::current();
    let name = thread.name().unwrap();
    let mut command = Command::new("bwrap");
    command.args(["--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]);
    // Bubblewrap's own `/proc` is partly covered, and then no lane could mount another.
    command.args(["unshare", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    command
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", name, "--include-ignored", "--nocapture"])
        .env(INSIDE, "1");
    print!("{}", Ran::from(command.output().unwrap()).exits(0).says("1 passed").stdout);
}

impl Server {
    /// `postgres` or `temporal`
    pub fn start(name: &'static str) -> Self {
        let mut server = Self::start_alone(name);
        if name == "postgres" && is_pooled() {
            server.pooler = server.part("pgbouncer");
            eventually("pgbouncer", || TcpStream::connect(POOLER).is_ok());
        }
        server
    }

    /// With no pooler, for a test of the server's own settings.
    pub fn start_alone(name: &'static str) -> Self {
        let mut server = Self {
            name,
            folder: tempfile::tempdir().unwrap(),
            process: Running(None),
            pooler: Running(None),
        };
        server.start_again();
        server
    }

    fn part(&self, name: &str) -> Running {
        let mut command = Command::new(repository().join("scripts/dev-cluster"));
        command.arg(name).arg(self.folder.path()).stdout(Stdio::null()).stderr(Stdio::null());
        Running(Some(command.spawn().unwrap()))
    }

    pub fn address(&self) -> &'static str {
        if self.name == "postgres" { "127.0.0.1:54329" } else { "127.0.0.1:7233" }
    }

    pub fn url(&self) -> String {
        self.direct_url().replace(self.address(), if is_pooled() { POOLER } else { self.address() })
    }

    pub fn direct_url(&self) -> String {
        let password = fs::read_to_string(self.folder.path().join("password")).unwrap();
        format!("postgres://troth:{}@{}/postgres", password.trim(), self.address())
    }

    pub fn sql(&self, statement: &str) -> Ran {
        Command::new("psql")
            .args([
                "--no-psqlrc",
                "--tuples-only",
                "--no-align",
                &self.direct_url(),
                "--command",
                statement,
            ])
            .output()
            .unwrap()
            .into()
    }

    /// With no chance to write anything more.
    pub fn crash(&mut self) {
        self.process.signal(if self.name == "postgres" { Signal::QUIT } else { Signal::KILL });
        std::mem::replace(&mut self.process, Running(None)).finish();
    }

    pub fn start_again(&mut self) {
        self.process = self.part(self.name);
        eventually(self.name, || {
            TcpStream::connect(self.address()).is_ok()
                && (self.name != "postgres" || self.sql("SELECT").code == 0)
        });
        // After a failed login, it refuses its clients for a while.
        let pooler_answers = || {
            Command::new("psql")
                .args([&self.url(), "--command", "SELECT"])
                .output()
                .unwrap()
                .status
                .success()
        };
        if self.pooler.0.is_some() {
            eventually("pgbouncer", pooler_answers);
        }
    }
}

/// Serves HTTP on loopback for the rest of the test, and gives its address.
pub fn serve(
    respond: impl Fn(&mut tiny_http::Request) -> (u16, String) + Send + Sync + 'static,
) -> String {
    serve_fully(move |request| {
        let (status, body) = respond(request);
        (status, vec!["Content-Type: text/plain; charset=UTF-8".to_owned()], body.into())
    })
}

/// The same, with headers such as `Name: value`, and any bytes.
pub fn serve_fully(
    respond: impl Fn(&mut tiny_http::Request) -> (u16, Vec<String>, Vec<u8>) + Send + Sync + 'static,
) -> String {
    let server = tiny_http::Server::http("127.0.0.1:0").unwrap();
    let (address, respond) =
        (format!("http://{}", server.server_addr()), std::sync::Arc::new(respond));
    std::thread::spawn(move || {
        for mut request in server.incoming_requests() {
            let respond = respond.clone();
            std::thread::spawn(move || {
                let (status, headers, body) = respond(&mut request);
                let mut response = tiny_http::Response::from_data(body).with_status_code(status);
                headers.iter().for_each(|line| {
                    response.add_header(line.parse::<tiny_http::Header>().unwrap())
                });
                request.respond(response)
            });
        }
    });
    address
}

pub fn header(request: &tiny_http::Request, name: &'static str) -> String {
    let found = request.headers().iter().find(|header| header.field.equiv(name));
    found.map(|header| header.value.to_string()).unwrap_or_default()
}
