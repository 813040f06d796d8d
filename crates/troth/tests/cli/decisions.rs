//! An answer changes the very next run, and nothing else does.

use crate::{docs, support::*};

pub(crate) const NIGHTLY: &str = "
    # Reviewed in May.
    workflow: flow
    outputs: [size]
    start: build
    activities:
      build:
        writes: { size: integer }
        steps:
          - id: measure   # keep this comment
            set: { size: 10 }
        next: build-docs
      build-docs:
        steps:
          - { id: write, run: ['true'] }
";

pub(crate) const SHRINK: &str = "{ mode: direct_apply, patch: [{ op: replace, path: /activities/build/steps/0/set/size, value: 7 }] }";

/// An agent that leaves a mark, and then runs `edit` in its copy of the files.
fn with_fixer(edit: &str) -> Project {
    let project = Project::with_flow(NIGHTLY);
    let script = format!("cat > '{}/fixer-task'; {edit}", project.root.display());
    project.file(
        "troth.yaml",
        &json!({ "agents": { "default": { "command": ["sh", "-c", script] } } }).to_string(),
    )
}

fn fixer(more: &str) -> String {
    format!(
        "{{ mode: targeted_fixer, instruction: 'Shrink ${{{{ it }}}}.', scope: [/activities/build]{more} }}"
    )
}

fn write_proposal(project: &Project, apply: &str) {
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
}

pub(crate) fn propose(project: &Project, apply: &str) -> String {
    write_proposal(project, apply);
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
            assert_eq!(project.json(0, &["inbox"])["unapplied"], 1);
            let run = project.run(0);
            assert_eq!(
                (&run["outputs"]["size"], &run["decisions"][0]["state"]),
                (&json!(size), &json!(state)),
                "{option}: {run}"
            );
            assert_has(latest(&project)["outcome"].clone(), outcome);
            assert_eq!(project.read(FLOW), dedent(NIGHTLY).replace("10", &size.to_string()));
            assert_eq!(
                project.read("fixer-task").contains("Shrink ${{ it }}."),
                is_fixer && option == "change"
            );
            assert_eq!(project.json(0, &["inbox"])["unapplied"], u8::from(state == "answered"));
        }
    }
}

#[test]
fn the_person_sees_the_diff_and_an_unanswered_decision_changes_nothing() {
    let project = with_fixer("true");
    propose(&project, &fixer(", checks: [[make, check]]"));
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
        write_proposal(&project, &apply);
        project
            .troth(&["decision", "propose", "decision.yaml"])
            .exits(1)
            .says(cause)
            .says("decision.yaml:4");
    }
    assert_eq!(project.json(0, &["decision", "list"])["decisions"], json!([]));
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
        for (policy, code, status) in
            [("continue_unchanged", 0, "completed"), ("block_run", 1, "blocked")]
        {
            let project = with_fixer(edit).file("check.sh", "grep -q 'size: 10' flow.troth.yaml");
            decide(&project, &fixer(&format!("{more}, failure_policy: {policy}")), "change");
            let run = project
                .troth(&["run", FLOW, "--json"])
                .exits(code)
                .says("1 answered decision not applied")
                .json();
            assert_eq!(
                (text(&run["status"]), text(&latest(&project)["state"])),
                (status, "answered")
            );
            assert_has(latest(&project)["outcome"].clone(), cause);
            assert_eq!(project.read(FLOW), dedent(NIGHTLY));
        }
    }
}

#[test]
fn a_fixer_can_mend_the_tests_in_its_scope_and_is_not_tried_for_ever() {
    let test = "workflow: flow.troth.yaml\ncases: [{ name: a, stubs: { build-docs/write: {} }, expect: { path: [build, build-docs] } }]\n";
    let rename = |scope: &str| {
        format!(
            "{{ mode: targeted_fixer, instruction: Rename., scope: [/activities{scope}], checks: [[troth, test]] }}"
        )
    };
    let project =
        with_fixer("sed -i s/build-docs/docs/g flow.troth.yaml").file("flow.test.yaml", test);
    decide(&project, &rename(""), "change");
    (0..5).for_each(|_| _ = project.run(0));
    assert_has(
        latest(&project)["outcome"].clone(),
        "flow.test.yaml:2: `build-docs` is still mentioned",
    );
    assert_eq!(items(&latest(&project)["runs"]).len(), 3);

    let project = with_fixer("sed -i s/build-docs/docs/g flow.*.yaml").file("flow.test.yaml", test);
    decide(&project, &rename(", flow.test.yaml"), "change");
    assert_eq!(project.json(0, &["decision", "apply", FLOW])["decisions"][0]["state"], "applied");
    assert_eq!(project.read("flow.test.yaml"), test.replace("build-docs", "docs"));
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
    project.troth(&["decision", "apply", FLOW]).exits(0);
    assert_eq!(
        project.read(FLOW),
        edited.replace("size: 10", "size: 7").replace("size: 1 ", "size: 9 ")
    );
    project.troth(&["answer", &second, "keep"]).exits(1).says("already applied");

    let project = Project::with_flow(NIGHTLY);
    let id = decide(&project, SHRINK, "change");
    project.write(FLOW, &NIGHTLY.replace("size: 10", "size: 12"));
    project.troth(&["decision", "apply", FLOW]).exits(1).says("stale");
    project.troth(&["answer", &id, "discuss"]).exits(0);
    assert_eq!(project.json(0, &["decision", "withdraw", &id])["state"], "closed");
    assert_eq!(project.run(0)["outputs"]["size"], 12);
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
fn runs_that_start_together_apply_a_decision_once() {
    let project = with_fixer("sleep 0.3; sed -i 's/size: 10/size: 7/' flow.troth.yaml");
    decide(&project, &fixer(""), "change");
    let runs: Vec<_> = (0..4).map(|_| project.spawn(&["run", FLOW, "--json"])).collect();
    runs.into_iter().for_each(|run| assert_eq!(run.finish().exits(0).json()["outputs"]["size"], 7));
    assert_eq!(items(&latest(&project)["runs"]).len(), 1);
}

#[test]
fn a_step_proposes_through_the_gate() {
    let step = format!(
        "      - {{ id: suggest, call: core.propose, with: {{ question: Shrink?, options: [{{ id: go, apply: {SHRINK} }}] }} }}\n"
    );
    let project = Project::with_flow(&(dedent(NIGHTLY) + &step));
    project.assert_audit_passes(&project.run(0));
    let inbox = project.json(0, &["inbox"]);
    assert_eq!(each(&inbox["questions"], "kind"), ["decision"]);
    project.troth(&["answer", question(&inbox), "go"]).exits(0);
    project.troth(&["decision", "apply", FLOW]).exits(0);
    project.troth(&["run", FLOW]).exits(1).says("the patch changes nothing");
    project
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
    let receipt = project.json(
        1,
        &[
            "diff",
            FLOW,
            "new.troth.yaml",
            "--forbid",
            "out/old",
            "--expected-reads",
            "build-docs=size",
        ],
    );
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
    assert_eq!(each(&receipt["changes"], "part"), ["outputs", "start", "activity", "steps"]);
    assert_eq!(receipt["old_digest"], project.run(0)["digest"]);
    project.troth(&["diff", FLOW, FLOW]).exits(0);
}

#[test]
fn impact_comes_from_the_runs_and_never_from_applying() {
    let measured =
        format!("{SHRINK}, impact: {{ metric: size, direction: decrease, min_runs: 3 }}");
    let impact = |project: &Project, id: &str| project.json(0, &["decision", "impact", id]);
    let repeat = |project: &Project, runs| (0..runs).for_each(|_| _ = project.run(0));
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
        "{ mode: direct_apply, patch: [{ op: add, path: /description, value: x }] }",
        "change",
    );
    repeat(&project, 3);
    assert_eq!(impact(&project, &id)["verdict"], "confounded");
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
