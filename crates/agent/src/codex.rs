//! Codex: `codex exec --json`.

use std::path::{Path, PathBuf};

use serde_json::json;
use troth_machine::Usage;
use troth_plan::Value;
use troth_sys::process::Program;

use crate::{
    harness::{Client, Event, Harness, Parser, READ_ONLY_TOOLS, SERVER, Task, Trouble},
    link,
    record::{since, sum, text},
};

pub(crate) struct Codex;

impl Harness for Codex {
    fn client(&self) -> Client {
        Client {
            title: "Codex",
            program: "codex",
            provider: "openai",
            how_to_install: "install it with `npm install -g @openai/codex`",
            how_to_log_in: "run `codex login`, or set `CODEX_API_KEY`",
            reports_cost: false,
        }
    }

    fn arguments(&self, task: &Task<'_>) -> Vec<String> {
        // Codex has no list of tools, only a sandbox.
        let may_write =
            task.tools.into_iter().flatten().any(|tool| !READ_ONLY_TOOLS.contains(&tool.as_str()));
        let server = |key| format!("mcp_servers.{SERVER}.{key}");
        let settings = [
            (
                "sandbox_mode".to_owned(),
                json!(if may_write { "workspace-write" } else { "read-only" }),
            ),
            ("sandbox_workspace_write.writable_roots".to_owned(), json!([task.writable])),
            (server("command"), json!(task.troth)),
            (server("args"), json!(["mcp"])),
            (server("env_vars"), json!([link::VARIABLE])),
            (server("required"), json!(true)),
            (server("tool_timeout_sec"), json!(86_400)),
            // Otherwise it cancels each call, and still exits 0.
            (server("default_tools_approval_mode"), json!("approve")),
        ];
        let mut arguments: Vec<_> =
            ["exec", "--json", "--skip-git-repo-check"].map(str::to_owned).into();
        arguments.extend(settings.map(|(key, value)| format!("--config={key}={value}")));
        arguments.extend(task.model.map(|model| format!("--model={model}")));
        arguments.extend(task.extra_args.to_vec());
        arguments.extend(
            task.conversation.into_iter().flat_map(|(id, _)| ["resume".to_owned(), id.to_owned()]),
        );
        arguments.push("-".to_owned());
        arguments
    }

    fn parser(&self, earlier: Usage) -> Box<dyn Parser> {
        Box::new(Stream { earlier, ..Stream::default() })
    }

    fn has_lost_conversation(&self, said: &str) -> bool {
        said.contains("no rollout found")
    }

    /// Unlike its stream, its rollout has the ids of the calls.
    fn own_transcript(&self, program: &Program, conversation: &str) -> Option<PathBuf> {
        let usual = || Some(Path::new(&program.variable("HOME")?).join(".codex"));
        let home = program.variable("CODEX_HOME").map(PathBuf::from).or_else(usual)?;
        find(&home.join("sessions"), &format!("{conversation}.jsonl"), 3)
    }
}

#[derive(Default)]
struct Stream {
    /// The totals of a resumed conversation start from this.
    earlier: Usage,
    usage: Usage,
    last_item: Option<String>,
}

impl Parser for Stream {
    /// Codex reports neither money nor requests to the model, so each tool call counts as a turn.
    fn read(&mut self, record: &Value) -> Vec<Event> {
        let owned = |pointer| text(record, pointer).map(str::to_owned);
        match (text(record, "/type").unwrap_or_default(), text(record, "/item/type")) {
            ("thread.started", _) => owned("/thread_id").map(Event::Joined).into_iter().collect(),
            ("item.completed", Some("agent_message")) => {
                owned("/item/text").map(Event::Said).into_iter().collect()
            }
            (
                stage @ ("item.started" | "item.completed"),
                Some(tool @ ("command_execution" | "mcp_tool_call" | "file_change" | "web_search")),
            ) => {
                let before = std::mem::replace(&mut self.last_item, owned("/item/id"));
                // An edit may be told of only once it is done.
                if stage != "item.started" && (tool != "file_change" || before == self.last_item) {
                    return Vec::new();
                }
                self.usage.turns += 1;
                vec![Event::UsedTool(tool.to_owned()), Event::Spent(self.usage)]
            }
            ("turn.completed", _) => {
                let (Self { earlier, usage, .. }, counts) =
                    (self, record.get("usage").unwrap_or(&Value::Null));
                usage.turns = usage.turns.max(1);
                usage.input_tokens = since(sum(counts, &["input_tokens"]), earlier.input_tokens);
                usage.output_tokens = since(sum(counts, &["output_tokens"]), earlier.output_tokens);
                vec![Event::Spent(*usage), Event::Ended]
            }
            ("turn.failed", _) => vec![Event::MetTrouble(Trouble::new(
                text(record, "/error/message").unwrap_or_default(),
                None,
            ))],
            _ => Vec::new(),
        }
    }
}

fn find(folder: &Path, ending: &str, depth: usize) -> Option<PathBuf> {
    let mut paths: Vec<_> = folder.read_dir().ok()?.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths.into_iter().rev().find_map(|path| match depth {
        0 => path.to_string_lossy().ends_with(ending).then_some(path),
        _ => find(&path, ending, depth - 1),
    })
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
                Event::UsedTool("command_execution".into()),
                Event::Spent(usage),
                Event::Said("Done.".into()),
                Event::Spent(Usage { input_tokens: 7, ..usage }),
                Event::Ended,
            ]
        );
    }
}
