//! An answer changes the very next run, and nothing else does.

use std::thread;

use troth_engine::{
    Error,
    audit::Verdict::Pass,
    decisions::{self, Proof, State},
    lists,
};

use crate::support::*;

/// An agent that leaves a mark, and then runs `edit` in its copy of the files.
pub(crate) fn with_fixer(edit: &str) -> Project {
    let project = Project::with_flow(NIGHTLY);
    let script = format!("cat > '{}/../fixer-task'; {edit}", project.root.display());
    project.file(
        "troth.yaml",
        &json!({ "agents": { "default": { "command": ["sh", "-c", script] } } }).to_string(),
    )
}

pub(crate) fn fixer(more: &str) -> String {
    format!(
        "{{ mode: targeted_fixer, instruction: 'Shrink ${{{{ it }}}}.', scope: [/activities/build]{more} }}"
    )
}

pub(crate) fn apply(project: &Project) -> Value {
    json!(decisions::apply(&project.runtime(), &project.root.join(FLOW), &()).unwrap())
}

fn inbox(project: &Project) -> Value {
    json!(lists::inbox(&project.ledger()).unwrap())
}

#[test]
fn each_mode_does_only_what_the_chosen_option_says() {
    let answers = [
        ("change", 7, "applied", "changed the definition"),
        ("smaller", 9, "applied", "`smaller`"),
        ("keep", 10, "closed", "nothing was changed"),
        ("wait", 10, "answered", "the vendor"),
        ("discuss", 10, "answered", "by hand"),
    ];
    for (apply, is_fixer) in [(SHRINK.to_owned(), false), (fixer(""), true)] {
        for (option, size, state, outcome) in answers {
            let project = with_fixer("sed -i 's/size: 10/size: 7/' flow.troth.yaml");
            decide(&project, &apply, option);
            assert_eq!(inbox(&project)["unapplied"], 1);
            let run = project.run(Completed);
            assert_eq!(
                (&run["outputs"]["size"], &run["decisions"][0]["state"]),
                (&json!(size), &json!(state)),
                "{option}: {run}"
            );
            assert_has(latest(&project)["outcome"].clone(), outcome);
            assert_eq!(project.read(FLOW), dedent(NIGHTLY).replace("10", &size.to_string()));
            assert_eq!(
                project.read("../fixer-task").contains("Shrink ${{ it }}."),
                is_fixer && option == "change"
            );
            assert_eq!(inbox(&project)["unapplied"], u8::from(state == "answered"));
        }
    }
}

#[test]
fn a_patch_that_would_not_apply_or_not_check_is_refused() {
    let project = Project::with_flow(NIGHTLY);
    let patch = |operation: &str| format!("{{ mode: direct_apply, patch: [{operation}] }}");
    for (apply, cause) in [
        (patch("{ op: replace, path: /nothing/here, value: 1 }"), "does not apply"),
        (
            patch("{ op: replace, path: /activities/build/steps/0/set/size, value: big }"),
            "type-mismatch",
        ),
        (patch("{ op: replace, path: /start, value: build }"), "changes nothing"),
        (patch("{ op: swap, path: /start }"), "no JSON Patch operation"),
        ("{ mode: targeted_fixer, instruction: x }".to_owned(), "needs `scope`"),
        (
            format!("{SHRINK}, impact: {{ metric: sise, direction: decrease }}"),
            "did you mean `size`",
        ),
        (
            "{ mode: no_change }, impact: { metric: cost, direction: decrease }".to_owned(),
            "makes none",
        ),
    ] {
        let findings = findings(propose(&project, &apply).unwrap_err());
        assert_has(&*findings, cause);
        assert_has(findings, "decision.yaml:4");
    }
    assert!(decisions::list(&project.ledger(), None).unwrap().is_empty());
}

#[test]
fn a_change_without_proof_leaves_the_files_and_its_policy_decides() {
    let shrink = "sed -i 's/size: 10/size: 7/' flow.troth.yaml";
    for (edit, more, cause) in [
        (
            "sed -i 's/id: write/id: other/' flow.troth.yaml",
            "",
            "`/activities/build-docs/steps/0/id`, outside its scope",
        ),
        ("echo 'roles: {}' >> troth.yaml", "", "`troth.yaml`, outside"),
        ("touch new.txt", "", "`new.txt`, outside"),
        ("true", "", "changed nothing"),
        ("exit 4", "", "exited with code 4"),
        ("sed -i 's/size: 10/size: big/' flow.troth.yaml", "", "type-mismatch"),
        (shrink, ", forbidden_references: [measure]", "`measure` is still mentioned"),
        (shrink, ", expected_reads: { build: [size] }", "should read [size]"),
        (shrink, ", checks: [[sh, check.sh]]", "failed its checks"),
    ] {
        for (policy, status) in [("continue_unchanged", Completed), ("block_run", Blocked)] {
            let project = with_fixer(edit).file("check.sh", "grep -q 'size: 10' flow.troth.yaml");
            decide(&project, &fixer(&format!("{more}, failure_policy: {policy}")), "change");
            let warnings = Warnings::default();
            project.run_file(status, FLOW, &warnings);
            assert_has(warnings.text(), "1 answered decision not applied");
            assert_eq!(latest(&project)["state"], "answered");
            assert_has(latest(&project)["outcome"].clone(), cause);
            assert_eq!(project.read(FLOW), dedent(NIGHTLY));
        }
    }
}

#[test]
fn a_fixer_that_leaves_a_test_behind_is_not_tried_for_ever() {
    let test = "workflow: flow.troth.yaml\ncases: [{ name: a, stubs: { build-docs/write: {} }, expect: { path: [build, build-docs] } }]\n";
    let project =
        with_fixer("sed -i s/build-docs/docs/g flow.troth.yaml").file("flow.test.yaml", test);
    decide(
        &project,
        "{ mode: targeted_fixer, instruction: Rename., scope: [/activities] }",
        "change",
    );
    (0..5).for_each(|_| _ = project.run(Completed));
    assert_has(
        latest(&project)["outcome"].clone(),
        "flow.test.yaml:2: `build-docs` is still mentioned",
    );
    assert_eq!(items(&latest(&project)["runs"]).len(), 3);
}

#[test]
fn only_a_change_to_the_touched_part_makes_a_decision_stale() {
    let project = Project::with_flow(NIGHTLY);
    decide(&project, SHRINK, "change");
    let edited = dedent(NIGHTLY).replace(
        "      - id: measure",
        "      - { id: first, set: { size: 1 } }\n      - id: measure",
    );
    project.write(FLOW, &edited);
    let second = decide(&project, "{ mode: no_change }", "smaller");
    assert_eq!(apply(&project)["failed"], json!([]));
    assert_eq!(
        project.read(FLOW),
        edited.replace("size: 10", "size: 7").replace("size: 1 ", "size: 9 ")
    );
    let Err(Error::Denied(reason)) = answer(&project, &second, "keep") else {
        panic!("not denied")
    };
    assert_has(reason, "already applied");

    let project = Project::with_flow(NIGHTLY);
    let id = decide(&project, SHRINK, "change");
    project.write(FLOW, &NIGHTLY.replace("size: 10", "size: 12"));
    let application = apply(&project);
    assert_eq!(application["failed"], json!([id]));
    assert_has(application["decisions"][0]["outcome"].clone(), "stale");
    answer(&project, &id, "discuss").unwrap();
    assert_eq!(decisions::withdraw(&project.ledger(), USER, &id, "").unwrap().state, State::Closed);
    assert_eq!(project.run(Completed)["outputs"]["size"], 12);
}

#[test]
fn runs_that_start_together_apply_a_decision_once() {
    let project = with_fixer("sleep 0.3; sed -i 's/size: 10/size: 7/' flow.troth.yaml");
    decide(&project, &fixer(""), "change");
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| assert_eq!(project.run(Completed)["outputs"]["size"], 7));
        }
    });
    assert_eq!(items(&latest(&project)["runs"]).len(), 1);
}

#[test]
fn a_step_proposes_through_the_gate() {
    let step = format!(
        "      - {{ id: suggest, call: core.propose, with: {{ question: Shrink?, options: [{{ id: go, apply: {SHRINK} }}] }} }}\n"
    );
    let project = Project::with_flow(&(dedent(NIGHTLY) + &step));
    project.audit(Pass, &project.run(Completed));
    let inbox = inbox(&project);
    assert_eq!(each(&inbox["questions"], "kind"), ["decision"]);
    answer(&project, question(&inbox), "go").unwrap();
    assert_eq!(apply(&project)["failed"], json!([]));
    assert_has(project.run(Failed)["error"].clone(), "the patch changes nothing");
}

#[test]
fn diff_finds_leftovers_in_prompts_and_tests_and_no_longer_names() {
    let new = "
        workflow: flow
        activities:
          build-docs:
            steps:
              - { id: write, agent: { file: prompt.md } }
              - { id: ask, agent: 'Is measure done?' }
              - { id: compile, run: [cargo, build, out/old/x] }
    ";
    let project = Project::with_flow(NIGHTLY)
        .file("new.troth.yaml", new)
        .file("prompt.md", "See build-docs.\nRead what build made.\n")
        .file(
            "a.test.yaml",
            "workflow: new.troth.yaml\ncases: [{ name: a, expect: { outputs: { size: 1 } } }]",
        );
    let diff = |new, proof| {
        json!(
            decisions::diff(&project.root.join(FLOW), &project.root.join(new), &proof, false)
                .unwrap()
        )
    };
    let proof = Proof {
        forbidden_references: vec!["out/old".into()],
        expected_reads: [("build-docs".into(), ["size".into()].into())].into(),
        ..Proof::default()
    };
    let receipt = diff("new.troth.yaml", proof);
    assert_eq!(receipt["passed"], false);
    let found: Vec<_> = items(&receipt["references"])
        .iter()
        .map(|each| format!("{}:{} {}", text(&each["file"]), each["line"], text(&each["name"])))
        .collect();
    assert_eq!(
        found,
        [
            "a.test.yaml:2 size",
            "new.troth.yaml:6 measure",
            "new.troth.yaml:7 out/old",
            "prompt.md:2 build"
        ]
    );
    assert_eq!(receipt["read_mismatches"][0]["actual"], json!([]));
    assert_eq!(
        each(&receipt["changes"], "part")[..5],
        ["outputs", "start", "activity", "steps", "argv"]
    );
    assert_eq!(receipt["old_digest"], project.run(Completed)["digest"]);
    assert_eq!(diff(FLOW, Proof::default())["passed"], true);
}

#[test]
fn impact_comes_from_the_runs_and_never_from_applying() {
    let measured =
        format!("{SHRINK}, impact: {{ metric: size, direction: decrease, min_runs: 3 }}");
    let impact =
        |project: &Project, id: &str| json!(decisions::impact(&project.ledger(), id).unwrap());
    let repeat = |project: &Project, runs| (0..runs).for_each(|_| _ = project.run(Completed));
    let project = Project::with_flow(NIGHTLY);
    repeat(&project, 3);
    let rejected = decide(&project, &measured, "keep");
    let id = decide(&project, &measured, "change");
    repeat(&project, 2);
    assert_eq!(impact(&project, &id)["verdict"], "awaiting_evidence");
    repeat(&project, 1);
    let found = impact(&project, &id);
    assert_eq!(
        [&found["verdict"], &found["before"]["mean"], &found["after"]["mean"]],
        [&json!("improved"), &json!(10.0), &json!(7.0)]
    );
    assert_eq!(impact(&project, &rejected)["metric"], Value::Null);

    let project = Project::with_flow(NIGHTLY);
    repeat(&project, 3);
    let id = decide(&project, &measured, "change");
    decide(
        &project,
        "{ mode: direct_apply, patch: [{ op: add, path: /limits, value: { steps: 9 } }] }",
        "change",
    );
    repeat(&project, 3);
    assert_eq!(impact(&project, &id)["verdict"], "confounded");
}
