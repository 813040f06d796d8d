//! What a sandbox costs: to start, for each of an agent's tools, and for a download.

use std::{
    fs,
    io::{Read, Write},
    net::TcpListener,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use serde_json::{Value, json};

use crate::{TROTH, compare, scratch, time};

const TOOLS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/tools");
const STEPS: u32 = 50;

/// A project of these steps, in a folder that also holds its state and a home.
fn project(top: Value, steps: Value, settings: Value) -> tempfile::TempDir {
    let folder = scratch();
    let mut flow = top;
    (flow["workflow"], flow["activities"]) = (json!("flow"), json!({ "main": { "steps": steps } }));
    ["home", "work"].iter().for_each(|name| fs::create_dir(folder.path().join(name)).unwrap());
    fs::write(folder.path().join("work/flow.troth.yaml"), flow.to_string()).unwrap();
    fs::write(folder.path().join("work/troth.yaml"), settings.to_string()).unwrap();
    folder
}

fn succeed(command: &mut Command) -> Duration {
    time(|| assert!(command.stdin(Stdio::null()).output().unwrap().status.success(), "{command:?}"))
}

fn run(command: &mut Command, folder: &Path) -> Duration {
    command.current_dir(folder.join("work")).env("TROTH_HOME", folder.join("state"));
    succeed(command.args(["run", "flow.troth.yaml"]))
}

/// With an empty home, and a loopback for a network.
fn apart(folder: &Path) -> Command {
    let mut command = Command::new("bwrap");
    command
        .env_clear()
        .env("HOME", folder.join("home"))
        .env("PATH", format!("{TOOLS}/bin:/usr/bin:/bin:{TOOLS}/conda/bin"));
    command.args(["--dev-bind", "/", "/", "--unshare-net", "--die-with-parent"]);
    command
}

/// A whole step, with its rulings and its commit.
pub(crate) fn start() {
    let steps: Value =
        (0..STEPS).map(|number| json!({ "id": format!("s{number}"), "run": ["true"] })).collect();
    let [plain, worktree] = [
        json!({ "sandbox": "workspace" }),
        json!({ "sandbox": "workspace", "workspace": "worktree" }),
    ]
    .map(|top| project(top, steps.clone(), json!({})));
    let commit = "git init -q && git add . && git -c user.name=b -c user.email=b@example.org commit -qm first";
    succeed(Command::new("sh").args(["-c", commit]).current_dir(worktree.path().join("work")));
    let step = |folder: &Path| run(&mut Command::new(TROTH), folder) / STEPS;
    let bare = || {
        let options =
            ["--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev", "true"];
        (0..STEPS).map(|_| succeed(Command::new("bwrap").args(options))).sum::<Duration>() / STEPS
    };
    compare(11, ("a sandboxed `true`", || step(plain.path())), ("bubblewrap", bare));
    compare(11, ("the same in a worktree", || step(worktree.path())), ("bubblewrap", bare));
    let srt = || {
        succeed(
            apart(plain.path())
                .args([&format!("{TOOLS}/npm/node_modules/.bin/srt"), "true"])
                .current_dir(plain.path().join("work")),
        )
    };
    compare(11, ("srt true", srt), ("a sandboxed `true`", || step(plain.path())));
}

/// The baseline has no walls at all, not even the client's own.
pub(crate) fn tools() {
    let model = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/scripted_model.py");
    let clients = [
        ("claude-code", json!([]), json!({ "own": "Bash", "args": { "command": "ls" } })),
        (
            "codex",
            json!(["--sandbox=danger-full-access"]),
            json!({ "own": "exec_command", "args": { "cmd": "ls" } }),
        ),
    ];
    for (harness, args, call) in clients {
        let script = json!(vec![call; 100]).to_string();
        let session = |sandbox| {
            let agent =
                json!({ "harness": harness, "args": args, "confine": false, "sandbox": sandbox });
            let steps = json!([{ "id": "s", "agent": "Work.", "harness_tools": ["Bash"] }]);
            let folder = project(json!({}), steps, json!({ "agents": { "default": agent } }));
            let took = run(
                apart(folder.path()).args(["python3", "-B", model, &script, TROTH]),
                folder.path(),
            );
            assert_eq!(
                fs::read_to_string(folder.path().join("requests.jsonl")).unwrap().lines().count(),
                101
            );
            took
        };
        compare(
            7,
            (&format!("{harness}, governed"), || session("workspace")),
            ("ungoverned", || session("none")),
        );
    }
}

pub(crate) fn download() {
    const MIBS: usize = 2048;
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        let block = vec![0; 1 << 20];
        for mut client in server.incoming().flatten() {
            _ = client.read(&mut [0; 4096]);
            write!(client, "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n", MIBS << 20).unwrap();
            (0..MIBS).for_each(|_| client.write_all(&block).unwrap());
        }
    });
    let fetch = |sandbox, more: &[&str]| {
        let argv = [&["curl", "--fail", "--output", "/dev/null", &address], more].concat();
        let settings = json!({ "sandboxes": { "dev": { "network": [address] } } });
        let folder =
            project(json!({ "sandbox": sandbox }), json!([{ "id": "s", "run": argv }]), settings);
        run(&mut Command::new(TROTH), folder.path())
    };
    compare(
        7,
        ("2 GiB, direct", || fetch("none", &[])),
        ("through the proxy", || fetch("dev", &["--noproxy", "", "--proxytunnel"])),
    );
}
