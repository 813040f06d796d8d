//! Drivers that take a secret or a program from the environment.

use crate::support::*;

#[track_caller]
pub(crate) fn call(project: &Project, code: i32, capability: &str, args: Value) -> Value {
    project.json(code, &["call", capability, "--args", &args.to_string()])
}

#[test]
fn http_sends_a_secret_and_stores_it_nowhere() {
    let url = serve(|request| {
        let key = request.headers().iter().find(|header| header.field.equiv("X-Key"));
        let key = key.map(|header| header.value.as_str());
        (200, json!({ "right": key == Some("k-hidden-1"), "echo": key }).to_string())
    });
    let project = Project::new().env("KEY", "hidden-1").file(
        "troth.yaml",
        &format!(
            r#"
            secrets: {{ KEY: {{ env: KEY }} }}
            capabilities:
              get: {{ class: read, http: {{ url: "{url}", headers: {{ X-Key: "k-${{{{ secrets.KEY }}}}" }} }} }}
            "#
        ),
    );
    assert_eq!(
        call(&project, 0, "get", json!({}))["result"],
        json!({ "right": true, "echo": "k-***" })
    );
    Ran::from(
        project.program("grep").args(["-r", "hidden-1"]).arg(&project.home).output().unwrap(),
    )
    .exits(1);
}

#[test]
fn a_chainweaver_flow_is_a_capability_and_names_its_failing_step() {
    let Some(_) = tool("bin/chainweaver") else { return };
    let project = Project::new();
    for file in ["troth.yaml", "refund.flow.yaml", "refund_tools.py"] {
        std::fs::copy(
            repository().join("examples/chainweaver").join(file),
            project.root.join(file),
        )
        .unwrap();
    }
    assert_has(
        call(&project, 0, "orders.refund", json!({ "order_id": "small" }))["result"].clone(),
        "\"refunded\":500",
    );
    let failed = call(&project, 1, "orders.refund", json!({ "order_id": "large" }));
    assert_has(failed["error"].clone(), "pay_back");
    project
        .troth(&["explain", text(&failed["action"])])
        .exits(0)
        .says("orders.refund (write): allowed")
        .says("over the refund limit");
}

#[test]
fn an_unknown_capability_cannot_be_called() {
    assert_has(call(&Project::new(), 2, "put", json!({}))["error"].clone(), "no capability `put`");
}
