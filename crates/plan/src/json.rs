//! JSON from outside. The parser would round an integer past 64 bits, so each is found first.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};
use serde::de::{DeserializeOwned, Error};

use crate::{Value, limits::MAX_INTEGER};

/// Stands where an integer was too long to hold. It is past every limit, and no expression gives it.
pub(crate) const TOO_LONG: u64 = u64::MAX;
/// The parser takes an object that starts with this key for the JSON in its value.
pub(crate) const RESERVED_KEY: &str = "$serde_json::private::RawValue";

/// Strings are matched too, so that the digits inside them are passed over.
#[expect(clippy::expect_used, reason = "the pattern is fixed, and the tests compile it")]
static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)(?<text>"(?:[^"\\]|\\.)*")(?<colon>[ \t\r\n]*:)?|(?<digits>-?[0-9]+)(?<rest>[.eE][-+.eE0-9]*)?"#)
        .expect("a valid pattern")
});

/// For a request, all of which is to be kept.
pub fn parse<T: DeserializeOwned>(text: &str) -> serde_json::Result<T> {
    let mut first = None;
    let marked = mark(text, |digits| _ = first.get_or_insert_with(|| digits.to_owned()))?;
    match first {
        Some(digits) => Err(Error::custom(format!(
            "{digits} is past the limit of ±{MAX_INTEGER} for an integer"
        ))),
        None => serde_json::from_str(&marked),
    }
}

/// For a result, of which only a part may be used. An integer that is too long fails where it is.
pub fn parse_result(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str(&mark(text, |_| {})?)
}

fn mark(text: &str, mut found: impl FnMut(&str)) -> serde_json::Result<Cow<'_, str>> {
    let text = text.trim_start_matches('\u{feff}');
    let has_long_digits =
        text.as_bytes().split(|byte| !byte.is_ascii_digit()).any(|run| run.len() >= 19);
    if !has_long_digits && !text.contains(RESERVED_KEY) {
        return Ok(text.into());
    }
    let mut has_reserved_key = false;
    let marked = TOKEN.replace_all(text, |token: &Captures<'_>| {
        let part = |name| token.name(name).map(|part| part.as_str());
        has_reserved_key |= part("colon")
            .and(part("text"))
            .is_some_and(|key| key.trim_matches('"') == RESERVED_KEY);
        let fits = |digits: &&str| digits.parse::<i64>().is_ok() || digits.parse::<u64>().is_ok();
        match part("digits").filter(|digits| part("rest").is_none() && !fits(digits)) {
            Some(digits) => {
                found(digits);
                TOO_LONG.to_string()
            }
            None => token.get_match().as_str().to_owned(),
        }
    });
    if has_reserved_key {
        return Err(Error::custom(format!("the key `{RESERVED_KEY}` cannot be kept")));
    }
    Ok(marked)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_integer_that_would_be_rounded_is_marked() {
        let text = r#"[123456789012345678901234, -9223372036854775809, "1234567890123456789012\"", 1e30,
            123456789012345678901234.5, 0.12345678901234567890123, 18446744073709551614]"#;
        let kept = [json!("1234567890123456789012\""), json!(1e30)];
        let Ok(Value::Array(items)) = parse_result(text) else { panic!() };
        assert_eq!(items[..2], [json!(TOO_LONG), json!(TOO_LONG)]);
        assert_eq!(items[2..4], kept);
        assert!(items[4].is_f64() && items[5].is_f64());
        assert_eq!(items[6], json!(u64::MAX - 1));
        let refusal = parse::<Value>(text).unwrap_err().to_string();
        assert!(refusal.starts_with("123456789012345678901234 is past"), "{refusal}");
    }

    #[test]
    fn the_parser_s_own_key_is_refused_and_not_unwrapped() {
        assert!(parse_result(&format!(r#"{{"{RESERVED_KEY}": "1"}}"#)).is_err());
        assert_eq!(parse_result(&format!(r#"["{RESERVED_KEY}"]"#)).unwrap(), json!([RESERVED_KEY]));
    }
}
