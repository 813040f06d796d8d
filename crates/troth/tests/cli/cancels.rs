//! A person gets through to a run, and its clean-up finishes.

use crate::support::*;

const HOLD: &str =
    "[sh, -c, 'touch began; until [ -e go ]; do sleep 0.02; done; echo x >> cleaned']";

fn with_finally(name: &str, work: &str, clean: &str) -> String {
    format!(
        "workflow: {name}\nfinally: tidy\nactivities:\n  main: {{ steps: [{work}] }}\n  tidy: {{ steps: [{clean}] }}\n"
    )
}

fn family(child_s_clean_up: &str) -> Project {
    let ask = "{ id: q, ask: Go on?, options: [go] }";
    Project::with_flow(&with_finally(
        "flow",
        "{ id: s, call: inner }",
        "{ id: c, run: [sh, -c, 'echo parent >> cleaned'] }",
    ))
    .file("troth.yaml", "capabilities: { inner: { class: write, workflow: inner.troth.yaml } }")
    .file("inner.troth.yaml", &with_finally("inner", ask, child_s_clean_up))
}

#[test]
fn a_run_that_never_pauses_takes_an_answer_and_a_cancel() {
    let project = Project::with_flow(&one_activity(
        "limits: { steps: 1000000000 }",
        r#"
        steps:
          - id: both
            parallel:
              - [{ id: q, ask: Go on?, options: [go] }, { id: answered, run: [touch, answered] }]
              - [{ id: spin, while: "true", max: 1000000000, steps: [{ id: s, call: core.echo }] }]
        "#,
    ));
    let running = project.spawn(&["run", FLOW, "--quiet"]);
    let open = || project.json(0, &["inbox"]);
    eventually("it asks", || !items(&open()["questions"]).is_empty());
    let asked = open();
    project.troth(&["answer", question(&asked), "stop"]).exits(2).says("has no option `stop`");
    project.troth(&["answer", question(&asked), "go"]).exits(3);
    eventually("the answer is acted on", || project.root.join("answered").exists());
    assert_eq!(project.json(0, &["cancel", "last"])["status"], "cancelled");
    running.finish().exits(1);
    assert_eq!(project.events("last", "run_ending")[0]["source"], "person");
    let letters = "SELECT count(*) FROM documents";
    assert_eq!(project.database().query_row(letters, [], |row| row.get(0)), Ok(0));
}

#[test]
fn no_cancel_cuts_finally_short_unless_it_is_forced() {
    for (work, force, cleaned) in
        [("sleep, '600'", false, "x\n"), ("'true'", false, "x\n"), ("sleep, '600'", true, "")]
    {
        let clean = format!("{{ id: c, run: {HOLD} }}");
        let project = Project::with_flow(&with_finally(
            "flow",
            &format!("{{ id: w, run: [{work}] }}"),
            &clean,
        ));
        let site = project.site(&[]);
        let run = site.api(201, "POST /runs", json!({ "workflow": "flow" }));
        let cancel = |body| site.api(200, &format!("POST /runs/{}/cancel", id(&run)), body);
        if work != "'true'" {
            eventually("it works", || !project.events("last", "call_started").is_empty());
            cancel(Value::Null);
        }
        eventually("`finally` begins", || project.root.join("began").exists());
        assert_eq!(cancel(Value::Null)["in_finally"], true);
        cancel(json!({ "force": force }));
        if !force {
            project.write("go", "");
        }
        project.assert_audit_passes(&site.once(&run, "cancelled"));
        assert_eq!(project.read("cleaned"), cleaned, "{work} {force}");
    }
}

#[test]
fn a_parent_is_not_cancelled_until_its_children_have_ended() {
    let project = family(&format!("{{ id: c, run: {HOLD}, idempotent: true }}"));
    project.run(3);
    let cancel = project.spawn(&["cancel", "last"]);
    eventually("the child's `finally` begins", || project.root.join("began").exists());
    drop(cancel);
    assert_eq!(project.json(0, &["show", "last"])["status"], "running");
    project.write("go", "");
    let run = project.json(1, &["resume", "last"]);
    assert_eq!(each(&project.json(0, &["runs", "--all"])["runs"], "status"), ["cancelled"; 2]);
    assert!(project.read("cleaned").ends_with("x\nparent\n"));
    project.assert_audit_passes(&run);
}

#[test]
fn a_child_s_finally_may_wait_for_a_person_or_be_forced() {
    for (is_forced, cleaned) in [(false, "parent\n"), (true, "")] {
        let project = family("{ id: c, ask: Keep it?, options: [keep] }");
        project.run(3);
        let waiting = project.json(3, &["cancel", "last"]);
        assert_eq!(
            (&waiting["status"], &waiting["questions"][0]["text"]),
            (&json!("waiting"), &json!("Keep it?"))
        );
        let run = match is_forced {
            true => project.json(0, &["cancel", "last", "--force"]),
            false => project.json(1, &["answer", question(&waiting), "keep"]),
        };
        assert_eq!(each(&project.json(0, &["runs", "--all"])["runs"], "status"), ["cancelled"; 2]);
        assert_eq!(project.read("cleaned"), cleaned);
        project.assert_audit_passes(&run);
    }
}

#[test]
fn a_notice_that_a_crash_cut_off_is_sent_by_whoever_comes_next() {
    for (step, by_server) in [("ask: Go on?, options: [go]", false), ("assert: 'false'", true)] {
        let project = Project::with_activity(&format!("steps: [{{ id: s, {step} }}]"))
            .file("troth.yaml", &format!("notify: {{ on: [waiting, failed], command: {HOLD} }}"));
        let running = project.spawn(&["run", FLOW]);
        eventually("the command begins", || project.root.join("began").exists());
        drop(running);
        std::fs::remove_file(project.root.join("began")).unwrap();
        let next = project.spawn(if by_server {
            &["serve", "--listen", "127.0.0.1:0"]
        } else {
            &["resume", "last"]
        });
        eventually("it begins again", || project.root.join("began").exists());
        project.write("go", "");
        let owed = || {
            project
                .database()
                .query_row("SELECT count(*) FROM documents", [], |row| row.get::<_, u32>(0))
        };
        eventually("it is sent", || owed() == Ok(0));
        drop(next);
        project.troth(&["resume", "last"]);
        assert_eq!(project.read("cleaned"), "x\n");
    }
}
