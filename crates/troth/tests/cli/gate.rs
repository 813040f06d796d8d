//! Direct calls, with their policy, approvals, tokens and handles.

use crate::{docs, drivers::call, support::*};

const PROJECT: &str = r#"
    capabilities:
      people:
        class: read
        fields: [id, team, email]
        command: [python3, -c, "import json; print(json.dumps([dict(id=n, team='ab'[n % 2], pay=9, email=f'p{n}@example.org') for n in range(999)]))"]
      pay: { class: write, args: { cents: number }, command: [sh, -c, "echo $0 >> paid", "${{ cents }}"] }
      wipe: { class: destructive, args: { what: string }, command: [sh, -c, "echo $0 >> wiped", "${{ what }}"] }
      leak: { class: read, command: [sh, -c, "echo password=hunter2 >&2; exit 1"] }
      ping: { class: read, rate_limit: { calls: 3, per: 1h }, command: ["true"] }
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

#[test]
fn a_forbidden_step_inside_a_read_class_workflow_does_not_run() {
    let project = project(
        r#"permit (principal, action, resource); @id("no-wiping") forbid (principal, action in Action::"destructive", resource);"#,
    );
    let action = call(&project, 1, "tidy", json!({ "what": "logs" }));
    assert_has(action["error"].clone(), "workflow `tidy` failed: step `sweep/remove` failed");
    assert_eq!([project.read("paid"), project.read("wiped")], ["1\n", ""]);

    let explained = project.json(0, &["explain", text(&action["action"])]);
    assert_eq!([&explained["driver"], &explained["principal"]], ["workflow", "User::\"ana\""]);
    let children = &explained["children"];
    assert_eq!(each(children, "capability"), ["pay", "wipe"]);
    assert_eq!(
        [&children[0]["allowed"], &children[1]["allowed"], &children[1]["policies"]],
        [&json!(true), &json!(false), &json!(["no-wiping"])]
    );
    project.assert_audit_passes(&action);
}

#[test]
fn recovery_reattaches_to_the_child_run() {
    let hang = "steps: [{ id: a, run: [sh, -c, 'echo x >> once'] }, { id: b, idempotent: true, run: [sh, -c, 'touch began; until [ -e go ]; do sleep .05; done'] }]";
    let project = Project::with_activity("steps: [{ id: s, call: inner }]")
        .file("inner.troth.yaml", &one_activity("", hang))
        .file(
            "troth.yaml",
            "capabilities: { inner: { class: write, workflow: inner.troth.yaml } }",
        );
    let running = project.spawn(&["run", FLOW]);
    eventually("the child starts", || project.root.join("began").exists());
    drop(running);
    project.write("go", "");
    std::fs::remove_file(project.root.join("inner.troth.yaml")).unwrap();
    project.assert_audit_passes(&project.json(0, &["resume", "last"]));
    assert_eq!(
        (project.read("once").as_str(), items(&project.json(0, &["runs", "--all"])["runs"]).len()),
        ("x\n", 2)
    );
}

#[test]
fn policy_sees_arguments_and_a_denial_says_what_is_needed() {
    let project = project(
        r#"permit (principal in Role::"staff", action == Action::"pay", resource == Workflow::"direct") when { context.args.cents <= 100 };
           permit (principal in Role::"treasurer", action == Action::"pay", resource);"#,
    );
    call(&project, 0, "pay", json!({ "cents": 99.5 }));
    let denied = call(&project, 1, "pay", json!({ "cents": 100.5 }));
    assert_has(denied["error"].clone(), "it would need the role `treasurer`");
    assert_eq!(project.json(0, &["explain", text(&denied["action"])])["allowed"], false);
    assert_has(
        call(&project, 2, "pay", json!({ "cents": "1", "operation": "wipe" }))["error"].clone(),
        "no argument `operation`",
    );

    let runs = project.json(0, &["runs", "--all"]);
    assert_eq!(
        project.json(0, &["call", "pay", "--dry-run", "--args", r#"{"cents": 1}"#])["driver"],
        "command"
    );
    project.json(1, &["call", "pay", "--dry-run", "--args", r#"{"cents": 101}"#]);
    assert_eq!(
        (project.read("paid").as_str(), project.json(0, &["runs", "--all"])),
        ("99.5\n", runs)
    );
}

#[test]
fn a_faulty_policy_fails_the_check_and_stops_a_direct_call() {
    let project = project(r#"forbid (principal, action == Action::"wpie", resource);"#);
    project.troth(&["check"]).exits(1).says("policy.cedar:1:").says("wpie");
    call(&project, 1, "pay", json!({ "cents": 1 }));
    assert_eq!(project.read("paid"), "");
}

#[test]
fn a_rate_limit_counts_calls_across_processes() {
    let project = project("");
    let racers: Vec<_> = (0..6).map(|_| project.spawn(&["call", "ping"])).collect();
    assert_eq!(racers.into_iter().map(Running::finish).filter(|ran| ran.code == 0).count(), 3);
    project.troth(&["call", "ping"]).exits(1).says("rate limit of 3 calls in 1h");
    project.env("USER", "bo").troth(&["call", "ping"]).exits(0);
}

#[test]
fn a_direct_call_may_wait_for_approval() {
    let project = project("");
    let waiting = call(&project, 3, "wipe", json!({ "what": "${{ run.id }}" }));
    assert_eq!((&waiting["needs_approval"], project.read("wiped").as_str()), (&json!(true), ""));
    assert_eq!(
        project.json(0, &["answer", question(&waiting), "approve"])["call"]["approved"],
        true
    );
    assert_eq!(project.read("wiped"), "${{ run.id }}\n");
}

#[test]
fn results_and_errors_are_bounded_and_redacted() {
    let project = project("");
    let action = call(&project, 0, "people", json!({}));
    assert_eq!(
        action["result"]["summary"],
        json!([
            "999 rows",
            "id: min 0, max 998, mean 499",
            "team: a ×500, b ×499",
            "email: [REDACTED]"
        ])
    );
    let expand = |code, more: &[&str]| {
        project.json(code, &[&["expand", text(&action["handle"])], more].concat())
    };
    assert_eq!(
        expand(0, &["--filter", "team=b", "--offset", "1", "--limit", "1"])["rows"],
        json!([{ "id": 3, "team": "b", "email": "[REDACTED]" }])
    );
    expand(1, &["--fields", "pay"]);
    expand(1, &["--filter", "email=p1@example.org"]);
    let failed = call(&project, 1, "leak", json!({}));
    assert_has(failed["error"].clone(), "password=[REDACTED]");
    assert_eq!(project.json(0, &["explain", text(&failed["action"])])["error"], failed["error"]);
}

#[test]
fn a_token_is_scoped_expires_and_takes_its_handles_with_it() {
    let project = project("");
    let issue = |lifetime| project.json(0, &["token", "issue", "bot", "people", "--for", lifetime]);
    let with = |token: &Value, args: &[&str]| {
        Ran::from(
            project
                .command(args)
                .arg("--json")
                .env("TROTH_TOKEN", text(&token["token"]))
                .output()
                .unwrap(),
        )
    };
    let token = issue("1h");
    let action = with(&token, &["call", "people"]).exits(0).json();
    assert_eq!(action["principal"], "Agent::\"bot\"");
    let expand = ["expand", text(&action["handle"])];
    with(&token, &expand).exits(0);
    project.troth(&expand).exits(1).says("another caller");
    with(&issue("1h"), &expand).exits(1).says("another caller");
    with(&token, &["call", "ping"]).exits(1).says("reaches only `people`");

    project.troth(&["token", "revoke", text(&token["id"])]).exits(0);
    with(&token, &expand).exits(1).says("has been revoked");
    for (token, cause) in [
        (token.clone(), "has been revoked"),
        (issue("0s"), "expired"),
        (json!({ "token": "made-up" }), "not one that was issued"),
    ] {
        let rejected = with(&token, &["call", "people"]).exits(1).json();
        project.troth(&["explain", text(&rejected["action"])]).exits(0).says(cause);
    }
    Ran::from(
        project
            .program("grep")
            .args(["-r", text(&token["token"])])
            .arg(&project.home)
            .output()
            .unwrap(),
    )
    .exits(1);
}

#[test]
fn a_crash_in_mid_call_leaves_its_trace() {
    let project = Project::new().file(
        "troth.yaml",
        "capabilities: { slow: { class: write, command: [sh, -c, 'touch began; sleep 600'] } }",
    );
    let running = project.spawn(&["call", "slow"]);
    eventually("the call starts", || project.root.join("began").exists());
    drop(running);
    let run = project.json(0, &["runs", "--all"])["runs"][0].clone();
    assert_eq!(project.events(id(&run), "call_started")[0]["call"]["capability"], "slow");
}

#[test]
fn the_manual_s_project_and_policy_are_clean() {
    let page = docs::page("capabilities.md");
    let policy = page.split("```cedar\n").nth(1).unwrap().split("```").next().unwrap();
    let project = Project::new()
        .file("troth.yaml", docs::yaml_blocks(&page)[0])
        .file("policy.cedar", policy)
        .file("notes.troth.yaml", &one_activity("", "{}"));
    project.troth(&["check", "--strict"]).exits(0);
    docs::assert_fits_schema("project", docs::yaml_blocks(&page)[0]);
}

#[test]
fn a_wrapped_flow_is_named_in_its_error_and_in_its_trace() {
    let flow = one_activity(
        "outputs: [rows]",
        "writes: { rows: array }\nsteps: [{ id: s, set: { rows: [1, 2, 3] } }]",
    );
    let project = Project::with_flow(&flow).file(
        "troth.yaml",
        "capabilities: { stock.list: { class: read, workflow: flow.troth.yaml }, stock.move: { class: read, command: ['false'] } }",
    );
    assert_has(
        call(&project, 1, "stock.move", json!({}))["error"].clone(),
        "`stock.move`: `false` exited",
    );
    let action = call(&project, 0, "stock.list", json!({}));
    let child = text(&action["child_run"]);
    project
        .troth(&["explain", text(&action["action"])])
        .says("3 rows")
        .says(&format!("flow; see `troth show {child}`"));
    assert_eq!(project.json(0, &["show", child])["workflow"], "flow");
}
