//! Claude Code: `claude -p`, and its `stream-json`.

use serde_json::json;
use troth_plan::Value;

use super::{Assignment, Ending, READ_ONLY_TOOLS, Reader, SERVER, since, sum, text};

pub(super) fn arguments(assignment: &Assignment<'_>) -> Vec<String> {
    let allowed: Vec<_> = assignment.tools.map_or_else(
        || READ_ONLY_TOOLS.to_vec(),
        |tools| tools.iter().map(String::as_str).collect(),
    );
    // `Bash(git *)` is a permission, and `Bash` the tool that it needs.
    let available: Vec<_> = allowed.iter().filter_map(|tool| tool.split('(').next()).collect();
    let server =
        json!({ "mcpServers": { SERVER: { "command": assignment.troth, "args": ["mcp"] } } });
    let options = [
        ("output-format", Some("stream-json".to_owned())),
        ("mcp-config", Some(server.to_string())),
        ("permission-mode", Some("dontAsk".to_owned())),
        ("tools", Some(available.join(","))),
        ("allowedTools", Some(format!("mcp__{SERVER},{}", allowed.join(",")))),
        ("add-dir", Some(assignment.writable.display().to_string())),
        ("model", assignment.model.map(str::to_owned)),
        ("resume", assignment.session.map(|(id, _)| id.to_owned())),
        ("max-turns", assignment.turns_left.map(|turns| turns.to_string())),
        ("max-budget-usd", assignment.cost_left.map(|cost| cost.to_string())),
    ];
    let options =
        options.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
    ["-p", "--verbose", "--strict-mcp-config"]
        .map(str::to_owned)
        .into_iter()
        .chain(options)
        .chain(assignment.extra_args.to_vec())
        .collect()
}

pub(super) fn read(reader: &mut Reader<'_>, record: &Value) {
    reader.stretch.session =
        text(record, "/session_id").map(str::to_owned).or(reader.stretch.session.take());
    match text(record, "/type") {
        Some("assistant") if text(record, "/parent_tool_use_id").is_none() => {
            let reply = text(record, "/message/id").map(str::to_owned);
            if reply != reader.last_reply {
                // Provisional, and all there is if the harness never gets to its result.
                let (usage, counts) = (
                    &mut reader.stretch.usage,
                    record.pointer("/message/usage").unwrap_or(&Value::Null),
                );
                usage.turns += 1;
                usage.input_tokens += sum(
                    counts,
                    &["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"],
                );
                usage.output_tokens += sum(counts, &["output_tokens"]);
                reader.last_reply = reply;
            }
        }
        Some("result") => result(reader, record),
        _ => {}
    }
}

fn result(reader: &mut Reader<'_>, record: &Value) {
    let (earlier, usage) = (reader.earlier(), &mut reader.stretch.usage);
    usage.cost_usd = record
        .get("total_cost_usd")
        .and_then(Value::as_f64)
        .filter(|total| total.abs() < 1e12)
        .map(|total| since(total, earlier.cost_usd.unwrap_or_default()));
    // Unlike `usage`, `modelUsage` takes in sub-agents.
    if let Some(models) =
        record.get("modelUsage").and_then(Value::as_object).filter(|models| !models.is_empty())
    {
        let total = |keys| models.values().map(|model| sum(model, keys)).sum();
        usage.input_tokens = since(
            total(&["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"]),
            earlier.input_tokens,
        );
        usage.output_tokens = since(total(&["outputTokens"]), earlier.output_tokens);
    }
    match text(record, "/subtype") {
        Some("error_max_turns") => reader.stretch.ending = Ending::OutOfTurns,
        Some("error_max_budget_usd") => reader.stretch.ending = Ending::OutOfMoney,
        subtype if record.get("is_error") == Some(&Value::Bool(true)) => {
            reader.fail(
                text(record, "/result")
                    .or(text(record, "/errors/0"))
                    .or(subtype)
                    .unwrap_or_default(),
            );
        }
        _ => reader.stretch.ending = Ending::Finished,
    }
}
