//! Asking, answering, and what happens in between.

use std::{io::Write, process::Stdio};

use crate::support::*;

const REVIEW: &str = r#"
    workflow: flow
    inputs: { count: { type: integer, default: 1 } }
    outputs: [approved]
    start: draft
    activities:
      draft:
        reads: [count]
        steps: [{ id: work, run: [sh, -c, "echo ${{ count }} >> drafts"] }]
        next: review
      review:
        writes: { approved: boolean }
        steps:
          - id: confirm
            ask: Ship it?
            options:
              - { id: ship, label: Ship, set: { approved: true } }
              - { id: again, label: Redo, note: required, set: { approved: false } }
        next:
          - { when: approved, to: publish }
          - { to: draft }
      publish:
        steps: [{ id: work, run: [sh, -c, "echo once >> published"] }]
    "#;

#[test]
fn a_misspelt_variable_is_refused_and_cannot_skip_an_approval() {
    let project = Project::with_flow(&REVIEW.replace("when: approved", "when: \"!aproved\""));
    let findings = &project.run(1)["findings"];
    assert_eq!(
        (each(findings, "rule"), each(findings, "help")),
        (vec!["unknown-name"], vec!["did you mean `approved`?"])
    );
    project.troth(&["check"]).exits(1).says("flow.troth.yaml:19:19").says("^^^^^^^");
    assert_eq!(
        (project.read("drafts").as_str(), &project.json(0, &["runs"])["runs"]),
        ("", &json!([]))
    );
}

#[test]
fn wrong_inputs_and_options_are_refused_and_change_nothing() {
    let project = Project::with_flow(REVIEW);
    project.troth(&["run", FLOW, "-i", "count=three"]).exits(2).says("`count` must be an integer");
    project.troth(&["run", FLOW, "-i", "cuont=3"]).exits(2).says("did you mean `count`?");
    assert_eq!(project.json(0, &["runs"])["runs"], json!([]));

    let run = project.run(3);
    let log = project.json(0, &["log", id(&run)]);
    project
        .troth(&["answer", question(&run), "maybe"])
        .exits(2)
        .says("choose from `ship`, `again`");
    project.troth(&["answer", question(&run), "again"]).exits(2).says("needs a note");
    project.troth(&["answer", question(&run), "ship", "--set", "approved=false"]).exits(2);
    assert_eq!(project.json(0, &["log", id(&run)]), log);
}

#[test]
fn resuming_repeats_nothing_and_a_question_reached_again_is_asked_again() {
    let project = Project::with_flow(REVIEW);
    let first = project.run(3);
    assert_eq!(project.json(0, &["inbox"])["questions"], first["questions"]);
    assert_eq!(project.json(3, &["resume", id(&first)])["questions"], first["questions"]);
    assert_eq!(project.read("drafts"), "1\n");

    let second = project.json(3, &["answer", question(&first), "again", "--note", "shorter"]);
    assert_ne!(question(&first), question(&second));
    project.troth(&["answer", question(&first), "ship"]).exits(1).says("is not open");
    let done = project.json(0, &["answer", question(&second), "ship"]);
    assert_eq!([project.read("drafts"), project.read("published")], ["1\n1\n", "once\n"]);
    assert_eq!(
        (&done["outputs"], &project.json(0, &["inbox"])["questions"]),
        (&json!({ "approved": true }), &json!([]))
    );
    project.assert_audit_passes(&done);
}

#[test]
fn simultaneous_answers_cause_one_effect() {
    let project = Project::with_flow(REVIEW);
    let run = project.run(3);
    let racers: Vec<_> =
        (0..6).map(|_| project.spawn(&["answer", question(&run), "ship"])).collect();
    let mut codes: Vec<_> = racers.into_iter().map(|racer| racer.finish().code).collect();
    codes.sort();
    assert_eq!((codes, project.read("published").as_str()), (vec![0, 1, 1, 1, 1, 1], "once\n"));
}

#[test]
fn a_waiting_run_finishes_on_its_own_definition() {
    let project = Project::with_flow(REVIEW);
    let (edited, deleted) = (project.run(3), project.run(3));
    project.write(FLOW, &REVIEW.replace("once", "changed"));
    project.json(0, &["answer", question(&edited), "ship"]);
    std::fs::remove_file(project.root.join(FLOW)).unwrap();
    project.assert_audit_passes(&project.json(0, &["answer", question(&deleted), "ship"]));
    assert_eq!(project.read("published"), "once\nonce\n");
}

#[test]
fn roles_are_live_and_a_deadline_takes_the_default() {
    let ask = |keys| {
        format!(
            "writes: {{ by: string }}\nsteps: [{{ id: q, ask: Go?, options: [go], {keys}, set: {{ by: '${{{{ result.by }}}}' }} }}]"
        )
    };
    let project =
        Project::with_activity(&ask("roles: [lead]")).file("troth.yaml", "roles: { bo: [lead] }");
    let run = project.run(3);
    project.troth(&["answer", id(&run), "go"]).exits(1).says("needs one of the roles `lead`");
    project.write("troth.yaml", "roles: { ana: [lead] }");
    assert_eq!(project.json(0, &["answer", id(&run), "go"])["variables"]["by"], "ana");

    project.write(FLOW, &one_activity("", &ask("default: go, after: 300ms")));
    project.troth(&["run", FLOW]);
    eventually("the deadline passes", || project.troth(&["resume", "last"]).code == 0);
    assert_eq!(project.json(0, &["show", "last"])["variables"]["by"], "deadline");
}

#[test]
fn notify_hears_once_of_a_waiting_run() {
    let project = Project::with_flow(REVIEW)
        .file("troth.yaml", "notify: { on: [waiting], command: [sh, -c, 'cat >> heard'] }");
    let run = project.run(3);
    project.json(3, &["resume", id(&run)]);
    project.json(0, &["answer", question(&run), "ship"]);
    let heard: Value = serde_json::from_str(&project.read("heard")).unwrap();
    assert_eq!(heard["questions"], run["questions"]);
}

#[test]
fn at_a_terminal_the_question_is_asked_in_place() {
    let project = Project::with_flow(REVIEW);
    let on_terminal =
        "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))";
    let mut child = project
        .program("python3")
        .args(["-c", on_terminal, TROTH, "run", FLOW])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let mut keyboard = child.stdin.take().unwrap();
    keyboard.write_all(b"what\n2\nshorter\nship\n").unwrap();
    Running(Some(child))
        .finish()
        .exits(0)
        .says("Ship it?")
        .says("Type an option's name")
        .says("✓ publish/work");
    assert_eq!(project.events("last", "question_answered")[0]["note"], "shorter");
}
