//! `troth mcp --protocol workflow-server`

use std::{
    collections::BTreeSet,
    io::{BufRead, BufReader, Write},
    process::{ChildStdin, ChildStdout, Stdio},
};

use crate::support::*;

const MIX: &str = r#"
    id: mix
    version: 1.0.0
    name: Mix
    variables:
      reads: [tray]
      writes: [{ name: is_ready, type: boolean, defaultValue: false }, { name: tin_size, type: number }, { name: tray, type: object }]
    steps:
      - { kind: technique, technique: 'oven::heat' }
      - { kind: checkpoint, id: taste, ref: taste }
      - { kind: checkpoint, id: 'wait#{tray.size}', message: Wait?, blocking: false, defaultOption: go, autoAdvanceMs: 1, options: [{ id: go, label: Go }] }
      - { kind: checkpoint, id: later, message: Later?, defaultOption: go, autoAdvanceMs: 600000, options: [{ id: go, label: Go }], condition: { type: simple, variable: is_ready, operator: '==', value: true } }
    transitions: [{ to: bake }, { to: mix }]
"#;

fn bakery() -> Project {
    let technique = |body: &str| {
        format!("---\nmetadata:\n  version: 1.0.0\n---\n\n## Capability\n\nDoes it.\n\n{body}")
    };
    let workflow = r#"
        id: bakery
        version: 1.0.0
        title: Bakery
        initialActivity: mix
        rules: { activity: [{ ref: care }] }
        fragments:
          rules: { care: [Wash your hands] }
          checkpoints:
            taste:
              message: Is {tray.size} enough?
              options:
                - { id: good, label: Good, effect: { setVariable: { is_ready: true, tin_size: '{tray.size}' } } }
                - { id: again, label: Again, effect: { transitionTo: mix } }
    "#;
    Project::new()
        .file("corpus/bakery/workflow.yaml", workflow)
        .file("corpus/bakery/activities/01-mix.yaml", MIX)
        .file("corpus/bakery/activities/02-bake.yaml", "{ id: bake, version: 1.0.0, name: Bake, transitions: [{ to: complete }] }")
        .file("corpus/bakery/activities/03-complete.yaml", "{ id: complete, version: 1.0.0, name: Done }")
        .file("corpus/broken/workflow.yaml", "{ id: broken, version: 1.0.0, title: Broken, activities: [01-none.yaml] }")
        .file("corpus/meta/techniques/oven/TECHNIQUE.md", &technique("## Rules\n\n### gloves\n\nWear gloves.\n"))
        .file("corpus/meta/techniques/oven/heat.md", &technique("## Protocol\n\n1. See [the chart](../../resources/chart.md#hot-ovens).\n"))
        .file("corpus/meta/resources/chart.md", "# Chart\n\n## Hot ovens!\n\n```\n# no heading\n```\n\n### Gas\n\n220\n\n## Cool\n\n140\n")
}

struct Editor {
    _server: Running,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    requests: u32,
    index: Value,
}

impl Editor {
    fn open(project: &Project, flags: &[&str]) -> Self {
        let mut child = project
            .command(&[&["mcp", "corpus", "--protocol", "workflow-server"], flags].concat())
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        let (input, output) =
            (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        let mut editor =
            Self { _server: Running(Some(child)), input, output, requests: 0, index: Value::Null };
        editor.index = editor.call("start_session", json!({ "workflow_id": "bakery", "planning_folder": "/anywhere/bread", "user_request": "Bread." }))["session_index"].clone();
        editor
    }

    fn attempt(&mut self, name: &str, mut arguments: Value) -> Result<String, String> {
        if name != "start_session" && arguments["session_index"].is_null() {
            arguments["session_index"] = self.index.clone();
        }
        self.requests += 1;
        writeln!(self.input, "{}", tool_call(self.requests, name, &arguments)).unwrap();
        let mut line = String::new();
        self.output.read_line(&mut line).unwrap();
        let result = &serde_json::from_str::<Value>(&line).unwrap()["result"];
        let said = text(&result["content"][0]["text"]).to_owned();
        if result["isError"] == true { Err(said) } else { Ok(said) }
    }

    #[track_caller]
    fn call(&mut self, name: &str, arguments: Value) -> Value {
        serde_json::from_str(
            self.attempt(name, arguments).unwrap().rsplit("\n\n---\n\n").next().unwrap(),
        )
        .unwrap()
    }

    #[track_caller]
    fn is_refused(&mut self, name: &str, arguments: Value, because: &str) {
        assert_has(self.attempt(name, arguments).unwrap_err(), because);
    }

    fn go(&mut self, to: &str, values: Value) -> Value {
        self.call("next_activity", json!({ "activity_id": to, "variables_changed": values }))
    }

    fn taste(&mut self, option: &str) -> Value {
        assert_eq!(
            self.call(
                "yield_checkpoint",
                json!({ "checkpoint_id": "taste", "variables_changed": { "tray": { "size": 9 } } })
            )["status"],
            "yielded"
        );
        self.call("respond_checkpoint", json!({ "option_id": option }));
        self.call("resume_checkpoint", json!({}))
    }
}

#[test]
fn what_the_reference_warns_about_is_refused_with_what_would_be_accepted() {
    let project = bakery();
    let mut editor = Editor::open(&project, &[]);
    let moving = |to, values| json!({ "activity_id": to, "variables_changed": values });
    editor.is_refused("next_activity", moving("bake", json!({})), "choose from `mix`");
    editor.go("mix", json!({}));
    editor.is_refused("next_activity", moving("bake", json!({})), "blocking checkpoint `taste`");
    editor.taste("good");
    editor.is_refused("next_activity", moving("complete", json!({})), "choose from `bake`, `mix`");
    editor.is_refused(
        "next_activity",
        moving("bake", json!({ "is_ready": "yes" })),
        "must be a boolean",
    );
    editor.is_refused(
        "next_activity",
        moving("bake", json!({ "tin_size": 1, "oven": 1 })),
        "it may write `is_ready`, `tin_size`, `tray`",
    );
    assert_eq!(editor.call("get_workflow_status", json!({}))["variables"]["tin_size"], 9);
    editor.go("bake", json!({}));
    editor.go("complete", json!({}));
    assert_eq!(editor.call("get_workflow_status", json!({}))["status"], "completed");
    editor.is_refused("next_activity", moving("mix", json!({})), "the run is completed");
    editor.call(
        "record_usage",
        json!({ "activity": "complete", "usage": { "cost_usd": 0.5 }, "basis": "delta" }),
    );
    let run = project.json(0, &["show", "last"]);
    assert_eq!((&run["status"], &run["cost_usd"]), (&json!("completed"), &json!(0.5)));
    project.assert_audit_passes(&run);
    assert_eq!(project.events("last", "question_answered")[0]["channel"], "relayed");
}

#[test]
fn a_write_outside_an_inferred_contract_is_stored_and_audited() {
    let project = bakery();
    let mut editor = Editor::open(&project, &[]);
    editor.go("mix", json!({}));
    editor.taste("good");
    editor.go("bake", json!({}));
    editor.go("complete", json!({ "crust": "dark" }));
    assert_eq!(project.json(0, &["show", "last"])["variables"]["crust"], "dark");
    assert_eq!(each(&project.json(1, &["audit", "last"])["violations"], "action"), ["crust"]);
}

#[test]
fn a_checkpoint_is_replayed_in_one_visit_and_asked_again_in_the_next() {
    let project = bakery();
    let mut editor = Editor::open(&project, &[]);
    editor.go("mix", json!({}));
    assert_eq!(editor.taste("again")["effect"]["transitionTo"], "mix");
    assert_eq!(
        editor.call("yield_checkpoint", json!({ "checkpoint_id": "taste" }))["status"],
        "replayed"
    );
    editor.go("mix", json!({}));
    let resumed = editor.taste("good");
    assert_eq!(
        (&resumed["checkpoint_id"], &resumed["variables_changed"]),
        (&json!("taste"), &json!({ "is_ready": true, "tin_size": 9 }))
    );
}

#[test]
fn checkpoints_advance_are_dismissed_and_can_be_made_up() {
    let project = bakery();
    let mut editor = Editor::open(&project, &[]);
    editor.go("mix", json!({}));
    editor.call("yield_checkpoint", json!({ "checkpoint_id": "wait#7" }));
    editor.is_refused("get_activity", json!({ "context_tokens": 1000 }), "still active");
    editor.is_refused("respond_checkpoint", json!({ "condition_not_met": true }), "no `condition`");
    editor.is_refused("respond_checkpoint", json!({ "option_id": "stop" }), "choose from `go`");
    eventually("it advances", || {
        editor.attempt("respond_checkpoint", json!({ "auto_advance": true })).is_ok()
    });
    editor.call("yield_checkpoint", json!({ "checkpoint_id": "later" }));
    editor.is_refused(
        "respond_checkpoint",
        json!({ "auto_advance": true }),
        "advances by itself in",
    );
    assert_eq!(
        editor.call("respond_checkpoint", json!({ "condition_not_met": true }))["dismissed"],
        true
    );
    editor.is_refused(
        "yield_checkpoint",
        json!({ "checkpoint_id": "tast" }),
        "did you mean `taste`",
    );
    editor.call("yield_checkpoint", json!({ "checkpoint_id": "own", "message": "Salt?", "options": [{ "id": "y", "label": "Yes" }, { "id": "n", "label": "No" }] }));
    assert_eq!(editor.call("present_checkpoint", json!({}))["message"], "Salt?");
    assert_eq!(project.json(0, &["cancel", "last"])["status"], "cancelled");
}

#[test]
fn answers_can_be_required_from_the_inbox_and_a_run_outlives_its_server_and_its_files() {
    let project = bakery();
    let mut editor = Editor::open(&project, &["--answers", "inbox"]);
    editor.go("mix", json!({}));
    editor.call(
        "yield_checkpoint",
        json!({ "checkpoint_id": "taste", "variables_changed": { "tray": { "size": 9 } } }),
    );
    drop(editor);
    project.write("corpus/bakery/activities/01-mix.yaml", "broken: [");

    let mut editor = Editor::open(&project, &[]);
    editor.is_refused(
        "respond_checkpoint",
        json!({ "option_id": "good" }),
        "must come from the inbox",
    );
    let inbox = project.json(0, &["inbox"]);
    assert_eq!(inbox["questions"][0]["text"], "Is 9 enough?");
    project.troth(&["answer", question(&inbox), "good"]).exits(3);
    assert_eq!(editor.call("resume_checkpoint", json!({}))["answered_by"], "ana");
    editor.go("bake", json!({}));
    editor.go("complete", json!({}));
    project.assert_audit_passes(&project.json(0, &["show", "last"]));
}

#[test]
fn a_worker_gets_composed_techniques_once_and_can_reach_what_they_link_to() {
    let project = bakery();
    let mut editor = Editor::open(&project, &[]);
    editor.go("mix", json!({}));
    let first =
        editor.attempt("get_activity", json!({ "context_tokens": 9000, "agent_id": "w" })).unwrap();
    for part in [
        "Wear gloves.",
        "(meta/chart#hot-ovens)",
        "Wash your hands",
        "Is {tray.size} enough?",
        r#""tin_size":"number""#,
    ] {
        assert_has(first.as_str(), part);
    }
    assert!(
        !editor
            .attempt(
                "get_activity",
                json!({ "context_tokens": 9000, "agent_id": "w", "bundle": "reference" })
            )
            .unwrap()
            .contains("Wear gloves.")
    );
    assert_eq!(
        editor.call("get_technique", json!({ "step_id": "heat", "agent_id": "w" }))["delivery"],
        "unchanged"
    );
    assert_eq!(
        editor.call("get_technique", json!({ "step_id": "heat", "agent_id": "w", "full": true }))["inherits"]
            [0]["rules"]["gloves"],
        "Wear gloves."
    );
    let section =
        editor.attempt("get_resource", json!({ "resource_id": "meta/chart#hot-ovens" })).unwrap();
    assert!(section.ends_with("220"), "{section}");
    project.write("secret.md", "hidden");
    editor.is_refused(
        "get_resource",
        json!({ "resource_id": "meta/../../../secret" }),
        "no resource",
    );
    editor.taste("good");
    editor.go("bake", json!({}));
    editor.is_refused(
        "get_activity",
        json!({ "context_tokens": 10, "agent_id": "w" }),
        "fresh worker",
    );
}

#[test]
fn a_technique_that_would_swell_the_reply_is_left_to_be_fetched() {
    let project = bakery();
    let long = format!(
        "---\nmetadata:\n  version: 1.0.0\n---\n\n## Capability\n\n{}",
        "Stoke it. ".repeat(4000)
    );
    project.write("corpus/meta/techniques/oven/heat.md", &long);
    let mut editor = Editor::open(&project, &[]);
    editor.go("mix", json!({}));
    let reply = editor.attempt("get_activity", json!({ "context_tokens": 200_000 })).unwrap();
    assert!(!reply.contains("Stoke it."));
    assert_has(
        editor.attempt("get_technique", json!({ "step_id": "heat" })).unwrap().as_str(),
        "Stoke it.",
    );
}

#[test]
fn a_child_has_its_own_run_and_a_broken_workflow_does_not_start() {
    let project = bakery();
    let mut editor = Editor::open(&project, &[]);
    let child = editor.call("dispatch_child", json!({ "workflow_id": "bakery" }));
    assert_eq!(child["workflow"]["initialActivity"], "mix");
    assert_eq!(
        editor.call("inspect_session", json!({ "view": "variables", "child_index": 0 })),
        json!({ "is_ready": false, "user_request": "Bread." })
    );
    assert_eq!(
        each(&editor.call("get_workflow", json!({}))["variables"], "name"),
        ["is_ready", "tin_size", "tray"]
    );
    assert!(
        each(&editor.call("get_trace", json!({}))["events"], "name").contains(&"dispatch_child")
    );
    editor.is_refused("dispatch_child", json!({ "workflow_id": "broken" }), "01-none.yaml");
    assert_eq!(each(&editor.call("list_workflows", json!({}))["load_errors"], "id"), ["broken"]);
}

#[test]
fn the_reference_s_session_file_is_audited() {
    let set = |activity: &str, name: &str| json!({ "type": "variable_set", "activity": activity, "data": { "name": name, "value": 1 } });
    let child = json!({ "workflowId": "bakery", "completedActivities": [], "history": [set("mix", "tin_size")] });
    let history =
        [set("mix", "oven"), set("mix", "oven"), set("elsewhere", "oven"), set("mix", "tin_size")];
    let session = json!({ "workflowId": "bakery", "completedActivities": ["mix"], "history": history, "triggeredWorkflows": [{ "state": child }] });
    let project =
        bakery().file("session.json", &session.to_string()).file("child.json", &child.to_string());
    assert_eq!(
        each(
            &project.json(1, &["audit", "--session", "session.json", "--corpus", "corpus"])["violations"],
            "kind"
        ),
        ["undeclared_write", "no_progress"]
    );
    project
        .troth(&["audit", "--session", "child.json", "--corpus", "corpus", "--unfinished"])
        .exits(0);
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
