//! Claude Code in a sandbox. It asks through `--permission-prompt-tool`, and loads no settings but Troth's.

use std::path::{Path, PathBuf};

use serde_json::json;
use troth_mcp::host::ToolResult;
use troth_plan::{Map, Value, value};
use troth_sys::process::{Program, output_of};

use super::{BASE_URL, CLOUDS, ClaudeCode, KEY, TOKEN, USUAL_URL};
use crate::{
    Governed, Harness, Inside, OwnUse, Provider, Quarters, Question, RULE,
    governed::{NO_KEY, in_home, read_json},
    harness::{SERVER, is_troth_s},
    link,
    record::{owned, setting, text},
    rulings::Deed,
};

const HOME: &str = "CLAUDE_CONFIG_DIR";
const LOGIN: &str = "CLAUDE_CODE_OAUTH_TOKEN";
const HEADERS: &str = "ANTHROPIC_CUSTOM_HEADERS";

/// They choose the model and how it is asked, and hold no credential.
const PREFERENCES: [&str; 11] = [
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_MODEL",
    "API_TIMEOUT_MS",
    "BASH_DEFAULT_TIMEOUT_MS",
    "BASH_MAX_TIMEOUT_MS",
    "CLAUDE_CODE_MAX_OUTPUT_TOKENS",
    "CLAUDE_CODE_MAX_RETRIES",
    "CLAUDE_CODE_SUBAGENT_MODEL",
    "MAX_THINKING_TOKENS",
];

const SWITCHES: [&str; 4] = [
    // Its questions do not say where its shell stands.
    "CLAUDE_BASH_MAINTAIN_PROJECT_WORKING_DIR",
    // Leaving out the project's settings would leave out its `CLAUDE.md` too.
    "CLAUDE_CODE_ADDITIONAL_DIRECTORIES_CLAUDE_MD",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
    "DISABLE_AUTOUPDATER",
];

pub(super) fn set_up(program: &mut Program, Quarters { workdir, workspace, .. }: &Quarters<'_>) {
    // The client drops these whole if it dislikes any part, and `troth mcp` then lacks the variable to check in by.
    let settings = json!({
        "permissions": { "ask": ["*"] },
        "disableAllHooks": true,
        "disableSkillShellExecution": true,
        "skipWebFetchPreflight": true,
        "env": { link::CHECK_IN: "1" },
    });
    program.args(["--setting-sources=user", "--permission-mode=manual"]);
    program.args([
        format!("--permission-prompt-tool=mcp__{SERVER}__{RULE}"),
        format!("--settings={settings}"),
    ]);
    let folders = workdir.ancestors().take_while(|folder| folder.starts_with(workspace));
    program.args(folders.map(|folder| format!("--add-dir={}", folder.display())));
}

impl Governed for ClaudeCode {
    fn move_in(&self, program: &Program, quarters: &Quarters<'_>) -> Result<Inside, String> {
        let user = setting(program, "HOME").map(PathBuf::from).unwrap_or_default();
        let moved = setting(program, HOME).map(PathBuf::from);
        let home = moved.clone().unwrap_or_else(|| user.join(".claude"));
        let (settings, mut outside) = (read_json(&home.join("settings.json")), program.clone());
        for (name, each) in settings.get("env").and_then(Value::as_object).into_iter().flatten() {
            outside.env(name, &*value::text(each));
        }
        if self.provider(&outside, &[]).is_none() && setting(&outside, LOGIN).is_none() {
            let helped = text(&settings, "/apiKeyHelper")
                .map(|helper| run_helper(helper, &home))
                .transpose()?;
            let stored =
                || owned(&read_json(&moved.unwrap_or(user).join(".claude.json")), "/primaryApiKey");
            helped.or_else(stored).into_iter().for_each(|key| _ = outside.env(KEY, key));
        }

        let mut inside = Inside::new(HOME, "projects", quarters.records);
        SWITCHES.iter().for_each(|name| inside.set(name, "1"));
        let pass = |inside: &mut Inside, names: &[&str]| {
            inside.variables.extend(
                names
                    .iter()
                    .filter_map(|name| Some(((*name).to_owned(), setting(&outside, name)?))),
            )
        };
        pass(&mut inside, &PREFERENCES);
        let chosen: Map = ["model", "effortLevel"]
            .into_iter()
            .filter_map(|key| Some((key.to_owned(), settings.get(key)?.clone())))
            .collect();
        inside
            .needs
            .preparation
            .files
            .push((in_home("settings.json"), Value::from(chosen).to_string()));
        for name in ["skills", "commands"] {
            let mut places = quarters
                .workdir
                .ancestors()
                .take_while(|folder| folder.starts_with(quarters.workspace));
            let found = places.find_map(|folder| {
                Some(folder.join(".claude").join(name)).filter(|path| path.is_dir())
            });
            inside.needs.preparation.links.extend(found.map(|folder| (in_home(name), folder)));
        }
        match self.provider(&outside, &[]) {
            Some(provider) => {
                [KEY, TOKEN]
                    .iter()
                    .filter(|name| setting(&outside, name).is_some())
                    .for_each(|name| inside.set(name, NO_KEY));
                inside.provider = Some(Provider { credentials: credentials(&outside), ..provider });
            }
            None if CLOUDS.iter().any(|name| setting(&outside, name).is_some()) => {
                pass(&mut inside, &CLOUDS)
            }
            None => {
                pass(&mut inside, &[BASE_URL, LOGIN]);
                let url = setting(&outside, BASE_URL).unwrap_or_else(|| USUAL_URL.to_owned());
                inside.take_login(
                    Some(home.join(".credentials.json")),
                    [&url, "https://platform.claude.com"],
                );
            }
        }
        Ok(inside)
    }

    fn read_question(&self, question: &Map) -> Question {
        let question = Value::from(question.clone());
        let Some(tool) = owned(&question, "/tool_name") else { return Question::CheckIn };
        let input = |key: &str| owned(&question, &format!("/input/{key}")).unwrap_or_default();
        let (deed, aliases): (_, &[_]) = match tool.as_str() {
            name if is_troth_s(name) => return Question::OfTroth,
            "Bash" | "Monitor" => {
                (Deed::Shell { line: input("command"), is_for_files: false }, &[])
            }
            "Read" => (Deed::Read(input("file_path")), &[]),
            "Grep" => (Deed::Read(input("path")), &[]),
            // A pattern may begin with folders of its own.
            "Glob" => {
                (Deed::Read(fixed_part(&Path::new(&input("path")).join(input("pattern")))), &[])
            }
            "Edit" | "MultiEdit" | "Write" => (Deed::Write(vec![input("file_path")]), &[]),
            "NotebookEdit" => (Deed::Write(vec![input("notebook_path")]), &[]),
            "Agent" | "Task" => (Deed::Other(input("subagent_type")), &super::DELEGATING_TOOLS),
            "Skill" => (Deed::Other(input("skill")), &[]),
            "WebFetch" => {
                let url = url::Url::parse(&input("url")).ok();
                (
                    Deed::Other(format!(
                        "domain:{}",
                        url.as_ref().and_then(url::Url::host_str).unwrap_or_default()
                    )),
                    &[],
                )
            }
            _ => (Deed::Other(String::new()), &[]),
        };
        Question::Use(OwnUse {
            id: owned(&question, "/tool_use_id").unwrap_or_default(),
            tool,
            cwd: None,
            deed,
            aliases,
        })
    }

    fn answer(&self, ruling: Result<(), String>) -> ToolResult {
        let answer = match ruling {
            Ok(()) => json!({ "behavior": "allow" }),
            Err(reason) => json!({ "behavior": "deny", "message": reason }),
        };
        ToolResult::Text(answer.to_string(), json!({}))
    }

    fn is_model_route(&self, is_post: bool, path: &str) -> bool {
        is_post && ["/v1/messages", "/v1/messages/count_tokens"].contains(&path)
    }

    fn provider_tool(&self, key: &str, object: &Map) -> Option<String> {
        let kind = object.get("type").and_then(Value::as_str);
        Some(match (key, kind) {
            ("tools", Some(kind)) if kind.starts_with("web_search") => "WebSearch".to_owned(),
            ("tools", Some(kind)) if kind.starts_with("web_fetch") => "WebFetch".to_owned(),
            ("tools", Some(kind)) if kind != "custom" && !kind.starts_with("tool_search") => {
                kind.to_owned()
            }
            ("source", Some("url")) => "WebFetch".to_owned(),
            ("mcp_servers" | "container", _) => key.to_owned(),
            _ => return None,
        })
    }
}

fn run_helper(helper: &str, home: &Path) -> Result<String, String> {
    output_of(Program::new("/bin/sh").args(["-c", helper]).current_dir(home))
        .map_err(|cause| format!("the `apiKeyHelper` of Claude Code's settings failed: {cause}"))
}

fn credentials(program: &Program) -> Vec<(String, String)> {
    let key = setting(program, KEY).map(|key| ("x-api-key".to_owned(), key));
    let token = setting(program, TOKEN)
        .map(|token| ("authorization".to_owned(), format!("Bearer {token}")));
    let custom = setting(program, HEADERS).unwrap_or_default();
    let custom = custom
        .lines()
        .filter_map(|line| line.split_once(':'))
        .map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()));
    key.into_iter().chain(token).chain(custom).collect()
}

fn fixed_part(pattern: &Path) -> String {
    let parts =
        pattern.iter().take_while(|part| !part.to_string_lossy().contains(['*', '?', '[', '{']));
    PathBuf::from_iter(parts).to_string_lossy().into_owned()
}
