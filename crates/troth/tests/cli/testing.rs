//! `troth test`.

use crate::support::*;

#[test]
fn the_exit_code_follows_the_cases_and_no_state_is_kept() {
    let case = "workflow: flow.troth.yaml\ncases: [{ name: n, stubs: { main/a: {} } }]";
    let project =
        Project::with_activity("steps: [{ id: a, run: [touch, x] }]").file("a.test.yaml", case);
    project.troth(&["test"]).exits(0).says("1 passed");
    assert!(!project.home.exists());

    for (from, to, problem) in [
        ("main/a: {}", "", "`stubs` has nothing for `main/a`"),
        ("main/a", "main/aa", "did you mean `main/a`?"),
    ] {
        project.write("a.test.yaml", &case.replace(from, to));
        project.troth(&["test", "a.test.yaml"]).exits(1).says(problem);
    }
}
