//! Asking and answering at the command line.

use std::{io::Write, process::Stdio};

use crate::support::*;

#[test]
fn a_misspelt_variable_is_pointed_at() {
    let project = Project::with_flow(&REVIEW.replace("when: approved", "when: \"!aproved\""));
    assert_eq!(each(&project.run(1)["findings"], "rule"), ["unknown-name"]);
    project.troth(&["check"]).exits(1).says("flow.troth.yaml:19:19").says("^^^^^^^");
}

#[test]
fn a_wrong_request_exits_with_2_and_a_late_answer_with_1() {
    let project = Project::with_flow(REVIEW);
    project.troth(&["run", FLOW, "-i", "count=three"]).exits(2).says("`count` must be an integer");
    let run = project.run(3);
    assert_eq!(project.json(0, &["inbox"])["questions"], run["questions"]);
    project.troth(&["answer", question(&run), "again"]).exits(2).says("needs a note");
    project.json(3, &["answer", question(&run), "again", "--note", "shorter"]);
    project.troth(&["answer", question(&run), "ship"]).exits(1).says("is not open");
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
