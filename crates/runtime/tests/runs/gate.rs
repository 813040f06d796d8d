//! Policy, approvals and wrapped workflows.

use troth_runtime::Reply;

use crate::support::*;

const PROJECT: &str = r#"
    capabilities:
      pay: { class: write, args: { cents: number }, command: [sh, -c, "echo $0 >> paid", "${{ cents }}"] }
      wipe: { class: destructive, args: { what: string }, command: [sh, -c, "echo $0 >> wiped", "${{ what }}"] }
      tidy: { class: read, workflow: tidy.troth.yaml }
    "#;

fn project(policy: &str) -> Project {
    let keys =
        if policy.is_empty() { "" } else { "policy: policy.cedar\nroles: { ana: [staff] }\n" };
    Project::new()
        .file("troth.yaml", &(dedent(PROJECT) + keys))
        .file("tidy.troth.yaml", TIDY)
        .file("policy.cedar", policy)
}

fn calls_tidy(project: Project, top: &str) -> Project {
    project.file(FLOW, &one_activity(top, "writes: { got: string }\nsteps: [{ id: s, call: tidy, with: { what: logs }, set: { got: '${{ result.done }}' } }]"))
}

#[test]
fn a_child_s_approval_is_asked_through_its_parent_and_covers_one_call() {
    let project = calls_tidy(project(""), "");
    let run = project.run(Waiting);
    assert_eq!(
        [&run["questions"][0]["kind"], &run["questions"][0]["args"]],
        [&json!("approval"), &json!({ "what": "logs" })]
    );
    let done = project.answer(Completed, &run, "approve");
    assert_eq!((id(&done), &done["variables"]["got"]), (id(&run), &json!("logs")));
    assert_eq!([project.read("paid"), project.read("wiped")], ["1\n", "logs\n"]);
    project.assert_audit_passes(&done);

    let denial = Reply { note: "not now".into(), ..reply(&project.run(Waiting), "deny") };
    assert_has(project.send(Failed, &denial)["error"].clone(), "ana denied the call: not now");
    let waiting = project.run(Waiting);
    project.resume(Cancelled, &project.runtime().cancel(&id(&waiting).into(), false).unwrap());
    assert_eq!((project.read("wiped").as_str(), project.inbox()), ("logs\n", json!([])));
}

#[test]
fn a_wrapper_does_not_hide_calls_from_limits() {
    let project = calls_tidy(project(""), "limits: { calls: { pay: 0 } }");
    assert_has(project.run(Failed)["error"].clone(), "limits.calls");
    assert_eq!(project.read("paid"), "");
}

#[test]
fn misspellings_in_a_policy_or_a_call_fail_the_check() {
    for (policy, cause) in [
        (r#"permit (principal, action, resource) when { principal.role == "admin" };"#, "`role`"),
        (r#"forbid (principal, action == Action::"wpie", resource);"#, "wpie"),
        (
            r#"forbid (principal, action == Action::"pay", resource) when { context.args.cent > 5 };"#,
            "cent",
        ),
        (r#"forbid (principal in Role::"staf", action, resource);"#, "did you mean `staff`?"),
        ("permit (principal, action", "unexpected end"),
    ] {
        let project = project(policy).file(FLOW, &one_call("pay", &json!({ "cents": 1 })));
        let finding = &project.findings()[0];
        assert!(
            text(&finding["file"]).ends_with("policy.cedar") && finding["line"] == 1,
            "{finding}"
        );
        assert_has(finding.clone(), cause);
        assert_eq!(project.read("paid"), "");
    }
    for (step, cause) in [
        ("call: pay, with: { cents: a }", "must be a number"),
        ("call: pay", "needs the argument `cents`"),
        ("call: host.run", "kind `run`"),
    ] {
        let flow = one_activity("", &format!("steps: [{{ id: s, {step} }}]"));
        assert_has(project("").file(FLOW, &flow).findings(), cause);
    }
}

#[test]
fn a_policy_that_fails_or_is_missing_denies() {
    let project = project(
        r#"permit (principal, action, resource);
           forbid (principal, action == Action::"pay", resource) when { context.args.cents * 9223372036854775807 > 0 };
           forbid (principal, action == Action::"core.echo", resource) when { context.args.path like "/etc/*" };"#,
    );
    assert_has(
        project.call(Failed, "pay", json!({ "cents": 2 }))["error"].clone(),
        "the policy failed",
    );
    project.call(Completed, "core.echo", json!({ "path": "/tmp" }));
    project.call(Failed, "core.echo", json!({ "path": "/etc/x" }));
    project.call(Failed, "core.echo", json!({}));
    std::fs::remove_file(project.root.join("policy.cedar")).unwrap();
    assert_has(
        project.call(Failed, "core.echo", json!({ "path": "/tmp" }))["error"].clone(),
        "the policy is missing",
    );
}

#[test]
fn a_role_that_is_lost_during_a_run_stops_its_next_call() {
    let steps = "steps: [{ id: a, call: pay, with: { cents: 1 } }, { id: b, run: [sed, -i, s/ana/bob/, troth.yaml] }, { id: c, call: pay, with: { cents: 2 } }]";
    let project = project(r#"permit (principal in Role::"staff", action, resource);"#)
        .file(FLOW, &one_activity("", steps));
    let run = project.run(Failed);
    assert_eq!(project.read("paid"), "1\n");
    assert_ne!(
        project.events(id(&run), "call_started")[0]["call"]["ruling"]["digest"],
        project.events(id(&run), "call_denied")[0]["call"]["ruling"]["digest"]
    );
}
