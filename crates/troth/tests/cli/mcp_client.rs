//! Troth as the client of MCP servers, and its logins to them.

use std::sync::{Arc, Mutex};

use crate::{docs, drivers::call, support::*};

const CHATTY: &str = r#"
    import json, sys, time
    def note(word): print(word, file=open("heard", "a"))
    print("Server v1 ready", '{"level": 30, "id": 1, "msg": "a log"}', "[]", sep="\n", flush=True)
    for line in sys.stdin:
        message = json.loads(line)
        method, reply = message.get("method"), {"jsonrpc": "2.0", "id": message.get("id")}
        note(method or f"answer {message['id']}")
        if method == "initialize":
            print(json.dumps({"jsonrpc": "2.0", "id": "p", "method": "ping"}))
            print("no line end", json.dumps(reply | {"result": {"protocolVersion": "2025-11-25"}}), flush=True)
        if method == "tools/call" and message["params"]["name"] == "quick":
            print(json.dumps(reply | {"result": {"content": [{"type": "text", "text": "done"}]}}), flush=True)
    time.sleep(0.2)
    note("tidied")
    "#;

#[test]
fn a_local_server_may_chatter_and_is_pinged_back_cancelled_and_left_to_tidy_up() {
    let settings = "capabilities: { s: { mcp: [python3, server.py], tools: { quick: read, slow: { class: read, timeout: 3s } } } }";
    let project = Project::new().file("server.py", CHATTY).file("troth.yaml", settings);
    assert_eq!(call(&project, 0, "s.quick", json!({}))["result"], "done");
    let greeting = "initialize\nanswer p\nnotifications/initialized\ntools/call\n";
    assert_eq!(project.read("heard"), format!("{greeting}tidied\n"));
    project.write("heard", "");
    assert_has(call(&project, 1, "s.slow", json!({})).to_string(), "Server v1 ready");
    assert_eq!(project.read("heard"), format!("{greeting}notifications/cancelled\ntidied\n"));
}

type Heard = Arc<Mutex<Vec<String>>>;

fn result(id: &Value, text: &str) -> String {
    json!({ "jsonrpc": "2.0", "id": id, "result": { "protocolVersion": "2025-11-25", "content": [{ "type": "text", "text": text }] } }).to_string()
}

#[test]
fn a_stream_is_resumed_without_a_second_call_and_the_session_is_ended() {
    let heard = Heard::default();
    let log = heard.clone();
    let url = serve_fully(move |request| {
        let message: Value = serde_json::from_reader(request.as_reader()).unwrap_or_default();
        let what = message["method"]
            .as_str()
            .or(message["id"].as_str())
            .map_or_else(|| request.method().to_string(), str::to_owned);
        log.lock().unwrap().push(format!(
            "{what} {}{}",
            header(request, "mcp-session-id"),
            header(request, "last-event-id")
        ));
        let stream =
            |events: String| (200, vec!["Content-Type: text/event-stream".into()], events.into());
        match (&*what, message["params"]["name"].as_str()) {
            ("initialize", _) => (200, vec!["Mcp-Session-Id: s".into()], result(&message["id"], "").into()),
            (_, Some("slow")) => {
                std::thread::sleep(std::time::Duration::from_secs(30));
                stream(String::new())
            }
            (_, Some("lost")) => stream(": nothing to resume from\n\n".into()),
            (_, Some(_)) => stream("retry: 1\r\nid: 1\r\ndata: {\"id\": \"p\", \"method\": \"ping\"}\r\n\r\nid: 2\ndata: {\"cut".into()),
            ("GET", _) => stream(format!("id: 2\ndata: {}\n\n", result(&json!(2), "resumed"))),
            _ => (202, Vec::new(), Vec::new()),
        }
    });
    let tools = "{ broken: write, lost: write, slow: { class: write, timeout: 3s } }";
    let project = Project::new()
        .file("troth.yaml", &format!("capabilities: {{ s: {{ mcp: '{url}', tools: {tools} }} }}"));
    let since_greeting = || std::mem::take(&mut *heard.lock().unwrap()).split_off(2);
    assert_eq!(call(&project, 0, "s.broken", json!({}))["result"], "resumed");
    assert_eq!(since_greeting(), ["tools/call s", "p s", "GET s1", "DELETE s"]);
    project.write(FLOW, &one_activity("", "steps: [{ id: s, call: s.lost }]"));
    project.run(1);
    assert_eq!(project.events("last", "step_failed")[0]["failure"]["in_doubt"], true);
    assert_eq!(since_greeting(), ["tools/call s", "DELETE s"]);
    call(&project, 1, "s.slow", json!({}));
    assert_eq!(since_greeting(), ["tools/call s", "notifications/cancelled s", "DELETE s"]);
}

#[test]
fn a_login_is_renewed_unattended_and_each_refresh_token_is_used_once() {
    // The number of the one good pair of tokens, and whether its access token is revoked.
    let state = Arc::new(Mutex::new((0, false)));
    let shared = state.clone();
    let url = serve_fully(move |request| {
        let (origin, body) = (
            format!("http://{}", header(request, "host")),
            std::io::read_to_string(request.as_reader()).unwrap(),
        );
        let (path, query) = request.url().split_once('?').unwrap_or((request.url(), ""));
        let field =
            |name| form_urlencoded::parse(query.as_bytes()).find(|(key, _)| key == name).unwrap().1;
        let (number, is_revoked) = &mut *shared.lock().unwrap();
        let reply = match path {
            "/.well-known/oauth-authorization-server" => json!({
                "issuer": origin, "authorization_endpoint": format!("{origin}/authorize"), "token_endpoint": format!("{origin}/token"),
                "code_challenge_methods_supported": ["S256"],
            }).to_string(),
            "/authorize" => return (302, vec![format!("Location: {}?code=c&state={}", field("redirect_uri"), field("state"))], Vec::new()),
            "/token" if body.contains("code=c") || body.contains(&format!("refresh_token=refresh-{number}&")) => {
                (*number, *is_revoked) = (*number + 1, false);
                let life = if *number == 1 { 0 } else { 3600 };
                json!({ "access_token": format!("access-{number}"), "refresh_token": format!("refresh-{number}"), "expires_in": life }).to_string()
            }
            "/mcp" if *is_revoked || header(request, "authorization") != format!("Bearer access-{number}") => return (401, Vec::new(), Vec::new()),
            "/mcp" => result(&serde_json::from_str::<Value>(&body).unwrap()["id"], &header(request, "authorization")),
            _ => return (400, Vec::new(), b"invalid_grant".to_vec()),
        };
        (200, Vec::new(), reply.into())
    });
    let project = Project::new().env("BROWSER", &fixture("follow-redirects")).file(
        "troth.yaml",
        &format!("capabilities: {{ notes: {{ mcp: '{url}/mcp', tools: {{ who: read }} }} }}"),
    );
    let who = || project.troth(&["call", "notes.who"]);
    who().exits(1).says("run `troth login`");
    project.troth(&["login", "ntoes"]).exits(2).says("`notes`");
    project.troth(&["login", "notes"]).says("give its --client-id");
    assert_eq!(project.json(0, &["login", "notes", "--client-id", "mine"])["lasts"], true);

    let calls: Vec<_> = (0..4).map(|_| project.spawn(&["call", "notes.who"])).collect();
    calls.into_iter().for_each(|call| _ = call.finish().exits(0).says("Bearer ***"));
    assert_eq!(*state.lock().unwrap(), (2, false));
    state.lock().unwrap().1 = true;
    who().exits(0);
    assert_eq!(*state.lock().unwrap(), (3, false));
    let holders = project
        .program("grep")
        .args(["-rl", "--exclude-dir=logins", "access-"])
        .arg(&project.home)
        .output();
    Ran::from(holders.unwrap()).exits(1);

    state.lock().unwrap().0 = 9;
    who().exits(1).says("its login has lapsed");
    assert_eq!(project.json(0, &["login", "notes.who", "--forget"])["forgotten"], true);
    who().exits(1).says("wants a login");
}

#[test]
fn every_conformance_scenario_passes_but_those_that_the_manual_lists() {
    let (Some(node), Some(modules)) = (tool("conda/bin/node"), tool("npm/node_modules")) else {
        return;
    };
    isolated(|| {
        let suite = format!("{modules}/@modelcontextprotocol/conformance/dist/index.js");
        let project =
            Project::new().env("TROTH", TROTH).env("BROWSER", &fixture("follow-redirects"));
        let run = |args: &[&str]| {
            Ran::from(project.program(&node).arg(&suite).args(args).output().unwrap())
        };
        let page = docs::page("connections.md");
        let left_out: Vec<_> = page
            .split("| Not offered |")
            .nth(1)
            .unwrap()
            .split("\n\n")
            .next()
            .unwrap()
            .split('`')
            .skip(1)
            .step_by(2)
            .collect();
        let is_left_out =
            |name: &str| left_out.iter().any(|each| name.starts_with(each.trim_end_matches('*')));
        let listed = run(&["list", "--client"]).stdout;
        let scenarios =
            listed.lines().filter_map(|line| line.strip_prefix("  - ")?.split_once(" ["));
        let (client, mut passed, mut failed) =
            (format!("python3 {}", fixture("conformance_client.py")), 0, Vec::new());
        for (name, revisions) in scenarios.filter(|(name, _)| !is_left_out(name)) {
            // Each in the newest revision that has it, and the plain call in both.
            let revisions: Vec<_> = revisions
                .trim_end_matches(']')
                .rsplit(',')
                .take(1 + usize::from(name == "tools_call"))
                .collect();
            for revision in revisions {
                let ran = run(&[
                    "client",
                    "--command",
                    &client,
                    "--scenario",
                    name,
                    "--spec-version",
                    revision,
                ]);
                if ran.code == 0 && ran.stderr.contains(" 0 failed, 0 warnings") {
                    passed += 1;
                } else {
                    failed.push(format!("{name} in {revision}: {}", ran.stderr));
                }
            }
        }
        assert!(failed.is_empty() && passed >= 35, "{passed} passed\n{}", failed.join("\n"));
    });
}
