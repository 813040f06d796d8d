//! Codex: `codex exec --json`.

mod governed;
mod settings;

use std::{
    fs::File,
    io::{BufRead, BufReader, Read, Seek},
    path::PathBuf,
};

use jiff::Timestamp;
use serde_json::json;
use troth_machine::Usage;
use troth_plan::{Tokens, Value, own_tools};
use troth_sys::{files, process::Program};

use self::settings::{Settings, home};
use crate::{
    Refusal, Trouble, TroubleKind,
    harness::{Client, Event, Harness, Parser, Provider, Reply, SERVER, Task},
    link,
    record::{owned, setting, since, sum, text, time},
};

const KEY: &str = "CODEX_API_KEY";

pub(crate) struct Codex;

impl Harness for Codex {
    fn client(&self) -> Client {
        Client {
            title: "Codex",
            program: "codex",
            provider: "openai",
            how_to_install: "install it with `npm install -g @openai/codex`",
            how_to_log_in: "run `codex login`, or set `CODEX_API_KEY`",
        }
    }

    fn set_up(&self, program: &mut Program, task: &Task<'_>) {
        // Codex has no list of tools, only a sandbox.
        let may_write = task.tools.iter().any(|tool| !own_tools::DEFAULT.contains(tool));
        let mode = match (task.quarters, may_write) {
            // Troth's walls stand in for its own, which could not start inside them.
            (Some(_), _) => "danger-full-access",
            (None, true) => "workspace-write",
            (None, false) => "read-only",
        };
        let roots: Vec<_> = [task.writable]
            .into_iter()
            .chain(task.git_folders.iter().map(PathBuf::as_path))
            .collect();
        let server = |key| format!("mcp_servers.{SERVER}.{key}");
        let settings = [
            ("sandbox_mode".to_owned(), json!(mode)),
            ("sandbox_workspace_write.writable_roots".to_owned(), json!(roots)),
            (server("command"), json!(task.troth)),
            (server("args"), json!(["mcp"])),
            (server("env_vars"), json!([link::VARIABLE])),
            (server("required"), json!(true)),
            (server("tool_timeout_sec"), json!(troth_plan::limits::LONGEST_DURATION.as_secs())),
            // Otherwise it cancels each call, and still exits 0.
            (server("default_tools_approval_mode"), json!("approve")),
        ];
        let config = |(key, value): (String, Value)| format!("--config={key}={value}");
        program.args(["exec", "--json", "--skip-git-repo-check"]).args(settings.map(config));
        task.quarters.into_iter().for_each(|_| governed::set_up(program, task.troth));
        program.args(task.model.map(|model| format!("--model={model}"))).args(task.extra_args);
        program.args(
            task.proxy
                .into_iter()
                .flat_map(|proxy| redirection(proxy.provider(), proxy.url()))
                .map(config),
        );
        program.args(task.conversation.into_iter().flat_map(|(id, _)| ["resume", id])).arg("-");
    }

    fn parser(&self, earlier: Usage) -> Box<dyn Parser> {
        Box::new(Stream { earlier, ..Stream::default() })
    }

    fn has_lost_conversation(&self, said: &str) -> bool {
        said.contains("no rollout found")
    }

    /// Unlike its stream, its rollout has the ids of the calls.
    fn own_transcripts(&self, program: &Program, task: &Task<'_>, conversation: &str) -> Vec<File> {
        let records = task.quarters.map(|quarters| quarters.records.to_owned());
        let Some(folder) = records.or_else(|| Some(home(program)?.join("sessions"))) else {
            return Vec::new();
        };
        let open =
            |path: PathBuf| files::open_beneath(&folder, path.strip_prefix(&folder).ok()?).ok();
        let is_own =
            |path: &PathBuf| path.to_string_lossy().ends_with(&format!("{conversation}.jsonl"));
        // Outside a sandbox the folder holds every conversation that the user ever had.
        let others = task
            .quarters
            .map(|_| rollouts(folder.clone(), 3))
            .into_iter()
            .flatten()
            .filter(|path| !is_own(path));
        let sub_agents = others
            .filter_map(open)
            .filter(|file| session_of(file).is_some_and(|id| id == conversation));
        rollouts(folder.clone(), 3)
            .find(is_own)
            .and_then(open)
            .into_iter()
            .chain(sub_agents)
            .collect()
    }

    fn provider(&self, program: &Program, extra_args: &[String]) -> Option<Provider> {
        let settings = Settings::read(program, extra_args)?;
        match settings.text("model_provider").filter(|name| name != "openai") {
            Some(name) => {
                let own = |key| format!("model_providers.{name}.{key}");
                let has_key = settings
                    .text(&own("env_key"))
                    .or(settings.text(&own("experimental_bearer_token")))
                    .is_some();
                let url = settings.text(&own("base_url")).filter(|_| has_key)?;
                Some(Provider { url, name: Some(name), ..Provider::default() })
            }
            None => setting(program, KEY).map(|_| {
                let url = settings
                    .text("openai_base_url")
                    .or_else(|| setting(program, "OPENAI_BASE_URL"));
                Provider {
                    url: url.unwrap_or_else(|| "https://api.openai.com/v1".to_owned()),
                    ..Provider::default()
                }
            }),
        }
    }

    fn read_reply(&self, event: &Value) -> Option<Reply> {
        let response = event.get("response").unwrap_or(event);
        let usage = response.get("usage")?;
        let cached =
            usage.get("input_tokens_details").map_or(0, |details| sum(details, &["cached_tokens"]));
        Some(Reply { model: owned(response, "/model"), asked: None, tokens: tokens(usage, cached) })
    }

    fn read_refusal(&self, refusal: &Refusal<'_>) -> Trouble {
        let (trouble, body) = (refusal.trouble(), &refusal.body);
        match text(body, "/error/type") {
            Some("usage_limit_reached") => {
                let reset =
                    time(body, "/error/resets_at").or(refusal.time("x-codex-primary-reset-at"));
                Trouble { resets_at: reset.or(trouble.resets_at), ..trouble }
            }
            Some("insufficient_quota" | "usage_not_included") => {
                Trouble { kind: TroubleKind::NoCredit, ..trouble }
            }
            _ => trouble,
        }
    }
}

/// The built-in provider cannot be changed, and would try WebSockets first, so a copy stands in for it.
fn redirection(provider: &Provider, url: &str) -> Vec<(String, Value)> {
    let name = provider.name.as_deref().unwrap_or(SERVER);
    let mut own = vec![("base_url", json!(url)), ("supports_websockets", json!(false))];
    if provider.name.is_none() {
        own.extend([
            ("name", json!("OpenAI")),
            ("env_key", json!(KEY)),
            ("wire_api", json!("responses")),
        ]);
    }
    let own = own.into_iter().map(|(key, value)| (format!("model_providers.{name}.{key}"), value));
    own.chain([("model_provider".to_owned(), json!(name))]).collect()
}

/// OpenAI's count of the input takes in what was cached.
fn tokens(usage: &Value, cached: u64) -> Tokens {
    let input = sum(usage, &["input_tokens"]).saturating_sub(cached);
    Tokens { input, output: sum(usage, &["output_tokens"]), cache_read: cached, cache_write: 0 }
}

#[derive(Default)]
struct Stream {
    /// The totals of a resumed conversation start from this.
    earlier: Usage,
    last_item: Option<String>,
    /// The rollout's running totals, and its latest model.
    counted: Reply,
    resets_at: Option<Timestamp>,
}

impl Parser for Stream {
    /// Its output tells of no requests to the model, so each tool call counts as a turn.
    fn read(&mut self, record: &Value) -> Vec<Event> {
        match (text(record, "/type").unwrap_or_default(), text(record, "/item/type")) {
            ("thread.started", _) => {
                owned(record, "/thread_id").map(Event::Joined).into_iter().collect()
            }
            ("item.completed", Some("agent_message")) => {
                owned(record, "/item/text").map(Event::Said).into_iter().collect()
            }
            (
                stage @ ("item.started" | "item.completed"),
                Some(tool @ ("command_execution" | "mcp_tool_call" | "file_change" | "web_search")),
            ) => {
                let before = std::mem::replace(&mut self.last_item, owned(record, "/item/id"));
                let id = self.last_item.clone().unwrap_or_default();
                let mut began = vec![
                    Event::TookTurn,
                    Event::UsedTool { id: id.clone(), name: tool.to_owned() },
                ];
                let is_own = ["command_execution", "file_change"].contains(&tool);
                began.extend(is_own.then(|| Event::Ran { id: None, tool: tool.to_owned() }));
                match stage {
                    "item.started" => began,
                    // An edit may be told of only once it is done.
                    _ if tool == "file_change" && before != self.last_item => {
                        began.into_iter().chain([Event::ToolEnded(id)]).collect()
                    }
                    _ => vec![Event::ToolEnded(id)],
                }
            }
            ("turn.completed", _) => {
                let counts = record.get("usage").unwrap_or(&Value::Null);
                let totals = Usage {
                    cost_usd: None,
                    turns: 1,
                    input_tokens: since(sum(counts, &["input_tokens"]), self.earlier.input_tokens),
                    output_tokens: since(
                        sum(counts, &["output_tokens"]),
                        self.earlier.output_tokens,
                    ),
                };
                vec![Event::Totalled(totals), Event::Ended]
            }
            ("turn.failed", _) => vec![self.failure(record.get("error").unwrap_or(&Value::Null))],
            ("error", _) => vec![Event::Retrying],
            _ => Vec::new(),
        }
    }

    fn read_own(&mut self, record: &Value) -> Vec<Event> {
        let payload = record.get("payload").unwrap_or(&Value::Null);
        let event = match (text(record, "/type"), text(payload, "/type")) {
            (Some("turn_context"), _) => {
                (self.counted.model, self.resets_at) = (owned(payload, "/model"), None);
                None
            }
            (_, Some("token_count")) => {
                self.resets_at = payload.get("rate_limits").and_then(reset_of).or(self.resets_at);
                let total = payload.pointer("/info/total_token_usage");
                let so_far = total.map(|total| Reply {
                    model: None,
                    asked: None,
                    tokens: tokens(total, sum(total, &["cached_input_tokens"])),
                });
                so_far.and_then(|so_far| self.counted.raise_to(so_far)).map(Event::Replied)
            }
            (_, Some("item_completed")) => owned(payload, "/item/type")
                .filter(|kind| ["CommandExecution", "FileChange"].contains(&kind.as_str()))
                .map(|tool| Event::Ran { id: owned(payload, "/item/id"), tool }),
            (_, Some("task_complete")) => payload
                .get("error")
                .filter(|error| !error.is_null())
                .map(|error| self.failure(error)),
            _ => None,
        };
        event.into_iter().collect()
    }
}

impl Stream {
    /// Only the rollout says what kind it is.
    fn failure(&self, error: &Value) -> Event {
        let (message, info) = (
            text(error, "/message").unwrap_or_default(),
            error.get("codex_error_info").unwrap_or(&Value::Null),
        );
        let kind =
            match (info.as_str(), info.as_object().and_then(|detailed| detailed.values().next())) {
                (Some("usage_limit_exceeded" | "rate_limit_exceeded"), _) => {
                    TroubleKind::UsageLimit
                }
                (Some("server_overloaded" | "internal_server_error"), _) => TroubleKind::Overload,
                (Some("unauthorized"), _) => TroubleKind::Login,
                (_, Some(request)) if let Some(status) = request.get("http_status_code") => {
                    status.as_u64().map_or(TroubleKind::Overload, TroubleKind::of_status)
                }
                // These have no kind, and are the client's own words.
                _ if message.starts_with("Missing environment variable")
                    || message.starts_with("unexpected status 401") =>
                {
                    TroubleKind::Login
                }
                _ if message.starts_with("stream disconnected") => TroubleKind::Overload,
                _ => TroubleKind::Other,
            };
        let resets_at = self.resets_at.filter(|_| kind == TroubleKind::UsageLimit);
        Event::MetTrouble(Trouble { resets_at, ..Trouble::new(kind, message) })
    }
}

/// The end of the last window that is used up, or else of the first.
fn reset_of(limits: &Value) -> Option<Timestamp> {
    let windows = ["primary", "secondary"].into_iter().filter_map(|name| limits.get(name));
    let full =
        windows.filter(|window| window.get("used_percent").and_then(Value::as_f64) >= Some(100.0));
    full.filter_map(|window| time(window, "/resets_at"))
        .max()
        .or(time(limits, "/primary/resets_at"))
}

/// The newest first, and no folder is read before it is needed.
fn rollouts(folder: PathBuf, depth: usize) -> Box<dyn Iterator<Item = PathBuf>> {
    let mut paths: Vec<_> =
        folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    match depth {
        0 => Box::new(paths.into_iter().rev()),
        _ => Box::new(paths.into_iter().rev().flat_map(move |path| rollouts(path, depth - 1))),
    }
}

fn session_of(mut rollout: &File) -> Option<String> {
    let first = BufReader::new(rollout.take(1 << 20)).lines().next()?.ok()?;
    rollout.rewind().ok()?;
    owned(&serde_json::from_str(&first).ok()?, "/payload/session_id")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_becomes_events() {
        let records = [
            json!({ "type": "thread.started", "thread_id": "t" }),
            json!({ "type": "item.started", "item": { "id": "1", "type": "command_execution" } }),
            json!({ "type": "item.completed", "item": { "id": "1", "type": "command_execution" } }),
            json!({ "type": "item.completed", "item": { "id": "2", "type": "agent_message", "text": "Done." } }),
            json!({ "type": "turn.completed", "usage": { "input_tokens": 12 } }),
        ];
        let mut parser = Codex.parser(Usage { input_tokens: 5, ..Usage::default() });
        let usage = Usage { turns: 1, ..Usage::default() };
        assert_eq!(
            records.iter().flat_map(|record| parser.read(record)).collect::<Vec<_>>(),
            [
                Event::Joined("t".into()),
                Event::TookTurn,
                Event::UsedTool { id: "1".into(), name: "command_execution".into() },
                Event::Ran { id: None, tool: "command_execution".into() },
                Event::ToolEnded("1".into()),
                Event::Said("Done.".into()),
                Event::Totalled(Usage { input_tokens: 7, ..usage }),
                Event::Ended,
            ]
        );
    }
}
