//! Writing workflows, and looking into JSON.

use serde_json::{Value, json};

pub fn one_activity(top: &str, keys: &str) -> String {
    let keys: String = dedent(keys).lines().map(|line| format!("    {line}\n")).collect();
    format!("workflow: flow\n{}\nactivities:\n  main:\n{keys}", dedent(top))
}

/// Takes out the indentation that a text has from the test around it.
pub fn dedent(text: &str) -> String {
    let Some(text) = text.strip_prefix('\n') else { return text.to_owned() };
    let margin = text.len() - text.trim_start_matches(' ').len();
    text.trim_end_matches(' ')
        .lines()
        .map(|line| format!("{}\n", line.get(margin..).unwrap_or_default()))
        .collect()
}

#[track_caller]
pub fn assert_has(text: impl Into<Value>, part: &str) {
    let text = troth_plan::value::text(&text.into()).into_owned();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[track_caller]
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

#[track_caller]
pub fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is not a list"))
}

/// One text field of each item.
#[track_caller]
pub fn each<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    items(list).iter().map(|item| item[field].as_str().unwrap_or_default()).collect()
}

pub fn id(run: &Value) -> &str {
    text(&run["run"])
}

/// An MCP request, on one line.
pub fn tool_call(id: u32, name: &str, arguments: &Value) -> String {
    let params = json!({ "name": name, "arguments": arguments });
    json!({ "jsonrpc": "2.0", "id": id, "method": "tools/call", "params": params }).to_string()
}

pub fn question(run: &Value) -> &str {
    text(&run["questions"][0]["id"])
}
