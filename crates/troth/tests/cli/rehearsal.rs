//! `troth test`.

use crate::{docs, support::*};

#[test]
fn the_examples_pass_their_own_tests_and_leave_nothing_unreached() {
    let results =
        Project::new().json(0, &["test", repository().join("examples").to_str().unwrap()]);
    assert_eq!(each(&results["unreached"], "workflow"), ["fix-issue", "nightly-upgrade", "triage"]);
    for unreached in items(&results["unreached"]) {
        assert_eq!(
            [&unreached["activities"], &unreached["routes"], &unreached["options"]],
            [&json!([]); 3]
        );
    }
}

#[test]
fn a_case_touches_nothing_and_what_it_misses_is_reported() {
    let (workflows, testing) = (docs::page("workflows.md"), docs::page("testing.md"));
    let case = docs::yaml_blocks(&testing)[0];
    let project = Project::new()
        .file("upgrade.troth.yaml", docs::yaml_blocks(&workflows)[0])
        .file("a.test.yaml", case);
    let unreached = &project.json(0, &["test"])["unreached"][0];
    assert_eq!(
        [&unreached["activities"], &unreached["options"]],
        [&json!(["upgrade"]), &json!(["review/confirm: go"])]
    );
    assert_eq!(unreached["routes"], json!(["survey → upgrade", "review → upgrade when approved"]));
    assert!(!project.home.exists());

    for (from, to, problem) in [
        ("upgraded: false", "upgraded: true", "the output `upgraded` is false, and not true"),
        ("confirm: stop", "confirm: go", "`stubs` has nothing for `upgrade/update`"),
        ("confirm: stop", "confirm: later", "no option `later`"),
        ("survey/find-uses", "survey/find-use", "did you mean `survey/find-uses`?"),
    ] {
        project.write("a.test.yaml", &case.replace(from, to));
        project.troth(&["test"]).exits(1).says(problem);
    }
}

#[test]
fn a_case_skips_backoffs_and_deadlines() {
    let steps = "steps: [{ id: a, run: [touch, x], retry: { attempts: 2, backoff: 1h } }, { id: b, ask: Go?, options: [go], default: go, after: 2d }]";
    let case = "workflow: flow.troth.yaml\ncases: [{ name: n, stubs: { main/a: [{ exit_code: 1 }, {}] } }]";
    let project = Project::with_activity(steps).file("a.test.yaml", case);
    project.troth(&["test"]).exits(0).says("1 passed");
    assert!(!project.root.join("x").exists());
}
