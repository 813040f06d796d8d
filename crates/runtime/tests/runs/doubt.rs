//! Interrupts and cancels, and steps that may or may not have taken effect.

use troth_machine::Refusal;

use crate::support::*;

/// Its one command hangs until there is a file `go`.
fn hanging() -> (Project, Driving) {
    let project = Project::with_flow(
        r#"
        workflow: flow
        outputs: [said]
        finally: tidy
        activities:
          main:
            writes: { said: string }
            steps:
              - { id: before, run: [sh, -c, "echo x >> before"] }
              - id: slow
                run: [sh, -c, "echo x >> effects; [ -e go ] || { sleep 600 & echo $! > pid; wait; }; printf fine"]
                set: { said: "${{ result.stdout }}" }
          tidy:
            steps: [{ id: note, run: [tee, status], stdin: "${{ run.status }}" }]
        "#,
    );
    let driving = project.spawn();
    eventually("the step starts", || project.read("pid").ends_with('\n'));
    (project, driving)
}

fn parent_that_retries(child_step: &str) -> Project {
    Project::with_activity("steps: [{ id: s, call: inner, retry: { attempts: 3, backoff: 1ms } }]")
        .file("troth.yaml", "capabilities: { inner: { class: write, workflow: inner.troth.yaml } }")
        .file("inner.troth.yaml", &one_activity("", &format!("steps: [{child_step}]")))
}

#[test]
fn a_person_may_retry_or_fail_a_step_in_doubt() {
    for (option, status, effects) in [("retry", Completed, "x\nx\n"), ("fail", Failed, "x\n")] {
        let (project, driving) = hanging();
        let run = project.resume(Waiting, &driving.interrupt());
        project.write("go", "");
        project.assert_audit_passes(&project.answer(status, &run, option));
        assert_eq!([project.read("effects"), project.read("before")], [effects, "x\n"]);
    }
}

#[test]
fn a_live_step_is_never_declared_in_doubt() {
    let (project, driving) = hanging();
    let run = project.resume(Status::Running, &driving.id);
    assert_eq!((&run["interrupted"], &run["questions"]), (&json!(false), &json!([])));
}

#[test]
fn a_cancel_stops_the_step_and_runs_finally() {
    let (project, driving) = hanging();
    let cancel = |run: &_| project.runtime().cancel(run, false);
    let run = cancel(&driving.id).unwrap();
    let report = project.expect(Cancelled, &driving.finish());
    assert_has(report["error"].clone(), "cancelled by ana");
    eventually("the step dies", || !is_alive(&project.read("pid")));
    assert_eq!(project.read("status"), "cancelled");
    assert!(matches!(refusal(cancel(&run)), Refusal::Finished(Cancelled)));
    project.assert_audit_passes(&report);
}

#[test]
fn a_parent_does_not_retry_a_child_whose_effect_is_in_doubt() {
    let step = "{ id: s, run: [sh, -c, 'echo x >> effects; kill -9 $$'], on_error: { to: fail } }";
    let project = parent_that_retries(step);
    assert_has(project.run(Failed)["error"].clone(), "so it is not retried");
    assert_eq!(project.read("effects"), "x\n");
}

#[test]
fn a_child_that_a_person_marks_as_failed_may_still_have_taken_effect() {
    let project = parent_that_retries("{ id: s, run: [sh, -c, 'echo x >> effects; sleep 600'] }");
    let driving = project.spawn();
    eventually("the step starts", || !project.read("effects").is_empty());
    let waiting = project.resume(Waiting, &driving.interrupt());
    let failed = project.answer(Failed, &waiting, "fail");
    assert_has(failed["error"].clone(), "so it is not retried");
    assert_eq!(project.read("effects"), "x\n");
}
