//! The formats that have one record on each line. Only the fields that matter are ever built.

use std::{
    borrow::Cow,
    io::{self, BufRead, Read},
};

use serde::Deserialize;

use super::{Format, Transcript, claude, codex};

const LONGEST_LINE: u64 = 64 << 20;

#[derive(Deserialize)]
pub(super) struct Line<'a> {
    #[serde(borrow, rename = "type")]
    pub kind: Cow<'a, str>,
    #[serde(borrow)]
    pub message: Option<claude::Message<'a>>,
    #[serde(borrow)]
    pub data: Option<claude::Progress<'a>>,
    #[serde(borrow, rename = "toolUseResult")]
    pub tool_use_result: Option<&'a serde_json::value::RawValue>,
    pub session_id: Option<serde::de::IgnoredAny>,
    #[serde(alias = "totalCostUSD")]
    pub total_cost_usd: Option<f64>,
    #[serde(borrow)]
    pub payload: Option<codex::Item<'a>>,
    #[serde(borrow)]
    pub item: Option<codex::Item<'a>>,
}

#[derive(Deserialize)]
struct Bare {
    #[serde(rename = "type")]
    kind: Option<troth_plan::Value>,
}

pub(super) fn read(mut input: impl BufRead) -> io::Result<Transcript> {
    let mut transcript = Transcript::default();
    let (mut bytes, mut number, mut processes) = (Vec::new(), 0, 0);
    while input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut bytes)? > 0 {
        number += 1;
        if bytes.len() as u64 == LONGEST_LINE {
            input.skip_until(b'\n')?;
        }
        let mut take = |line: Line<'_>| {
            processes += u64::from(line.kind == "thread.started");
            let format = claude::read(&mut transcript, &line, number)
                .or_else(|| codex::read(&mut transcript, &line, number, processes));
            transcript.records += 1;
            transcript.unknown_records += u64::from(format.is_none());
            // A stream's first records may be ones that a session file also has.
            if matches!(
                (transcript.format, format),
                (Format::Unknown, _) | (Format::ClaudeSession, Some(Format::ClaudeStream))
            ) {
                transcript.format = format.unwrap_or_default();
            }
        };
        match serde_json::from_slice(&bytes) {
            Ok(line) => take(line),
            Err(_) if bytes.trim_ascii().is_empty() => {}
            Err(_) => {
                let text = without_lone_surrogates(&String::from_utf8_lossy(&bytes));
                match (serde_json::from_str(&text), serde_json::from_str::<Bare>(&text)) {
                    (Ok(line), _) => take(line),
                    (_, Ok(Bare { kind }))
                        if !kind.as_ref().is_some_and(|kind| {
                            may_hold_calls(kind.as_str().unwrap_or_default())
                        }) =>
                    {
                        (transcript.records, transcript.unknown_records) =
                            (transcript.records + 1, transcript.unknown_records + 1);
                    }
                    _ => transcript.note_bad_line(number),
                }
            }
        }
        bytes.clear();
    }
    Ok(transcript)
}

/// One of these in an unexpected shape is lost evidence, and not just a new kind of record.
fn may_hold_calls(kind: &str) -> bool {
    matches!(kind, "assistant" | "user" | "response_item" | "item.started" | "item.completed")
}

/// Old clients cut text in the middle of a surrogate pair.
fn without_lone_surrogates(line: &str) -> String {
    let unit =
        |at: usize| u16::from_str_radix(line.get(at..)?.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut mended, mut at) = (line.to_owned(), 0);
    while let Some(escape) =
        line.get(at..).and_then(|rest| rest.find('\\')).map(|offset| at + offset)
    {
        at = escape
            + match (unit(escape), unit(escape + 6)) {
                (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => 12,
                (Some(0xd800..=0xdfff), _) => {
                    mended.replace_range(escape..escape + 6, "\\ufffd");
                    6
                }
                _ => 2,
            };
    }
    mended
}
