//! A step's processes, as only the real binary shows them.

use crate::support::*;

#[test]
fn after_a_kill_the_next_attempt_waits_for_the_last_process_of_the_first() {
    let script = "echo start >> marks; [ -e again ] && exit; trap 'sleep 1; echo end >> marks; exit' TERM; touch again; while :; do sleep 0.05; done";
    let project = Project::with_activity(
        "steps: [{ id: s, run: [setsid, -w, timeout, '600', sh, work.sh], idempotent: true }]",
    )
    .file("work.sh", &format!("exec 2>&-; {}", script.replace("trap '", "trap 'trap \"\" TERM; ")));
    let running = project.spawn(&["run", FLOW]);
    eventually("the step starts", || project.root.join("again").exists());
    drop(running);
    project.json(0, &["resume", "last"]);
    assert_eq!(project.read("marks"), "start\nend\nstart\n");
}

#[test]
fn git_drops_its_lock_when_its_step_is_stopped() {
    let project = Project::with_activity("steps: [{ id: s, run: [git, commit, -am, work] }]")
        .file("note", "one");
    project.commit("first");
    project.write("note", "two");
    project.write(".git/hooks/pre-commit", "#!/bin/sh\ntouch began\nexec sleep 600\n");
    project.program("chmod").args(["+x", ".git/hooks/pre-commit"]).output().unwrap();
    let _running = project.spawn(&["run", FLOW]);
    eventually("the hook starts", || project.root.join("began").exists());
    assert!(project.root.join(".git/index.lock").exists());
    project.json(0, &["cancel", "last"]);
    assert!(!project.root.join(".git/index.lock").exists());
}

#[test]
fn in_a_worktree_no_step_or_child_run_inherits_the_repository_of_a_hook() {
    let commit = "{ id: c, run: [git, commit, --allow-empty, -m, work] }";
    let project = Project::with_flow(&one_activity(
        "workspace: worktree",
        &format!("steps: [{commit}, {{ id: s, call: inner }}]"),
    ))
    .file("troth.yaml", "capabilities: { inner: { class: write, workflow: inner.troth.yaml } }")
    .file("inner.troth.yaml", &one_activity("", &format!("steps: [{commit}]")));
    let first = project.commit("first");
    let mut command = project.command(&["run", FLOW, "--json"]);
    command.env("GIT_DIR", project.root.join(".git")).env("GIT_INDEX_FILE", ".git/index");
    let run = Ran::from(command.output().unwrap()).exits(0).json();
    assert_eq!(project.git(&["rev-parse", "HEAD"]), first);
    assert_eq!(project.git(&["rev-list", "--count", &format!("troth/{}", id(&run))]), "3");
}

#[test]
fn a_step_that_prompts_on_the_terminal_fails_and_freezes_nothing() {
    if !has_program("script") {
        return;
    }
    let project =
        Project::with_activity("steps: [{ id: s, run: [sh, -c, 'read word < /dev/tty'] }]");
    let mut terminal = project.program("script");
    terminal.args([
        "--quiet",
        "--return",
        "--command",
        &format!("'{TROTH}' run {FLOW}"),
        "/dev/null",
    ]);
    Ran::from(terminal.output().unwrap()).exits(1).says("No such device");
}
