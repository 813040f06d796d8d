//! The formats that are whole JSON documents: ATIF, OpenTelemetry spans and OTS.

use std::{
    fmt,
    io::{self, Read},
};

use serde::{
    Deserialize, Deserializer,
    de::{
        self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor,
        value::MapAccessDeserializer,
    },
};
use serde_json::value::RawValue;
use troth_plan::Value;

use super::{Format, Origin, Transcript};

/// Takes each call as soon as it is whole, so that a document which is cut keeps those before the cut.
struct Walk<'t>(&'t mut Transcript, Part);

/// One of these, or a list of them.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Document,
    Step,
    Call,
    Turn,
    Decision,
    /// Or a trace, a batch or a scope: each container nests them under another name.
    Span,
}

#[derive(Deserialize)]
struct AtifCall {
    function_name: String,
    arguments: Option<Box<RawValue>>,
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

#[derive(Deserialize)]
struct Attribute {
    key: String,
    #[serde(default)]
    value: Value,
}

/// Its format is unknown if the input does not begin with such a document.
pub(super) fn read(input: impl Read) -> io::Result<Transcript> {
    let mut transcript = Transcript::default();
    let mut documents = serde_json::Deserializer::from_reader(input);
    while documents.end().is_err() {
        match Walk(&mut transcript, Part::Document).deserialize(&mut documents) {
            Err(error) if error.is_io() => return Err(error.into()),
            Err(error) => transcript.note_bad_line(error.line() as u64),
            Ok(()) if transcript.format != Format::Unknown => continue,
            Ok(()) => {}
        }
        break;
    }
    Ok(transcript)
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object, or a list of them")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Self(transcript, part) = self;
        match part {
            Part::Step => transcript.format = Format::Atif,
            Part::Turn => transcript.format = Format::Ots,
            Part::Span => transcript.format = Format::Otel,
            _ => {}
        }
        while items.next_element_seed(Walk(transcript, part))?.is_some() {}
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let Self(transcript, part) = self;
        if part == Part::Call {
            // Ids such as `call_0_1` recur, so only a call's place tells it from another.
            let call = AtifCall::deserialize(MapAccessDeserializer::new(fields))?;
            transcript.add(None, &call.function_name, call.arguments.as_deref());
            return Ok(());
        } else if part == Part::Decision {
            return OtsDecision::deserialize(MapAccessDeserializer::new(fields))
                .map(|decision| transcript.take_decision(&decision));
        }
        let (mut attributes, mut status, mut metrics) = (Vec::new(), Value::Null, Value::Null);
        let mut is_foreign = false;
        while let Some(key) = fields.next_key::<String>()? {
            match (part, &*key) {
                // Only a line of another format has this.
                (Part::Document, "type") if transcript.records == 0 => {
                    *transcript = Transcript::default();
                    return Err(de::Error::custom("this is no document"));
                }
                (Part::Document, "type") => {
                    is_foreign = fields.next_value::<Option<IgnoredAny>>()?.is_some()
                }
                (Part::Document, "final_metrics") => metrics = fields.next_value()?,
                (Part::Document, "metadata") => {
                    let version = fields
                        .next_value::<Value>()?
                        .get("spec_version")
                        .and_then(Value::as_str)
                        .map(str::to_owned);
                    transcript.spec_version = version.or(transcript.spec_version.take());
                }
                (Part::Span, "attributes" | "tags") => attributes = fields.next_value()?,
                (Part::Span, "status") => status = fields.next_value()?,
                _ if let Some(inner) = part.under(&key).filter(|_| !is_foreign) => {
                    fields.next_value_seed(Walk(transcript, inner))?
                }
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
            if key == "trajectory_id"
                && part == Part::Document
                && transcript.format == Format::Unknown
            {
                transcript.format = Format::Ots;
            }
        }
        match part {
            Part::Span => transcript.take_span(&attributes, &status),
            Part::Document if is_foreign => transcript.unknown_records += 1,
            Part::Document => {
                transcript.records += 1;
                transcript.cost_usd = metrics.get("total_cost_usd").and_then(Value::as_f64);
            }
            _ => {}
        }
        Ok(())
    }
}

impl Part {
    fn under(self, key: &str) -> Option<Self> {
        Some(match (self, key) {
            (Self::Document, "steps") => Self::Step,
            (Self::Document, "subagent_trajectories") => Self::Document,
            (Self::Document, "turns") => Self::Turn,
            (Self::Document, "data" | "batches" | "resourceSpans")
            | (Self::Span, "spans" | "scopeSpans" | "instrumentationLibrarySpans") => Self::Span,
            (Self::Step, "tool_calls") => Self::Call,
            (Self::Turn, "decisions") => Self::Decision,
            _ => return None,
        })
    }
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
    fn take_decision(&mut self, decision: &OtsDecision) {
        let id = decision.cause_id.as_deref().filter(|id| !self.calls.contains_key(*id));
        let call = self.add(id, &decision.choice.action, decision.choice.arguments.as_deref());
        call.succeeded = decision.consequence.get("success").and_then(Value::as_bool);
        if matches!(decision.decision_type.as_str(), "reasoning_step" | "response_formulation") {
            call.origin = Origin::Thinking;
        }
    }

    fn take_span(&mut self, attributes: &[Attribute], status: &Value) {
        let attribute = |key: &str| {
            attributes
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
                || status.get("code").is_some_and(|code| code == 2 || code == "STATUS_CODE_ERROR");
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
