//! Each driver, against a real server.

use std::io::{BufRead, BufReader};

use crate::support::*;

fn fixture(name: &str) -> String {
    format!("{}/tests/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[track_caller]
fn result(project: &Project, capability: &str, args: Value) -> Value {
    project.call(Completed, capability, args)["variables"]["got"][0].clone()
}

#[test]
fn http_encodes_values_and_follows_no_redirect() {
    let url = serve(|request| {
        let body = std::io::read_to_string(request.as_reader()).unwrap();
        let status = request.url().rsplit('/').next().unwrap().parse().unwrap_or(200);
        (
            status,
            json!({ "method": request.method().as_str(), "url": request.url(), "body": body })
                .to_string(),
        )
    });
    let capabilities = r#"
        capabilities:
          put:
            class: write
            args: { id: string }
            http: { method: PUT, url: "SERVER/items/${{ id }}", body: { id: "${{ id }}" } }
        "#;
    let project = Project::new().file("troth.yaml", &capabilities.replace("SERVER", &url));
    assert_eq!(
        result(&project, "put", json!({ "id": "a/..?\"" })),
        json!({ "method": "PUT", "url": "/items/a%2F..%3F%22", "body": r#"{"id":"a/..?\""}"# })
    );
    for (id, cause) in [
        ("..", "would change the path"),
        ("404", "gave 404 Not Found"),
        ("302", "redirects are not followed"),
    ] {
        assert_has(project.call(Failed, "put", json!({ "id": id }))["error"].clone(), cause);
    }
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
        let run = project.call(if falls_through { Completed } else { Failed }, "send", json!({}));
        let records = project.runtime().ledger.records(&id(&run).into()).unwrap();
        let trace = records.iter().find_map(|record| record.event.trace()).unwrap();
        assert_eq!(project.root.join("second").exists(), falls_through, "{trace:?}");
        assert_eq!(
            (trace.fell_through.len(), trace.driver.as_str()),
            if falls_through { (1, "command") } else { (0, "http") }
        );
    }
}

#[test]
fn the_makers_mcp_servers_answer_in_their_revisions() {
    let (Some(files), Some(git)) = (tool("bin/mcp-server-filesystem"), tool("bin/mcp-server-git"))
    else {
        return;
    };
    let project = Project::new().file("note.txt", "hello").file(
        "troth.yaml",
        &format!(
            r#"
            capabilities:
              files: {{ mcp: ['{files}', .], tools: {{ read_text_file: read }} }}
              git: {{ mcp: ['{git}'], revision: 2026-07-28, tools: {{ git_log: read }} }}
            "#
        ),
    );
    project.commit("The first commit");
    assert_eq!(
        result(&project, "files.read_text_file", json!({ "path": "note.txt" }))["content"],
        "hello"
    );
    assert_has(
        project.call(Failed, "files.read_text_file", json!({ "path": "none.txt" }))["error"]
            .clone(),
        "ENOENT",
    );
    project.write(FLOW, &one_call("files.write_file", &json!({})));
    assert_has(project.findings(), "no capability `files.write_file`");
    assert_has(result(&project, "git.git_log", json!({ "repo_path": "." })), "The first commit");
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
        assert_eq!(result(&project, "s.revision", json!({})), json!({ "result": revision }));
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
    let said = project.run(Completed)["variables"]["all"].clone();
    for (pair, cause) in items(&said).chunks(2).zip([
        "timed out after 5s",
        "exited before it answered: out of cheese",
        r#"not JSON-RPC: {"jsonrpc": <html>"#,
        "`act` failed",
    ]) {
        assert_has(pair[0].clone(), cause);
        assert_eq!(pair[1], "fine");
    }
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
        .run(Failed);
        assert_eq!(writes.load(std::sync::atomic::Ordering::SeqCst), attempts, "{status}");
    }
}
