//! Each driver, against a real server.

use std::io::{BufRead, BufReader};

use crate::support::*;

#[track_caller]
pub(crate) fn call(project: &Project, code: i32, capability: &str, args: Value) -> Value {
    project.json(code, &["call", capability, "--args", &args.to_string()])
}

#[test]
fn http_encodes_values_sends_secrets_and_follows_no_redirect() {
    let url = serve(|request| {
        let key = request
            .headers()
            .iter()
            .find(|header| header.field.equiv("X-Key"))
            .map(|header| header.value.to_string());
        let body = std::io::read_to_string(request.as_reader()).unwrap();
        let status = request.url().rsplit('/').next().unwrap().parse().unwrap_or(200);
        (status, json!({ "method": request.method().as_str(), "url": request.url(), "body": body, "right": key.as_deref() == Some("k-hidden-1"), "echo": key }).to_string())
    });
    let project = Project::new().env("KEY", "hidden-1").file(
        "troth.yaml",
        &format!(
            r#"
            secrets: {{ KEY: {{ env: KEY }} }}
            capabilities:
              put:
                class: write
                args: {{ id: string }}
                http: {{ method: PUT, url: "{url}/items/${{{{ id }}}}", headers: {{ X-Key: "k-${{{{ secrets.KEY }}}}" }}, body: {{ id: "${{{{ id }}}}" }} }}
            "#
        ),
    );
    let expected = json!({ "method": "PUT", "url": "/items/a%2F..%3F%22", "body": r#"{"id":"a/..?\""}"#, "right": true, "echo": "k-***" });
    assert_eq!(call(&project, 0, "put", json!({ "id": "a/..?\"" }))["result"], expected);
    assert_has(
        call(&project, 1, "put", json!({ "id": ".." }))["error"].clone(),
        "would change the path",
    );
    assert_has(
        call(&project, 1, "put", json!({ "id": "404" }))["error"].clone(),
        "gave 404 Not Found",
    );
    assert_has(
        call(&project, 1, "put", json!({ "id": "302" }))["error"].clone(),
        "redirects are not followed",
    );
    Ran::from(
        project.program("grep").args(["-r", "hidden-1"]).arg(&project.home).output().unwrap(),
    )
    .exits(1);
}

#[test]
fn only_a_known_failure_or_a_read_falls_through() {
    let slow = serve(|_| {
        std::thread::sleep(std::time::Duration::from_secs(30));
        (200, String::new())
    });
    let broken = serve(|_| (503, "down".into()));
    for (class, url, falls_through) in
        [("write", &broken, true), ("write", &slow, false), ("read", &slow, true)]
    {
        let capability = format!(
            "{{ class: {class}, timeout: 2s, http: {{ method: POST, url: '{url}' }}, fallback: [{{ command: [touch, second] }}] }}"
        );
        let project =
            Project::new().file("troth.yaml", &format!("capabilities: {{ send: {capability} }}"));
        let action = call(&project, i32::from(!falls_through), "send", json!({}));
        assert_eq!(project.root.join("second").exists(), falls_through, "{action}");
        assert_eq!(
            (items(&action["fell_through"]).len(), text(&action["driver"])),
            if falls_through { (1, "command") } else { (0, "http") }
        );
    }
}

#[test]
fn the_makers_mcp_servers_answer_in_their_revisions() {
    let (Some(_), Some(_)) = (tool("bin/mcp-server-filesystem"), tool("bin/mcp-server-git")) else {
        return;
    };
    let project = Project::new().file("note.txt", "hello").file(
        "troth.yaml",
        r#"
        capabilities:
          files: { mcp: [mcp-server-filesystem, .], tools: { read_text_file: read } }
          git: { mcp: [mcp-server-git], revision: 2026-07-28, tools: { git_log: read } }
        "#,
    );
    project.commit("The first commit");
    assert_eq!(
        call(&project, 0, "files.read_text_file", json!({ "path": "note.txt" }))["result"]["content"],
        "hello"
    );
    assert_has(
        call(&project, 1, "files.read_text_file", json!({ "path": "none.txt" }))["error"].clone(),
        "ENOENT",
    );
    assert_has(
        call(&project, 2, "files.write_file", json!({}))["error"].clone(),
        "no capability `files.write_file`",
    );
    assert_has(
        call(&project, 0, "git.git_log", json!({ "repo_path": "." }))["result"].clone(),
        "The first commit",
    );
}

#[test]
fn streamable_http_works_in_both_revisions() {
    let Some(python) = tool("python/bin/python") else { return };
    let project = Project::new();
    let mut server = project
        .program(python)
        .arg(fixture("http_mcp_server.py"))
        .stderr(std::process::Stdio::inherit())
        .spawn()
        .unwrap();
    let port = BufReader::new(server.stdout.take().unwrap()).lines().next();
    let (_server, port) = (Running(Some(server)), port.unwrap().unwrap());
    for revision in ["2025-11-25", "2026-07-28"] {
        project.write("troth.yaml", &format!("capabilities: {{ s: {{ mcp: 'http://127.0.0.1:{port}/mcp', revision: {revision}, tools: {{ revision: read }} }} }}"));
        assert_eq!(
            call(&project, 0, "s.revision", json!({}))["result"],
            json!({ "result": revision })
        );
    }
}

#[test]
fn after_a_server_misbehaves_the_next_call_works() {
    let project = Project::with_activity(
        r#"
        writes: { said: string, all: array }
        steps:
          - id: each
            for_each: [hang, ok, die, ok, garble, ok, refuse, ok]
            steps:
              - { id: s, call: s.act, with: { how: "${{ item }}" }, set: { said: "${{ result }}" }, on_error: { set: { said: "${{ error.message }}" } } }
            collect: { all: "${{ said }}" }
        "#,
    )
    .file("troth.yaml", &format!("capabilities: {{ s: {{ mcp: [python3, '{}'], timeout: 5s, tools: {{ act: write }} }} }}", fixture("unruly_mcp_server.py")));
    let said = project.run(0)["variables"]["all"].clone();
    for (pair, cause) in items(&said).chunks(2).zip([
        "timed out after 5s",
        "exited before it answered: out of cheese",
        "not JSON-RPC: <html>",
        "`act` failed",
    ]) {
        assert_has(pair[0].clone(), cause);
        assert_eq!(pair[1], "fine");
    }
}

#[test]
fn a_chainweaver_flow_is_a_capability_and_names_its_failing_step() {
    let Some(_) = tool("bin/chainweaver") else { return };
    let project = Project::new();
    for file in ["troth.yaml", "refund.flow.yaml", "refund_tools.py"] {
        std::fs::copy(
            repository().join("examples/chainweaver").join(file),
            project.root.join(file),
        )
        .unwrap();
    }
    assert_has(
        call(&project, 0, "orders.refund", json!({ "order_id": "small" }))["result"].clone(),
        "\"refunded\":500",
    );
    let failed = call(&project, 1, "orders.refund", json!({ "order_id": "large" }));
    assert_has(failed["error"].clone(), "pay_back");
    project
        .troth(&["explain", text(&failed["action"])])
        .exits(0)
        .says("orders.refund (write): allowed")
        .says("over the refund limit");
}

#[test]
fn a_gateway_s_error_is_an_unknown_outcome_whatever_its_body() {
    for (status, attempts) in [(502, 1), (504, 1), (400, 3)] {
        let writes = std::sync::Arc::new(std::sync::atomic::AtomicU32::new(0));
        let counted = writes.clone();
        let url = serve(move |request| {
            let message: Value = serde_json::from_reader(request.as_reader()).unwrap();
            if message["method"] != "tools/call" {
                return (
                    200,
                    json!({ "jsonrpc": "2.0", "id": message["id"], "result": {} }).to_string(),
                );
            }
            counted.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
            (status, json!({ "jsonrpc": "2.0", "id": message["id"], "error": { "code": -32603, "message": "no" } }).to_string())
        });
        Project::with_activity(
            "steps: [{ id: s, call: bank.pay, retry: { attempts: 3, backoff: 1ms } }]",
        )
        .file(
            "troth.yaml",
            &format!("capabilities: {{ bank: {{ mcp: '{url}', tools: {{ pay: write }} }} }}"),
        )
        .run(1);
        assert_eq!(writes.load(std::sync::atomic::Ordering::SeqCst), attempts, "{status}");
    }
}
