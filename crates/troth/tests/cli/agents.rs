//! Agents that are plain commands, and what every agent is and is not given.

use crate::{harnesses::CAPABILITIES, support::*};

const TWO_ACTIVITIES: &str = r#"
    workflow: flow
    inputs: { topic: { type: string, default: tides }, hidden: { type: string, default: not-for-agents } }
    outputs: [count]
    start: work
    activities:
      work:
        reads: [topic]
        writes: { count: integer }
        steps: [{ id: s, agent: "About ${{ topic }}", returns: [count], tools: [note] }]
        next: after
      after:
        reads: [hidden]
        steps: [{ id: s, run: [sh, after.sh, "${{ hidden }}"] }]
    "#;

fn project(script: &str) -> Project {
    let agents =
        "agents: { default: { command: [sh, agent.sh] } }\nsecrets: { KEY: { env: THE_KEY } }";
    Project::with_flow(TWO_ACTIVITIES)
        .file("troth.yaml", &(dedent(CAPABILITIES) + agents))
        .file("agent.sh", script)
        .file("after.sh", "")
}

fn note_request(text: &str) -> String {
    tool_call(1, "call", &json!({ "capability": "note", "args": { "text": text } }))
}

#[test]
fn an_agent_sees_only_its_contract_and_its_token_dies_with_its_step() {
    let request = note_request("x");
    let use_token = format!("echo '{request}' | TROTH_STEP=$(cat token) {TROTH} mcp");
    let project = project(&format!("cat > task; env > env; printf $TROTH_STEP > token; {use_token} > during; echo '{{\"count\": 1}}'")).env("THE_KEY", "hidden-key");
    project.write("after.sh", &format!("{use_token} 2> late; echo $? >> late"));
    project.assert_audit_passes(&project.run(0));
    let task: Value = serde_json::from_str(&project.read("task")).unwrap();
    assert_eq!(
        (&task["variables"], &task["prompt"], each(&task["tools"], "capability")),
        (&json!({ "topic": "tides" }), &json!("About tides"), vec!["note"])
    );
    assert!(
        ["not-for-agents", "hidden-key"]
            .iter()
            .all(|hidden| !(project.read("task") + &project.read("env")).contains(hidden))
    );
    assert_has(project.read("late"), "this token's step has ended");
    assert_eq!(project.read("notes"), "x\n");
}

#[test]
fn an_approval_covers_only_the_arguments_that_the_person_saw() {
    let project = project(&format!("{TROTH} mcp < request > reply; echo '{{\"count\": 1}}'"));
    project.write(
        "troth.yaml",
        &project.read("troth.yaml").replace("class: write", "class: destructive"),
    );
    let ask_for = |text: &str| project.write("request", &(note_request(text) + "\n"));
    ask_for("shown");
    let first = project.run(3);
    ask_for("swapped");
    let second = project.json(3, &["answer", question(&first), "approve"]);
    assert_eq!(second["questions"][0]["args"], json!({ "text": "swapped" }));
    ask_for("shown");
    project.assert_audit_passes(&project.json(0, &["answer", question(&second), "deny"]));
    assert_eq!(project.read("notes"), "shown\n");
}

#[test]
fn an_agent_cannot_act_as_a_person() {
    let project = project(&format!(
        "{TROTH} call other 2> said; {TROTH} answer last go 2>> said; echo '{{\"count\": 1}}'"
    ));
    project.run(0);
    assert_eq!(project.read("said").matches("an agent cannot act as a person").count(), 2);
}
