//! Each kind of step, and what surrounds them.

use troth_machine::{Event, Record, Run};
use troth_runtime::Observer;

use crate::support::*;

#[test]
fn a_command_gets_each_value_as_one_argument() {
    let project = Project::with_flow(&one_activity(
        "inputs: { word: string }",
        r#"
        reads: [word]
        writes: { lines: array, code: integer, parsed: integer }
        steps:
          - id: show
            run: [sh, -c, 'printf "%s\n" "$1" "$2" "$3" "$E" "${PWD##*/}"; cat; exit 3', sh, "${{ word }}", 1.10, "${{ [1] }}"]
            env: { E: "${{ 1 + 1 }}" }
            cwd: sub
            stdin: fed
            ok: [3]
            set: { lines: "${{ result.lines }}", code: "${{ result.exit_code }}" }
          - { id: parse, run: [echo, '{"a": [7]}'], set: { parsed: "${{ result.json.a[0] }}" } }
        "#,
    ))
    .file("sub/keep", "");
    let run = project.run_with(Completed, json!({ "word": "a b; $(x) ${{ word }}" }));
    assert_eq!(
        run["variables"]["lines"],
        json!(["a b; $(x) ${{ word }}", "1.10", "[1]", "2", "sub", "fed"])
    );
    assert_eq!((&run["variables"]["code"], &run["variables"]["parsed"]), (&json!(3), &json!(7)));
}

#[test]
fn a_set_sees_the_old_values_and_a_loop_stops_at_its_max() {
    let keys = |on_max| {
        format!(
            r#"
            writes: {{ a: {{ type: integer, default: 0 }}, b: {{ type: integer, default: 1 }} }}
            steps:
              - id: fibonacci
                while: a < 1000
                max: 6
                on_max: {on_max}
                steps: [{{ id: next, set: {{ a: "${{{{ b }}}}", b: "${{{{ a + b }}}}" }} }}]
            "#
        )
    };
    assert_eq!(
        Project::with_activity(&keys("continue")).run(Completed)["variables"],
        json!({ "a": 8, "b": 13 })
    );
    assert_has(Project::with_activity(&keys("fail")).run(Failed)["error"].clone(), "`max` of 6");
}

#[test]
fn branches_run_at_once_see_the_entry_and_merge() {
    let project = Project::with_activity(
        r#"
        writes: { a: { type: string, default: old }, seen: string }
        steps:
          - id: both
            parallel:
              - - { id: write, set: { a: new } }
                - { id: meet, run: [sh, -c, "touch left; until [ -e right ]; do sleep .01; done"] }
              - - { id: wait, run: [sh, -c, "until [ -e left ]; do sleep .01; done; touch right"] }
                - { id: read, set: { seen: "${{ a }}" } }
        "#,
    );
    let run = project.run(Completed);
    assert_eq!(run["variables"], json!({ "a": "new", "seen": "old" }));
    project.assert_audit_passes(&run);
}

#[test]
fn concurrent_elements_are_collected_in_order() {
    let project = Project::with_activity(
        r#"
        writes: { own: string, all: array }
        steps:
          - id: each
            for_each: [0, 1, 2]
            as: n
            concurrency: 3
            steps:
              - id: last-first
                run: [sh, -c, '[ $0 = 2 ] || until [ -e $(($0 + 1)) ]; do sleep .01; done; touch $0; printf $0', "${{ n }}"]
                set: { own: "${{ result.stdout }}" }
            collect: { all: "${{ own }}" }
        "#,
    );
    assert_eq!(project.run(Completed)["variables"], json!({ "all": ["0", "1", "2"] }));
}

#[test]
fn after_a_failure_siblings_settle_and_no_more_start() {
    struct Herald<'a>(&'a Project);
    impl Observer for Herald<'_> {
        fn recorded(&self, _: &Run, record: &Record) {
            if matches!(record.event, Event::StepFailed { .. }) {
                self.0.write("failed", "");
            }
        }
    }
    let project = Project::with_activity(
        r#"
        steps:
          - id: each
            for_each: [0, 1, 2]
            concurrency: 2
            steps:
              - id: s
                run: [sh, -c, '[ $0 = 0 ] && exit 1; until [ -e failed ]; do sleep .05; done; echo $0 >> done', "${{ item }}"]
        "#,
    );
    let runtime = project.runtime();
    let started = project.start(&runtime, json!({})).unwrap();
    let run = runtime.drive(started, &Herald(&project)).unwrap();
    assert_has(project.expect(Failed, &run.id)["error"].clone(), "`main/s[0]` failed");
    assert_eq!(project.read("done"), "1\n");
}

#[test]
fn retries_then_on_error_then_finally() {
    let project = Project::with_flow(
        r#"
        workflow: flow
        start: work
        finally: tidy
        activities:
          work:
            writes: { why: string }
            steps:
              - id: flaky
                run: [sh, -c, "echo try >> tries; echo broken >&2; exit 4"]
                retry: { attempts: 3, backoff: 1ms }
                on_error: { set: { why: "${{ error.stderr.trim() }} ${{ error.exit_code }}" }, to: report }
              - { id: never, run: [touch, never] }
          report:
            reads: [why]
            next: [{ to: fail, message: "it was ${{ why }}" }]
          tidy:
            steps: [{ id: note, run: [tee, status], stdin: "${{ run.status }}" }]
        "#,
    );
    let run = project.run(Failed);
    assert_eq!(
        (&run["error"], &run["path"]),
        (&json!("it was broken 4"), &json!(["work", "report", "tidy"]))
    );
    assert_eq!([project.read("tries"), project.read("status")], ["try\ntry\ntry\n", "failed"]);
    assert!(!project.root.join("never").exists());
    project.assert_audit_passes(&run);
}

#[test]
fn a_timeout_kills_the_group_and_is_retried_only_when_idempotent() {
    for (is_idempotent, tries) in [(false, 1), (true, 2)] {
        let project = Project::with_activity(&format!(
            "steps: [{{ id: s, run: [sh, -c, 'sleep 600 & echo $! >> pids; wait'], timeout: 1s, retry: {{ attempts: 2 }}, idempotent: {is_idempotent} }}]"
        ));
        let run = project.run(Failed);
        assert_has(run["error"].clone(), "timed out after 1s");
        assert_eq!(project.events(id(&run), "call_started").len(), tries);
        eventually("the children die", || !project.read("pids").lines().any(is_alive));
    }
}

#[test]
fn a_background_child_does_not_hold_a_step_open() {
    let project =
        Project::with_activity("steps: [{ id: s, run: [sh, -c, 'sleep 600 & echo $! > pid'] }]");
    project.run(Completed);
    eventually("the child dies", || !is_alive(&project.read("pid")));
}

#[test]
fn limits_end_a_run_and_finally_still_runs() {
    for (limit, cause) in [
        ("steps: 5", "limit of 5 steps"),
        ("calls: { host.run: 2 }", "limits.calls"),
        ("duration: 300ms", "limits.duration"),
    ] {
        let project = Project::with_flow(&format!(
            r#"
            workflow: flow
            limits: {{ {limit} }}
            finally: tidy
            activities:
              main:
                steps: [{{ id: spin, while: "true", max: 9999, steps: [{{ id: s, run: [sleep, 0.05] }}] }}]
              tidy:
                steps: [{{ id: s, run: [touch, tidied] }}]
            "#
        ));
        let run = project.run(Failed);
        assert_has(run["error"].clone(), cause);
        assert!(project.root.join("tidied").exists());
        project.assert_audit_passes(&run);
    }
}

#[test]
fn an_included_activity_is_judged_in_the_workflow_that_runs_it() {
    let library = r#"
        workflow: library
        inputs: { name: string }
        outputs: [line]
        activities:
          greet: { reads: [name], writes: { line: string }, steps: [{ id: s, set: { line: "hi ${{ name }}" } }] }
        "#;
    let flow = |inputs| {
        one_activity(&format!("{inputs}\noutputs: [line]"), "include: lib/library.troth.yaml#greet")
    };
    let project = Project::with_flow(&flow("inputs: { name: { type: string, default: bo } }"))
        .file("lib/library.troth.yaml", library);
    assert_eq!(project.run(Completed)["outputs"]["line"], "hi bo");
    project.write(FLOW, &flow(""));
    let findings = &project.findings();
    let file = project.root.join("lib/library.troth.yaml");
    assert_eq!(
        [each(findings, "rule"), each(findings, "workflow"), each(findings, "file")],
        [["unwritten-read"], ["flow"], [file.to_str().unwrap()]]
    );
}

#[test]
fn a_worktree_is_kept_only_if_it_holds_changes() {
    let project = Project::with_flow(&one_activity(
        "workspace: worktree\ninputs: { program: string }",
        "reads: [program]\nsteps: [{ id: s, run: ['${{ program }}', new] }]",
    ));
    project.commit("first");
    assert_eq!(project.run_with(Completed, json!({ "program": "echo" }))["worktree"], Value::Null);
    assert_eq!(project.git(&["branch", "--list", "troth/*"]), "");
    let run = project.run_with(Completed, json!({ "program": "touch" }));
    assert!(
        std::path::Path::new(text(&run["worktree"])).join("new").exists()
            && !project.root.join("new").exists()
    );
}

#[test]
fn each_turn_of_nested_loops_has_an_idempotency_key_of_its_own() {
    let effect = "{ id: effect, run: [sh, -c, 'echo $TROTH_IDEMPOTENCY_KEY >> keys'] }";
    let project = Project::with_activity(&format!(
        "steps: [{{ id: outer, for_each: [1, 2], as: row, steps: [{{ id: inner, for_each: [1, 2], steps: [{effect}] }}] }}]"
    ));
    project.assert_audit_passes(&project.run(Completed));
    assert_eq!(project.read("keys").lines().collect::<std::collections::HashSet<_>>().len(), 4);
}
