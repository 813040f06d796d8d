//! Starting sessions, and moving between activities.

use crate::support::*;

#[test]
fn what_the_reference_warns_about_is_refused_with_what_would_be_accepted() {
    let project = bakery();
    let mut editor = Editor::open(&project);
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
    let run = project.report();
    assert_eq!((&run["status"], &run["cost_usd"]), (&json!("completed"), &json!(0.5)));
    assert_eq!(project.audit()["verdict"], "pass");
    assert_eq!(project.first_event("question_answered")["channel"], "relayed");
}

#[test]
fn a_write_outside_an_inferred_contract_is_stored_and_audited() {
    let project = bakery();
    let mut editor = Editor::open(&project);
    editor.go("mix", json!({}));
    editor.taste("good");
    editor.go("bake", json!({}));
    editor.go("complete", json!({ "crust": "dark" }));
    assert_eq!(project.report()["variables"]["crust"], "dark");
    assert_eq!(each(&project.audit()["violations"], "action"), ["crust"]);
}

#[test]
fn a_child_has_its_own_run_and_a_broken_workflow_does_not_start() {
    let project = bakery();
    let mut editor = Editor::open(&project);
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
