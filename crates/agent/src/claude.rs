//! Claude Code: `claude -p`, and its `stream-json`.

use jiff::Timestamp;
use serde_json::json;
use troth_machine::Usage;
use troth_plan::Value;

use crate::{
    harness::{
        Client, Event, Harness, Parser, READ_ONLY_TOOLS, SERVER, Task, Trouble, TroubleKind,
    },
    record::{since, sum, text},
};

pub(crate) struct ClaudeCode;

impl Harness for ClaudeCode {
    fn client(&self) -> Client {
        Client {
            title: "Claude Code",
            program: "claude",
            provider: "anthropic",
            how_to_install: "install it with `npm install -g @anthropic-ai/claude-code`",
            how_to_log_in: "run `claude` and sign in, or set `ANTHROPIC_API_KEY`",
            reports_cost: true,
        }
    }

    fn arguments(&self, task: &Task<'_>) -> Vec<String> {
        let allowed: Vec<_> = task.tools.map_or_else(
            || READ_ONLY_TOOLS.to_vec(),
            |tools| tools.iter().map(String::as_str).collect(),
        );
        // `Bash(git *)` is a permission, and `Bash` the tool that it needs.
        let available: Vec<_> = allowed.iter().filter_map(|tool| tool.split('(').next()).collect();
        let server =
            json!({ "mcpServers": { SERVER: { "command": task.troth, "args": ["mcp"] } } });
        let options = [
            ("output-format", Some("stream-json".to_owned())),
            ("mcp-config", Some(server.to_string())),
            ("permission-mode", Some("dontAsk".to_owned())),
            ("tools", Some(available.join(","))),
            ("allowedTools", Some(format!("mcp__{SERVER},{}", allowed.join(",")))),
            ("add-dir", Some(task.writable.display().to_string())),
            ("model", task.model.map(str::to_owned)),
            ("resume", task.conversation.map(|(id, _)| id.to_owned())),
            ("max-turns", task.turns_left.map(|turns| turns.to_string())),
            ("max-budget-usd", task.cost_left.map(|cost| cost.to_string())),
        ];
        let options =
            options.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
        ["-p", "--verbose", "--strict-mcp-config"]
            .map(str::to_owned)
            .into_iter()
            .chain(options)
            .chain(task.extra_args.to_vec())
            .collect()
    }

    fn parser(&self, earlier: Usage) -> Box<dyn Parser> {
        Box::new(Stream { earlier, ..Stream::default() })
    }

    fn has_lost_conversation(&self, said: &str) -> bool {
        said.contains("No conversation found")
    }
}

#[derive(Default)]
struct Stream {
    /// The totals of a resumed conversation start from this.
    earlier: Usage,
    usage: Usage,
    /// One reply of the model spans several records.
    last_reply: Option<String>,
    resets_at: Option<Timestamp>,
}

impl Parser for Stream {
    fn read(&mut self, record: &Value) -> Vec<Event> {
        let joined = text(record, "/session_id").map(|id| Event::Joined(id.to_owned()));
        let events = match text(record, "/type") {
            Some("assistant") if text(record, "/parent_tool_use_id").is_none() => {
                self.reply(record)
            }
            Some("rate_limit_event") => {
                let is_rejected = text(record, "/rate_limit_info/status") == Some("rejected");
                let second = record.pointer("/rate_limit_info/resetsAt").and_then(Value::as_i64);
                self.resets_at =
                    second.filter(|_| is_rejected).and_then(|at| Timestamp::from_second(at).ok());
                Vec::new()
            }
            Some("result") => vec![self.totals(record), self.ending(record)],
            _ => Vec::new(),
        };
        joined.into_iter().chain(events).collect()
    }
}

impl Stream {
    fn reply(&mut self, record: &Value) -> Vec<Event> {
        let reply = text(record, "/message/id").map(str::to_owned);
        if reply != self.last_reply {
            // Provisional, and all there is if the client never gets to its result.
            let counts = record.pointer("/message/usage").unwrap_or(&Value::Null);
            self.usage.turns += 1;
            self.usage.input_tokens += sum(
                counts,
                &["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"],
            );
            self.usage.output_tokens += sum(counts, &["output_tokens"]);
            self.last_reply = reply;
        }
        let read = |block: &Value| match text(block, "/type")? {
            "text" => Some(Event::Said(text(block, "/text")?.to_owned())),
            "tool_use" => Some(Event::UsedTool(text(block, "/name")?.to_owned())),
            _ => None,
        };
        let blocks =
            record.pointer("/message/content").and_then(Value::as_array).into_iter().flatten();
        blocks.filter_map(read).chain([Event::Spent(self.usage)]).collect()
    }

    fn totals(&mut self, record: &Value) -> Event {
        let Self { earlier, usage, .. } = self;
        let cost =
            record.get("total_cost_usd").and_then(Value::as_f64).filter(|total| total.abs() < 1e12);
        usage.cost_usd = cost.map(|total| since(total, earlier.cost_usd.unwrap_or_default()));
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
        Event::Spent(*usage)
    }

    fn ending(&self, record: &Value) -> Event {
        let subtype = text(record, "/subtype");
        let message =
            text(record, "/result").or(text(record, "/errors/0")).or(subtype).unwrap_or_default();
        let trouble = Trouble::new(message, record.get("api_error_status").and_then(Value::as_u64));
        Event::MetTrouble(match subtype {
            Some("error_max_turns") => Trouble { kind: TroubleKind::OutOfTurns, ..trouble },
            Some("error_max_budget_usd") => Trouble { kind: TroubleKind::OutOfMoney, ..trouble },
            _ if record.get("is_error") == Some(&Value::Bool(true)) => {
                Trouble { resets_at: self.resets_at, ..trouble }
            }
            _ => return Event::Ended,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_becomes_events() {
        let content =
            json!([{ "type": "text", "text": "On it." }, { "type": "tool_use", "name": "Read" }]);
        let records = [
            json!({ "type": "assistant", "session_id": "s", "message": { "id": "m", "content": content, "usage": { "input_tokens": 7 } } }),
            json!({ "type": "rate_limit_event", "rate_limit_info": { "status": "rejected", "resetsAt": 60 } }),
            json!({ "type": "result", "is_error": true, "api_error_status": 429, "result": "No more.", "total_cost_usd": 3.0 }),
        ];
        let mut parser = ClaudeCode.parser(Usage { cost_usd: Some(1.0), ..Usage::default() });
        let usage = Usage { turns: 1, input_tokens: 7, ..Usage::default() };
        let resets_at = Timestamp::from_second(60).ok();
        assert_eq!(
            records.iter().flat_map(|record| parser.read(record)).collect::<Vec<_>>(),
            [
                Event::Joined("s".into()),
                Event::Said("On it.".into()),
                Event::UsedTool("Read".into()),
                Event::Spent(usage),
                Event::Spent(Usage { cost_usd: Some(2.0), ..usage }),
                Event::MetTrouble(Trouble {
                    kind: TroubleKind::UsageLimit,
                    message: "No more.".into(),
                    resets_at
                }),
            ]
        );
    }
}
