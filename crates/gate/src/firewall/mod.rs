//! What agents and `troth call` see of a result: a redacted view within a hard size budget.

mod credential;
mod page;
mod redact;
mod summary;
#[cfg(test)]
mod tests;

use std::borrow::Cow;

use serde_json::json;
use troth_plan::{Map, Value, suggest::count, value};

pub(crate) use self::redact::is_sensitive;
pub use self::{
    page::{Query, expand},
    redact::{redact_text, redact_value},
};

/// The most bytes of JSON in any view or page.
pub const BUDGET: usize = 4000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub enum View {
    /// The value itself where it fits, and otherwise its summary.
    #[default]
    Auto,
    Summary,
    Table,
    Handle,
}

/// `fields` are the only ones that the capability permits.
pub fn view(result: &Value, fields: Option<&[String]>, view: View) -> Value {
    let permitted = permitted(result, fields);
    match view {
        View::Auto => whole(&permitted).unwrap_or_else(|| summary::summarise(&permitted)),
        View::Summary => summary::summarise(&permitted),
        View::Table => page::page(&permitted, &Query::default()),
        View::Handle => Value::Null,
    }
}

/// An error as an agent may see it.
pub fn error(message: &str) -> String {
    redact::excerpt(message, BUDGET / 4)
}

/// A few words on a result's shape, for its trace. None of its content is in them.
pub fn headline(result: &Value) -> String {
    match (command_output(result), result) {
        (Some(output), _) => {
            let stdout = output.get("stdout").and_then(Value::as_str).unwrap_or_default();
            let (lines, printed) =
                (stdout.lines().count(), serde_json::from_str::<Value>(stdout).ok());
            let data = printed
                .filter(|data| data.is_array() || data.is_object())
                .map(|data| format!(" of JSON: {}", headline(&data)));
            format!(
                "exit code {}, {}{}",
                output.get("exit_code").unwrap_or(&Value::Null),
                count(lines, "line"),
                data.unwrap_or_default()
            )
        }
        (None, Value::Array(rows)) => count(rows.len(), "row"),
        (None, Value::Object(fields)) => {
            // A field's name may be data, so the lists are only counted.
            let lists = fields
                .values()
                .filter_map(Value::as_array)
                .map(|rows| count(rows.len(), "row"))
                .take(3);
            match Vec::from_iter(lists).as_slice() {
                [] => count(fields.len(), "field"),
                lists => format!("{}, with {}", count(fields.len(), "field"), lists.join(" and ")),
            }
        }
        (None, Value::String(text)) => format!("{} of text", count(text.len(), "byte")),
        (None, other) => value::kind(other).to_owned(),
    }
}

fn whole(result: &Value) -> Option<Value> {
    let fitting = |candidate: &Value| {
        let redacted = (value::size(candidate) <= BUDGET).then(|| redact_value(candidate));
        redacted.filter(|redacted| bytes(redacted) <= BUDGET)
    };
    // Text patterns know less than field names do, so JSON is shown only as JSON.
    let Some(output) = command_output(result) else { return fitting(result) };
    let mut shown = Map::new();
    for key in ["exit_code", "stderr"] {
        shown.extend(output.get(key).map(|part| (key.to_owned(), part.clone())));
    }
    match output.get("json").filter(|json| json.is_array() || json.is_object()) {
        Some(json) => {
            let json = fitting(json)?;
            shown.insert("stdout".into(), json.to_string().into());
            shown.insert("json".into(), json);
            fitting(&shown.clone().into()).or_else(|| {
                shown.shift_remove("stdout");
                fitting(&shown.into())
            })
        }
        None => {
            shown.extend(output.get("stdout").map(|stdout| ("stdout".to_owned(), stdout.clone())));
            fitting(&shown.into())
        }
    }
}

fn command_output(result: &Value) -> Option<&Map> {
    result
        .as_object()
        .filter(|fields| fields.contains_key("exit_code") && fields.contains_key("stderr"))
}

/// The part of a result that has rows: an array, or a text, whose rows are its lines.
fn body(result: &Value) -> &Value {
    if let Some(output) = command_output(result) {
        let json = output.get("json").filter(|json| json.is_array() || json.is_object());
        return json.map(body).or(output.get("stdout")).unwrap_or(result);
    }
    let parts = result.as_object().into_iter().flat_map(Map::iter);
    let bulk = parts
        .filter(|(name, part)| !redact::is_sensitive(name) && weight(part) > 0)
        .max_by_key(|(_, part)| weight(part));
    bulk.map_or(result, |(_, part)| part)
}

/// How much there is to page through, without measuring all of it.
fn weight(part: &Value) -> usize {
    match part {
        Value::Array(rows) => rows.len() * rows.first().map_or(0, |row| value::size(row) + 1),
        Value::String(text) if text.len() > BUDGET / 4 => text.len(),
        _ => 0,
    }
}

/// Keeps only the permitted fields of each record. Text has no fields, so none of it is permitted.
fn permitted<'a>(result: &'a Value, fields: Option<&[String]>) -> Cow<'a, Value> {
    fn project(part: &Value, fields: &[String]) -> Option<Value> {
        match part {
            Value::Array(rows) => {
                Some(rows.iter().filter_map(|row| project(row, fields)).collect())
            }
            Value::Object(record) => {
                let keep = |(name, field): (&String, &Value)| match field {
                    _ if fields.contains(name) => Some((name.clone(), field.clone())),
                    Value::Array(rows)
                        if rows.first().is_some_and(Value::is_object)
                            && !record.keys().any(|key| fields.contains(key)) =>
                    {
                        Some((name.clone(), project(field, fields)?))
                    }
                    _ => None,
                };
                Some(record.iter().filter_map(keep).collect())
            }
            _ => None,
        }
    }
    let Some(fields) = fields else { return Cow::Borrowed(result) };
    let records = command_output(result).and_then(|output| output.get("json")).unwrap_or(result);
    Cow::Owned(project(records, fields).unwrap_or_else(|| json!({})))
}

fn bytes(value: &Value) -> usize {
    value.to_string().len()
}
