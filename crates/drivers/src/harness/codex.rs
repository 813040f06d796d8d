//! Codex: `codex exec --json`.

use std::path::{Path, PathBuf};

use serde_json::json;
use troth_plan::Value;

use super::{Assignment, Ending, READ_ONLY_TOOLS, Reader, SERVER, link, since, sum, text};

pub(super) fn arguments(assignment: &Assignment<'_>) -> Vec<String> {
    // Codex has no list of tools, only a sandbox.
    let may_write = assignment
        .tools
        .into_iter()
        .flatten()
        .any(|tool| !READ_ONLY_TOOLS.contains(&tool.as_str()));
    let server = |key| format!("mcp_servers.{SERVER}.{key}");
    let settings = [
        ("sandbox_mode".to_owned(), json!(if may_write { "workspace-write" } else { "read-only" })),
        ("sandbox_workspace_write.writable_roots".to_owned(), json!([assignment.writable])),
        (server("command"), json!(assignment.troth)),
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
    arguments.extend(assignment.model.map(|model| format!("--model={model}")));
    arguments.extend(assignment.extra_args.to_vec());
    arguments.extend(
        assignment.session.into_iter().flat_map(|(id, _)| ["resume".to_owned(), id.to_owned()]),
    );
    arguments.push("-".to_owned());
    arguments
}

/// Codex reports neither money nor requests to the model, so each tool call counts as a turn.
pub(super) fn read(reader: &mut Reader<'_>, record: &Value) {
    let is_call = matches!(
        text(record, "/item/type"),
        Some("command_execution" | "mcp_tool_call" | "file_change" | "web_search")
    );
    match text(record, "/type") {
        Some("thread.started") => {
            reader.stretch.session = text(record, "/thread_id").map(str::to_owned)
        }
        Some("item.started" | "item.completed") if is_call => {
            let item = text(record, "/item/id").map(str::to_owned);
            let is_new = text(record, "/type") == Some("item.started")
                || (text(record, "/item/type") == Some("file_change") && item != reader.last_reply);
            reader.stretch.usage.turns += u64::from(is_new);
            reader.last_reply = item;
        }
        Some("turn.completed") => {
            let (earlier, usage, counts) = (
                reader.earlier(),
                &mut reader.stretch.usage,
                record.get("usage").unwrap_or(&Value::Null),
            );
            usage.turns = usage.turns.max(1);
            usage.input_tokens = since(sum(counts, &["input_tokens"]), earlier.input_tokens);
            usage.output_tokens = since(sum(counts, &["output_tokens"]), earlier.output_tokens);
            reader.stretch.ending = Ending::Finished;
        }
        Some("turn.failed") => reader.fail(text(record, "/error/message").unwrap_or_default()),
        _ => {}
    }
}

/// The file in which Codex keeps a session. Unlike its stream, it has the ids of the calls.
pub fn rollout(command: &troth_sys::process::Program, session: &str) -> Option<PathBuf> {
    fn find(folder: &Path, ending: &str, depth: usize) -> Option<PathBuf> {
        let mut paths: Vec<_> =
            folder.read_dir().ok()?.flatten().map(|entry| entry.path()).collect();
        paths.sort();
        paths.into_iter().rev().find_map(|path| match depth {
            0 => path.to_string_lossy().ends_with(ending).then_some(path),
            _ => find(&path, ending, depth - 1),
        })
    }
    let home = command
        .variable("CODEX_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(Path::new(&command.variable("HOME")?).join(".codex")))?;
    find(&home.join("sessions"), &format!("{session}.jsonl"), 3)
}
