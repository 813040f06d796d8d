//! Claude Code: `claude -p`, and its `stream-json`.

mod governed;

use std::collections::HashMap;

use jiff::Timestamp;
use serde_json::json;
use troth_machine::Usage;
use troth_plan::{Tokens, Value, own_tools::Grant};
use troth_sys::process::Program;

use crate::{
    Prompt, Refusal, Trouble, TroubleKind,
    harness::{Client, Event, Harness, Parser, Provider, Reply, SERVER, Task, is_troth_s},
    record::{owned, setting, since, sum, text, time},
};

const BASE_URL: &str = "ANTHROPIC_BASE_URL";
const USUAL_URL: &str = "https://api.anthropic.com";
const KEY: &str = "ANTHROPIC_API_KEY";
const TOKEN: &str = "ANTHROPIC_AUTH_TOKEN";
const CLOUDS: [&str; 3] =
    ["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"];
/// These run a sub-agent, whose silence is no tool's.
const DELEGATING_TOOLS: [&str; 2] = ["Agent", "Task"];

pub(crate) struct ClaudeCode;

impl Harness for ClaudeCode {
    fn client(&self) -> Client {
        Client {
            title: "Claude Code",
            program: "claude",
            provider: "anthropic",
            how_to_install: "install it with `npm install -g @anthropic-ai/claude-code`",
            how_to_log_in: "run `claude` and sign in, or set `ANTHROPIC_API_KEY`",
        }
    }

    fn set_up(&self, program: &mut Program, task: &Task<'_>) {
        // `Bash(git *)` is a permission, and `Bash` the tool that it needs.
        let available: Vec<_> = task.tools.iter().map(|entry| Grant::new(entry).tool).collect();
        let server =
            json!({ "mcpServers": { SERVER: { "command": task.troth, "args": ["mcp"] } } });
        let cost_left = task.cost_left.into_iter().chain(task.shared_cost_left).reduce(f64::min);
        let options = [
            ("output-format", Some("stream-json".to_owned())),
            ("mcp-config", Some(server.to_string())),
            ("tools", Some(available.join(","))),
            ("add-dir", Some(task.writable.display().to_string())),
            ("model", task.model.map(str::to_owned)),
            ("resume", task.conversation.map(|(id, _)| id.to_owned())),
            ("max-turns", task.turns_left.map(|turns| turns.to_string())),
            // It would count at its own prices.
            (
                "max-budget-usd",
                cost_left.filter(|_| task.prices.0.is_empty()).map(|cost| cost.to_string()),
            ),
        ];
        let options =
            options.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?)));
        program.args(["-p", "--verbose", "--strict-mcp-config"]).args(options);
        match task.quarters {
            Some(quarters) => governed::set_up(program, quarters),
            None => {
                _ = program.args([
                    "--permission-mode=dontAsk",
                    &format!("--allowedTools=mcp__{SERVER},{}", task.tools.join(",")),
                ])
            }
        }
        // Troth times its own calls, and the client would abandon a quiet one after 30 minutes.
        program
            .env("CLAUDE_CODE_MCP_TOOL_IDLE_TIMEOUT", "0")
            .env("MCP_TOOL_TIMEOUT", i32::MAX.to_string());
        match task.proxy {
            Some(proxy) => program.env(BASE_URL, proxy.url()),
            // Without these, a reply is silent until it ends, and its output is not counted.
            None => program.arg("--include-partial-messages"),
        }
        .args(task.extra_args);
    }

    fn input(&self, program: &mut Program, prompt: &Prompt) -> String {
        let is_command = prompt.text.starts_with('/') && prompt.is_first_word_authored();
        let lead = if prompt.text.trim_start().starts_with('/') && !is_command {
            "Your task:\n"
        } else {
            ""
        };
        let text = format!("{lead}{}", prompt.text);
        match prompt.mentions() {
            (_, false) => text,
            // Only the last block of a message is searched for mentions, and only it can be a command.
            (own, true) if !own.is_empty() && !is_command => {
                program.arg("--input-format=stream-json");
                let blocks = [text, format!("Attached: {}", own.join(" "))]
                    .map(|text| json!({ "type": "text", "text": text }));
                format!(
                    "{}\n",
                    json!({ "type": "user", "message": { "role": "user", "content": blocks } })
                )
            }
            (_, true) => {
                program.env("CLAUDE_CODE_DISABLE_FILE_MENTIONS", "1");
                text
            }
        }
    }

    fn parser(&self, earlier: Usage) -> Box<dyn Parser> {
        Box::new(Stream { earlier, ..Stream::default() })
    }

    fn has_lost_conversation(&self, said: &str) -> bool {
        said.contains("No conversation found")
    }

    fn is_fragment(&self, record: &Value) -> bool {
        text(record, "/type") == Some("stream_event")
    }

    fn provider(&self, program: &Program, _: &[String]) -> Option<Provider> {
        let has = |names: &[&str]| names.iter().any(|name| setting(program, name).is_some());
        let is_direct = !has(&CLOUDS);
        let url = setting(program, BASE_URL).unwrap_or_else(|| USUAL_URL.to_owned());
        (is_direct && has(&[KEY, TOKEN])).then_some(Provider { url, ..Provider::default() })
    }

    fn read_reply(&self, event: &Value) -> Option<Reply> {
        used_by(event.get("message").unwrap_or(event))
    }

    fn read_refusal(&self, refusal: &Refusal<'_>) -> Trouble {
        let trouble = refusal.trouble();
        let is_rejected = refusal.header("anthropic-ratelimit-unified-status") == Some("rejected");
        let reset = refusal.time("anthropic-ratelimit-unified-reset").filter(|_| is_rejected);
        Trouble { resets_at: reset.or(trouble.resets_at), ..trouble }
    }
}

fn used_by(message: &Value) -> Option<Reply> {
    let usage = message.get("usage")?;
    let count = |key| sum(usage, &[key]);
    let tokens = Tokens {
        input: count("input_tokens"),
        output: count("output_tokens"),
        cache_read: count("cache_read_input_tokens"),
        cache_write: count("cache_creation_input_tokens"),
    };
    Some(Reply { model: owned(message, "/model"), asked: None, tokens })
}

#[derive(Default)]
struct Stream {
    /// The totals of a resumed conversation start from this.
    earlier: Usage,
    /// What has been counted of each reply, which spans several records.
    replies: HashMap<String, Reply>,
    /// The reply that is being streamed, and the last that counted as a turn.
    streaming: String,
    last_turn: Option<String>,
    resets_at: Option<Timestamp>,
    /// The kind of the last failure that the client told of in a reply's place.
    failure: Option<TroubleKind>,
    /// The name of each of its own tools that has been asked for and has no result, by the use's id.
    own_uses: HashMap<String, String>,
}

impl Parser for Stream {
    fn read(&mut self, record: &Value) -> Vec<Event> {
        let joined = owned(record, "/session_id").map(Event::Joined);
        let blocks =
            record.pointer("/message/content").and_then(Value::as_array).into_iter().flatten();
        let events = match text(record, "/type") {
            Some("assistant") if let Some(error) = text(record, "/error") => {
                self.failure = match error {
                    "authentication_failed" => Some(TroubleKind::Login),
                    "billing_error" => Some(TroubleKind::NoCredit),
                    "rate_limit" => Some(TroubleKind::UsageLimit),
                    "server_error" | "overloaded" => Some(TroubleKind::Overload),
                    _ => None,
                };
                Vec::new()
            }
            Some("assistant") => {
                let uses = blocks
                    .clone()
                    .filter_map(|block| owned(block, "/id").zip(owned(block, "/name")));
                self.own_uses.extend(uses.filter(|(_, name)| !is_troth_s(name)));
                let is_of_sub_agent = text(record, "/parent_tool_use_id").is_some();
                let events = blocks
                    .filter_map(block)
                    .filter(|event| !(is_of_sub_agent && matches!(event, Event::Said(_))));
                self.reply(record).into_iter().chain(events).collect()
            }
            Some("user") => blocks.flat_map(|block| self.result(block)).collect(),
            Some("stream_event") => self.fragment(record).into_iter().collect(),
            Some("system") if text(record, "/subtype") == Some("api_retry") => {
                vec![Event::Retrying]
            }
            Some("rate_limit_event") => {
                let is_rejected = text(record, "/rate_limit_info/status") == Some("rejected");
                self.resets_at = time(record, "/rate_limit_info/resetsAt").filter(|_| is_rejected);
                Vec::new()
            }
            Some("result") => vec![self.totals(record), self.ending(record)],
            _ => Vec::new(),
        };
        joined.into_iter().chain(events).collect()
    }
}

fn block(block: &Value) -> Option<Event> {
    match text(block, "/type")? {
        "text" => owned(block, "/text").map(Event::Said),
        "tool_use" => {
            let name =
                owned(block, "/name").filter(|name| !DELEGATING_TOOLS.contains(&name.as_str()))?;
            Some(Event::UsedTool { id: owned(block, "/id").unwrap_or_default(), name })
        }
        _ => None,
    }
}

impl Stream {
    /// A failed use has run only if it has an exit code. Others were refused, or were not well formed.
    fn result(&mut self, block: &Value) -> Vec<Event> {
        let Some(id) = owned(block, "/tool_use_id") else { return Vec::new() };
        let has_run = block.get("is_error") != Some(&Value::Bool(true))
            || text(block, "/content").is_some_and(|said| said.starts_with("Exit code "));
        let ran = self
            .own_uses
            .remove(&id)
            .filter(|_| has_run)
            .map(|tool| Event::Ran { id: Some(id.clone()), tool });
        ran.into_iter().chain([Event::ToolEnded(id)]).collect()
    }

    fn reply(&mut self, record: &Value) -> Vec<Event> {
        let id = owned(record, "/message/id");
        let is_own = text(record, "/parent_tool_use_id").is_none();
        let is_turn = is_own && std::mem::replace(&mut self.last_turn, id.clone()) != id;
        self.failure = None;
        let used =
            record.get("message").and_then(|message| self.count(id.unwrap_or_default(), message));
        is_turn.then_some(Event::TookTurn).into_iter().chain(used).collect()
    }

    /// Only these have the true count of a reply's output.
    fn fragment(&mut self, record: &Value) -> Option<Event> {
        let event = record.get("event")?;
        if let Some(id) = owned(event, "/message/id") {
            self.streaming = id;
        }
        self.count(self.streaming.clone(), event.get("message").unwrap_or(event))
    }

    fn count(&mut self, id: String, message: &Value) -> Option<Event> {
        let so_far = used_by(message)?;
        self.replies.entry(id).or_default().raise_to(so_far).map(Event::Replied)
    }

    fn totals(&self, record: &Value) -> Event {
        let cost = record
            .get("total_cost_usd")
            .and_then(Value::as_f64)
            .filter(|total| (0.0..1e12).contains(total));
        // Unlike `usage`, `modelUsage` takes in sub-agents.
        let models = record.get("modelUsage").and_then(Value::as_object);
        let total = |keys| models.into_iter().flatten().map(|(_, model)| sum(model, keys)).sum();
        let input = total(&["inputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"]);
        Event::Totalled(Usage {
            cost_usd: cost.map(|total| since(total, self.earlier.cost_usd.unwrap_or_default())),
            turns: 0,
            input_tokens: since(input, self.earlier.input_tokens),
            output_tokens: since(total(&["outputTokens"]), self.earlier.output_tokens),
        })
    }

    fn ending(&self, record: &Value) -> Event {
        let subtype = text(record, "/subtype");
        let message =
            text(record, "/result").or(text(record, "/errors/0")).or(subtype).unwrap_or_default();
        let status = record.get("api_error_status").and_then(Value::as_u64);
        let kind = match subtype {
            Some("error_max_turns") => TroubleKind::OutOfTurns,
            Some("error_max_budget_usd") => TroubleKind::OutOfMoney,
            _ if record.get("is_error") != Some(&Value::Bool(true)) => return Event::Ended,
            // The client's own sentence, since no model has spoken.
            _ if self.replies.is_empty() && message.ends_with("Please run /login") => {
                TroubleKind::Login
            }
            _ => {
                let limit = self.resets_at.map(|_| TroubleKind::UsageLimit);
                self.failure
                    .or(status.map(TroubleKind::of_status))
                    .or(limit)
                    .unwrap_or(TroubleKind::Other)
            }
        };
        Event::MetTrouble(Trouble { resets_at: self.resets_at, ..Trouble::new(kind, message) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_becomes_events() {
        let content = json!([{ "type": "text", "text": "On it." }, { "type": "tool_use", "id": "t", "name": "Read" }]);
        let records = [
            json!({ "type": "assistant", "session_id": "s", "message": { "id": "m", "content": content, "usage": { "input_tokens": 7 } } }),
            json!({ "type": "rate_limit_event", "rate_limit_info": { "status": "rejected", "resetsAt": 60 } }),
            json!({ "type": "result", "is_error": true, "api_error_status": 429, "result": "No more.", "total_cost_usd": 3.0 }),
        ];
        let mut parser = ClaudeCode.parser(Usage { cost_usd: Some(1.0), ..Usage::default() });

        let resets_at = Timestamp::from_second(60).ok();
        assert_eq!(
            records.iter().flat_map(|record| parser.read(record)).collect::<Vec<_>>(),
            [
                Event::Joined("s".into()),
                Event::TookTurn,
                Event::Replied(Reply {
                    model: None,
                    asked: None,
                    tokens: Tokens { input: 7, ..Tokens::default() }
                }),
                Event::Said("On it.".into()),
                Event::UsedTool { id: "t".into(), name: "Read".into() },
                Event::Totalled(Usage { cost_usd: Some(2.0), ..Usage::default() }),
                Event::MetTrouble(Trouble {
                    kind: TroubleKind::UsageLimit,
                    message: "No more.".into(),
                    resets_at
                }),
            ]
        );
    }
}
