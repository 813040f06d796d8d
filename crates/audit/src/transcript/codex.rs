//! Codex's rollout files and its `exec --json`.

use serde::Deserialize;
use serde_json::value::RawValue;
use troth_plan::Value;

use super::{Format, Transcript, lines::Line};

/// A payload, an item inside one, or an MCP invocation. They share their field names.
#[derive(Deserialize)]
pub(super) struct Item<'a> {
    #[serde(rename = "type", alias = "item_type")]
    kind: Option<String>,
    id: Option<String>,
    call_id: Option<String>,
    name: Option<String>,
    namespace: Option<String>,
    server: Option<String>,
    tool: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
    status: Option<Value>,
    exit_code: Option<Value>,
    success: Option<Value>,
    #[serde(borrow)]
    output: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow, alias = "invocation")]
    item: Option<Box<Item<'a>>>,
}

#[derive(Deserialize)]
struct McpResult {
    #[serde(rename = "Ok")]
    ok: Option<Box<McpResult>>,
    #[serde(rename = "Err")]
    error: Option<serde::de::IgnoredAny>,
    #[serde(rename = "isError")]
    is_error: Option<bool>,
}

/// `processes` counts the starts so far, since each numbers its items from 0 again.
pub(super) fn read(
    transcript: &mut Transcript,
    line: &Line<'_>,
    number: u64,
    processes: u64,
) -> Option<Format> {
    match (&*line.kind, &line.payload, &line.item) {
        ("response_item", Some(item), _) => response(transcript, item, number),
        ("event_msg", Some(event), _) => {
            match (event.kind.as_deref(), &event.item, event.call_id.as_deref()) {
                (Some("item_completed"), Some(item), _) => completed(
                    transcript,
                    item.id.as_deref().unwrap_or_default(),
                    item,
                    item,
                    number,
                ),
                (Some("mcp_tool_call_end"), Some(invocation), Some(id)) => {
                    completed(transcript, id, invocation, event, number)
                }
                (Some("exec_command_end" | "patch_apply_end"), _, Some(id)) => event
                    .succeeded()
                    .into_iter()
                    .for_each(|succeeded| transcript.note_result(id, succeeded)),
                _ => {}
            }
        }
        (
            "session_meta" | "turn_context" | "compacted" | "world_state" | "token_usage_record",
            ..,
        ) => {}
        ("item.started" | "item.updated" | "item.completed", _, Some(item)) => {
            completed(
                transcript,
                &format!("{processes}/{}", item.id.as_deref().unwrap_or_default()),
                item,
                item,
                number,
            );
            return Some(Format::CodexExec);
        }
        ("thread.started" | "turn.started" | "turn.completed" | "turn.failed", ..) => {
            return Some(Format::CodexExec);
        }
        _ => return None,
    }
    Some(Format::CodexRollout)
}

fn response(transcript: &mut Transcript, item: &Item<'_>, number: u64) {
    // An output has no error flag, so an event's word comes first.
    if let Some((id, output)) = item.call_id.as_deref().zip(item.output)
        && let Some(call) = transcript.calls.get_mut(id).filter(|call| call.succeeded.is_none())
    {
        call.succeeded = outcome_in(output, call.mcp().is_some());
    }
    let Some(kind) = item.kind.as_deref().filter(|kind| kind.ends_with("_call")) else { return };
    let tool = item.name.as_deref().unwrap_or(kind);
    let name = match item.namespace.as_deref().filter(|namespace| namespace.starts_with("mcp__")) {
        Some(namespace) => {
            format!("{}__{}", namespace.trim_end_matches("__"), tool.trim_start_matches("__"))
        }
        None => tool.to_owned(),
    };
    let id = item
        .call_id
        .clone()
        .or_else(|| item.id.clone())
        .unwrap_or_else(|| format!("line {number}"));
    transcript.note_call(&id, &name, item.arguments, number);
}

/// Older clients record no event. They wrap the output, or put a head before it.
fn outcome_in(output: &RawValue, is_mcp: bool) -> Option<bool> {
    let output: Value = serde_json::from_str(output.get()).ok()?;
    let Some(text) = output.as_str() else { return output.get("success")?.as_bool() };
    if is_mcp {
        return ["err: tool call", "tool call error:"]
            .iter()
            .any(|head| text.starts_with(head))
            .then_some(false);
    }
    if let Ok(wrapped) = serde_json::from_str::<Value>(text) {
        return Some(wrapped.pointer("/metadata/exit_code")?.as_i64()? == 0);
    }
    let mut head = text.lines().take(5).take_while(|line| *line != "Output:");
    let code = head.find_map(|line| {
        line.strip_prefix("Exit code: ").or(line.strip_prefix("Process exited with code "))
    });
    let has_failed =
        ["failed in sandbox", "execution error:", "apply_patch verification failed", "aborted"]
            .iter()
            .any(|head| text.starts_with(head));
    code.map(|code| code == "0").or(has_failed.then_some(false))
}

fn completed(
    transcript: &mut Transcript,
    id: &str,
    item: &Item<'_>,
    outcome: &Item<'_>,
    number: u64,
) {
    let name = match (item.server.as_ref().zip(item.tool.as_ref()), item.kind.as_deref()) {
        (Some((server, tool)), _) => format!("mcp__{server}__{tool}"),
        (
            None,
            Some(
                kind @ ("command_execution" | "file_change" | "web_search" | "CommandExecution"
                | "FileChange"),
            ),
        ) => kind.to_owned(),
        _ => return,
    };
    let call = transcript.note_call(id, &name, item.arguments, number);
    // An older response item gives an MCP tool its bare name.
    if item.server.is_some() && call.mcp().is_none() {
        (call.name, call.arguments) = (name.into(), item.arguments.map(ToOwned::to_owned));
    }
    call.succeeded = outcome.succeeded().or(call.succeeded);
    call.has_exit_code |= outcome.exit_code.is_some();
}

impl Item<'_> {
    fn succeeded(&self) -> Option<bool> {
        let result = self.result.and_then(|raw| serde_json::from_str::<McpResult>(raw.get()).ok());
        let by_result = result.map(|result| {
            result.error.is_none()
                && result.ok.map_or(result.is_error, |ok| ok.is_error) != Some(true)
        });
        let by_code = self.exit_code.as_ref().and_then(Value::as_i64).map(|code| code == 0);
        let by_status = self
            .status
            .as_ref()
            .filter(|status| *status != "in_progress")
            .map(|status| status == "completed");
        [by_result, by_code, by_status, self.success.as_ref().and_then(Value::as_bool)]
            .into_iter()
            .flatten()
            .reduce(|a, b| a && b)
    }
}
