//! What cannot be written, or has been taken away, is an error.

use std::fs::{self, File};

use crate::support::*;

const WAITS: &str = r#"
    steps:
      - { id: s, run: [sh, -c, "echo x >> effects; until [ -e go ]; do sleep 0.02; done"], idempotent: true }
      - { id: t, run: [touch, second] }
    "#;

#[test]
fn every_command_exits_2_on_a_full_disk_and_none_minds_a_closed_pipe() {
    let project = Project::with_activity("steps: [{ id: s, call: core.echo }]");
    project.run(0);
    let lines = [
        "export last",
        "show last",
        "log last --json",
        "runs",
        "inbox",
        "check",
        "check --format sarif",
        "graph flow.troth.yaml",
        "schema workflow",
        "completions bash",
        "key",
        "doctor",
        "audit last",
        "token create ana",
        "token list",
        "schedules",
        "call core.echo",
        "run flow.troth.yaml",
        "decision list",
        "--version",
        "--help",
    ];
    for line in lines {
        let command = || project.command(&line.split(' ').collect::<Vec<_>>());
        let full = File::create("/dev/full").unwrap();
        Ran::from(command().stdout(full).output().unwrap())
            .exits(2)
            .says("cannot write `standard output`");
        let (_, closed) = std::io::pipe().unwrap();
        Ran::from(command().stdout(closed).output().unwrap()).exits(0);
    }
    project.troth(&["export", "last", "--output", "/dev/full"]).exits(2);
    let mut server = project.command(&["serve", "--listen", "127.0.0.1:0"]);
    Ran::from(server.stdout(File::create("/dev/full").unwrap()).output().unwrap()).exits(2);
}

#[test]
fn a_server_on_a_full_disk_is_not_ready() {
    if !has_bubblewrap() || !has_program("curl") {
        return;
    }
    let project = Project::new();
    fs::create_dir(&project.home).unwrap();
    let script = r#"$0 serve --listen 127.0.0.1:7878 >/dev/null & ready() { curl -s --noproxy '*' -o /dev/null -w '%{http_code} ' 127.0.0.1:7878/ready; }
        until ready >/dev/null; do sleep 0.05; done; ready; cat /dev/zero > $TROTH_HOME/filler; ready; rm $TROTH_HOME/filler; ready; kill $!"#;
    let mut command = project.program("bwrap");
    command
        .args(["--dev-bind", "/", "/", "--unshare-net", "--size", "2097152", "--tmpfs"])
        .arg(&project.home);
    assert_eq!(
        Ran::from(command.args(["sh", "-c", script, TROTH]).output().unwrap()).stdout,
        "200 503 200 "
    );
}

#[test]
fn a_ledger_that_is_gone_from_beside_its_runs_is_not_begun_again() {
    let project = Project::with_activity("steps: [{ id: s, run: ['true'] }]");
    project.run(0);
    let ledger = project.home.join("ledger.db");
    fs::write(&ledger, "").unwrap();
    project.troth(&["runs"]).exits(2).says("is missing or empty");
    fs::remove_file(&ledger).unwrap();
    project.troth(&["run", FLOW]).exits(2).says("is missing or empty");
    fs::rename(project.home.join("runs"), project.home.join("old")).unwrap();
    project.run(0);
}

#[test]
fn a_run_stops_when_its_state_is_deleted_under_it() {
    let project = Project::with_activity(WAITS);
    let running = project.spawn(&["run", FLOW]);
    eventually("the step starts", || !project.read("effects").is_empty());
    fs::remove_dir_all(&project.home).unwrap();
    project.write("go", "");
    running.finish().exits(2);
    assert!(!project.root.join("second").exists() && !project.home.exists());
}

#[test]
fn deleting_the_lock_file_lets_no_second_driver_in() {
    let project = Project::with_activity(WAITS);
    let running = project.spawn(&["run", FLOW]);
    eventually("the step starts", || !project.read("effects").is_empty());
    fs::remove_file(project.home.join("ledger.lock")).unwrap();
    assert_eq!(project.json(3, &["resume", "last"])["interrupted"], false);
    project.write("go", "");
    running.finish().exits(0);
    assert_eq!(project.read("effects"), "x\n");
}
