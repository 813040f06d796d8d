//! OpenTelemetry traces, sent as OTLP/HTTP JSON when a run ends. They are made from the ledger, so a
//! run that waited a week, or crossed machines, is still one trace.

mod collector;

use jiff::Timestamp;
use serde_json::json;
use troth_machine::{Caller, Run, Status};
use troth_plan::{Value, digest::sha256, value};

use self::collector::Collector;
use crate::{
    Ledger, Observer, Result, Runtime,
    timeline::{self, StepSpan, StepState},
};

const SPANS_PER_REQUEST: usize = 2000;

struct Span {
    /// Ids are digests of these, so a span can name a parent that is sent later.
    key: String,
    parent: Option<String>,
    name: String,
    times: (Timestamp, Timestamp),
    attributes: Value,
    error: Option<String>,
}

/// A collector that fails changes nothing.
pub(crate) fn send_trace(runtime: &Runtime, run: &Run, observer: &dyn Observer) -> Result<()> {
    let Some(collector) = Collector::from_environment(|warning| observer.warn(warning)) else {
        return Ok(());
    };
    let ledger = &runtime.ledger;
    let trace = id(&ledger.topmost(&run.id)?, 32);

    for spans in spans(ledger, run)?.chunks(SPANS_PER_REQUEST) {
        let body = json!({ "resourceSpans": [{
                "resource": { "attributes": attributes(&collector.resource) },
                "scopeSpans": [{
                    "scope": { "name": "troth", "version": env!("CARGO_PKG_VERSION") },
                    "spans": spans.iter().map(|span| span.encode(&trace)).collect::<Vec<_>>(),
                }],
            }] });

        if let Err(cause) = collector.post(&body, &runtime.interrupt) {
            observer.warn(&format!("the trace was not sent: {cause}"));
            break;
        }
    }
    Ok(())
}

fn spans(ledger: &Ledger, run: &Run) -> Result<Vec<Span>> {
    let parent = match &run.start.caller {
        Caller::Parent { run: parent, call } => {
            let records = ledger.records_in(parent, *call..call + 1)?;
            records
                .first()
                .and_then(|record| record.event.site())
                .map(|site| format!("{parent}/{site}"))
        }
        _ => None,
    };
    let workflow = &run.start.workflow;
    let mut spans = vec![Span {
        key: run.id.to_string(),
        parent,
        name: format!("invoke_workflow {workflow}"),
        times: (run.started_at, run.updated_at),
        attributes: json!({
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.workflow.name": workflow,
            "troth.run.id": run.id,
            "troth.run.status": run.status(),
            "troth.cost_usd": run.used.cost_usd,
        }),
        error: (run.status() != Status::Completed).then(|| run.status().to_string()),
    }];
    for visit in timeline::of(ledger, &run.id)?.activities {
        let key = format!("{}/{}#{}", run.id, visit.activity, visit.visit);
        let steps = visit.steps.iter().filter(|step| step.state != StepState::Skipped);
        spans.extend(steps.map(|step| Span::of_step(run, step, &key)));
        spans.push(Span {
            key,
            parent: Some(run.id.to_string()),
            name: format!("activity {}", visit.activity),
            times: (visit.started_at, visit.ended_at.unwrap_or(run.updated_at)),
            attributes: json!({ "troth.activity": visit.activity, "troth.visit": visit.visit }),
            error: None,
        });
    }
    Ok(spans)
}

impl Span {
    /// Prompts, arguments, outputs and error messages stay in the ledger.
    fn of_step(run: &Run, step: &StepSpan, parent: &str) -> Self {
        let (name, attributes) = match (&step.agent, &step.capability) {
            (Some(agent), _) => {
                let configured = run.definition.project.agents.get(&agent.name);
                let client = configured
                    .and_then(|each| troth_agent::harness(each.harness))
                    .map(|harness| harness.client());
                let provider = agent
                    .harness
                    .as_deref()
                    .map(|name| client.map_or(name, |client| client.provider));
                let configured = configured.and_then(|each| each.model.as_ref());
                (
                    format!("invoke_agent {}", agent.name),
                    json!({
                        "gen_ai.operation.name": "invoke_agent",
                        "gen_ai.provider.name": provider,
                        "gen_ai.agent.name": agent.name,
                        "gen_ai.request.model": agent.model.as_ref().or(configured),
                        "gen_ai.conversation.id": agent.session,
                        "gen_ai.usage.input_tokens": agent.usage.input_tokens,
                        "gen_ai.usage.output_tokens": agent.usage.output_tokens,
                    }),
                )
            }
            (None, Some(capability)) => (
                format!("execute_tool {capability}"),
                json!({ "gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": capability }),
            ),
            (None, None) => (format!("step {}", step.site.step), json!({})),
        };
        let mut attributes = value::into_map(attributes);
        attributes.extend(value::into_map(
            json!({ "troth.step": step.site.label(), "troth.cost_usd": step.cost_usd }),
        ));
        Self {
            key: format!("{}/{}", run.id, step.site),
            parent: Some(parent.to_owned()),
            name,
            times: (step.started_at, step.ended_at.unwrap_or(run.updated_at)),
            attributes: attributes.into(),
            error: (step.state != StepState::Completed).then(|| step.state.to_string()),
        }
    }

    fn encode(&self, trace: &str) -> Value {
        const INTERNAL: u8 = 1;
        const ERROR: u8 = 2;
        let nanoseconds = |time: Timestamp| time.as_nanosecond().to_string();
        json!({
            "traceId": trace,
            "spanId": id(&format!("span {}", self.key), 16),
            "parentSpanId": self.parent.as_ref().map(|parent| id(&format!("span {parent}"), 16)).unwrap_or_default(),
            "name": self.name,
            "kind": INTERNAL,
            "startTimeUnixNano": nanoseconds(self.times.0),
            "endTimeUnixNano": nanoseconds(self.times.1),
            "attributes": attributes(&self.attributes),
            "status": self.error.as_ref().map_or_else(|| json!({}), |error| json!({ "code": ERROR, "message": error })),
        })
    }
}

fn id(seed: &str, digits: usize) -> String {
    sha256(seed).chars().take(digits).collect()
}

fn attributes(fields: &Value) -> Vec<Value> {
    let encode = |(key, field): (&String, &Value)| {
        let value = match field {
            Value::Null => return None,
            Value::Number(number) if number.is_f64() => json!({ "doubleValue": number }),
            Value::Number(number) => json!({ "intValue": number.to_string() }),
            other => json!({ "stringValue": value::text(other) }),
        };
        Some(json!({ "key": key, "value": value }))
    };
    fields.as_object().into_iter().flatten().filter_map(encode).collect()
}
