//! Agents' own accounts of what they did, in any of seven formats, read as a stream.

mod claude;
mod codex;
pub mod dialogue;
mod documents;
mod lines;

use std::io::{self, BufReader, Read};

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use serde::Serialize;
use serde_json::value::RawValue;
use troth_plan::Value;

use crate::unfold::one_to_a_line;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Format {
    #[default]
    Unknown,
    ClaudeSession,
    ClaudeStream,
    CodexRollout,
    CodexExec,
    Atif,
    Otel,
    Ots,
}

#[derive(Debug, Default)]
pub struct Transcript {
    /// What to call it in a report.
    pub name: String,
    pub format: Format,
    /// By call id, so that a call which a fork or a resume repeats counts once.
    pub calls: IndexMap<Box<str>, ToolCall, FxBuildHasher>,
    pub records: u64,
    pub unknown_records: u64,
    pub bad_lines: u64,
    pub first_bad_line: Option<u64>,
    pub cost_usd: Option<f64>,
    pub spec_version: Option<String>,
}

#[derive(Debug, Default)]
pub struct ToolCall {
    /// An MCP tool is always spelt `mcp__server__tool`.
    pub name: Box<str>,
    /// Kept only where an audit could use them.
    arguments: Option<Box<RawValue>>,
    /// `None` where the transcript does not say.
    pub succeeded: Option<bool>,
    /// It ran, even if it failed.
    pub has_exit_code: bool,
    /// In a format that is one document, the call's number.
    pub line: u64,
    pub origin: Origin,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    #[default]
    Own,
    /// Seen only in a parent's progress records.
    Nested,
    /// An OTS decision that invokes nothing.
    Thinking,
}

/// What `troth transcript` gives. The JSON keys here are a promise.
#[derive(Debug, Serialize)]
pub struct Summary {
    pub format: Format,
    pub tool_calls: usize,
    pub mcp_calls: usize,
    pub failed_calls: usize,
    pub nested_only: usize,
    pub records: u64,
    pub unknown_records: u64,
    pub bad_lines: u64,
    pub cost_usd: Option<f64>,
    pub tools: IndexMap<String, usize>,
}

impl Format {
    /// Whether a call's id means the same call in every file.
    pub(crate) fn has_global_ids(self) -> bool {
        matches!(self, Self::ClaudeSession | Self::ClaudeStream | Self::CodexRollout)
    }
}

impl Transcript {
    /// `open` is called again when the first guess at the format is wrong.
    pub fn read<R: Read>(name: String, open: impl Fn() -> io::Result<R>) -> io::Result<Self> {
        let open = || open().map(|raw| BufReader::with_capacity(256 * 1024, crate::decoded(raw)));
        let mut transcript = documents::read(open()?)?;
        if transcript.format == Format::Unknown {
            transcript = lines::read(one_to_a_line(open()?)?)?;
        }
        if transcript.format == Format::Unknown && transcript.bad_lines > 0 {
            let mut head = Vec::new();
            open()?.take(64 * 1024).read_to_end(&mut head)?;
            let format = documents::guess(&String::from_utf8_lossy(&head));
            transcript = if format == Format::Unknown {
                transcript
            } else {
                Self { format, bad_lines: 1, first_bad_line: Some(1), ..Self::default() }
            };
        }
        Ok(Self { name, ..transcript })
    }

    pub fn summary(&self) -> Summary {
        let own = || self.calls.values().filter(|call| call.origin == Origin::Own);
        let mut tools: IndexMap<&str, usize> = IndexMap::new();
        own().for_each(|call| *tools.entry(&call.name).or_default() += 1);
        tools.sort_by(|_, a, _, b| b.cmp(a));
        Summary {
            format: self.format,
            tool_calls: own().count(),
            mcp_calls: own().filter(|call| call.mcp().is_some()).count(),
            failed_calls: own().filter(|call| call.succeeded == Some(false)).count(),
            nested_only: self.calls.values().filter(|call| call.origin == Origin::Nested).count(),
            records: self.records,
            unknown_records: self.unknown_records,
            bad_lines: self.bad_lines,
            cost_usd: self.cost_usd,
            tools: tools.into_iter().map(|(name, count)| (name.to_owned(), count)).collect(),
        }
    }

    /// What is missing from it, for a report.
    pub fn gap(&self) -> Option<String> {
        match (self.first_bad_line, self.format) {
            (Some(line), _) => Some(format!(
                "{}:{line} is cut or cannot be read ({} in all)",
                self.name,
                troth_plan::suggest::count(self.bad_lines as usize, "bad line")
            )),
            (None, Format::Unknown) => {
                Some(format!("{} holds no record in a known format", self.name))
            }
            (None, _) => None,
        }
    }

    fn note_call(
        &mut self,
        id: &str,
        name: &str,
        arguments: Option<&RawValue>,
        line: u64,
    ) -> &mut ToolCall {
        self.calls.entry(id.into()).or_insert_with(|| {
            let is_useful = |raw: &&RawValue| {
                name.starts_with("mcp__")
                    || raw.get().contains("trajectory_actions")
                    || raw.get().contains("\"entity_")
            };
            ToolCall {
                name: name.into(),
                arguments: arguments.filter(is_useful).map(ToOwned::to_owned),
                line,
                ..ToolCall::default()
            }
        })
    }

    fn note_result(&mut self, id: &str, succeeded: bool) {
        self.calls.get_mut(id).into_iter().for_each(|call| call.succeeded = Some(succeeded));
    }

    fn note_exit(&mut self, id: &str) {
        self.calls.get_mut(id).into_iter().for_each(|call| call.has_exit_code = true);
    }

    fn note_bad_line(&mut self, line: u64) {
        self.bad_lines += 1;
        self.first_bad_line.get_or_insert(line);
    }
}

impl ToolCall {
    /// The server and the tool.
    pub fn mcp(&self) -> Option<(&str, &str)> {
        self.name.strip_prefix("mcp__")?.rsplit_once("__")
    }

    pub fn arguments(&self) -> Value {
        match self.arguments.as_ref().and_then(|raw| serde_json::from_str(raw.get()).ok()) {
            // Codex writes them as JSON inside a string.
            Some(Value::String(text)) => serde_json::from_str(&text).unwrap_or_default(),
            other => other.unwrap_or_default(),
        }
    }

    /// Which of the two counters it goes under when it is the agent's own tooling.
    pub(crate) fn tooling_counter(&self) -> &'static str {
        match self.origin {
            Origin::Thinking => "ots_decisions_skipped_as_thinking",
            _ if is_name_shaped(&self.name) => "ots_decisions_skipped_as_unrecognized_name",
            _ => "ots_decisions_skipped_as_harness_tool",
        }
    }
}

pub(crate) fn is_name_shaped(text: &str) -> bool {
    !text.is_empty()
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte))
}

/// Each call once, although a sub-agent's file and a fork repeat what their parent has.
pub(crate) fn distinct_calls<'a>(
    transcripts: impl IntoIterator<Item = &'a Transcript>,
) -> impl Iterator<Item = (&'a Transcript, &'a str, &'a ToolCall)> {
    let mut seen = rustc_hash::FxHashSet::default();
    let all = transcripts.into_iter().flat_map(|transcript| {
        transcript.calls.iter().map(move |(id, call)| (transcript, &**id, call))
    });
    all.filter(move |(transcript, id, _)| !transcript.format.has_global_ids() || seen.insert(*id))
}
