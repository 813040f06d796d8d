//! Checkpoints, and who may answer them.

use troth_compat::Settings;
use troth_engine::{Reply, lists};

use crate::support::*;

#[test]
fn a_checkpoint_is_replayed_in_one_visit_and_asked_again_in_the_next() {
    let project = bakery();
    let mut editor = Editor::open(&project);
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
    let mut editor = Editor::open(&project);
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
    project.engine().runtime.cancel(&project.last(), false).unwrap();
    assert_eq!(project.report()["status"], "cancelled");
}

#[test]
fn answers_can_be_required_from_the_inbox_and_a_run_outlives_its_server_and_its_files() {
    let project = bakery();
    let settings = Settings { workspace: project.root.clone(), needs_inbox: true };
    let mut editor = Editor::with(&project, settings);
    editor.go("mix", json!({}));
    editor.call(
        "yield_checkpoint",
        json!({ "checkpoint_id": "taste", "variables_changed": { "tray": { "size": 9 } } }),
    );
    drop(editor);
    project.write("corpus/bakery/activities/01-mix.yaml", "broken: [");

    let mut editor = Editor::open(&project);
    editor.is_refused(
        "respond_checkpoint",
        json!({ "option_id": "good" }),
        "must come from the inbox",
    );
    let inbox = json!(lists::inbox(project.engine().ledger()).unwrap());
    assert_eq!(inbox["questions"][0]["text"], "Is 9 enough?");
    let reply =
        Reply { question: question(&inbox).into(), option: "good".to_owned(), ..Reply::default() };
    project.engine().runtime.answer(&reply).unwrap();
    assert_eq!(project.report()["status"], "running");
    assert_eq!(editor.call("resume_checkpoint", json!({}))["answered_by"], "ana");
    editor.go("bake", json!({}));
    editor.go("complete", json!({}));
    assert_eq!(project.audit()["verdict"], "pass");
}
