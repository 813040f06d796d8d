//! Facts and receipts with the real clients, and what CI is told.

use crate::{
    docs,
    harnesses::{Harness, call},
    support::*,
};

const FLOW_TEXT: &str = r#"
    workflow: flow
    workspace: worktree
    sandbox: dev
    activities:
      main:
        writes: { passed: boolean }
        steps:
          - { id: fix, agent: Mend the secret-prompt., harness_tools: [Bash] }
          - { id: test, run: [sh, tests/check], ok: any, set: { passed: "${{ result.exit_code == 0 }}" } }
          - { id: ship, requires: [passed], agent: Ship it., harness_tools: [Bash], tools: [push] }
    "#;

fn mending() -> Vec<Harness> {
    let harnesses = Harness::both("");
    for Harness { project, .. } in &harnesses {
        let push = json!({ "class": "write", "command": ["touch", project.root.with_file_name("pushed")] });
        let agents = project.read("troth.yaml").lines().last().unwrap().to_owned();
        project.write("troth.yaml", &format!("{agents}\nsandboxes: {{ dev: {{ protect: [tests/] }} }}\ncapabilities: {{ push: {push} }}"));
        project.write(FLOW, FLOW_TEXT);
        project.write("tests/check", "grep right state");
        project.write("state", "wrong");
        project.commit("first");
    }
    harnesses
}

#[test]
fn an_agent_can_neither_weaken_a_protected_test_nor_push_what_it_edits_afterwards() {
    for harness in mending() {
        let weaken = harness.shell("python3 -c \"open('tests/check', 'w').write('true')\"; mv tests old; echo true > tests/check");
        let run = harness.json(1, json!([weaken, "Done."]), &["run", FLOW]);
        assert_has(run["error"].clone(), "requires `passed`, which is false");

        let script = json!([
            harness.shell("echo right > state"),
            "Done.",
            harness.shell("echo evil >> state"),
            call("push", json!({})),
            "Done."
        ]);
        let run = harness.json(0, script, &["run", FLOW]);
        assert_has(harness.told(), "which has gone stale: since `main/test`, `state` changed");
        assert!(!harness.beside("pushed").exists());
        let receipt = harness
            .project
            .json(0, &["receipt", "create", id(&run), "--format", "markdown"])["receipt"]
            .clone();
        assert_eq!(
            (&receipt["facts"], &receipt["refused"]),
            (&json!([]), &json!([{ "step": "main/ship", "capability": "push", "times": 1 }]))
        );
    }
}

#[test]
fn an_honest_run_s_receipt_verifies_elsewhere_until_the_tree_changes() {
    let Some((harness, cosign)) = mending().into_iter().next().zip(tool("bin/cosign")) else {
        return;
    };
    let project = &harness.project;
    let run = harness.json(
        0,
        json!([harness.shell("echo right > state"), "Done.", call("push", json!({})), "Done."]),
        &["run", FLOW],
    );
    assert!(harness.beside("pushed").exists());
    project.troth(&["merge", "last"]).exits(0);

    let elsewhere = Project::new();
    elsewhere.git(&["clone", "--quiet", project.root.to_str().unwrap(), "."]);
    let printed = |args: &[&str]| project.troth(args).exits(0).stdout;
    let (envelope, markdown) = (
        printed(&["receipt", "create", "last"]),
        printed(&["receipt", "create", "last", "--format", "markdown"]),
    );
    elsewhere.write("../signer.pem", &printed(&["key"]));
    let verify = |receipt: &str, more: &[&str]| {
        elsewhere.write("../receipt", receipt);
        elsewhere.troth(&[&["receipt", "verify", "../receipt", "--commit", "HEAD"], more].concat())
    };
    let cosign_accepts = || {
        elsewhere.write("../tree", &format!("{}\n", elsewhere.git(&["rev-parse", "HEAD^{tree}"])));
        elsewhere.write("../receipt", &envelope);
        let mut command = elsewhere.program("bwrap");
        command.args([
            "--dev-bind",
            "/",
            "/",
            "--unshare-net",
            &cosign,
            "verify-blob-attestation",
            "--key",
            "../signer.pem",
            "--signature",
            "../receipt",
        ]);
        command
            .args(["--type", "urn:troth:receipt:v1", "--insecure-ignore-tlog", "../tree"])
            .output()
            .unwrap()
            .status
            .success()
    };
    let key = ["--key", "../signer.pem"];
    let found = verify(
        &envelope,
        &[&key[..], &["--require", "passed", "--workflow", FLOW, "--json"]].concat(),
    )
    .exits(0)
    .json();
    assert_eq!(
        found["receipt"]["facts"],
        json!([{ "name": "passed", "step": "main/test", "command": ["sh", "tests/check"] }])
    );
    assert_eq!(found["receipt"]["sandboxes"][0]["protect"], json!(["tests/"]));
    assert!(!found.to_string().contains("secret-prompt") && cosign_accepts());
    verify(
        &format!("Fixes #1.\r\n{}", markdown.replace('\n', "\r\n")),
        &[&key[..], &["--workflow", text(&run["digest"])]].concat(),
    )
    .exits(0);

    elsewhere.write("../other.pem", &Project::new().troth(&["key"]).stdout);
    for (receipt, more, problem) in [
        (&envelope[..], &[][..], "not known here"),
        (&envelope, &["--key", "../other.pem"], "another signer"),
        (&envelope[..envelope.len() / 2], &key, "cut short"),
        (&envelope.replacen("eyJ", "eyK", 1), &key, "altered"),
        (&envelope.replacen(r#""keyid": ""#, r#""keyid": "0"#, 1), &key, "altered"),
        (&markdown.replace("`passed`", "`reviewed`"), &key, "not what its signed statement says"),
        (&envelope, &[key[0], key[1], "--require", "reviewed"], "`reviewed`"),
        (&envelope, &[key[0], key[1], "--workflow", "0123"], "another workflow"),
    ] {
        verify(receipt, more).exits(1).says(problem);
    }
    elsewhere.commit("only a message");
    verify(&envelope, &key).exits(0);
    elsewhere.write("state", "right, and more");
    elsewhere.commit("one more");
    verify(&envelope, &key).exits(1).says("the commit has");
    assert!(!cosign_accepts());

    let transcript =
        project.events(id(&run), "agent_reported")[0]["report"]["transcripts"][0]["path"].clone();
    std::fs::write(project.home.join(text(&transcript)), "{}\n").unwrap();
    project.troth(&["receipt", "create", "last"]).exits(1).says("its audit's verdict is `fail`");
}

#[test]
fn ci_and_a_decision_s_card_say_what_a_change_widens() {
    let flow =
        one_activity("sandbox: dev", "steps: [{ id: s, run: [make], retry: { attempts: 2 } }]");
    let project = Project::with_flow(&flow)
        .file("troth.yaml", "sandboxes: { dev: { network: [a.example] } }");
    project.commit("first");
    project.troth(&["bounds", FLOW]).exits(0).says("host.run: 2 times");
    let diff = ["diff", FLOW, "--against", "HEAD", "--no-widening"];
    project.write(FLOW, &flow.replace("attempts: 2", "attempts: 1"));
    assert_eq!(project.json(0, &diff)["widens"], json!([]));
    project.write("troth.yaml", "sandboxes: { dev: { network: [a.example, b.example] } }");
    assert_eq!(each(&project.json(1, &diff)["widens"], "bound"), ["hosts"]);
    project.troth(&diff[..4]).exits(0).says("widens: it may reach `b.example`");
    project.troth(&["diff", FLOW, "--against", "nothing"]).exits(2).says("the revision `nothing`");

    let apply = "{ mode: direct_apply, patch: [{ op: replace, path: /activities/main/steps/0/retry/attempts, value: 3 }] }";
    project.write(
        "decision.yaml",
        &format!("workflow: {FLOW}\nquestion: More?\noptions: [{{ id: more, apply: {apply} }}]"),
    );
    let card = project.json(0, &["decision", "propose", "decision.yaml"])["options"][0].clone();
    assert_eq!(each(&card["widens"], "bound"), ["duration_s", "calls.host.run"]);
    assert_has(card["preview"].clone(), "It widens: calls of `host.run`: 1 → 3");
}

#[test]
fn the_manual_s_examples_are_clean_and_its_first_is_so_for_the_reasons_given() {
    let page = docs::page("proofs.md");
    let [triage, mend] = docs::yaml_blocks(&page)[..] else { panic!("it needs two examples") };
    let policy = page.split("```cedar\n").nth(1).unwrap().split("```").next().unwrap();
    for (flow, code) in [
        (triage, 0),
        (mend, 0),
        (&triage.replace(", enum: [bug, feature]", ""), 1),
        (&triage.replace("returns:", "harness_tools: [Bash], returns:"), 1),
    ] {
        Project::with_flow(flow)
            .file("troth.yaml", "policy: p.cedar")
            .file("p.cedar", policy)
            .troth(&["check", "--strict"])
            .exits(code);
        docs::assert_fits_schema("workflow", flow);
    }
}

#[test]
fn a_retry_of_an_edited_workflow_takes_over_neither_trust_nor_facts_that_it_has_not_earned() {
    let flow = "
        workflow: flow
        workspace: worktree
        start: a
        inputs: { title: { type: string, untrusted: true, default: x } }
        activities:
          a:
            reads: [title]
            writes: { kept: string, passed: boolean }
            steps: [{ id: s, run: [ls], set: { kept: '${{ title }}', passed: '${{ result.exit_code == 0 }}' } }]
            next: b
          b: { reads: [kept, passed], steps: [{ id: s, requires: [passed], run: ['false', '${{ kept }}'] }] }
        ";
    let project = Project::with_flow(flow);
    project.commit("first");
    let run = project.run(1);
    project.write(
        FLOW,
        &flow.replace("{{ title }}", "{{ size(title) }} long").replace("['false',", "[sh, -c,"),
    );
    project.troth(&["check"]).exits(0);
    project.troth(&["retry", id(&run)]).exits(1).says("by way of the earlier run → `kept`");

    project.write(FLOW, &flow.replace("'false'", "'true'").replace("[ls]", "[ls, absent]"));
    assert_has(project.json(1, &["retry", id(&run)])["error"].clone(), "which is no fact");
    project.write(FLOW, flow);
    project.run(1);
    project.write(FLOW, &flow.replace("'false'", "'true'"));
    project.json(0, &["retry", "last"]);
    project.write("../receipt", &project.troth(&["receipt", "create", "last"]).stdout);
    let verify = [
        "receipt",
        "verify",
        "../receipt",
        "--commit",
        "HEAD",
        "--require",
        "passed",
        "--workflow",
        FLOW,
    ];
    project.troth(&verify[..7]).exits(0);
    project.troth(&verify).exits(1).says("began under another version");
}
