//! The functions and methods of the expression language.

use jiff::Timestamp;
use regex::Regex;

use super::{Function, eval::check_length};
use crate::{Value, duration, json, value};

pub(super) fn call(function: Function, arguments: &[&Value]) -> Result<Value, String> {
    use Value::{Array, Number, Object, String as Text};
    Ok(match (function, arguments) {
        (Function::Size, [Text(text)]) => text.chars().count().into(),
        (Function::Size, [Array(items)]) => items.len().into(),
        (Function::Size, [Object(map)]) => map.len().into(),
        (Function::String, [any]) => value::text(any).into(),
        (Function::Int, [Number(number)]) => integer(number.as_f64().map(f64::trunc), arguments)?,
        (Function::Int, [Text(text)]) => {
            integer(text.trim().parse::<i64>().ok().map(|n| n as f64), arguments)?
        }
        (Function::Json, [Text(text)]) => json::parse_result(text)
            .map_err(|error| format!("`json` was given text that is not JSON: {error}"))?,
        (Function::Contains, [Text(text), Text(part)]) => text.contains(part.as_str()).into(),
        (Function::Contains, [Array(items), wanted]) => {
            items.iter().any(|item| value::equal(item, wanted)).into()
        }
        (Function::StartsWith, [Text(text), Text(part)]) => text.starts_with(part.as_str()).into(),
        (Function::EndsWith, [Text(text), Text(part)]) => text.ends_with(part.as_str()).into(),
        (Function::Matches, [Text(text), Text(pattern)]) => {
            compile_pattern(pattern)?.is_match(text).into()
        }
        (Function::Trim, [Text(text)]) => text.trim().into(),
        (Function::Split, [Text(text), Text(by)]) if by.is_empty() => {
            text.chars().map(String::from).collect()
        }
        (Function::Split, [Text(text), Text(by)]) => text.split(by.as_str()).collect(),
        (Function::Join, [Array(items)]) => join(items, "")?,
        (Function::Join, [Array(items), Text(between)]) => join(items, between)?,
        (Function::Pluck, [Array(items), Text(field)]) => {
            items.iter().filter_map(|item| item.get(field)).cloned().collect()
        }
        (Function::Slug, [Text(text)]) => {
            let words = Vec::from_iter(
                text.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()),
            );
            String::from_iter(words.join("-").to_lowercase().chars().take(50))
                .trim_end_matches('-')
                .into()
        }
        (Function::Timestamp, [Text(text)]) => seconds(text)?.into(),
        (Function::Duration, [Text(text)]) => duration::parse(text)?.as_secs().into(),
        (Function::Datetime, [seconds @ Number(_)]) => {
            let time =
                value::whole(seconds).and_then(|seconds| Timestamp::from_second(seconds).ok());
            time.ok_or_else(|| format!("`datetime` cannot make a time of {seconds} seconds"))?
                .to_string()
                .into()
        }
        (Function::UrlEncode, [any]) => match &*value::text(any) {
            // Servers resolve these segments even when they are percent-encoded.
            dots @ ("." | "..") => {
                return Err(format!("`{dots}` would change the path of the URL"));
            }
            text => value::in_url(text).into(),
        },
        (Function::Truthy, [any]) => {
            let is_empty =
                any.is_null() || **any == false || **any == "" || any.as_f64() == Some(0.0);
            (!is_empty).into()
        }
        _ => {
            let kinds: Vec<_> = arguments.iter().map(|each| value::kind(each)).collect();
            return Err(format!("`{function}` cannot take {}", kinds.join(" and ")));
        }
    })
}

pub fn compile_pattern(pattern: &str) -> Result<Regex, String> {
    Regex::new(pattern).map_err(|error| {
        let report = error.to_string();
        let cause = report.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("`{}` is not a regular expression: {cause}", value::clip(pattern, 60))
    })
}

/// A date by itself is its start, in UTC.
fn seconds(text: &str) -> Result<i64, String> {
    let of_date =
        |fault| duration::parse_time(&format!("{}T00:00Z", text.trim())).map_err(|_| fault);
    duration::parse_time(text).or_else(of_date).map(Timestamp::as_second)
}

fn integer(number: Option<f64>, arguments: &[&Value]) -> Result<Value, String> {
    value::whole(&number.into()).map(Value::from).ok_or_else(|| {
        let given: String = arguments.iter().map(|each| value::preview(each)).collect();
        format!("`int` cannot make an integer of {given}")
    })
}

fn join(items: &[Value], between: &str) -> Result<Value, String> {
    let texts: Vec<_> = items.iter().map(value::text).collect();
    let separators = between.len() * texts.len().saturating_sub(1);
    check_length(separators + texts.iter().map(|text| text.len()).sum::<usize>())?;
    Ok(texts.join(between).into())
}
