//! The formats that are whole JSON documents: ATIF, OpenTelemetry spans and OTS.

use std::io::{self, Read};

use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;
use troth_plan::Value;

use super::{Format, Origin, Transcript};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Document {
    /// Only a line of another format has this.
    r#type: Option<IgnoredAny>,
    steps: Option<Vec<AtifStep>>,
    subagent_trajectories: Option<Vec<Document>>,
    final_metrics: Value,
    trajectory_id: Option<IgnoredAny>,
    metadata: Value,
    turns: Option<Vec<OtsTurn>>,
    #[serde(alias = "batches", alias = "resourceSpans")]
    data: Option<Vec<Spans>>,
}

#[derive(Deserialize)]
struct AtifStep {
    tool_calls: Option<Vec<AtifCall>>,
}

#[derive(Deserialize)]
struct AtifCall {
    function_name: String,
    arguments: Option<Box<RawValue>>,
}

#[derive(Deserialize)]
struct OtsTurn {
    decisions: Option<Vec<OtsDecision>>,
}

#[derive(Deserialize)]
struct OtsDecision {
    decision_type: String,
    cause_id: Option<String>,
    choice: OtsChoice,
    #[serde(default)]
    consequence: Value,
}

#[derive(Deserialize)]
struct OtsChoice {
    action: String,
    arguments: Option<Box<RawValue>>,
}

/// A trace, a batch, a scope or a span: each container nests them under another name.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Spans {
    #[serde(alias = "scopeSpans", alias = "instrumentationLibrarySpans")]
    spans: Vec<Spans>,
    #[serde(alias = "tags")]
    attributes: Vec<Attribute>,
    status: Value,
}

#[derive(Deserialize)]
struct Attribute {
    key: String,
    #[serde(default)]
    value: Value,
}

/// Its format is unknown if the input does not begin with such a document.
pub(super) fn read(input: impl Read) -> io::Result<Transcript> {
    let mut transcript = Transcript::default();
    for document in serde_json::Deserializer::from_reader(input).into_iter::<Document>() {
        match document {
            Err(error) if error.is_io() => return Err(error.into()),
            Err(error) => {
                transcript.note_bad_line(error.line() as u64);
                break;
            }
            Ok(document) if document.r#type.is_none() => transcript.take(document),
            Ok(_) => transcript.unknown_records += 1,
        }
        if transcript.format == Format::Unknown {
            break;
        }
    }
    Ok(transcript)
}

/// The format of a document that is cut short.
pub(super) fn guess(head: &str) -> Format {
    let signs = [
        ("\"ATIF", Format::Atif),
        ("\"trajectory_id\"", Format::Ots),
        ("pans\"", Format::Otel),
        ("\"batches\"", Format::Otel),
    ];
    signs
        .into_iter()
        .find(|(sign, _)| head.contains(sign))
        .map(|(_, format)| format)
        .unwrap_or_default()
}

impl Transcript {
    fn take(&mut self, document: Document) {
        self.records += 1;
        if let Some(steps) = document.steps {
            self.format = Format::Atif;
            // Ids such as `call_0_1` recur, so only a call's place tells it from another.
            for call in steps.into_iter().flat_map(|step| step.tool_calls.unwrap_or_default()) {
                self.add(None, &call.function_name, call.arguments.as_deref());
            }
            document.subagent_trajectories.into_iter().flatten().for_each(|inner| self.take(inner));
            self.cost_usd = document.final_metrics.get("total_cost_usd").and_then(Value::as_f64);
        } else if let Some(traces) = document.data {
            self.format = Format::Otel;
            traces.iter().for_each(|trace| self.take_spans(trace));
        } else if document.trajectory_id.is_some() || document.turns.is_some() {
            self.format = Format::Ots;
            self.spec_version =
                document.metadata.get("spec_version").and_then(Value::as_str).map(str::to_owned);
            for decision in document
                .turns
                .into_iter()
                .flatten()
                .flat_map(|turn| turn.decisions.unwrap_or_default())
            {
                let id = decision.cause_id.as_deref().filter(|id| !self.calls.contains_key(*id));
                let call =
                    self.add(id, &decision.choice.action, decision.choice.arguments.as_deref());
                call.succeeded = decision.consequence.get("success").and_then(Value::as_bool);
                if matches!(
                    decision.decision_type.as_str(),
                    "reasoning_step" | "response_formulation"
                ) {
                    call.origin = Origin::Thinking;
                }
            }
        }
    }

    fn take_spans(&mut self, span: &Spans) {
        span.spans.iter().for_each(|inner| self.take_spans(inner));
        let attribute = |key: &str| {
            span.attributes
                .iter()
                .find(|each| each.key == key)
                .map(|each| each.value.get("stringValue").unwrap_or(&each.value))
        };
        let text = |key| attribute(key)?.as_str();
        if let (Some("execute_tool"), Some(name)) =
            (text("gen_ai.operation.name"), text("gen_ai.tool.name"))
        {
            let arguments = text("gen_ai.tool.call.arguments")
                .and_then(|json| RawValue::from_string(json.to_owned()).ok());
            let has_failed = attribute("error.type").is_some()
                || span
                    .status
                    .get("code")
                    .is_some_and(|code| code == 2 || code == "STATUS_CODE_ERROR");
            self.add(text("gen_ai.tool.call.id"), name, arguments.as_deref()).succeeded =
                Some(!has_failed);
        }
    }

    fn add(
        &mut self,
        id: Option<&str>,
        name: &str,
        arguments: Option<&RawValue>,
    ) -> &mut super::ToolCall {
        let number = self.calls.len() as u64 + 1;
        self.note_call(
            &id.map_or_else(|| format!("call {number}"), str::to_owned),
            name,
            arguments,
            number,
        )
    }
}
