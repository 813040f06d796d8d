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
fn three_files_change_together_whenever_troth_is_killed_and_a_revert_restores_their_bytes() {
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
    let change = "{ mode: direct_apply, patch: [
        { op: add, path: /activities/build-docs/steps/-, value: { id: more, run: [sh, more.sh] } },
        { op: replace, file: more.sh, old: exit 1, value: exit 0 },
        { op: add, file: troth.yaml, path: /roles/ops/-, value: bo } ] }"
        .replace('\n', "");
    let mut seen = std::collections::BTreeSet::new();
    for calls in ["fsync,fdatasync", "rename,renameat,renameat2"] {
        for nth in 1.. {
            let project = Project::with_flow(NIGHTLY)
                .file("more.sh", "# caf\u{e9}\nexit 1")
                .file("troth.yaml", "\u{feff}roles:\r\n  ops: [ana]  # on call\r\n");
            let files = || {
                [FLOW, "more.sh", "troth.yaml"]
                    .map(|name| std::fs::read(project.root.join(name)).unwrap())
            };
            let (old, id) = (files(), decide(&project, &change, "change"));
            let changed = || files().iter().zip(&old).filter(|(now, old)| now != old).count();
            let inject = format!("inject={calls}:signal=KILL:when={nth}");
            let status = project
                .program("strace")
                .args(["-o", "/dev/null", "-e", &inject, TROTH, "decision", "apply", FLOW])
                .output()
                .unwrap()
                .status;
            seen.insert(changed());
            project.run(0);
            assert_eq!((changed(), project.read(FLOW).matches("id: more").count()), (3, 1));
            project.troth(&["decision", "show", &id]).says("applied").says("+exit 0");
            project.troth(&["decision", "revert", &id]).exits(0);
            assert_eq!(files(), old);
            if status.success() {
                break;
            }
        }
    }
    assert_eq!(seen, [0, 1, 2, 3].into(), "a kill must have come between each two files");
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

/// `ready` is its check, and its policy is `block_run`.
const BINDING: &str = "{ mode: direct_apply, patch: [{ op: replace, path: /activities/main/steps/0/run/1, value: new }], checks: [[test, -e, ready]], failure_policy: block_run }";

#[test]
fn a_blocking_decision_binds_every_way_to_start_a_run() {
    type Start = fn(&Project, &dyn Fn());
    fn at_rest(project: &Project, runs: usize) {
        eventually("the run ends", || {
            let listed = project.json(0, &["runs"]);
            let statuses = each(&listed["runs"], "status");
            statuses.len() >= runs && !statuses.contains(&"running")
        });
    }
    let ways: [(&str, Start); 7] = [
        ("the command line", |project, decide| {
            decide();
            project.troth(&["run", FLOW]);
        }),
        ("a direct call", |project, decide| {
            decide();
            project.troth(&["call", "flow.go"]);
        }),
        ("the child of a run that began earlier", |project, decide| {
            let outer = one_activity(
                "",
                "steps: [{ id: q, ask: Now?, options: [go] }, { id: s, call: flow.go }]",
            );
            project.write("outer.troth.yaml", &outer.replace("workflow: flow", "workflow: outer"));
            let waiting = project.json(3, &["run", "outer.troth.yaml"]);
            decide();
            project.troth(&["answer", question(&waiting), "go"]);
        }),
        ("a retry", |project, decide| {
            std::fs::create_dir(project.root.join("old")).unwrap();
            let failed = project.run(1);
            std::fs::remove_dir(project.root.join("old")).unwrap();
            decide();
            project.troth(&["retry", id(&failed)]);
        }),
        ("an attached agent", |project, decide| {
            decide();
            crate::attached::Client::new(project).call("start", &json!({ "workflow": "flow" }));
        }),
        ("the API", |project, decide| {
            let site = project.site(&[]);
            decide();
            site.api(201, "POST /runs", json!({ "workflow": "flow" }));
            at_rest(project, 1);
        }),
        ("a schedule", |project, decide| {
            decide();
            project.write(
                FLOW,
                &format!("schedule: {{ cron: '* * * * * *' }}\n{}", project.read(FLOW)),
            );
            let _server = project.site(&[]);
            at_rest(project, 1);
        }),
    ];
    for (way, start) in ways {
        for is_ready in [false, true] {
            let project = bound();
            is_ready.then(|| project.write("ready", ""));
            start(&project, &|| bind(&project));
            let made = ["old", "new"].map(|name| project.root.join(name).exists());
            assert_eq!(made, [false, is_ready], "{way}");
            assert!(latest(&project)["outcome"].is_string(), "{way}");
        }
    }
}

/// A workflow that makes the folder `old`.
pub(crate) fn bound() -> Project {
    Project::with_activity("steps: [{ id: s, run: [mkdir, old] }]")
        .file("troth.yaml", "capabilities: { flow.go: { class: read, workflow: flow.troth.yaml } }")
}

/// Decides that it must make `new`.
pub(crate) fn bind(project: &Project) {
    project.write(
        "d.yaml",
        &format!("{{ workflow: {FLOW}, question: Q, options: [{{ id: go, apply: {BINDING} }}] }}"),
    );
    project.json(
        0,
        &["answer", text(&project.json(0, &["decision", "propose", "d.yaml"])["id"]), "go"],
    );
}

#[test]
fn a_server_adds_alters_and_removes_a_schedule_before_its_next_slot() {
    let project = Project::with_flow(NIGHTLY);
    let _server = project.site(&[]);
    let change = |operation: &str| {
        let id =
            decide(&project, &format!("{{ mode: direct_apply, patch: [{operation}] }}"), "change");
        eventually(operation, || project.json(0, &["decision", "show", &id])["state"] == "applied");
    };
    change("{ op: add, path: /schedule, value: { cron: '0 0 29 2 *' } }");
    change("{ op: remove, path: /schedule }");
    change("{ op: add, path: /schedule, value: { cron: '0 1 29 2 *' } }");
    assert_eq!(project.json(0, &["runs"])["runs"], json!([]));
    change("{ op: replace, path: /schedule/cron, value: '* * * * * *' }");
    eventually("a slot fires", || project.json(0, &["runs"])["runs"] != json!([]));
}

#[test]
fn a_check_cannot_start_the_workflow() {
    let project = Project::with_flow(NIGHTLY);
    decide(
        &project,
        &SHRINK.replace("}] }", "}], checks: [[troth, run, flow.troth.yaml]] }"),
        "change",
    );
    project.troth(&["decision", "apply", FLOW]).exits(1).says("failed its checks");
    assert_eq!(project.json(0, &["runs"])["runs"], json!([]));
}
