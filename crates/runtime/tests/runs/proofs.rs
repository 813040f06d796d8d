//! `context.untrusted`, `vouch` and `requires`, with real commands and real git.

use troth_machine::Event;

use crate::support::*;

const TEST: &str =
    r#"{ id: test, run: [test, -e, text], set: { good: "${{ result.exit_code == 0 }}" } }"#;
const PUSH: &str = "{ id: push, requires: [good], run: [touch, ../pushed] }";

fn requiring(steps: &[&str]) -> Project {
    let project = Project::with_activity(&format!(
        "writes: {{ good: boolean }}\nsteps: [{}]",
        steps.join(", ")
    ))
    .file("text", "one")
    .file(".gitignore", "built");
    project.commit("first");
    project
}

fn shell(script: &str) -> String {
    json!({ "id": "change", "run": ["sh", "-c", script] }).to_string()
}

#[test]
fn a_fact_goes_stale_with_any_file_that_git_does_not_ignore() {
    for (script, changed) in [
        ("echo two > text", "`text`"),
        ("touch new", "`new`"),
        ("chmod +x text", "`text`"),
        ("rm text", "`text`"),
        ("git update-index --assume-unchanged text; echo two > text", "`text`"),
        ("git update-index --skip-worktree text; echo two > text", "`text`"),
    ] {
        let project = requiring(&[TEST, &shell(script), PUSH]);
        assert_has(
            project.run(Failed)["error"].clone(),
            &format!("requires `good`, which has gone stale: since `main/test`, {changed} changed"),
        );
        assert_eq!(
            (project.root.join("../pushed").exists(), project.git(&["diff", "--cached"])),
            (false, String::new())
        );
    }
    for script in [
        "touch built",
        "git -c user.name=a -c user.email=a@b commit -qm empty --allow-empty",
        "echo two > text; git checkout text",
    ] {
        let project = requiring(&[TEST, &shell(script), PUSH]);
        project.assert_audit_passes(&project.run(Completed));
    }
}

#[test]
fn a_command_vouches_for_what_it_adds_and_not_for_what_it_changes() {
    requiring(&[&TEST.replace("[test, -e, text]", "[touch, report]"), PUSH]).run(Completed);
    let project =
        requiring(&[&TEST.replace("[test, -e, text]", "[sh, -c, 'echo two > text']"), PUSH]);
    assert_has(project.run(Failed)["error"].clone(), "`text` changed");
}

#[test]
fn a_fact_that_is_false_or_has_no_tree_stops_the_step() {
    assert_has(
        requiring(&[&TEST.replace("== 0", "== 1"), PUSH]).run(Failed)["error"].clone(),
        "which is false",
    );
    let project = requiring(&[TEST, PUSH]);
    std::fs::remove_dir_all(project.root.join(".git")).unwrap();
    assert_has(project.run(Failed)["error"].clone(), "which is no fact");
}

#[test]
fn an_answer_is_about_the_files_that_it_was_asked_about() {
    let project =
        requiring(&["{ id: ask, ask: Ship?, options: [{ id: y, set: { good: true } }] }", PUSH]);
    project.answer(Completed, &project.run(Waiting), "y");
    let run = project.run(Waiting);
    project.write("text", "two");
    assert_has(
        project.answer(Failed, &run, "y")["error"].clone(),
        "since `main/ask`, `text` changed",
    );
}

#[test]
fn a_fact_is_checked_again_after_an_approval_and_comes_through_a_child() {
    let call = r#"{ id: below, call: child, set: { good: "${{ result.good }}" } }"#;
    let project = requiring(&[call, "{ id: push, requires: [good], call: push }"])
        .file("child.troth.yaml", &one_activity("outputs: [good]", &format!("writes: {{ good: boolean }}\nsteps: [{TEST}]")))
        .file("troth.yaml", "capabilities: { child: { class: write, workflow: child.troth.yaml }, push: { class: destructive, command: ['true'] } }");
    project.answer(Completed, &project.run(Waiting), "approve");
    let run = project.run(Waiting);
    project.write("text", "two");
    assert_has(project.answer(Failed, &run, "approve")["error"].clone(), "`text` changed");
}

#[test]
fn the_policy_sees_untrusted_text_until_a_person_vouches_and_the_audit_knows() {
    let post = |id| {
        format!("{{ id: {id}, call: post, with: {{ body: '${{{{ title }}}}' }}, on_error: {{}} }}")
    };
    let steps = format!(
        "reads: [title]\nsteps: [{}, {{ id: ask, ask: Fine?, options: [{{ id: y, vouch: [title] }}] }}, {}]",
        post("a"),
        post("b")
    );
    let project = Project::with_flow(&one_activity("inputs: { title: { type: string, untrusted: true } }", &steps))
        .file("troth.yaml", "policy: p.cedar\ncapabilities: { post: { class: write, args: { body: string }, command: [touch, '${{ body }}'] } }")
        .file("p.cedar", "permit (principal, action, resource) unless { context.untrusted };");
    let run = project.run_with(Waiting, json!({ "title": "posted" }));
    assert_eq!(
        (text(&run["questions"][0]["text"]), project.root.join("posted").exists()),
        ("Fine?\n\ntitle:\nposted", false)
    );
    let run = id(&project.answer(Completed, &run, "y")).into();
    assert_eq!(
        (project.audit_of(&run).counter("untrusted_calls"), project.root.join("posted").exists()),
        (1, true)
    );

    let mut evidence = project.evidence(&run);
    let mut records: Vec<_> = evidence[0].records.read().collect();
    for record in &mut records {
        if let Event::CallDenied { call, .. } = &mut record.event {
            call.untrusted = false;
        }
    }
    evidence[0].records = Box::new(records);
    assert_eq!(
        each(&json!(troth_audit::run::audit(&evidence, &[]))["violations"], "kind"),
        ["unmarked_text"]
    );
}

#[test]
fn a_project_keeps_its_own_capability_of_a_built_in_s_name() {
    let project = Project::new().file(
        "troth.yaml",
        "capabilities: { core.receipt: { class: read, command: [echo, mine] } }",
    );
    assert_eq!(
        project.call(Completed, "core.receipt", json!({}))["outputs"]["got"][0]["stdout"],
        "mine\n"
    );
}
