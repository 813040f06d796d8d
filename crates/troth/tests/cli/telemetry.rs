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

#[test]
fn each_standard_variable_is_honoured_or_warned_of_by_name() {
    let (sender, received) = mpsc::channel();
    let url = serve(move |request| {
        if request.url() == "/slow" {
            std::thread::sleep(std::time::Duration::from_secs(30));
        }
        _ = sender.send(serde_json::from_reader::<_, Value>(request.as_reader()).unwrap());
        (200, "{}".into())
    });
    let project = Project::with_activity("steps: [{ id: s, call: core.echo }]")
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", &url);
    let with = |set: &[(&str, &str)]| {
        Ran::from(project.command(&["run", FLOW]).envs(set.iter().copied()).output().unwrap())
            .exits(0)
    };
    for off in [
        ("OTEL_SDK_DISABLED", "TRUE"),
        ("OTEL_TRACES_EXPORTER", "none"),
        ("OTEL_TRACES_SAMPLER", "always_off"),
    ] {
        with(&[off]);
    }
    assert!(received.try_recv().is_err());
    with(&[
        ("OTEL_RESOURCE_ATTRIBUTES", "service.name=night, team=a%2Cb"),
        ("OTEL_EXPORTER_OTLP_PROTOCOL", "grpc"),
    ])
    .says("`OTEL_EXPORTER_OTLP_PROTOCOL` is not honoured");
    let resource = &received.recv().unwrap()["resourceSpans"][0]["resource"]["attributes"];
    assert_eq!(
        [&resource[0]["value"]["stringValue"], &resource[1]["value"]["stringValue"]],
        ["night", "a,b"]
    );
    with(&[
        ("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", &format!("{url}/slow")),
        ("OTEL_EXPORTER_OTLP_TIMEOUT", "200"),
    ])
    .says("timed out after 200ms");
}
