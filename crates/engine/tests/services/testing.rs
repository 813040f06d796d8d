//! A workflow's own test cases, with every effect scripted.

use troth_engine::{Result, testing, testing::Results};

use crate::support::*;

fn test(project: &Project) -> Result<Results> {
    testing::test(std::slice::from_ref(&project.root))
}

/// The first YAML block of a page of the docs.
fn example(page: &str) -> String {
    let page = std::fs::read_to_string(repository().join("docs").join(page)).unwrap();
    page.split("```").find_map(|block| block.strip_prefix("yaml\n")).unwrap().to_owned()
}

#[test]
fn the_examples_pass_their_own_tests_and_leave_nothing_unreached() {
    let results = json!(testing::test(&[repository().join("examples")]).unwrap());
    assert_eq!(results["failed"], 0, "{results:#}");
    assert_eq!(
        each(&results["unreached"], "workflow"),
        ["backlog", "fix", "fix-issue", "nightly-upgrade", "triage"]
    );
    for unreached in items(&results["unreached"]) {
        assert_eq!(
            [&unreached["activities"], &unreached["routes"], &unreached["options"]],
            [&json!([]); 3]
        );
    }
}

#[test]
fn what_a_case_misses_or_gets_wrong_is_reported() {
    let case = example("testing.md");
    let project = Project::new()
        .file("upgrade.troth.yaml", &example("workflows.md"))
        .file("a.test.yaml", &case);
    let results = json!(test(&project).unwrap());
    assert_eq!(results["failed"], 0, "{results:#}");
    let unreached = &results["unreached"][0];
    assert_eq!(
        [&unreached["activities"], &unreached["options"]],
        [&json!(["upgrade"]), &json!(["review/confirm: go"])]
    );
    assert_eq!(unreached["routes"], json!(["survey → upgrade", "review → upgrade when approved"]));

    for (from, to, problem) in [
        ("upgraded: false", "upgraded: true", "the output `upgraded` is false, and not true"),
        ("confirm: stop", "confirm: go", "`stubs` has nothing for `upgrade/update`"),
        ("confirm: stop", "confirm: later", "no option `later`"),
    ] {
        project.write("a.test.yaml", &case.replace(from, to));
        let results = test(&project).unwrap();
        assert_eq!(results.failed, 1);
        assert_has(results.cases[0].problems.join("\n"), problem);
    }
    project.write("a.test.yaml", &case.replace("survey/find-uses", "survey/find-use"));
    assert_has(findings(test(&project).unwrap_err()), "did you mean `survey/find-uses`?");
}

#[test]
fn a_case_skips_backoffs_and_deadlines() {
    let steps = "steps: [{ id: a, run: [touch, x], retry: { attempts: 2, backoff: 1h } }, { id: b, ask: Go?, options: [go], default: go, after: 2d }]";
    let case = "workflow: flow.troth.yaml\ncases: [{ name: n, stubs: { main/a: [{ exit_code: 1 }, {}] } }]";
    let project = Project::with_activity(steps).file("troth.yaml", "{}").file("a.test.yaml", case);
    let results = test(&project).unwrap();
    assert_eq!((results.passed, results.failed), (1, 0), "{results:#?}");
    assert!(!project.root.join("x").exists());
}

#[test]
fn a_case_scripts_a_signal_a_timeout_and_trouble() {
    let flow = one_activity("outputs: [seen]\nlimits: { wait: 6h }", "
        writes: { seen: array }
        steps:
          - { id: fix, agent: Fix it. }
          - { id: nap, wait: 2d }
          - { id: ci, wait: { signal: done, timeout: 2h }, set: { seen: ['${{ result.value }}', '${{ result.timed_out }}'] } }");
    let cases = "
        workflow: flow.troth.yaml
        cases:
          - name: green after a limit
            stubs: { main/fix: [{ trouble: usage_limit, for: 5h }, { trouble: overload }, {}], main/ci: { value: green } }
            expect: { outputs: { seen: [green, false] } }
          - name: no word
            stubs: { main/fix: {}, main/ci: { timed_out: true } }
            expect: { outputs: { seen: [null, true] } }
          - name: the limit outlasts the night
            stubs: { main/fix: { trouble: usage_limit, for: 4h } }
            expect: { error: left of `limits.wait` }";
    let results = json!(test(&Project::with_flow(&flow).file("a.test.yaml", cases)).unwrap());
    assert_eq!(results["passed"], 3, "{results:#}");
}
