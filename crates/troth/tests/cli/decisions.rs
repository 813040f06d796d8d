//! `troth decision` and `troth diff`.

use crate::{docs, support::*};

/// An agent that runs `edit` in its copy of the files.
fn with_fixer(edit: &str) -> Project {
    let agents = json!({ "agents": { "default": { "command": ["sh", "-c", edit] } } });
    Project::with_flow(NIGHTLY).file("troth.yaml", &agents.to_string())
}

pub(crate) fn propose(project: &Project, apply: &str) -> String {
    let options = format!(
        "
  - {{ id: change, apply: {apply} }}
  - {{ id: smaller, apply: {} }}
  - {{ id: keep, apply: {{ mode: no_change }} }}
  - {{ id: wait, apply: {{ mode: external_wait, reason: the vendor }} }}
  - {{ id: discuss }}",
        SHRINK.replace('7', "9")
    );
    project.write(
        "decision.yaml",
        &format!("workflow: {FLOW}\nquestion: Shrink it?\noptions:{options}\n"),
    );
    text(&project.json(0, &["decision", "propose", "decision.yaml"])["id"]).to_owned()
}

pub(crate) fn decide(project: &Project, apply: &str, option: &str) -> String {
    let id = propose(project, apply);
    assert_eq!(project.json(0, &["answer", &id, option])["state"], "answered");
    id
}

fn latest(project: &Project) -> Value {
    items(&project.json(0, &["decision", "list"])["decisions"]).last().unwrap().clone()
}

#[test]
fn the_person_sees_the_diff_and_an_unanswered_decision_changes_nothing() {
    let project = with_fixer("true");
    propose(
        &project,
        "{ mode: targeted_fixer, instruction: Shrink., scope: [/activities/build], checks: [[make, check]] }",
    );
    project
        .troth(&["inbox"])
        .says("-        set: { size: 10 }")
        .says("+        set: { size: 9 }")
        .says("only: /activities/build")
        .says("[\"make\",\"check\"]");
    assert_eq!(project.run(0)["decisions"], json!([]));
    assert_eq!(latest(&project)["state"], "pending");
}

#[test]
fn a_fixer_can_mend_the_tests_in_its_scope_and_have_troth_run_them() {
    let test = "workflow: flow.troth.yaml\ncases: [{ name: a, stubs: { build-docs/write: {} }, expect: { path: [build, build-docs] } }]\n";
    let rename = "{ mode: targeted_fixer, instruction: Rename., scope: [/activities, flow.test.yaml], checks: [[troth, test]] }";
    let project = with_fixer("sed -i s/build-docs/docs/g flow.*.yaml").file("flow.test.yaml", test);
    decide(&project, rename, "change");
    assert_eq!(project.json(0, &["decision", "apply", FLOW])["decisions"][0]["state"], "applied");
    assert_eq!(project.read("flow.test.yaml"), test.replace("build-docs", "docs"));
}

#[test]
fn the_commands_say_what_became_of_a_decision() {
    let project = Project::with_flow(NIGHTLY);
    let measured = format!("{SHRINK}, impact: {{ metric: size, direction: decrease }}");
    let (applied, stale) = (decide(&project, &measured, "change"), propose(&project, SHRINK));
    project.troth(&["log", id(&project.run(0))]).says(&format!("decision {applied} is applied"));
    project.troth(&["answer", &applied, "keep"]).exits(1).says("already applied");
    assert_eq!(project.json(0, &["decision", "impact", &applied])["verdict"], "awaiting_evidence");

    project.troth(&["answer", &stale, "smaller"]).exits(0);
    project.troth(&["decision", "apply", FLOW]).exits(1).says("stale");
    project.troth(&["run", FLOW]).exits(0).says("1 answered decision not applied");
    assert_eq!(project.json(0, &["decision", "withdraw", &stale])["state"], "closed");
    project.troth(&["decision", "propose", "decision.yaml"]).exits(1).says("decision.yaml:4");
}

#[test]
fn a_kill_at_any_point_leaves_the_file_old_or_new_and_applies_once() {
    if !has(
        "strace",
        std::process::Command::new("strace")
            .args(["-o", "/dev/null", "true"])
            .status()
            .is_ok_and(|status| status.success()),
    ) {
        return;
    }
    // Applied twice, this would add the step twice.
    let append = "{ mode: direct_apply, patch: [{ op: add, path: /activities/build-docs/steps/-, value: { id: more, run: ['true'] } }] }";
    let mut seen = std::collections::BTreeSet::new();
    for calls in ["fsync,fdatasync", "rename,renameat,renameat2"] {
        for nth in 1.. {
            let project = Project::with_flow(NIGHTLY);
            decide(&project, append, "change");
            let inject = format!("inject={calls}:signal=KILL:when={nth}");
            let status = project
                .program("strace")
                .args(["-o", "/dev/null", "-e", &inject, TROTH, "decision", "apply", FLOW])
                .output()
                .unwrap()
                .status;
            let (left, state) = (project.read(FLOW), text(&latest(&project)["state"]).to_owned());
            project.run(0);
            let new = project.read(FLOW);
            assert_eq!(
                (new.matches("id: more").count(), text(&latest(&project)["state"])),
                (1, "applied")
            );
            assert!(left == new || (left == dedent(NIGHTLY) && state == "answered"), "{left}");
            seen.insert((left == new, state));
            if status.success() {
                break;
            }
        }
    }
    assert_eq!(seen.len(), 3, "{seen:?}");
}

#[test]
fn a_direct_call_proposes_only_within_its_project() {
    Project::with_flow(NIGHTLY)
        .troth(&[
            "call",
            "core.propose",
            "--args",
            r#"{"workflow": "../x.troth.yaml", "question": "?", "options": []}"#,
        ])
        .exits(1)
        .says("in this project");
}

#[test]
fn diff_takes_its_proof_from_flags() {
    let project = Project::with_flow(NIGHTLY);
    let diff = |code, flags: &[&str]| project.json(code, &[&["diff", FLOW, FLOW], flags].concat());
    diff(0, &[]);
    assert_eq!(each(&diff(1, &["--forbid", "measure"])["references"], "name"), ["measure"]);
    let receipt = diff(1, &["--expected-reads", "build-docs=size"]);
    assert_eq!(receipt["read_mismatches"][0]["actual"], json!([]));
}

#[test]
fn the_manual_s_decision_can_be_proposed() {
    let page = docs::page("decisions.md");
    let [workflow, decision] = docs::yaml_blocks(&page)[..] else { panic!("two examples") };
    docs::assert_fits_schema("decision", decision);
    Project::new()
        .file("nightly.troth.yaml", workflow)
        .file("d.yaml", decision)
        .troth(&["decision", "propose", "d.yaml"])
        .exits(0);
}
