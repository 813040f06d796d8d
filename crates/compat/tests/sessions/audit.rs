//! Sessions that workflow-server kept itself.

use troth_compat::audit_session;

use crate::support::*;

#[test]
fn the_reference_s_session_file_is_audited() {
    let set = |activity: &str, name: &str| json!({ "type": "variable_set", "activity": activity, "data": { "name": name, "value": 1 } });
    let child = json!({ "workflowId": "bakery", "completedActivities": [], "history": [set("mix", "tin_size")] });
    let history =
        [set("mix", "oven"), set("mix", "oven"), set("elsewhere", "oven"), set("mix", "tin_size")];
    let session = json!({ "workflowId": "bakery", "completedActivities": ["mix"], "history": history, "triggeredWorkflows": [{ "state": child }] });
    let project =
        bakery().file("session.json", &session.to_string()).file("child.json", &child.to_string());
    let audit = |file: &str, is_over| {
        json!(
            audit_session(&project.root.join(file), &project.root.join("corpus"), is_over).unwrap()
        )
    };
    assert_eq!(
        each(&audit("session.json", true)["violations"], "kind"),
        ["undeclared_write", "no_progress"]
    );
    assert_eq!(audit("child.json", false)["verdict"], "pass");
    for history in [json!([]), json!([set("elsewhere", "oven")])] {
        project.write(
            "idle.json",
            &json!({ "workflowId": "bakery", "completedActivities": ["mix"], "history": history })
                .to_string(),
        );
        assert_eq!(audit("idle.json", true)["verdict"], "indeterminate");
    }
}
