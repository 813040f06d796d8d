//! Steps that wait for a time or a signal.

use troth_plan::RunId;

use crate::support::*;

#[track_caller]
fn signal(project: &Project, status: Status, run: &Value, name: &str, value: Value) -> Value {
    project.resume(status, &project.runtime().signal(&id(run).into(), name, value).unwrap())
}

#[test]
fn a_timer_holds_no_driver_and_none_of_the_run_s_duration() {
    let steps =
        "steps: [{ id: past, wait: { until: '2020-01-01T00:00:00Z' } }, { id: nap, wait: 3s }]";
    let project = Project::with_flow(&one_activity("limits: { duration: 2s }", steps));
    let run = project.run(Waiting);
    assert_eq!((&run["waiting_for"]["kind"], &run["questions"]), (&json!("timer"), &json!([])));
    project.assert_audit_passes(&outwait(&project, Completed, &run));
}

#[test]
fn time_in_a_queue_is_none_of_the_run_s_duration() {
    let project = Project::with_flow(&one_activity(
        "limits: { duration: 1s }",
        "steps: [{ id: s, call: core.echo }]",
    ));
    let runtime = project.runtime();
    let run = runtime.record(project.start(&runtime, json!({})).unwrap(), &()).unwrap();
    std::thread::sleep(std::time::Duration::from_millis(1100));
    project.resume(Completed, &run);
}

#[test]
fn signals_are_kept_until_a_step_takes_them_and_a_timeout_says_so() {
    let project = Project::with_flow(&one_activity("outputs: [got, late]", "
        writes: { got: { type: array, default: [] }, late: boolean }
        steps:
          - { id: first, wait: { signal: go } }
          - id: twice
            for_each: [1, 2]
            steps: [{ id: next, wait: { signal: ci, timeout: 1h }, set: { got: ['${{ result.value }}'] } }]
          - { id: never, wait: { signal: ci, timeout: 1ms }, set: { late: '${{ result.timed_out }}' } }
        "));
    let run = project.run(Waiting);
    assert_eq!(
        run["waiting_for"],
        json!({ "kind": "signal", "until": null, "reason": "the signal `go`", "signal": "go" })
    );
    signal(&project, Waiting, &run, "ci", json!("red"));
    signal(&project, Waiting, &run, "ci", json!({ "green": true }));
    let (runtime, id) = (project.runtime(), RunId::from(id(&run)));
    assert_has(
        runtime.signal(&id, "og", Value::Null).unwrap_err().to_string(),
        "waits for a signal `og`",
    );

    runtime.signal(&id, "go", Value::Null).unwrap();
    let run = outwait(&project, Completed, &run);
    assert_eq!(run["outputs"], json!({ "got": [{ "green": true }], "late": true }));
    assert_has(runtime.signal(&id, "go", Value::Null).unwrap_err().to_string(), "already ended");
    project.assert_audit_passes(&run);
}

#[test]
fn a_parent_shows_its_child_s_wait_and_passes_the_signal_down() {
    let steps = "
        steps:
          - { id: each, for_each: [a, b], concurrency: 2, steps: [{ id: s, call: inner, with: { name: '${{ item }}' } }] }
          - { id: own, when: 'false', wait: { signal: 'ci-${{ run.id }}' } }";
    let inner = "reads: [name]\nsteps: [{ id: w, wait: { signal: 'go-${{ name }}' } }]";
    let project = Project::with_activity(steps)
        .file("troth.yaml", "capabilities: { inner: { class: write, workflow: inner.troth.yaml } }")
        .file("inner.troth.yaml", &one_activity("inputs: { name: string }", inner));
    let run = project.run(Waiting);
    assert_has(
        project.runtime().signal(&id(&run).into(), "stop", Value::Null).unwrap_err().to_string(),
        "no step",
    );
    assert_eq!(
        signal(&project, Waiting, &run, "go-b", Value::Null)["waiting_for"]["signal"],
        "go-a"
    );
    signal(&project, Completed, &run, "go-a", Value::Null);
}

#[test]
fn an_element_that_waits_gives_up_its_slot_only_where_that_is_asked_for() {
    for (on_wait, begun) in [("hold", 1), ("continue", 3)] {
        let project = Project::with_activity(&format!(
            "
            steps:
              - id: each
                for_each: [a, b, c]
                concurrency: 1
                on_wait: {on_wait}
                steps:
                  - {{ id: begin, run: [sh, -c, 'echo >> begun'] }}
                  - {{ id: w, wait: {{ signal: 'ci-${{{{ item }}}}' }} }}
                  - {{ id: alone, run: [sh, -c, 'mkdir slot && sleep 0.1 && rmdir slot'] }}
            "
        ));
        let run = project.run(Waiting);
        assert_eq!(project.read("begun").lines().count(), begun);
        for name in ["ci-c", "ci-b"] {
            project.runtime().signal(&id(&run).into(), name, Value::Null).unwrap();
        }
        project.assert_audit_passes(&signal(&project, Completed, &run, "ci-a", Value::Null));
    }
}

#[test]
fn a_wrong_wait_is_found_before_the_run() {
    for (wait, fault) in [
        ("soon", "soon"),
        ("{ until: tomorrow }", "a time with its zone"),
        ("{ timeout: 1h }", "`until` or `signal`"),
        ("{ signal: a, until: '2020-01-01T00:00:00Z' }", "does not go with `signal`"),
    ] {
        let findings =
            Project::with_activity(&format!("steps: [{{ id: w, wait: {wait} }}]")).findings();
        assert_has(findings[0]["message"].clone(), fault);
    }
}
