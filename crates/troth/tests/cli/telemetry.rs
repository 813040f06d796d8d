//! Traces over OTLP.

use std::sync::mpsc;

use crate::support::*;

#[test]
fn a_run_is_one_trace_of_activities_and_steps_with_no_content() {
    let (sender, received) = mpsc::channel();
    let url = serve(move |request| {
        let key = request
            .headers()
            .iter()
            .find(|header| header.field.equiv("x-key"))
            .map(|header| header.value.to_string());
        sender
            .send((
                request.url().to_owned(),
                key,
                std::io::read_to_string(request.as_reader()).unwrap(),
            ))
            .unwrap();
        (200, "{}".into())
    });
    let project = Project::with_activity("steps: [{ id: think, agent: private words }, { id: hold, ask: Go?, options: [go] }, { id: fall, run: ['false'] }]")
        .file("troth.yaml", "agents: { default: { command: ['true'] } }")
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &url)
        .env("OTEL_EXPORTER_OTLP_HEADERS", "x-key=a%20b");
    project.json(1, &["answer", question(&project.run(3)), "go"]);

    let [(path, key, body)] = &received.try_iter().collect::<Vec<_>>()[..] else {
        panic!("one request is expected")
    };
    assert_eq!(
        (path.as_str(), key.as_deref(), body.contains("private")),
        ("/v1/traces", Some("a b"), false)
    );
    let spans =
        &serde_json::from_str::<Value>(body).unwrap()["resourceSpans"][0]["scopeSpans"][0]["spans"];
    assert_eq!(
        each(spans, "name"),
        [
            "invoke_workflow flow",
            "invoke_agent default",
            "step hold",
            "execute_tool host.run",
            "activity main"
        ]
    );
    let ids = each(spans, "spanId");
    assert_eq!(each(spans, "parentSpanId"), ["", ids[4], ids[4], ids[4], ids[0]]);
    assert_eq!(each(spans, "traceId"), [text(&spans[0]["traceId"]); 5]);
    assert_eq!([&spans[1]["status"], &spans[3]["status"]["code"]], [&json!({}), &json!(2)]);
    assert!(each(&spans[1]["attributes"], "key").contains(&"gen_ai.agent.name"));
}

#[test]
fn a_collector_that_fails_changes_nothing() {
    let url = serve(|_| (500, String::new()));
    let project = Project::with_activity("steps: [{ id: s, call: core.echo }]")
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &url);
    project.troth(&["run", FLOW]).exits(0).says("the trace was not sent");
}
