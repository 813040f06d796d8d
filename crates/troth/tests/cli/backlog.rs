//! From a prompt, or a labelled issue, to merged work and pull requests.

use std::collections::BTreeSet;

use crate::{
    docs,
    harnesses::{Harness, apart, has_clients, submit},
    support::*,
};

#[test]
fn the_guide_leads_from_an_archive_to_pull_requests_on_gitea() {
    if !has_clients() || tool("bin/gitea").is_none() {
        return;
    }
    let project = Project::new();
    let pack = "mkdir troth-0 && cp -r \"$0\" \"$1/examples\" troth-0 && tar -c troth-0 | gzip -1 > troth-0.tar.gz && rm -r troth-0";
    Ran::from(project.program("sh").args(["-c", pack, TROTH]).arg(repository()).output().unwrap())
        .exits(0);
    let night =
        apart(&project, "first_night.py").arg(repository().join("docs/first-night.md")).output();
    let seen = Ran::from(night.unwrap()).exits(0).json();

    assert_eq!((&seen["attempts"], text(&seen["landed"])), (&json!(2), "right\n* main\n"));
    ["I have done what I could", "state  +1 -1", "$0."]
        .into_iter()
        .for_each(|part| assert_has(seen["do"].clone(), part));
    ["says: I have done", "uses Bash", "| right"]
        .into_iter()
        .for_each(|part| assert_has(seen["follow"].clone(), part));
    assert_eq!((&seen["told"], &seen["audits"]), (&json!(true), &json!(vec!["pass"; 6])));
    assert_eq!(seen["receipts"], json!([0, 0, 0, 0]));

    let mut branches =
        Vec::from_iter(items(&seen["pulls"]).iter().map(|pull| text(&pull["head"]["ref"])));
    branches.sort();
    assert_eq!(branches, ["fix/1", "fix/2", "fix/4", "fix/5"]);
    let [comment] = items(&seen["comments"]) else { panic!("{}", seen["comments"]) };
    assert!(text(&comment["issue_url"]).ends_with("/3"));
    assert_has(comment["body"].clone(), "does not say what is wrong");

    let report = &seen["report"];
    let reported =
        items(&report["finished"]).iter().filter_map(|run| run["outputs"]["pull_request"].as_str());
    assert_eq!(
        BTreeSet::from_iter(reported),
        BTreeSet::from_iter(each(&seen["pulls"], "html_url"))
    );
    assert_eq!(
        (each(&report["failed"], "key"), &report["cost"][0]["runs"]),
        (vec!["3"], &json!(5))
    );
    assert_has(seen["text"].clone(), "does not say what is wrong");
}

#[test]
fn a_message_reaches_either_client_in_the_middle_of_its_work() {
    for harness in Harness::both("harness_tools: [Bash]") {
        let project = &harness.project;
        let script = json!([
            harness.shell("touch begun; until [ -e go ]; do sleep 0.1; done"),
            submit(json!(1)),
            submit(json!(1)),
            "Counted."
        ]);
        let running = Running(Some(harness.command(&script, &["run", FLOW]).spawn().unwrap()));
        eventually("the agent works", || project.root.join("begun").exists());
        assert_eq!(
            project.json(0, &["tell", "last", "Count @troth.yaml goats too."])["agent_at_work"],
            true
        );
        project.write("go", "");
        let run = running.finish().exits(0).json();
        assert_has(harness.told(), "from ana, who oversees this run");
        assert!(
            harness.told().contains("goats too.")
                && !harness.told().contains("destructive, command")
        );
        assert_eq!((&run["warnings"], &run["reply"]), (&json!([]), &json!("Counted.")));
        assert_eq!(project.events(id(&run), "message_sent")[0]["principal"]["user"], "ana");
        project.assert_audit_passes(&run);
    }
}

#[test]
fn do_finds_codex_goes_on_after_a_failure_and_saves_a_workflow() {
    let Some(harness) = Harness::both("").pop() else { return };
    let project = &harness.project;
    [FLOW, "troth.yaml"]
        .iter()
        .for_each(|file| std::fs::remove_file(project.root.join(file)).unwrap());
    project.commit("first");
    let task = ["do", "Print ${{ it }} 100%TASK%.", "--allow", "pypi.example", "--using", "codex"];
    let failed = harness.json(1, json!([["give_up", { "reason": "No idea." }], "Sorry."]), &task);
    assert_has(failed["error"].clone(), "the agent gave up: No idea.");
    assert_has(harness.told(), "Print ${{ it }} 100%TASK%.");
    let retried = harness.json(0, json!([harness.shell("echo 1 > made")]), &["retry", "last"]);
    assert_eq!(each(&retried["changes"]["files"], "path"), ["made"]);

    project.troth(&[&task[..], &["--check", "true", "--save", "my.troth.yaml"]].concat()).exits(0);
    project.troth(&["check", "--strict"]).exits(0);
    assert_has(project.read("troth.yaml"), "pypi.example");
    project.troth(&["do", "Again.", "--save", "my.troth.yaml"]).exits(2);
}

fn hooked(top: &str, step: &str) -> Project {
    let top = format!(
        "{top}\ninputs: {{ n: integer }}\noutputs: [n]\ntriggers: [{{ webhook: {{ name: in, secret: HOOK, scheme: gitlab }}, when: event.n != 0, key: '${{{{ event.n }}}}', inputs: {{ n: '${{{{ event.n }}}}' }} }}]"
    );
    Project::with_flow(&one_activity(&top, &format!("steps: [{{ id: s, {step} }}]")))
        .file("troth.yaml", "secrets: { HOOK: { env: HOOK } }")
        .env("HOOK", "hook-secret")
}

fn deliver(site: &Site, token: &str, body: &str) -> (u16, String) {
    site.send("", "POST /hooks/in", &[("x-gitlab-token", token)], body)
}

#[test]
fn a_hook_stores_only_what_is_signed_and_says_what_became_of_it() {
    let project = hooked("", "call: core.echo");
    let site = project.site(&[]);
    assert_eq!(deliver(&site, "guess", r#"{"n": 1}"#).0, 401);
    assert_eq!(deliver(&site, "hook-secret", &" ".repeat((5 << 20) + 1)).0, 413);
    assert_eq!(site.send("", "POST /hooks/other", &[], "{}").0, 404);
    let deliveries = || project.json(0, &["triggers"])["workflows"][0]["deliveries"].clone();
    assert_eq!(deliveries(), json!([]));
    for body in
        [r#"{"n": 1}"#, "payload=%7B%22n%22%3A+1%7D", r#"{"n": 0}"#, "{}", r#"{"n": "x"}"#, "{"]
    {
        assert_eq!(deliver(&site, "hook-secret", body).0, 202);
    }
    eventually("its run", || {
        each(&deliveries(), "outcome")
            == ["refused", "refused", "ignored", "ignored", "duplicate", "started"]
    });
    project.troth(&["triggers"]).says("`n` must be an integer").says("not JSON");
    project.write("saved.json", r#"{"n": 1}"#);
    project.troth(&["triggers", "--try", "saved.json"]).exits(1).says("duplicate");
    project.troth(&["triggers", "--forget", "1"]).exits(0);
    project
        .troth(&["triggers", "--try", "saved.json"])
        .exits(0)
        .says(r#"would start a run with {"n":1}"#);

    let start = |key, n| {
        site.send(
            &site.token,
            "POST /api/v1/runs",
            &[("idempotency-key", key)],
            &json!({ "workflow": "flow", "inputs": { "n": n } }).to_string(),
        )
    };
    let run =
        |(_, body): (u16, String)| serde_json::from_str::<Value>(&body).unwrap()["run"].clone();
    assert_eq!(run(start("a", 1)), run(start("a", 1)));
    assert_ne!(run(start("a", 1)), run(start("b", 1)));
    assert_eq!(start("a", 2).0, 409);
}

#[test]
fn a_thousand_deliveries_give_a_thousand_runs_and_never_too_many_at_once() {
    let project = hooked(
        "concurrency: 3",
        "idempotent: true, run: [sh, -c, 'echo + >> log; sleep 0.01; echo - >> log']",
    );
    let sites = [project.site(&[]), project.site(&[])];
    std::thread::scope(|scope| {
        for (sender, site) in sites.iter().cycle().take(8).enumerate() {
            scope.spawn(move || {
                (1..=125).for_each(|n| {
                    assert_eq!(
                        deliver(site, "hook-secret", &json!({ "n": sender * 125 + n }).to_string())
                            .0,
                        202
                    )
                })
            });
        }
    });
    for hundred in 1..=10 {
        eventually("a hundred more", || project.read("log").matches('-').count() >= hundred * 100);
    }
    eventually("all have ended", || {
        each(&project.json(0, &["runs"])["runs"], "status") == ["completed"; 1000]
    });
    let log = project.read("log");
    let levels = log.lines().scan(0, |level, line| {
        *level += if line == "+" { 1 } else { -1 };
        Some(*level)
    });
    assert!(levels.max() <= Some(3) && log.lines().count() == 2000);
}

#[test]
fn the_manual_s_triggers_and_workspace_are_sound() {
    let (triggers, work) = (docs::page("triggers.md"), docs::page("work.md"));
    let [flow, settings] = docs::yaml_blocks(&triggers)[..] else {
        panic!("it needs two examples")
    };
    for flow in [flow, docs::yaml_blocks(&work)[0]] {
        Project::with_flow(flow)
            .file("troth.yaml", settings)
            .troth(&["check", "--strict"])
            .exits(0);
        docs::assert_fits_schema("workflow", flow);
    }
    for (from, to, fault) in [
        ("secret: HOOK", "secret: HOK", "did you mean `HOOK`"),
        ("event.action", "evnt.action", "did you mean `event`"),
        ("inputs: { issue: \"${{ event.number }}\" }", "", "needs the input `issue`"),
        ("key: ${{ event.number }}", "key: event.number", "the same for every event"),
        ("'14d'", "'14 days'", "is not a duration"),
        ("class: read", "class: write", "only a `read` may be polled"),
    ] {
        Project::with_flow(&flow.replace(from, to))
            .file("troth.yaml", &settings.replace(from, to))
            .troth(&["check"])
            .exits(1)
            .says(fault);
    }
}

#[test]
fn notify_takes_secrets_or_a_capability() {
    let heard = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let kept = heard.clone();
    let url = serve(move |request| {
        kept.lock().unwrap().push(format!(
            "{} {}",
            request.url().to_owned(),
            std::io::read_to_string(request.as_reader()).unwrap()
        ));
        (500, String::new())
    });
    let settings = "secrets: { CHAT: { env: CHAT } }\ncapabilities: { chat: { class: write, args: { text: string }, http: { url: '${{ secrets.CHAT }}', body: '${{ text }}' } } }";
    let project = Project::with_activity("steps: [{ id: s, run: ['false'] }]")
        .env("CHAT", &format!("{url}/private-path"));
    project.write("troth.yaml", &format!("{settings}\nnotify: {{ call: chat, with: {{ text: '${{{{ run.workflow }}}} ${{{{ run.status }}}}' }} }}"));
    let ran = project.troth(&["run", FLOW]).exits(1).says("the `notify` call failed");
    assert!(!ran.stderr.contains("private-path"));
    assert_eq!(*heard.lock().unwrap(), ["/private-path flow failed"]);
    project.write("troth.yaml", &format!("{settings}\nnotify: {{ command: [sh, -c, 'echo $TO > sent'], env: {{ TO: '${{{{ secrets.CHAT }}}}' }} }}"));
    project.run(1);
    assert_eq!(project.read("sent"), format!("{url}/private-path\n"));
}

#[test]
fn a_script_replies_or_gives_up_under_the_workflow_s_defaults() {
    let activity = "writes: { said: string, reasoning: { type: string, for_people: true } }\nsteps: [{ id: s, agent: Try., returns: [reasoning], set: { said: '${{ result.reply }}' } }]";
    let script = r#"if [ -e tried ]; then echo '{"reasoning": "<b>Why</b>", "reply": "Done."}'; else touch tried; echo '{"give_up": "Not today."}'; fi"#;
    let project = Project::with_flow(&one_activity(
        "outputs: [said]\ndefaults: { retry: { attempts: 2 } }",
        activity,
    ))
    .file(
        "troth.yaml",
        &json!({ "agents": { "default": { "command": ["sh", "-c", script] } } }).to_string(),
    );
    project.troth(&["check", "--strict"]).exits(0);
    project
        .troth(&["run", FLOW])
        .exits(0)
        .says("the agent gave up: Not today.")
        .says("said: Done.")
        .says("The agent said:");
    project.troth(&["report", "--format", "markdown"]).says("reasoning: &#60;b&#62;Why");
    assert_eq!(
        ["1h", "2999-01-01T00:00:00Z"]
            .map(|since| items(&project.json(0, &["runs", "--since", since])["runs"]).len()),
        [1, 0]
    );
    project.write("flow.test.yaml", "workflow: flow.troth.yaml\ncases: [{ name: a, stubs: { main/s: { reasoning: x, reply: y } }, answers: { main/s: go }, expect: { outputs: { said: y } } }]");
    project.troth(&["test"]).exits(0).says("the answer for `main/s` was never used");
}
