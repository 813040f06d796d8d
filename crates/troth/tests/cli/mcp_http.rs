//! The official MCP conformance suite, on the scenarios that `docs/console.md` lists.

use crate::{attached, docs, support::*};

#[test]
fn the_listed_conformance_scenarios_pass() {
    let (Some(node), Some(modules)) = (tool("conda/bin/node"), tool("npm/node_modules")) else {
        return;
    };
    let page = docs::page("console.md");
    let rows = page
        .split("| Scenario |")
        .nth(1)
        .unwrap()
        .lines()
        .skip(2)
        .take_while(|line| line.starts_with('|'));
    // Each row names a scenario, and then the checks of it that are not passed.
    let rows: Vec<Vec<_>> = rows.map(|row| row.split('`').skip(1).step_by(2).collect()).collect();
    assert!(rows.len() >= 5);

    for row in rows {
        let project = attached::project().env("NODE_PATH", &modules);
        let site = project.site(&["--rate", "1000"]);
        let ran = Ran::from(
            project
                .program(&node)
                .args([&fixture("conformance.cjs"), &site.url, &site.token, row[0]])
                .output()
                .unwrap(),
        );
        let folder = project
            .root
            .join("results")
            .read_dir()
            .unwrap_or_else(|_| panic!("{ran:?}"))
            .next()
            .unwrap()
            .unwrap()
            .path();
        let checks: Value =
            serde_json::from_slice(&std::fs::read(folder.join("checks.json")).unwrap()).unwrap();
        let mut failed: Vec<_> = items(&checks)
            .iter()
            .filter(|check| check["status"] == "FAILURE")
            .map(|check| text(&check["id"]))
            .collect();
        failed.dedup();
        assert_eq!(failed, row[1..], "{:?}", each(&checks, "errorMessage"));
        assert!(each(&checks, "status").contains(&"SUCCESS"), "{}", ran.stdout);
    }
}

#[test]
fn a_token_that_an_agent_can_read_answers_no_question() {
    let project = Project::with_activity("steps: [{ id: q, ask: Go?, options: [go] }]");
    let (run, site) = (project.run(3), project.site(&[]));
    let meta = json!({ "io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": { "elicitation": {} } });
    let form = json!({ "form": { "action": "accept", "content": { "option": "go" } } });
    let params = json!({ "name": "next", "arguments": { "run": id(&run) }, "requestState": question(&run), "inputResponses": form, "_meta": meta });
    let message =
        json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }).to_string();
    let headers = [
        ("mcp-protocol-version", "2026-07-28"),
        ("mcp-method", "tools/call"),
        ("mcp-name", "next"),
    ];
    for (token, status) in
        [(project.token(&["ana", "--mcp-only"]), "waiting"), (site.token.clone(), "completed")]
    {
        let reply: Value =
            serde_json::from_str(&site.send(&token, "POST /mcp", &headers, &message).1).unwrap();
        assert_eq!(reply["result"]["structuredContent"]["status"], status, "{reply}");
    }
}
