//! Claude Code's session files and its `stream-json`.

use std::{borrow::Cow, fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use super::{Format, Origin, Transcript, lines::Line};

/// Records that are known, and hold no call.
const QUIET: [&str; 12] = [
    "system",
    "summary",
    "attachment",
    "queue-operation",
    "file-history-snapshot",
    "last-prompt",
    "mode",
    "permission-mode",
    "custom-title",
    "ai-title",
    "stream_event",
    "rate_limit_event",
];

#[derive(Deserialize)]
pub(super) struct Message<'a> {
    #[serde(borrow, default, deserialize_with = "blocks")]
    content: Vec<Block<'a>>,
}

/// A sub-agent's record, repeated inside its parent's file.
#[derive(Deserialize)]
pub(super) struct Progress<'a> {
    #[serde(borrow)]
    message: Option<Nested<'a>>,
}

#[derive(Deserialize)]
struct Nested<'a> {
    #[serde(borrow)]
    message: Option<Message<'a>>,
}

#[derive(Deserialize)]
struct Block<'a> {
    #[serde(borrow, rename = "type")]
    kind: Cow<'a, str>,
    #[serde(borrow, default, alias = "tool_use_id")]
    id: Cow<'a, str>,
    #[serde(borrow, default)]
    name: Cow<'a, str>,
    #[serde(borrow)]
    input: Option<&'a RawValue>,
    is_error: Option<bool>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
}

pub(super) fn read(transcript: &mut Transcript, line: &Line<'_>, number: u64) -> Option<Format> {
    let (message, origin) = match &*line.kind {
        "assistant" | "user" => (line.message.as_ref(), Origin::Own),
        "progress" => (
            line.data.as_ref().and_then(|data| data.message.as_ref()?.message.as_ref()),
            Origin::Nested,
        ),
        "result" | "cost-state" => {
            // Both are running totals.
            transcript.cost_usd = line.total_cost_usd.or(transcript.cost_usd);
            (None, Origin::Own)
        }
        kind if QUIET.contains(&kind) => (None, Origin::Own),
        _ => return None,
    };
    for block in message.into_iter().flat_map(|message| &message.content) {
        match &*block.kind {
            "tool_use" => {
                let id = if block.id.is_empty() {
                    format!("line {number}: {}", transcript.calls.len()).into()
                } else {
                    block.id.clone()
                };
                let call = transcript.note_call(&id, &block.name, block.input, number);
                if call.line == number || origin == Origin::Own {
                    call.origin = origin;
                }
            }
            "tool_result" => {
                // Older clients may leave the flag out, and say it only in words.
                let begins = |said: Option<&RawValue>, head| {
                    said.is_some_and(|said| said.get().starts_with(head))
                };
                let is_told = begins(block.content, "\"<tool_use_error>")
                    || begins(line.tool_use_result, "\"Error");
                transcript.note_result(&block.id, !block.is_error.unwrap_or(is_told));
                if begins(block.content, "\"Exit code ") {
                    transcript.note_exit(&block.id);
                }
            }
            _ => {}
        }
    }
    Some(if line.session_id.is_some() && transcript.records < 3 {
        Format::ClaudeStream
    } else {
        Format::ClaudeSession
    })
}

/// A list of blocks, or plain text, which has none.
fn blocks<'de: 'a, 'a, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Block<'a>>, D::Error> {
    struct Blocks<'a>(PhantomData<&'a ()>);

    impl<'de: 'a, 'a> Visitor<'de> for Blocks<'a> {
        type Value = Vec<Block<'a>>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("text, or a list of blocks")
        }

        fn visit_str<E>(self, _: &str) -> Result<Self::Value, E> {
            Ok(Vec::new())
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(Vec::new())
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| items.next_element().transpose()).collect()
        }
    }
    deserializer.deserialize_any(Blocks(PhantomData))
}
