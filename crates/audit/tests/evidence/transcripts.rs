//! Reading transcripts.

use std::fs;

use troth_audit::transcript::Transcript;
use troth_testkit::*;

fn summarise(bytes: &[u8]) -> Value {
    json!(Transcript::read("t".to_owned(), || Ok(bytes)).unwrap().summary())
}

#[test]
fn every_sample_gives_its_expected_counts() {
    let Some(samples) = data("transcripts") else { return };
    for row in rows(&samples.join("expected.tsv")) {
        let summary = summarise(&fs::read(samples.join(&row[0])).unwrap());
        let found = ["format", "tool_calls", "mcp_calls", "nested_only", "bad_lines"]
            .map(|key| troth_plan::value::text(&summary[key]).into_owned());
        // The note marks files whose ids were overwritten upstream.
        let checked = if row[6].is_empty() { 5 } else { 1 };
        assert_eq!(found[..checked], row[1..=checked], "{}", row[0]);
    }
}

#[test]
fn odd_lines_are_counted_and_never_abort() {
    let call = r#"{"type":"assistant","message":{"content":[{"type":"tool_use","id":"a","name":"Bash","input":{}}]}}"#;
    let text = format!(
        "garbage\r\n{call}\r\n\r\n{call}\n{{\"type\":\"user\",\"message\":{{\"content\":\"\\uD83D cut\"}}}}\n{{\"type\":\"novel\",\"message\":1}}\n{}",
        &call[..40]
    );
    for bytes in [
        format!("\u{feff}{text}").into_bytes(),
        format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        let summary = summarise(&bytes);
        assert_ne!(summary["format"], "unknown");
        assert_eq!(
            ["tool_calls", "unknown_records", "bad_lines"]
                .map(|key| summary[key].as_u64().unwrap()),
            [1, 1, 2]
        );
    }
    let cut = b"{\n \"schema_version\": \"ATIF-v1.6\",\n \"steps\": [";
    assert_eq!(summarise(cut)["bad_lines"], 1);
}
