//! The order of the crates, and what keeps a long-lived Troth sound.

use std::{fs, path::Path};

use crate::support::*;

#[test]
fn each_crate_uses_only_those_above_it_in_the_architecture() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let document = fs::read_to_string(root.join("ARCHITECTURE.md")).unwrap();
    let table = document.split("## ").find(|section| section.starts_with("Crates")).unwrap();
    let order: Vec<_> =
        table.lines().filter_map(|row| row.strip_prefix("| `")?.split('`').next()).collect();
    assert_eq!(order.len() + ["testkit"].len(), root.join("crates").read_dir().unwrap().count());
    for (place, name) in order.iter().enumerate() {
        let manifest = fs::read_to_string(root.join(format!("crates/{name}/Cargo.toml"))).unwrap();
        let own = manifest.split("[dev-dependencies]").next().unwrap();
        for used in
            own.lines().filter_map(|line| line.strip_prefix("troth-")?.split(['.', ' ']).next())
        {
            assert!(order[..place].contains(&used), "`{name}` uses `{used}`");
        }
    }
}

#[test]
fn a_server_that_was_started_for_a_worktree_ends_with_its_run() {
    let server = r#"
        import json, os, sys
        print(os.getpid(), file=open(sys.argv[1], "w"), flush=True)
        for message in map(json.loads, sys.stdin):
            if "id" in message:
                result = {"protocolVersion": "2025-11-25", "capabilities": {}, "content": []}
                print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}), flush=True)
        "#;
    let flow = one_activity("workspace: worktree", "steps: [{ id: look, call: files.list }]");
    let project = Project::with_flow(&flow).file("server.py", server);
    let command = json!(["python3", "server.py", project.root.join("pid")]);
    project.write(
        "troth.yaml",
        &format!("capabilities: {{ files: {{ mcp: {command}, tools: {{ list: read }} }} }}"),
    );
    project.commit("first");
    let site = project.site(&[]);
    site.once(&site.api(201, "POST /runs", json!({ "workflow": "flow" })), "completed");
    eventually("the server has ended", || !is_alive(&project.read("pid")));
}

#[test]
fn a_troth_whose_file_is_replaced_still_gives_agents_their_tools() {
    let client = r#"
        import json, subprocess, sys
        config = next(word for word in sys.argv if word.startswith("--mcp-config="))
        troth = json.loads(config.split("=", 1)[1])["mcpServers"]["troth"]["command"]
        submit = {"name": "submit", "arguments": {"values": {"count": 3}}}
        message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": submit}
        subprocess.run([troth, "mcp"], input=json.dumps(message) + "\n", text=True, capture_output=True)
        print(json.dumps({"type": "result", "subtype": "success"}))
        "#;
    let steps = "
        writes: { count: integer }
        steps:
          - { id: upgrade, run: [sh, -c, 'cp troth new && mv new troth'] }
          - { id: work, agent: Count., returns: [count] }";
    let project = Project::with_flow(&one_activity("outputs: [count]", steps))
        .file("client.py", client)
        .file(
            "troth.yaml",
            "agents: { default: { harness: claude-code, command: [python3, client.py] } }",
        );
    let script = format!("cp \"$0\" troth && ./troth run {FLOW} --json");
    let ran = Ran::from(project.program("sh").args(["-c", &script, TROTH]).output().unwrap());
    assert_eq!(ran.exits(0).json()["outputs"]["count"], 3);
}

#[test]
fn the_log_follows_a_run_and_holds_none_of_its_values() {
    let project = Project::with_activity("steps: [{ id: greet, run: [echo, a-private-word] }]")
        .env("TROTH_LOG", "trace");
    let ran = project.troth(&["run", FLOW, "--quiet", "--json"]).exits(0);
    assert_has(ran.stderr.as_str(), id(&ran.json()));
    assert_has(ran.stderr.as_str(), "main#1/greet");
    assert!(!ran.stderr.contains("a-private-word"), "{}", ran.stderr);
}
