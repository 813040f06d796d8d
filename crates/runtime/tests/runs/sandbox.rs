//! `run` steps in a sandbox. Each wall is tried against files and loopback servers of the test's own.

use std::{fs, os::unix::fs::symlink};

use crate::support::*;

/// A workflow that runs this script in the sandbox `box`, and gives what it printed as `said`.
pub(crate) fn boxed(top: &str, sandbox: &str, script: &str) -> Project {
    let step = json!({ "id": "s", "run": ["bash", "-c", format!("exec 2>&1\n{}", dedent(script))], "ok": "any", "set": { "said": "${{ result.stdout }}" } });
    let flow = one_activity(
        &format!("sandbox: box\noutputs: [said]\n{top}"),
        &format!("writes: {{ said: string }}\nsteps: [{step}]"),
    );
    Project::with_flow(&flow)
        .file("troth.yaml", &format!("sandboxes: {{ box: {{ {sandbox} }} }}\n"))
}

#[track_caller]
pub(crate) fn said(run: &Value) -> Vec<&str> {
    text(&run["outputs"]["said"]).lines().collect()
}

fn with_policy(project: Project, policy: &str) -> Project {
    let settings = project.read("troth.yaml") + "policy: p.cedar\nroles: { ana: [lead] }\n";
    project
        .file("troth.yaml", &settings)
        .file("p.cedar", &format!("permit (principal, action, resource);\n{policy}"))
}

#[test]
fn only_what_is_listed_is_there() {
    if !has_bubblewrap() {
        return;
    }
    let script = r#"
        try() { if "$@" >/dev/null 2>&1; then echo yes; else echo no; fi; }
        try cat ../private; try cat planted; try ls ../state/ledger.db; try cat ../data/set; try touch ../data/new
        try touch ../scratch/new; try touch new; try touch /usr/new; try touch /tmp/new
        echo "${CARGO_PKG_NAME:-dropped} ${CARGO_PKG_LICENSE:-dropped}"; ls -d /proc/[0-9]* | wc -l
        "#;
    let project = boxed("", "read: [../data], write: [../scratch], env: [CARGO_PKG_NAME]", script);
    let project = project.file("../private", "x").file("../data/set", "x");
    symlink("../private", project.root.join("planted")).unwrap();
    let run = project.run(Completed);
    assert_eq!(said(&run)[..10].join(" "), "no no no yes no yes yes no yes troth-runtime dropped");
    assert!(said(&run)[10].parse::<u32>().unwrap() < 6);
    assert!(project.root.join("../scratch/new").exists() && project.root.join("new").exists());
    project.assert_audit_passes(&run);
}

#[test]
fn what_is_protected_cannot_be_written_swapped_or_created() {
    if !has_bubblewrap() {
        return;
    }
    let script = r#"
        try() { if "$@" >/dev/null 2>&1; then echo yes; else echo no; fi; }
        try touch src/tests/new; try mv src/tests src/old; try mv src old; try touch .github/workflows/ci.yml
        try touch flow.troth.yaml; try rm troth.yaml; try touch .git/hooks/pre-commit; try git commit --allow-empty -m x
        try unshare --user true; try grep hunter2 .git/config
        try perl -e 'rename "src/a", "lib/a" or die'; try git log; try touch .github/OWNERS
        "#;
    let project = boxed("", "protect: [src/tests/, .github/workflows]", script);
    let project = project.file("src/tests/t", "").file("src/a", "").file("lib/b", "");
    project.commit("first");
    project.git(&["remote", "add", "origin", "https://ana:hunter2@git.example/a"]);
    assert_eq!(
        said(&project.run(Completed)).join(" "),
        "no no no no no no no no no no yes yes yes"
    );
    assert!(!project.root.join(".github/workflows").exists());

    fs::rename(project.root.join("src/tests"), project.root.join("moved")).unwrap();
    symlink("../moved", project.root.join("src/tests")).unwrap();
    assert_has(project.run(Waiting)["error"].clone(), "could be replaced");
}

#[test]
fn a_project_file_that_is_absent_stays_so() {
    if !has_bubblewrap() {
        return;
    }
    let project = Project::with_activity(
        "steps: [{ id: s, sandbox: workspace, run: [sh, -c, 'echo {} > troth.yaml'] }]",
    );
    assert_has(project.run(Failed)["error"].clone(), "Read-only");
    assert!(!project.root.join("troth.yaml").exists());
}

#[test]
fn the_nearest_sandbox_wins_and_none_opts_out() {
    if !has_bubblewrap() {
        return;
    }
    let steps = "steps:\n  - { id: a, run: [cat, ../private], sandbox: none }\n  - { id: b, run: [cat, ../private], sandbox: wide }\n  - { id: c, run: [cat, ../private] }";
    let project =
        Project::with_flow(&one_activity("sandbox: workspace", steps)).file("../private", "x");
    let project = project.file("troth.yaml", "sandboxes: { wide: { read: [../private] } }");
    assert_has(project.run(Failed)["error"].clone(), "step `main/c` failed");
}

#[test]
fn only_listed_hosts_are_reached_and_each_is_ruled_on_once() {
    if !has_bubblewrap() || !has_program("curl") {
        return;
    }
    let [open, closed, forbidden] =
        ["open", "closed", "forbidden"].map(|name| serve(move |_| (200, name.to_owned())));
    let port = |url: &str| url.rsplit(':').next().unwrap().to_owned();
    let script = format!(
        r#"
        get() {{ curl -s "$@" | cut -c1-200 | grep . || echo none; }}
        get {open}; get --noproxy '' {open}; get --noproxy '' --proxytunnel {open}; get {closed}
        get --noproxy '' {closed}; get --noproxy '' http://localhost:{}; get {forbidden}; get http://unlisted.example/
        "#,
        port(&closed)
    );
    let network = format!(
        "network: ['127.0.0.1:{}', '127.0.0.1:{}', localhost]",
        port(&open),
        port(&forbidden)
    );
    let policy = format!(
        r#"forbid (principal, action == Action::"host.connect", resource) when {{ context.args.port == {} }};"#,
        port(&forbidden)
    );
    let project = with_policy(boxed("", &network, &script), &policy);
    let run = project.run(Completed);
    let lines = said(&run);
    assert_eq!([&lines[..4], &lines[6..7]].concat(), ["open", "open", "open", "none", "none"]);
    assert_has(lines[4], "is not in the sandbox's `network`");
    assert_has(lines[5], "an internal address");
    let allowed = project.events(id(&run), "call_started");
    assert_eq!(
        allowed.iter().filter(|event| event["call"]["capability"] == "host.connect").count(),
        1
    );
    assert_eq!(run["refused_count"], 4);
    assert_eq!(
        run["refused"][3]["remedy"],
        r#"sandboxes: { box: { network: ["unlisted.example"] } }"#
    );
    project.assert_audit_passes(&run);
}

#[test]
fn a_connection_that_needs_approval_parks_the_command() {
    if !has_bubblewrap() || !has_program("curl") {
        return;
    }
    let url = serve(|_| (200, "reached".to_owned()));
    let project = boxed(
        "",
        &format!("network: ['{}']", url.trim_start_matches("http://")),
        &format!("curl -s {url}"),
    );
    let project = with_policy(
        project,
        r#"forbid (principal, action == Action::"host.connect", resource) unless { context.approved };"#,
    );
    let waiting = project.run(Waiting);
    assert_has(waiting["questions"][0]["text"].clone(), "would start again");
    let run = project.answer(Completed, &waiting, "approve");
    assert_eq!(said(&run), ["reached"]);
    project.assert_audit_passes(&run);
    assert_has(
        project.answer(Failed, &project.run(Waiting), "deny")["error"].clone(),
        "ana denied",
    );
}

#[test]
fn each_command_of_a_script_is_ruled_on_and_one_denial_runs_none() {
    if !has_bubblewrap() {
        return;
    }
    let forbid = |condition: &str| {
        format!(
            r#"forbid (principal, action == Action::"host.run", resource) when {{ {condition} }};"#
        )
    };
    for (condition, line) in [
        ("context.args.program == \"rm\"", "env /bin/rm kept"),
        ("context.args.opaque", "x=rm; $x kept"),
    ] {
        let project =
            with_policy(boxed("", "", &format!("touch first; {line}")), &forbid(condition))
                .file("kept", "");
        assert_has(project.run(Failed)["error"].clone(), "denied by policy");
        assert!(project.root.join("kept").exists() && !project.root.join("first").exists());
    }
    let project = with_policy(
        boxed("", "", "touch first; rm first"),
        &forbid("context.args.program == \"rm\" && !context.approved"),
    );
    let waiting = project.run(Waiting);
    assert_eq!(waiting["questions"][0]["args"]["command"], "rm first");
    project.assert_audit_passes(&project.answer(Completed, &waiting, "approve"));
}

#[test]
fn memory_is_enforced_or_refused() {
    if !has_bubblewrap() {
        return;
    }
    let project = Project::with_activity(
        "steps: [{ id: s, sandbox: small, run: [perl, -e, '$x = \"x\" x 400_000_000'] }]",
    );
    let project = project.file("troth.yaml", "sandboxes: { small: { memory: 64MiB } }");
    match troth_sandbox::try_out(Some(1 << 30)) {
        Ok(()) => assert_has(
            project.run(Failed)["error"].clone(),
            "passing the sandbox's `memory` of 64.0 MiB",
        ),
        Err(_) => assert_has(project.run(Waiting)["error"].clone(), "`memory` cannot be enforced"),
    }
}

#[test]
fn a_sandbox_that_cannot_start_stops_the_step_until_it_can() {
    if !has_bubblewrap() {
        return;
    }
    let project = boxed("", "read: [../data]", "touch ran");
    let stalled = project.run(Waiting);
    assert_has(stalled["error"].clone(), "the sandbox `box` cannot start: cannot use");
    assert!(!project.root.join("ran").exists());
    fs::create_dir(project.root.join("../data")).unwrap();
    project.runtime().retry_stalled(&id(&stalled).into()).unwrap();
    project.resume(Completed, &id(&stalled).into());
}

#[test]
fn only_approvers_may_answer() {
    let project = Project::new().file("p.cedar", r#"@approvers("security, lead") permit (principal, action, resource) when { context.approved };"#);
    let settings = |roles: &str| {
        format!(
            "policy: p.cedar\nroles: {{ ana: [{roles}], bo: [lead, owner, security] }}\ncapabilities: {{ wipe: {{ class: destructive, approvers: [owner], command: ['true'] }} }}"
        )
    };
    project.write("troth.yaml", &settings(""));
    let waiting = project.call(Waiting, "wipe", json!({}));
    for (roles, needed) in [("lead", "`owner`"), ("owner", "`security`")] {
        project.write("troth.yaml", &settings(roles));
        assert_has(
            refusal(project.runtime().answer(&reply(&waiting, "approve"))).to_string(),
            needed,
        );
    }
    project.write("troth.yaml", &settings("owner, lead"));
    project.answer(Completed, &waiting, "approve");
}
