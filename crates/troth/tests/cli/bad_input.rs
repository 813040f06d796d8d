//! What cannot be opened or run names its cause, and nothing exhausts the process.

use crate::support::*;

#[test]
fn what_cannot_be_opened_exits_2_with_json() {
    let project = Project::with_flow(&"#".repeat((4 << 20) + 1));
    std::fs::write(project.root.join("latin.troth.yaml"), b"workflow: caf\xe9").unwrap();
    for (args, cause) in [
        (&["check", FLOW][..], "limit of 4 MiB"),
        (&["check", "latin.troth.yaml"], "save it as UTF-8"),
        (&["run", "missing.troth.yaml"], "cannot read `missing.troth.yaml`"),
        (&["show", "nothing"], "there is no run `nothing`"),
        (&["answer", "nothing-q1", "yes"], "there is no question"),
        (&["frobnicate"], "unrecognized subcommand"),
    ] {
        assert_has(project.json(2, args)["error"].clone(), cause);
    }
    std::fs::write(
        project.home.join("ledger.db"),
        "not a database, and long enough for SQLite to say so".repeat(20),
    )
    .unwrap();
    project.troth(&["runs"]).exits(2).says("ledger.db` failed: file is not a database");
}

#[test]
fn faults_at_run_time_name_the_step_and_the_cause() {
    for (step, cause) in [
        ("run: [no-such-program]", "cannot run `no-such-program`: there is no such program"),
        ("run: [ls -l]", "give each argument as an item of its own"),
        ("run: [sleep, 9], timeout: 10ms, retry: { attempts: 2 }", "so it is not retried"),
        ("run: [ls], cwd: nowhere", "nowhere` does not exist"),
        ("run: [echo, text], set: { x: '${{ result.json }}' }", "the output is not JSON"),
        ("run: [echo, '7'], set: { x: '${{ result.json }}' }", "`x` must be a string, not 7"),
        (
            "run: [head, -c, 4194305, /dev/zero], set: { x: '${{ result.stdout }}' }",
            "cut off at the limit of 4 MiB",
        ),
        ("assert: 1 / (size(x) - size(x)) > 0", "division by zero (flow.troth.yaml:6:"),
        ("assert: x == 'b', message: 'x is ${{ x }}'", "x is a"),
        (
            "while: 'true', max: 99, steps: [{ id: t, set: { x: '${{ x + x }}' } }]",
            "limit of 4 MiB for a value",
        ),
    ] {
        let project = Project::with_activity(&format!(
            "writes: {{ x: {{ type: string, default: a }} }}\nsteps: [{{ id: s, {step} }}]"
        ));
        let error = project.run(1)["error"].clone();
        assert_has(error.clone(), "step `main/");
        assert_has(error, cause);
    }
    let project = Project::with_activity(
        "writes: { x: array }\nsteps: [{ id: a, run: [seq, 10001], set: { x: '${{ result.lines }}' } }, { id: b, for_each: x }]",
    );
    assert_has(project.run(1)["error"].clone(), "limit of 10000");
}

#[test]
fn what_would_exhaust_the_stack_or_the_memory_is_refused_or_bounded() {
    let project = Project::with_activity("steps: [{ id: s, call: core.echo }]")
        .file("troth.yaml", "policy: p.cedar");
    for (depth, operators, code) in [(3000, 0, 1), (0, 30_000, 1), (62, 250, 0)] {
        let condition = format!(
            "{}true{}{}",
            "(".repeat(depth),
            " || true".repeat(operators),
            ")".repeat(depth)
        );
        project.write(
            "p.cedar",
            &format!("permit (principal, action, resource) when {{ {condition} }};"),
        );
        project.troth(&["check"]).exits(code);
    }
    let served = project.site(&[]).get("/workflows");
    assert_eq!(served["workflows"][0]["error"], Value::Null);

    let steps: String =
        (0..20).map(|n| format!("\n  - {{ id: s{n}, agent: {{ file: p.md }} }}")).collect();
    Project::with_activity(&format!("steps:{steps}"))
        .file("p.md", &"x".repeat(4_000_000))
        .troth(&["check"])
        .exits(1)
        .says("limit of 64 MiB");

    let list =
        |each: &dyn Fn(u32) -> String, between| (0..40).map(each).collect::<Vec<_>>().join(between);
    let inputs =
        format!("inputs: {{ {} }}", list(&|n| format!("a{n}: boolean, b{n}: boolean"), ", "));
    let [reads, any, pairs] = [
        list(&|n| format!("a{n}, b{n}"), ", "),
        list(&|n| format!("a{n}"), " || "),
        list(&|n| format!("a{n} && b{n}"), " || "),
    ];
    Project::with_flow(&one_activity(
        &inputs,
        &format!("reads: [{reads}]\nsteps: [{{ id: s, when: {any}, assert: {pairs} }}]"),
    ))
    .troth(&["check"])
    .exits(0);
}
