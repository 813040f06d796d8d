//! Kills, interrupts, cancels and races.

use rustix::process::Signal;

use crate::support::*;

/// Its one command hangs until there is a file `go`.
fn hanging(step_keys: &str) -> (Project, Running) {
    let project = Project::with_flow(&format!(
        r#"
        workflow: flow
        outputs: [said]
        finally: tidy
        activities:
          main:
            writes: {{ said: string }}
            steps:
              - {{ id: before, run: [sh, -c, "echo x >> before"] }}
              - id: slow
                run: [sh, -c, "echo x >> effects; [ -e go ] || {{ sleep 600 & echo $! > pid; wait; }}; printf fine"]
                set: {{ said: "${{{{ result.stdout }}}}" }}
                {step_keys}
          tidy:
            steps: [{{ id: note, run: [tee, status], stdin: "${{{{ run.status }}}}" }}]
        "#
    ));
    let running = project.spawn(&["run", FLOW]);
    eventually("the step starts", || project.read("pid").ends_with('\n'));
    (project, running)
}

fn killed(step_keys: &str) -> Project {
    let (project, running) = hanging(step_keys);
    drop(running);
    eventually("the process group dies", || !is_alive(&project.read("pid")));
    project.write("go", "");
    project
}

#[test]
fn a_killed_step_is_in_doubt_and_is_not_run_twice() {
    let project = killed("");
    project.troth(&["runs"]).says("interrupted");
    let run = project.json(3, &["resume", "last"]);
    assert_eq!(
        (&run["questions"][0]["kind"], each(&run["questions"][0]["options"], "id")),
        (&json!("in_doubt"), vec!["retry", "fail", "done"])
    );
    project.troth(&["answer", question(&run), "done"]).exits(2).says("`said` is missing");
    let run = project.json(0, &["answer", question(&run), "done", "--set", "said=7"]);
    assert_eq!((&run["outputs"]["said"], project.read("effects").as_str()), (&json!("7"), "x\n"));
    project.assert_audit_passes(&run);
}

#[test]
fn simultaneous_resumes_rerun_an_idempotent_step_once() {
    let project = killed("idempotent: true");
    let racers: Vec<_> = (0..6).map(|_| project.spawn(&["resume", "last"])).collect();
    let codes: Vec<_> = racers.into_iter().map(|racer| racer.finish().code).collect();
    assert!(codes.contains(&0) && codes.iter().all(|code| [0, 3].contains(code)), "{codes:?}");
    assert_eq!([project.read("effects"), project.read("before")], ["x\nx\n", "x\n"]);
}

#[test]
fn an_interrupt_leaves_the_run_resumable() {
    let (project, running) = hanging("idempotent: true");
    running.signal(Signal::INT);
    running.finish().exits(3).says("troth resume");
    eventually("the step dies", || !is_alive(&project.read("pid")));
    assert_eq!(project.read("status"), "");
    project.write("go", "");
    assert_eq!(project.json(0, &["resume", "last"])["outputs"]["said"], "fine");
}

#[test]
fn a_cancel_reaches_a_run_in_another_process_or_in_none() {
    let (project, running) = hanging("");
    project.troth(&["cancel", "last"]);
    running.finish().exits(1).says("cancelled by ana");
    project.troth(&["cancel", "last"]).exits(1).says("already ended");

    let project = killed("");
    assert_eq!(project.json(0, &["cancel", "last"])["status"], "cancelled");
    assert_eq!(project.read("status"), "cancelled");
}

#[test]
fn eight_processes_share_a_new_ledger() {
    let project = Project::with_activity(
        "steps: [{ id: l, while: 'true', max: 30, on_max: continue, steps: [{ id: s, call: core.echo }] }]",
    );
    let racers: Vec<_> =
        (0..8).map(|_| project.spawn(&["run", FLOW, "--quiet", "--audit"])).collect();
    racers.into_iter().for_each(|racer| _ = racer.finish().exits(0));
    assert_eq!(each(&project.json(0, &["runs"])["runs"], "status"), ["completed"; 8]);
}

#[test]
fn a_full_disk_is_named_and_loses_nothing() {
    if !has_bubblewrap() {
        return;
    }
    let project = Project::with_activity(
        r#"
        steps:
          - { id: first, run: [sh, -c, "echo x >> effects"] }
          - { id: fill, run: [sh, -c, "[ -e go ] || cat /dev/zero > $TROTH_HOME/filler; true"], idempotent: true }
          - { id: last, run: [sh, -c, "echo y >> effects"] }
        "#,
    );
    std::fs::create_dir(&project.home).unwrap();
    let script = r#"$0 run flow.troth.yaml; echo "exit $?, effects $(cat effects)"; rm $TROTH_HOME/filler; touch go; $0 resume last --audit"#;
    let mut command = project.program("bwrap");
    command
        .args(["--dev-bind", "/", "/", "--size", "2097152", "--tmpfs"])
        .arg(&project.home)
        .args(["sh", "-c", script, TROTH]);
    Ran::from(command.output().unwrap())
        .exits(0)
        .says("ledger.db` failed: database or disk is full")
        .says("exit 2, effects x\n")
        .says("audit: pass");
    assert_eq!(project.read("effects"), "x\ny\n");
}
