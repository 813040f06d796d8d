//! A decision's change spans the project, as does its proof, and it is never lost from sight.

use std::{fs, os::unix::fs::PermissionsExt};

use troth_engine::decisions::{self, State};

use crate::{
    decisions::{apply, fixer, with_fixer},
    support::*,
};

const EDIT: &str = "sed -i 's/size: 10/size: 7/' flow.troth.yaml";

fn patch(operations: &str) -> String {
    format!("{{ mode: direct_apply, patch: [{operations}] }}")
}

fn impact(project: &Project, id: &str) -> Value {
    json!(decisions::impact(&project.ledger(), id).unwrap())
}

fn repeat(project: &Project, status: Status, runs: usize) {
    (0..runs).for_each(|_| _ = project.run(status));
}

#[test]
fn a_patch_adds_edits_and_removes_files_and_a_revert_puts_them_back() {
    let project =
        Project::with_flow(NIGHTLY).file("old.sh", "echo old\n").file("notes.md", "one\ntwo\n");
    fs::set_permissions(project.root.join("old.sh"), fs::Permissions::from_mode(0o750)).unwrap();
    let operations = r##"{ op: remove, file: old.sh }, { op: add, file: bin/new.sh, value: "#!/bin/sh\n" }, { op: replace, file: notes.md, old: two, value: three }"##;
    let id = decide(&project, &patch(operations), "change");
    project.run(Completed);
    let mode = |name| {
        project.root.join(name).metadata().ok().map(|file| file.permissions().mode() & 0o710)
    };
    assert_eq!(
        (mode("old.sh"), mode("bin/new.sh"), project.read("notes.md").as_str()),
        (None, Some(0o710), "one\nthree\n")
    );

    decisions::revert(&project.runtime(), &id, "", &()).unwrap();
    assert_eq!(
        (mode("old.sh"), mode("bin/new.sh"), project.read("notes.md").as_str()),
        (Some(0o710), None, "one\ntwo\n")
    );
    assert_eq!(decisions::find(&project.ledger(), &id).unwrap().state, State::Reverted);
    assert!(decisions::revert(&project.runtime(), &id, "", &()).is_err());
}

#[test]
fn a_revert_keeps_later_edits_and_refuses_to_undo_them() {
    let project = Project::with_flow(NIGHTLY);
    let id = decide(&project, SHRINK, "change");
    apply(&project);
    let applied = project.read(FLOW);
    project.write(FLOW, &applied.replace("size: 7", "size: 8"));
    assert_has(
        decisions::revert(&project.runtime(), &id, "", &()).unwrap_err().to_string(),
        "cannot be reverted",
    );
    project.write(FLOW, &applied.replace("May", "June"));
    decisions::revert(&project.runtime(), &id, "", &()).unwrap();
    assert_eq!(project.read(FLOW), dedent(NIGHTLY).replace("May", "June"));
}

#[test]
fn a_change_reaches_only_the_project_and_is_marked_if_it_touches_permissions() {
    let project = Project::with_flow(NIGHTLY)
        .file("troth.yaml", "policy: rules.cedar\nroles: { ops: [ana] }\n")
        .file("rules.cedar", "permit (principal, action, resource);\n");
    for (operation, marks) in [
        ("{ op: add, file: troth.yaml, path: /roles/ops/-, value: bo }", json!(["roles"])),
        ("{ op: replace, file: rules.cedar, old: permit, value: forbid }", json!(["policy"])),
        ("{ op: add, path: /sandbox, value: none }", json!(["sandbox"])),
        ("{ op: add, path: /description, value: roles }", json!([])),
        ("{ op: add, file: sub/troth.yaml, value: '{}' }", json!(["policy", "roles", "sandbox"])),
    ] {
        let option = propose(&project, &patch(operation)).unwrap().options.remove(0);
        assert_eq!(json!(option.permissions), marks);
        assert_eq!(option.preview.unwrap().starts_with("Take care"), marks != json!([]));
    }
    std::os::unix::fs::symlink("..", project.root.join("up")).unwrap();
    for file in ["../x", "up/x", ".git/hooks/pre-commit"] {
        let refusal = propose(&project, &patch(&format!("{{ op: add, file: {file}, value: x }}")));
        assert_has(findings(refusal.unwrap_err()), "is not one of the project's files");
    }
}

#[test]
fn proof_covers_scripts_callers_and_test_cases() {
    let flow = NIGHTLY.replace("['true']", "[sh, docs.sh]");
    let caller = "workflow: caller\nactivities: { a: { writes: { n: integer }, steps: [{ id: s, call: flow.go, set: { n: '${{ result.size }}' } }] } }\n";
    let test = "workflow: flow.troth.yaml\ncases: [{ name: ten, stubs: { build-docs/write: {} }, expect: { outputs: { size: 10 } } }]\n";
    let project = Project::with_flow(&flow)
        .file("docs.sh", "cp out/old/index.html site\n")
        .file("troth.yaml", "capabilities: { flow.go: { class: read, workflow: flow.troth.yaml } }")
        .file("caller.troth.yaml", caller)
        .file("flow.test.yaml", test);
    for (change, cause) in [
        (
            patch("{ op: add, path: /description, value: x }], forbidden_references: [out/old"),
            "docs.sh:1",
        ),
        (
            patch("{ op: add, path: /inputs, value: { day: string } }"),
            "`caller.troth.yaml` would not check",
        ),
        (patch("{ op: remove, file: docs.sh }"), "`docs.sh` would be gone"),
        (SHRINK.to_owned(), "the case `ten` of `flow.test.yaml` would no longer pass"),
    ] {
        assert_has(findings(propose(&project, &change).unwrap_err()), cause);
    }
}

#[test]
fn a_check_cannot_write_the_project_by_any_path() {
    if !has_bubblewrap() {
        return;
    }
    let project = with_fixer(EDIT).file("data.txt", "mine");
    let script = format!(
        "echo theirs > data.txt; echo theirs > '{}/data.txt'; true",
        project.root.display()
    );
    decide(&project, &fixer(&format!(", checks: [{}]", json!(["sh", "-c", script]))), "change");
    assert_eq!(project.run(Completed)["outputs"]["size"], 7);
    assert_eq!(project.read("data.txt"), "mine");
}

#[test]
fn a_fixer_that_cannot_start_spends_no_attempt_and_a_script_is_found() {
    let project = Project::with_flow(NIGHTLY)
        .file("troth.yaml", "agents: { default: { command: [./fix.sh] } }");
    decide(&project, &fixer(""), "change");
    repeat(&project, Completed, 4);
    assert_has(latest(&project)["outcome"].clone(), "could not start");
    project.write("fix.sh", "#!/bin/sh\nnew=$(sed 's/size: 10/size: 7/' flow.troth.yaml) && echo \"$new\" > flow.troth.yaml");
    for (name, mode) in [("fix.sh", 0o755), (FLOW, 0o444)] {
        fs::set_permissions(project.root.join(name), fs::Permissions::from_mode(mode)).unwrap();
    }
    assert_eq!(project.run(Completed)["outputs"]["size"], 7);
}

#[test]
fn a_decision_follows_its_file_or_says_what_is_in_its_way() {
    let project = Project::with_flow(NIGHTLY);
    let id = propose(&project, SHRINK).unwrap().id;
    project.write(FLOW, &NIGHTLY.replace("size: 10", "size: 12"));
    assert_has(latest(&project)["obstacle"].clone(), "stale");
    fs::remove_file(project.root.join(FLOW)).unwrap();
    assert_has(answer(&project, &id, "change").unwrap().obstacle, "stranded");
    project.write("jobs/moved.troth.yaml", NIGHTLY);
    project.write("troth.yaml", "{}");
    assert_eq!(project.run_file(Completed, "jobs/moved.troth.yaml", &())["outputs"]["size"], 7);
}

#[test]
fn a_repeated_proposal_joins_the_open_one() {
    let project = Project::with_flow(NIGHTLY);
    let [first, second] = [(); 2].map(|()| propose(&project, SHRINK).unwrap());
    assert_eq!((&second.id, second.repeats), (&first.id, 1));
    assert_ne!(propose(&project, &SHRINK.replace('7', "6")).unwrap().id, first.id);
    let about = |issue, question| {
        project.write("d.yaml", &format!("{{ workflow: {FLOW}, issue: {issue}, question: {question}, options: [{{ id: a }}] }}"));
        decisions::propose(&project.ledger(), USER, &project.root.join("d.yaml")).unwrap().id
    };
    assert_eq!(about("F-1", "Slow"), about("F-1", "Still slow"));
    assert_ne!(about("F-1", "Slow"), about("F-2", "Slow"));
}

#[test]
fn impact_sees_through_a_comment_and_a_regression_proposes_a_revert() {
    let project = Project::with_flow(NIGHTLY);
    repeat(&project, Completed, 3);
    let id = decide(
        &project,
        &format!("{SHRINK}, impact: {{ metric: size, direction: increase, min_runs: 3 }}"),
        "change",
    );
    project.run(Completed);
    project.write(FLOW, &format!("# Again.\n{}", project.read(FLOW)));
    project.write("troth.yaml", "roles: { ops: [ana] }");
    repeat(&project, Completed, 3);
    assert_eq!(impact(&project, &id)["verdict"], "regressed");
    let [proposed] = &decisions::list(&project.ledger(), Some(State::Pending)).unwrap()[..] else {
        panic!("not one revert")
    };
    answer(&project, &proposed.id, "revert").unwrap();
    assert_eq!(project.run(Completed)["outputs"]["size"], 10);
}

#[test]
fn impact_never_hides_that_the_runs_since_have_failed() {
    let project = Project::with_flow(NIGHTLY);
    repeat(&project, Completed, 3);
    let breaking =
        patch("{ op: replace, path: /activities/build-docs/steps/0/run, value: ['false'] }");
    let id = decide(
        &project,
        &format!("{breaking}, impact: {{ metric: duration, direction: decrease }}"),
        "change",
    );
    repeat(&project, Failed, 2);
    assert_has(impact(&project, &id)["reason"].clone(), "2 of the 2 runs since have failed");
}
