//! The techniques and resources that a worker is given.

use crate::support::*;

#[test]
fn a_worker_gets_composed_techniques_once_and_can_reach_what_they_link_to() {
    let project = bakery();
    let mut editor = Editor::open(&project);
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
    let mut editor = Editor::open(&project);
    editor.go("mix", json!({}));
    let reply = editor.attempt("get_activity", json!({ "context_tokens": 200_000 })).unwrap();
    assert!(!reply.contains("Stoke it."));
    assert_has(
        editor.attempt("get_technique", json!({ "step_id": "heat" })).unwrap().as_str(),
        "Stoke it.",
    );
}
