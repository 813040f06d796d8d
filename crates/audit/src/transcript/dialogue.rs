//! The transcripts that Troth stores, as lines for a person to read. The audit does not use this.

use std::io::BufRead;

use schemars::JsonSchema;
use serde::Serialize;
use troth_plan::{Value, value};

const LONGEST_LINE: usize = 8000;

/// The JSON keys here are a promise.
#[derive(Debug, PartialEq, Serialize, JsonSchema)]
pub struct Line {
    pub voice: Voice,
    pub tool: Option<String>,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Voice {
    Prompt,
    Agent,
    Thinking,
    Call,
    Result,
    Error,
}

pub fn read(input: impl BufRead) -> impl Iterator<Item = Line> {
    input.split(b'\n').map_while(Result::ok).flat_map(|bytes| {
        match serde_json::from_slice(&bytes) {
            Ok(record) => lines(&record),
            Err(_) => line(Voice::Error, None, &String::from_utf8_lossy(&bytes).into())
                .into_iter()
                .collect(),
        }
    })
}

fn lines(record: &Value) -> Vec<Line> {
    let speaker = |role: &str| if role == "assistant" { Voice::Agent } else { Voice::Prompt };
    let content = |message: &Value, voice| match field(message, "content") {
        Value::Array(parts) => parts.iter().filter_map(|each| part(each, voice)).collect(),
        text => line(voice, None, text).into_iter().collect(),
    };
    let (item, payload) = (field(record, "item"), field(record, "payload"));
    match (word(record, "type"), word(payload, "type")) {
        (role @ ("assistant" | "user"), _) => content(field(record, "message"), speaker(role)),
        ("response_item", "message") => content(payload, speaker(word(payload, "role"))),
        ("response_item", _) => part(payload, Voice::Agent).into_iter().collect(),
        ("item.completed", _) => {
            [part(item, Voice::Agent), outcome(item)].into_iter().flatten().collect()
        }
        ("turn.failed", _) => {
            line(Voice::Error, None, field(field(record, "error"), "message")).into_iter().collect()
        }
        ("result", _) if field(record, "is_error") == true => {
            line(Voice::Error, None, field(record, "result")).into_iter().collect()
        }
        _ => Vec::new(),
    }
}

fn part(part: &Value, speaker: Voice) -> Option<Line> {
    let call = |tool: &str, key| line(Voice::Call, Some(tool), field(part, key));
    match word(part, "type") {
        "text" | "input_text" | "output_text" | "agent_message" => {
            line(speaker, None, field(part, "text"))
        }
        "thinking" => line(Voice::Thinking, None, field(part, "thinking")),
        "reasoning" => line(Voice::Thinking, None, field(part, "text")),
        "tool_use" | "custom_tool_call" => call(word(part, "name"), "input"),
        "function_call" => call(word(part, "name"), "arguments"),
        "mcp_tool_call" => call(word(part, "tool"), "arguments"),
        "command_execution" => call("shell", "command"),
        "file_change" => call("edit", "changes"),
        "tool_result" if field(part, "is_error") == true => {
            line(Voice::Error, None, field(part, "content"))
        }
        "tool_result" => line(Voice::Result, None, field(part, "content")),
        "function_call_output" | "custom_tool_call_output" => {
            line(Voice::Result, None, field(part, "output"))
        }
        _ => None,
    }
}

/// In Codex's stream, one item holds a call and its result.
fn outcome(item: &Value) -> Option<Line> {
    let voice = if word(item, "status") == "failed" { Voice::Error } else { Voice::Result };
    let candidates = [
        field(item, "aggregated_output"),
        field(field(item, "result"), "content"),
        field(field(item, "error"), "message"),
    ];
    candidates.into_iter().find_map(|content| line(voice, None, content))
}

fn line(voice: Voice, tool: Option<&str>, content: &Value) -> Option<Line> {
    let text = match content {
        Value::Null => String::new(),
        Value::Array(parts) => parts
            .iter()
            .map(|each| value::text(each.get("text").unwrap_or(each)))
            .collect::<Vec<_>>()
            .join("\n"),
        other => value::text(other).into_owned(),
    };
    (tool.is_some() || !text.trim().is_empty()).then(|| Line {
        voice,
        tool: tool.map(str::to_owned),
        text: value::clip(&text, LONGEST_LINE).into_owned(),
    })
}

fn field<'v>(record: &'v Value, key: &str) -> &'v Value {
    record.get(key).unwrap_or(&Value::Null)
}

fn word<'v>(record: &'v Value, key: &str) -> &'v str {
    field(record, key).as_str().unwrap_or_default()
}
