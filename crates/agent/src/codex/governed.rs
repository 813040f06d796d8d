//! Codex in a sandbox. It asks through a hook, and its fresh home trusts no project's configuration.

use std::path::Path;

use serde_json::json;
use troth_mcp::host::ToolResult;
use troth_plan::{Map, Value, digest::sha256, value};
use troth_sys::process::Program;

use super::{
    Codex, KEY,
    settings::{Settings, home},
};
use crate::{
    Governed, Harness, Inside, OwnUse, Provider, Quarters, Question, RULE,
    governed::{NO_KEY, in_home, read_json},
    harness::{SERVER, is_troth_s},
    record::{owned, setting},
    rulings::{Deed, READERS},
};

const HOOK_SECONDS: u64 = 600;
/// Each would reach the network by itself, or hide a request from the proxy.
const FEATURES_OFF: [&str; 5] =
    ["apps", "enable_request_compression", "image_generation", "plugins", "remote_plugin"];
const CHORES: [&str; 11] = [
    "get_goal",
    "list_agent_models",
    "list_agents",
    "list_mcp_resource_templates",
    "list_mcp_resources",
    "sleep",
    "tool_search",
    "update_plan",
    "wait",
    "wait_agent",
    "write_stdin",
];
const DELEGATING_TOOLS: [&str; 7] = [
    "close_agent",
    "followup_task",
    "interrupt_agent",
    "resume_agent",
    "send_input",
    "send_message",
    "spawn_agent",
];
/// The client carries these out, and so asks about them.
const CLIENT_TOOLS: [&str; 5] = ["custom", "function", "local_shell", "namespace", "tool_search"];

pub(super) fn set_up(program: &mut Program, troth: &Path) {
    let command = format!("{} hook", troth.display());
    // A hook is skipped in silence unless its digest is listed, which is why one of them checks in.
    let hook = |event: &str, name: &str, mut handler: Value| {
        handler.sort_all_objects();
        let digest =
            sha256(json!({ "event_name": name, "hooks": [handler], "matcher": "*" }).to_string());
        let trust = json!({ "enabled": true, "trusted_hash": format!("sha256:{digest}") });
        (
            (event.to_owned(), json!([{ "matcher": "*", "hooks": [handler] }])),
            (format!("/<session-flags>/config.toml:{name}:0:0"), trust),
        )
    };
    let handler =
        json!({ "async": false, "command": command, "timeout": HOOK_SECONDS, "type": "command" });
    let mut blocking = value::into_map(handler.clone());
    blocking.insert("onFailure".into(), "block".into());
    let (events, trusted): (Vec<_>, Map) = [
        hook("PreToolUse", "pre_tool_use", blocking.into()),
        hook("SessionStart", "session_start", handler),
    ]
    .into_iter()
    .unzip();
    let hooks = events.into_iter().chain([("state".to_owned(), trusted.into())]);
    program.args(hooks.filter_map(|(key, each)| {
        Some(format!("--config=hooks.{key}={}", toml::Value::try_from(each).ok()?))
    }));
    // With a terminal, the model could type into a shell that no hook sees.
    program.args([
        "--enable=hooks",
        "--disable=unified_exec_tty",
        "--ignore-rules",
        "--config=approval_policy=never",
    ]);
    program.arg(format!("--config=mcp_servers.{SERVER}.disabled_tools={}", json!([RULE])));
}

impl Governed for Codex {
    fn move_in(&self, program: &Program, quarters: &Quarters<'_>) -> Result<Inside, String> {
        let settings = Settings::read(program, quarters.extra_args).ok_or(
            "Codex's provider cannot be told from a profile, `--oss` or a broken `config.toml`; name it with `--config`",
        )?;
        let login = home(program).map(|home| home.join("auth.json"));
        let mut inside = Inside::new("CODEX_HOME", "sessions", quarters.records);
        let mut config = settings.table("");
        config.retain(|key, each| {
            let is_choice = key.starts_with("model")
                || key.ends_with("base_url")
                || ["personality", "service_tier", "web_search"].contains(&key.as_str());
            is_choice && !each.is_object() && !key.ends_with("_file") && !key.ends_with("_json")
        });

        let name = settings.text("model_provider").filter(|name| name != "openai");
        let mut own = name
            .as_ref()
            .map(|name| settings.table(&format!("model_providers.{name}")))
            .unwrap_or_default();
        let mut credentials = take_credentials(&mut own, program, &mut inside);
        let url = own.get("base_url").map(|url| value::text(url).into_owned());
        let needs_login =
            own.get("requires_openai_auth").map_or(name.is_none(), |needs| *needs == true)
                && credentials.is_empty();
        let key = || {
            setting(program, KEY).or_else(|| owned(&read_json(login.as_ref()?), "/OPENAI_API_KEY"))
        };
        match needs_login.then(key) {
            Some(None) => {
                let chosen = ["chatgpt_base_url", "openai_base_url"].map(|key| settings.text(key));
                let urls = chosen.iter().chain([&url]).flatten().map(String::as_str);
                inside.take_login(
                    login,
                    urls.chain(["https://chatgpt.com", "https://auth.openai.com"]),
                );
            }
            key => {
                if let Some(key) = key.flatten() {
                    credentials.push(bearer(&key));
                    inside.set(KEY, NO_KEY);
                }
                let built_in = || {
                    self.provider(program.clone().env(KEY, NO_KEY), quarters.extra_args)
                        .map(|each| each.url)
                };
                let url = url.or_else(built_in).ok_or("Codex's provider has no `base_url`")?;
                inside.provider = Some(Provider { url, name: name.clone(), credentials });
            }
        }

        let mut features = settings.table("features");
        features.extend(FEATURES_OFF.map(|name| (name.to_owned(), false.into())));
        config.extend(name.map(|name| ("model_providers".to_owned(), json!({ name: own }))));
        config.extend(
            (!quarters.tools.contains(&"WebSearch"))
                .then(|| ("web_search".to_owned(), "disabled".into())),
        );
        let quiet = json!({ "enabled": false });
        config.extend(value::into_map(json!({ "features": features, "analytics": quiet, "feedback": quiet, "check_for_update_on_startup": false })));
        let config = toml::to_string(&config)
            .map_err(|cause| format!("cannot write Codex's settings: {cause}"))?;
        inside.needs.preparation.files.push((in_home("config.toml"), config));
        Ok(inside)
    }

    fn read_question(&self, question: &Map) -> Question {
        let question = Value::from(question.clone());
        let Some(tool) = owned(&question, "/tool_name") else { return Question::CheckIn };
        let input = |key: &str| owned(&question, &format!("/tool_input/{key}")).unwrap_or_default();
        let (deed, aliases): (_, &[_]) = match tool.as_str() {
            name if is_troth_s(name) => return Question::OfTroth,
            "Bash" => (Deed::Shell { line: input("command"), is_for_files: true }, &[]),
            "apply_patch" => {
                (Deed::Write(patched(&input("command"))), &["Edit", "Write", "MultiEdit"])
            }
            "view_image" => (Deed::Read(input("path")), READERS),
            name if CHORES.contains(&name) => (Deed::Chore, &[]),
            name if DELEGATING_TOOLS.iter().any(|each| name.ends_with(each)) => {
                (Deed::Other(input("agent_type")), &["Agent", "Task"])
            }
            _ => (Deed::Other(String::new()), &[]),
        };
        let (id, cwd) = (
            owned(&question, "/tool_use_id").unwrap_or_default(),
            owned(&question, "/cwd").map(Into::into),
        );
        Question::Use(OwnUse { id, tool, cwd, deed, aliases })
    }

    /// It takes any output for a failed hook.
    fn answer(&self, ruling: Result<(), String>) -> ToolResult {
        ruling.map_or_else(ToolResult::Refused, |()| ToolResult::Text(String::new(), json!({})))
    }

    fn is_model_route(&self, is_post: bool, path: &str) -> bool {
        if is_post {
            ["/responses", "/responses/compact"].contains(&path)
        } else {
            path == "/models"
        }
    }

    fn provider_tool(&self, key: &str, object: &Map) -> Option<String> {
        let text = |key| object.get(key).and_then(Value::as_str);
        let is_remote = |key| {
            object
                .get(key)
                .is_some_and(|url| !url.is_null() && !value::text(url).starts_with("data:"))
        };
        Some(match (key, text("type")) {
            ("tools", Some(kind)) if kind.starts_with("web_search") => "WebSearch".to_owned(),
            ("tools", Some(kind)) if !CLIENT_TOOLS.contains(&kind) => kind.to_owned(),
            _ if is_remote("image_url") || is_remote("file_url") => "WebFetch".to_owned(),
            // A stored prompt brings tools of its own.
            ("prompt", _) => key.to_owned(),
            _ => return None,
        })
    }
}

/// Leaves in a provider's table only what may go inside.
fn take_credentials(
    provider: &mut Map,
    program: &Program,
    inside: &mut Inside,
) -> Vec<(String, String)> {
    let mut take = |key| provider.shift_remove(key);
    let token = take("experimental_bearer_token").map(|token| bearer(&value::text(&token)));
    let [fixed, named] = ["http_headers", "env_http_headers"]
        .map(|key| take(key).map(value::into_map).unwrap_or_default());
    let fixed = fixed.into_iter().map(|(header, each)| (header, value::text(&each).into_owned()));
    let named = named
        .into_iter()
        .filter_map(|(header, variable)| Some((header, setting(program, variable.as_str()?)?)));
    // Where the variable is not set, the client says so itself.
    let key = provider
        .get("env_key")
        .and_then(Value::as_str)
        .and_then(|variable| setting(program, variable).inspect(|_| inside.set(variable, NO_KEY)));
    key.map(|key| bearer(&key)).or(token).into_iter().chain(fixed).chain(named).collect()
}

fn bearer(key: &str) -> (String, String) {
    ("authorization".to_owned(), format!("Bearer {key}"))
}

fn patched(patch: &str) -> Vec<String> {
    const HEADS: [&str; 4] =
        ["*** Add File: ", "*** Delete File: ", "*** Move to: ", "*** Update File: "];
    let path = |line: &str| {
        HEADS
            .iter()
            .find_map(|head| line.trim().strip_prefix(head))
            .map(|path| path.trim().to_owned())
    };
    patch.lines().filter_map(path).collect()
}
