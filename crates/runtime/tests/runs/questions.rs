//! Asking, answering, and what happens in between.

use std::{sync::Barrier, thread};

use troth_machine::Refusal;
use troth_runtime::Reply;

use crate::support::*;

#[track_caller]
fn assert_invalid(refusal: Refusal, cause: &str) {
    assert!(matches!(&refusal, Refusal::Invalid(text) if text.contains(cause)), "{refusal:?}");
}

#[test]
fn a_misspelt_variable_is_refused_and_cannot_skip_an_approval() {
    let project = Project::with_flow(&REVIEW.replace("when: approved", "when: \"!aproved\""));
    let findings = &project.findings();
    assert_eq!(
        (each(findings, "rule"), each(findings, "help")),
        (vec!["unknown-name"], vec!["did you mean `approved`?"])
    );
    assert_eq!(
        [&findings[0]["line"], &findings[0]["column"], &findings[0]["end_column"]],
        [19, 19, 26]
    );
    assert_eq!((project.read("drafts").as_str(), project.has_runs()), ("", false));
}

#[test]
fn wrong_inputs_and_options_are_refused_and_change_nothing() {
    let project = Project::with_flow(REVIEW);
    let runtime = project.runtime();
    let start = |inputs| refusal(project.start(&runtime, inputs));
    assert_invalid(start(json!({ "count": "three" })), "`count` must be an integer");
    assert_invalid(start(json!({ "cuont": 3 })), "did you mean `count`?");
    assert!(!project.has_runs());

    let run = project.run(Waiting);
    let head = || runtime.ledger.entry(&id(&run).into()).unwrap().head;
    let before = head();
    let answer = |reply| refusal(runtime.answer(&reply));
    assert_invalid(answer(reply(&run, "maybe")), "choose from `ship`, `again`");
    assert_invalid(answer(reply(&run, "again")), "needs a note");
    let set = vec![("approved".into(), "false".into())];
    assert!(matches!(answer(Reply { set, ..reply(&run, "ship") }), Refusal::Invalid(_)));
    assert_eq!(head(), before);
}

#[test]
fn resuming_repeats_nothing_and_a_question_reached_again_is_asked_again() {
    let project = Project::with_flow(REVIEW);
    let first = project.run(Waiting);
    assert_eq!(project.inbox(), first["questions"]);
    assert_eq!(project.resume(Waiting, &id(&first).into())["questions"], first["questions"]);
    assert_eq!(project.read("drafts"), "1\n");

    let second = project.send(Waiting, &Reply { note: "shorter".into(), ..reply(&first, "again") });
    assert_ne!(question(&first), question(&second));
    let late = refusal(project.runtime().answer(&reply(&first, "ship")));
    assert_has(late.to_string(), "is not open");
    let done = project.answer(Completed, &second, "ship");
    assert_eq!([project.read("drafts"), project.read("published")], ["1\n1\n", "once\n"]);
    assert_eq!((&done["outputs"], &project.inbox()), (&json!({ "approved": true }), &json!([])));
    project.assert_audit_passes(&done);
}

#[test]
fn simultaneous_answers_cause_one_effect() {
    let project = Project::with_flow(REVIEW);
    let run = project.run(Waiting);
    let line = Barrier::new(6);
    let race = || {
        let runtime = project.runtime();
        line.wait();
        runtime.answer(&reply(&run, "ship")).and_then(|run| runtime.resume(&run, &()))
    };
    let results = thread::scope(|scope| {
        [(); 6].map(|()| scope.spawn(race)).map(|racer| racer.join().unwrap())
    });
    let (won, lost): (Vec<_>, Vec<_>) = results.into_iter().partition(Result::is_ok);
    assert_eq!(won.into_iter().map(|run| run.unwrap().status()).collect::<Vec<_>>(), [Completed]);
    for late in lost.into_iter().map(refusal) {
        assert!(matches!(late, Refusal::NotOpen(_) | Refusal::Finished(_)), "{late:?}");
    }
    assert_eq!(project.read("published"), "once\n");
}

#[test]
fn a_waiting_run_finishes_on_its_own_definition() {
    let project = Project::with_flow(REVIEW);
    let (edited, deleted) = (project.run(Waiting), project.run(Waiting));
    project.write(FLOW, &REVIEW.replace("once", "changed"));
    project.answer(Completed, &edited, "ship");
    std::fs::remove_file(project.root.join(FLOW)).unwrap();
    project.assert_audit_passes(&project.answer(Completed, &deleted, "ship"));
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
    let run = project.run(Waiting);
    let go = Reply { question: id(&run).into(), ..reply(&run, "go") };
    assert_has(refusal(project.runtime().answer(&go)).to_string(), "needs one of the roles `lead`");
    project.write("troth.yaml", "roles: { ana: [lead] }");
    assert_eq!(project.send(Completed, &go)["variables"]["by"], "ana");

    project.write(FLOW, &one_activity("", &ask("default: go, after: 300ms")));
    let (run, runtime) = (project.spawn().finish(), project.runtime());
    eventually("the deadline passes", || runtime.resume(&run, &()).unwrap().status() == Completed);
    assert_eq!(project.expect(Completed, &run)["variables"]["by"], "deadline");
}

#[test]
fn notify_hears_once_of_a_waiting_run() {
    let project = Project::with_flow(REVIEW)
        .file("troth.yaml", "notify: { on: [waiting], command: [sh, -c, 'cat >> heard'] }");
    let run = project.run(Waiting);
    project.resume(Waiting, &id(&run).into());
    project.answer(Completed, &run, "ship");
    let heard: Value = serde_json::from_str(&project.read("heard")).unwrap();
    assert_eq!(heard["questions"], run["questions"]);
}
