//! New values, written as a person would write them.

use troth_plan::Value;

use crate::yaml;

pub(super) fn scalar(value: &Value, is_in_flow: bool) -> String {
    let is_plain = |text: &str| {
        text.starts_with(|first: char| first.is_alphanumeric() || "_./$(".contains(first))
            && !text.ends_with([' ', ':'])
            && ![": ", " #"].iter().any(|mark| text.contains(mark))
            && !text.contains(|c: char| c.is_control() || (is_in_flow && ",[]{}".contains(c)))
            && yaml::resolve(text.to_owned(), Default::default()).is_string()
    };
    value.as_str().filter(|text| is_plain(text)).map_or_else(|| value.to_string(), str::to_owned)
}

pub(super) fn flow(value: &Value, is_in_flow: bool) -> String {
    match value {
        Value::Array(items) => format!(
            "[{}]",
            items.iter().map(|item| flow_member(None, item)).collect::<Vec<_>>().join(", ")
        ),
        Value::Object(map) if !map.is_empty() => {
            format!(
                "{{ {} }}",
                map.iter()
                    .map(|(key, item)| flow_member(Some(key), item))
                    .collect::<Vec<_>>()
                    .join(", ")
            )
        }
        _ => scalar(value, is_in_flow),
    }
}

pub(super) fn flow_member(key: Option<&str>, value: &Value) -> String {
    key.map_or_else(
        || flow(value, true),
        |key| format!("{}: {}", scalar(&key.into(), true), flow(value, true)),
    )
}

/// An entry or an item whose first character stands at `column`.
pub(super) fn block_member(key: Option<&str>, value: &Value, column: usize) -> String {
    let mark = key.map_or_else(|| "-".to_owned(), |key| format!("{}:", scalar(&key.into(), false)));
    mark + &after_mark(value, column, key.is_some())
}

/// Whether a value reads badly on one line.
pub(super) fn wants_lines(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(Value::is_object) || flow(value, false).len() > 72,
        Value::Object(map) => !map.is_empty(),
        Value::String(text) => {
            let is_literal = |c: char| c == '\n' || !c.is_control();
            text.trim_end().contains('\n')
                && !text.starts_with([' ', '\n'])
                && !text.ends_with("\n\n")
                && text.chars().all(is_literal)
        }
        _ => false,
    }
}

/// What follows the colon of a key, or the dash of an item, that stands at `column`.
pub(super) fn after_mark(value: &Value, column: usize, is_key: bool) -> String {
    let inner = column + 2;
    let members: Vec<_> = match value {
        _ if !wants_lines(value) => return format!(" {}", flow(value, false)),
        Value::Array(items) => items.iter().map(|item| block_member(None, item, inner)).collect(),
        Value::Object(map) => {
            map.iter().map(|(key, item)| block_member(Some(key), item, inner)).collect()
        }
        _ => {
            let text = value.as_str().unwrap_or_default();
            let lines = text.lines().map(|line| {
                if line.is_empty() { "\n".to_owned() } else { format!("\n{:inner$}{line}", "") }
            });
            return format!(
                " |{}{}",
                if text.ends_with('\n') { "" } else { "-" },
                lines.collect::<String>()
            );
        }
    };
    let newline = format!("\n{:inner$}", "");
    format!("{}{}", if is_key { &newline } else { " " }, members.join(&newline))
}
