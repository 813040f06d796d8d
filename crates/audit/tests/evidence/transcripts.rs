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

fn read_text(text: &str) -> troth_audit::transcript::Transcript {
    troth_audit::transcript::Transcript::read("t".into(), || Ok(text.as_bytes())).unwrap()
}

#[test]
fn records_in_an_array_or_indented_read_as_lines_do() {
    let call = |id| json!({ "type": "assistant", "message": { "content": [{ "type": "tool_use", "id": id, "name": "Bash", "input": { "command": "a \\\" ],[{" } }] } });
    let array = json!([call("a"), call("b")]);
    for text in [
        format!("{array}"),
        format!("\u{feff}{array:#}\r\n"),
        format!("{:#}\n{:#}", call("a"), call("b")),
    ] {
        let read = read_text(&text);
        assert_eq!((read.calls.len(), read.records, read.gap()), (2, 2, None), "{text}");
    }
    let whole = array.to_string();
    for (cut, calls) in [(1, 2), (9, 1)] {
        let read = read_text(&whole[..whole.len() - cut]);
        assert_eq!((read.calls.len(), read.bad_lines), (calls, 1));
    }
}

#[test]
fn a_document_that_is_cut_anywhere_keeps_its_whole_calls_and_has_a_gap() {
    let attributes = json!([{ "key": "gen_ai.operation.name", "value": "execute_tool" }, { "key": "gen_ai.tool.name", "value": "t" }]);
    let documents = [
        (
            r#"{"schema_version":"ATIF-v1","steps":[{"tool_calls":[@]},{"tool_calls":[@,@]}]}"#,
            json!({ "function_name": "t" }),
        ),
        (
            r#"{"trajectory_id":"x","turns":[{"decisions":[@,@,@]}]}"#,
            json!({ "decision_type": "tool_selection", "choice": { "action": "t" } }),
        ),
        (
            r#"{"resourceSpans":[{"scopeSpans":[{"spans":[@,@,@]}]}]}"#,
            json!({ "attributes": attributes }),
        ),
    ];
    for (frame, call) in documents {
        let (call, whole) = (call.to_string(), frame.replace('@', &call.to_string()));
        for end in 1..=whole.len() {
            let (text, read) = (&whole[..end], read_text(&whole[..end]));
            assert_eq!(
                (read.calls.len(), read.gap().is_some()),
                (text.matches(&call).count(), end < whole.len()),
                "{text}"
            );
        }
    }
}

#[test]
fn a_failure_is_seen_in_the_older_forms() {
    let codex = |after: troth_plan::Value| {
        format!(
            "{}\n{after}",
            json!({ "type": "response_item", "payload": { "type": "function_call", "call_id": "c", "name": "shell" } })
        )
    };
    let output = |output: troth_plan::Value| {
        codex(
            json!({ "type": "response_item", "payload": { "type": "function_call_output", "call_id": "c", "output": output } }),
        )
    };
    let claude = |content, told| {
        let used = json!({ "type": "assistant", "message": { "content": [{ "type": "tool_use", "id": "c", "name": "Bash" }] } });
        format!(
            "{used}\n{}",
            json!({ "type": "user", "toolUseResult": told, "message": { "content": [{ "type": "tool_result", "tool_use_id": "c", "content": content }] } })
        )
    };
    for (text, succeeded) in [
        (output(json!("Exit code: 1\nWall time: 0 seconds\nOutput:\n")), Some(false)),
        (
            output(json!("Chunk ID: a\nProcess exited with code 0\nOutput:\nExit code: 1")),
            Some(true),
        ),
        (output(json!(r#"{"output":"","metadata":{"exit_code":2}}"#)), Some(false)),
        (output(json!({ "content": "", "success": false })), Some(false)),
        (output(json!("Output:\nExit code: 1")), None),
        (
            codex(
                json!({ "type": "event_msg", "payload": { "type": "patch_apply_end", "call_id": "c", "success": false } }),
            ),
            Some(false),
        ),
        (claude("<tool_use_error>No</tool_use_error>", ""), Some(false)),
        (claude("No", "Error: No"), Some(false)),
        (claude("Error: only what a file says", ""), Some(true)),
    ] {
        assert_eq!(read_text(&text).calls["c"].succeeded, succeeded, "{text}");
    }
}
