//! `troth mcp --protocol workflow-server`, and `troth audit --session`.

use std::{collections::BTreeSet, fs::File};

use crate::support::*;

fn corpus() -> Project {
    Project::new()
        .file("corpus/w/workflow.yaml", "{ id: w, version: 1.0.0, title: W, initialActivity: a }")
        .file("corpus/w/activities/01-a.yaml", "{ id: a, version: 1.0.0, name: A, steps: [{ kind: checkpoint, id: c, message: Go?, options: [{ id: go, label: Go }] }], transitions: [{ to: b }] }")
        .file("corpus/w/activities/02-b.yaml", "{ id: b, version: 1.0.0, name: B }")
}

#[test]
fn with_answers_from_the_inbox_a_person_answers_and_cancels_by_command() {
    let project = corpus();
    let call = |tool: &str, arguments: Value| {
        project.write("request", &(tool_call(1, tool, &arguments) + "\n"));
        let mut server = project.command(&[
            "mcp",
            "corpus",
            "--protocol",
            "workflow-server",
            "--answers",
            "inbox",
        ]);
        server.stdin(File::open(project.root.join("request")).unwrap());
        let reply = Ran::from(server.output().unwrap()).exits(0).json();
        text(&reply["result"]["content"][0]["text"]).to_owned()
    };
    let session: Value =
        serde_json::from_str(&call("start_session", json!({ "workflow_id": "w" }))).unwrap();
    let index = &session["session_index"];
    call("next_activity", json!({ "session_index": index, "activity_id": "a" }));
    call("yield_checkpoint", json!({ "session_index": index, "checkpoint_id": "c" }));
    assert_has(
        call("respond_checkpoint", json!({ "session_index": index, "option_id": "go" })),
        "must come from the inbox",
    );
    project.troth(&["answer", question(&project.json(0, &["inbox"])), "go"]).exits(3);
    assert_eq!(project.json(0, &["cancel", "last"])["status"], "cancelled");
}

#[test]
fn only_an_unfinished_session_may_have_completed_nothing() {
    let session = json!({ "workflowId": "w", "completedActivities": [], "history": [{ "type": "variable_set" }] });
    let project = corpus().file("session.json", &session.to_string());
    let audit = ["audit", "--session", "session.json", "--corpus", "corpus"];
    project.troth(&audit).exits(1).says("no_progress");
    project
        .troth(&[&audit[..], &["--unfinished"]].concat())
        .exits(3)
        .says("nothing could be checked");
}

#[test]
fn an_official_sdk_walks_every_workflow_of_the_real_corpus() {
    let Some((python, corpus)) = tool("python/bin/python").zip(data("workflow-server/corpus"))
    else {
        return;
    };
    let project = Project::new();
    let walks = Ran::from(
        project
            .program(python)
            .args([&fixture("corpus_walker.py"), TROTH])
            .arg(corpus)
            .output()
            .unwrap(),
    )
    .exits(0)
    .json();
    assert_eq!(items(&walks).len(), 16 * 3);
    let mut undeclared = BTreeSet::new();
    for walk in items(&walks) {
        let run = project.json(0, &["show", id(walk)]);
        for (name, relayed) in walk["bag"].as_object().unwrap() {
            assert_eq!(&run["variables"][name], relayed, "{name}");
        }
        assert_eq!(run["status"], "completed", "{}", walk["workflow"]);
        let audit = project.troth(&["audit", id(walk), "--json"]).json();
        for violation in items(&audit["violations"]) {
            assert_has(violation["detail"].clone(), "the inferred contract of");
            undeclared.insert(format!(
                "{} {}",
                text(&walk["workflow"]),
                text(&violation["action"])
            ));
        }
        assert_eq!(audit["evidence_gaps"], json!([]));
    }
    // A defect of the corpus: checkpoints that it borrows set names which it never declares.
    let names = [
        "assumption_batch_accepted",
        "attestation_option",
        "awaiting_review",
        "needs_individual_interview",
        "run_local_validation",
        "strategic_findings_actionable",
    ];
    assert_eq!(undeclared, names.map(|name| format!("remediate-vuln {name}")).into());
}
