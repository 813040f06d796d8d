//! `troth mcp`, as an editor uses it.

use std::{
    io::{BufRead, BufReader, Write},
    process::{ChildStdin, ChildStdout, Stdio},
};

use crate::{harnesses::CAPABILITIES, support::*};

const TWO_TASKS: &str = r#"
    workflow: flow
    inputs: { hidden: string }
    outputs: [summary]
    start: count
    activities:
      count:
        writes: { count: integer }
        steps: [{ id: s, agent: Count., returns: [count], tools: [note, wipe] }]
        next: review
      review:
        reads: [hidden]
        writes: { approved: boolean }
        steps: [{ id: q, when: hidden != "", ask: Go on?, options: [{ id: go, set: { approved: true } }, stop] }]
        next: [{ when: has(approved), to: sum }, { to: fail }]
      sum:
        reads: [count]
        writes: { summary: string }
        steps: [{ id: s, agent: "Sum up ${{ count }}.", returns: [summary] }]
    "#;

pub(crate) fn project() -> Project {
    Project::with_flow(TWO_TASKS).file("troth.yaml", CAPABILITIES)
}

/// A client with no elicitation.
pub(crate) struct Client {
    _server: Running,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    requests: u32,
}

impl Client {
    pub(crate) fn new(project: &Project) -> Self {
        let mut child = project.command(&["mcp"]).stdin(Stdio::piped()).spawn().unwrap();
        let (input, output) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        Self { _server: Running(Some(child)), input, output, requests: 0 }
    }

    pub(crate) fn send(&mut self, line: &str) -> Value {
        writeln!(self.input, "{line}").unwrap();
        let mut reply = String::new();
        self.output.read_line(&mut reply).unwrap();
        serde_json::from_str(&reply).unwrap()
    }

    /// The structured result, or the text of a refusal.
    pub(crate) fn call(&mut self, name: &str, arguments: &Value) -> Value {
        self.requests += 1;
        let reply = self.send(&tool_call(self.requests, name, arguments));
        reply["result"]
            .get("structuredContent")
            .unwrap_or(&reply["result"]["content"][0]["text"])
            .clone()
    }
}

#[test]
fn the_official_sdks_drive_a_whole_run_in_both_revisions_and_transports() {
    let (Some(python), Some(modules)) = (tool("python/bin/python"), tool("npm/node_modules"))
    else {
        return;
    };
    let clients = [
        (python.as_str(), "sdk_client.py", "legacy", "2025-11-25"),
        (python.as_str(), "sdk_client.py", "auto", "2026-07-28"),
        ("node", "sdk_client.cjs", "", "2025-11-25"),
    ];
    for ((program, client, mode, revision), is_remote) in
        clients.into_iter().flat_map(|each| [(each, false), (each, true)])
    {
        let mut project = project().env("NODE_PATH", &modules);
        let site = is_remote.then(|| project.site(&[]));
        if let Some(site) = &site {
            project =
                project.env("MCP_URL", &format!("{}/mcp", site.url)).env("MCP_TOKEN", &site.token);
        }
        let seen = Ran::from(
            project.program(program).args([&fixture(client), TROTH, mode]).output().unwrap(),
        )
        .exits(0)
        .json();
        assert_eq!(
            [&seen["revision"], &seen["tools"], &seen["outputs"]],
            [&json!(revision), &json!(8), &json!({ "summary": "s" })]
        );
        assert_eq!(
            [&seen["answered"][0]["option"], &seen["answered"][0]["set"]],
            [&json!("go"), &json!({ "approved": true })]
        );
        assert_eq!(
            (
                project.read("notes").as_str(),
                &project.events(id(&seen), "question_answered")[0]["channel"]
            ),
            ("once\n", &json!("elicitation"))
        );
        project.assert_audit_passes(&seen);
    }
}

#[test]
fn a_resent_request_does_not_act_twice_even_across_a_restart() {
    let project = project();
    let start =
        json!({ "workflow": "flow", "inputs": { "hidden": "not-for-agents" }, "request_id": "r1" });
    let state = Client::new(&project).call("start", &start);
    assert!(!state.to_string().contains("not-for-agents"));
    let task = &state["task"]["id"];
    let note = json!({ "task": task, "capability": "note", "args": { "text": "once" }, "request_id": "r2" });
    let first = Client::new(&project).call("call", &note);

    let mut client = Client::new(&project);
    assert_eq!(
        (client.call("start", &start), client.call("call", &note)),
        (state.clone(), first.clone())
    );
    assert_eq!(
        client.call("expand", &json!({ "task": task, "handle": first["handle"] }))["total"],
        0
    );
    let submit = json!({ "task": task, "values": { "count": 2 } });
    assert_eq!(client.call("submit", &submit), client.call("submit", &submit));
    assert_has(
        client.call("submit", &json!({ "task": task, "values": { "count": 3 } })),
        "is not open",
    );
    assert_eq!(
        (project.read("notes").as_str(), items(&project.json(0, &["runs"])["runs"]).len()),
        ("once\n", 1)
    );
    assert_eq!(client.send("{not json")["error"]["code"], -32700);
}

#[test]
fn without_elicitation_questions_go_to_the_inbox() {
    let project = project();
    let mut client = Client::new(&project);
    assert_eq!(
        client.call("list_workflows", &json!({}))["workflows"][0]["inputs"]["required"],
        json!(["hidden"])
    );
    let state = client.call("start", &json!({ "workflow": "flow", "inputs": { "hidden": "h" } }));
    let (run, task) = (json!({ "run": state["run"] }), &state["task"]["id"]);

    let waiting = client.call("ask", &json!({ "task": task, "question": "Which field?" }));
    assert_eq!(client.call("next", &run)["questions"], waiting["questions"]);
    project
        .troth(&["answer", question(&waiting), "reply", "--note", "the north one"])
        .exits(3)
        .says("Its agent takes it up");
    assert_eq!(client.call("next", &run)["task"]["answers"][0]["note"], "the north one");

    let wipe = json!({ "task": task, "capability": "wipe" });
    project.json(3, &["answer", question(&client.call("call", &wipe)), "approve"]);
    assert_eq!(client.call("call", &wipe)["result"]["exit_code"], 0);
    assert_eq!(
        (&client.call("call", &wipe)["status"], project.read("wiped").as_str()),
        (&json!("waiting"), "once\n")
    );
}

#[test]
fn a_request_id_that_is_used_again_for_something_else_is_refused() {
    let project = project();
    let mut client = Client::new(&project);
    let mut start = |inputs| {
        client.call("start", &json!({ "workflow": "flow", "inputs": inputs, "request_id": "a" }))
    };
    assert_has(start(json!({})), "`hidden` is missing");
    let started = start(json!({ "hidden": "" }));
    assert_has(start(json!({ "hidden": "other" })), "with other arguments");
    assert_eq!(start(json!({ "hidden": "" }))["run"], started["run"]);

    let mut call = |capability: &str, args| {
        client.call("call", &json!({ "task": started["task"]["id"], "capability": capability, "args": args, "request_id": "b" }))
    };
    let first = call("note", json!({ "text": "first" }));
    assert_has(call("note", json!({ "text": "second" })), "belongs to another call");
    assert_has(call("wipe", json!({})), "belongs to another call");
    assert_eq!(call("note", json!({ "text": "first" })), first);
    assert_eq!(project.read("notes"), "first\n");
}

/// Waits for a file that only the call after it makes.
const WAITS: &str = r#"
    capabilities:
      wait: { class: read, timeout: 60s, command: [sh, -c, "touch began; until [ -e go ]; do sleep 0.02; done"] }
      go: { class: write, command: [touch, go] }
    "#;

#[test]
fn a_slow_call_holds_up_neither_a_ping_nor_the_next_call() {
    let project = Project::with_activity("steps: [{ id: s, agent: Work., tools: [wait, go] }]")
        .file("troth.yaml", WAITS);
    let mut client = Client::new(&project);
    let task = client.call("start", &json!({ "workflow": "flow" }))["task"]["id"].clone();
    let call =
        |id, capability| tool_call(id, "call", &json!({ "task": task, "capability": capability }));
    writeln!(client.input, "{}", call(10, "wait")).unwrap();
    eventually("the slow call", || project.root.join("began").exists());
    assert_eq!(client.send(r#"{"jsonrpc":"2.0","id":11,"method":"ping"}"#)["id"], 11);
    assert_eq!(items(&client.call("list_workflows", &json!({}))["runs"]).len(), 1);
    let replies = [client.send(&call(12, "go")), client.send("")];
    assert!(
        replies.iter().all(|reply| reply["result"]["structuredContent"].is_object()),
        "{replies:?}"
    );
    let ended = client.call("submit", &json!({ "task": task, "values": {} }));
    assert_eq!(ended["status"], "completed");
    project.assert_audit_passes(&ended);
}
