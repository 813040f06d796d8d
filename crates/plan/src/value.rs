//! Values are JSON. This is what Troth adds: text forms, equality and limits.

use std::borrow::Cow;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
pub use serde_json::Value;

use crate::{
    json::{RESERVED_KEY, TOO_LONG},
    limits::{DATA_DEPTH, MAX_INTEGER, MIB, STORED_DEPTH, VALUE_BYTES},
};

pub type Map = serde_json::Map<String, Value>;

/// A value as one piece of text: strings bare, collections as JSON.
pub fn text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Number(_) => {
            whole(value).map_or_else(|| value.to_string(), |n| n.to_string()).into()
        }
        _ => value.to_string().into(),
    }
}

/// The integer that a number equals, whether or not it is written with a fraction.
pub fn whole(value: &Value) -> Option<i64> {
    let number = value.as_f64()?;
    (number.fract() == 0.0 && number.abs() <= MAX_INTEGER as f64).then_some(number as i64)
}

/// JSON equality, except that `1` equals `1.0`.
pub fn equal(left: &Value, right: &Value) -> bool {
    match (left, right) {
        (Value::Number(a), Value::Number(b)) if a.is_f64() || b.is_f64() => {
            a.as_f64() == b.as_f64()
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| equal(a, b))
        }
        (Value::Object(a), Value::Object(b)) => equal_maps(a, b),
        _ => left == right,
    }
}

pub fn equal_maps(left: &Map, right: &Map) -> bool {
    left.len() == right.len()
        && left.iter().all(|(key, a)| right.get(key).is_some_and(|b| equal(a, b)))
}

/// The kind of a value, with its article.
pub fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(number) if number.is_f64() => "a number",
        Value::Number(_) => "an integer",
        Value::String(_) => "a string",
        Value::Array(_) => "an array",
        Value::Object(_) => "an object",
    }
}

/// Enough of a value to recognise it in a message.
pub fn preview(value: &Value) -> String {
    clip(&value.to_string(), 60).into_owned()
}

/// At most `characters` of a text, with an ellipsis where some were dropped.
pub fn clip(text: &str, characters: usize) -> Cow<'_, str> {
    match text.char_indices().nth(characters) {
        Some((cut, _)) => format!("{}…", &text[..cut]).into(),
        None => text.into(),
    }
}

/// Gives variables new values. Those named in `appends` are arrays, and gain these items.
pub fn write<'a>(
    variables: &mut Map,
    writes: impl IntoIterator<Item = (&'a String, &'a Value)>,
    appends: &[String],
) {
    for (name, value) in writes {
        match (variables.get_mut(name), value) {
            (Some(Value::Array(old)), Value::Array(items)) if appends.contains(name) => {
                old.extend_from_slice(items)
            }
            _ => _ = variables.insert(name.clone(), value.clone()),
        }
    }
}

/// About how many bytes a value takes, without serialising it.
pub fn size(value: &Value) -> usize {
    match value {
        Value::Null | Value::Bool(_) => 4,
        Value::Number(number) => number.as_u64().map_or(4, |n| n.max(1).ilog10() as usize + 1),
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(|item| size(item) + 1).sum(),
        Value::Object(map) => map.iter().map(|(key, item)| key.len() + size(item) + 2).sum(),
    }
}

/// Says which limit a value is past, as the end of a sentence about it.
pub fn check_limits(value: &Value) -> Result<(), String> {
    check_shape(value, 0, DATA_DEPTH, |number| number.is_f64() || whole(number).is_some())?;
    if size(value) > VALUE_BYTES {
        return Err(format!("is past the limit of {} MiB for a value", VALUE_BYTES / MIB));
    }
    Ok(())
}

/// The same for a value that only passes through, and need only be read back as it came.
pub fn check_storable(value: &Value) -> Result<(), String> {
    check_shape(value, 0, STORED_DEPTH, |number| *number != TOO_LONG)
}

/// Says so if the value holds an integer that lost its digits when it was parsed.
pub fn check_digits(value: &Value) -> Result<(), String> {
    check_shape(value, 0, usize::MAX, |number| *number != TOO_LONG)
}

fn check_shape(
    value: &Value,
    depth: usize,
    deepest: usize,
    fits: fn(&Value) -> bool,
) -> Result<(), String> {
    let inside = |item| check_shape(item, depth + 1, deepest, fits);
    match value {
        Value::Array(_) | Value::Object(_) if depth >= deepest => {
            Err(format!("is nested past the limit of {deepest} levels"))
        }
        Value::Array(items) => items.iter().try_for_each(inside),
        Value::Object(map) if map.contains_key(RESERVED_KEY) => {
            Err(format!("has the key `{RESERVED_KEY}`, which cannot be kept"))
        }
        Value::Object(map) => map.values().try_for_each(inside),
        Value::Number(number) if !fits(value) => {
            let what = if *value == TOO_LONG {
                "a number too long to keep".to_owned()
            } else {
                number.to_string()
            };
            Err(format!("holds {what}, past the limit of ±{MAX_INTEGER} for an integer"))
        }
        _ => Ok(()),
    }
}

/// The entries of an object. Anything else has none.
pub fn into_map(value: Value) -> Map {
    match value {
        Value::Object(map) => map,
        _ => Map::new(),
    }
}

/// The JSON Pointer of `key` in the value at `pointer`.
pub fn below(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1"))
}

/// Escapes everything but the unreserved characters of RFC 3986.
pub fn in_url(text: &str) -> String {
    const ESCAPED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, ESCAPED).to_string()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn text_drops_quotes_and_an_empty_fraction() {
        let texts =
            [json!("a"), json!(2.0), json!(2.5), json!(["a"])].map(|v| text(&v).into_owned());
        assert_eq!(texts, ["a", "2", "2.5", r#"["a"]"#]);
    }

    #[test]
    fn limits_hold_at_their_edges() {
        let nested = |depth| (0..depth).fold(json!(1), |inner, _| json!([inner]));
        for (fits, past) in [
            (nested(DATA_DEPTH), nested(DATA_DEPTH + 1)),
            (json!(-MAX_INTEGER), json!(-MAX_INTEGER - 1)),
            (json!("x".repeat(VALUE_BYTES)), json!("x".repeat(VALUE_BYTES + 1))),
        ] {
            assert!(check_limits(&fits).is_ok());
            assert!(check_limits(&past).unwrap_err().contains("limit"));
        }
    }
}
