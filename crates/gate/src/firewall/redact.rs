//! Takes credentials and personal data out of text and values, in time linear in their size.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Regex};
use troth_plan::{Value, value};

pub(super) const REDACTED: &str = "[REDACTED]";

/// Where a pattern has a group, only that group is replaced. Every repeat that could fail late
/// is bounded or stops at its own opening, so that no stretch of text is scanned again and again.
const PATTERNS: [&str; 10] = [
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY-----[A-Za-z0-9+/=\s\\]*",
    r"://([^\s/:@]*:[^\s/@]+)@",
    r"(?i-u:\b(?:bearer|authorization: basic)) ([A-Za-z0-9._~+/=-]{8,})",
    r#"(?i-u:passw(?:or)?d|secret|api[_-]?key|(?:access|private|secret)[_-]?key|token)["']? ?[:=] ?(?:"([^"\n]+)"|'([^'\n]+)'|([^\s"',;&]+))"#,
    r"\beyJ[A-Za-z0-9_-]{8,}(?:\.[A-Za-z0-9_-]+){0,2}",
    r"\b(?:gh[pousr]_|github_pat_|glpat-|sk-|sk_live_|xox[abprs]-|AKIA|AIza)[A-Za-z0-9_-]{16,}",
    r"\b[A-Za-z0-9._%+-]{1,64}@(?:[0-9]{1,8}\.|[0-9]{0,8}[A-Za-z][A-Za-z0-9-]*\.(?:[A-Za-z0-9-]+\.){0,3})[A-Za-z]{2,24}\b",
    r"\b[0-9]{3}-[0-9]{2}-[0-9]{4}\b",
    r"(?:\B\+[0-9]{1,3}[ .-]?(?:\([0-9]{1,4}\)|[0-9]{2,4})(?:[ .-]?[0-9]{3,4}){2}|(?:\([0-9]{3}\) ?|\b[0-9]{3}-)[0-9]{3}-[0-9]{4})\b",
    r"(?<card>\b[2-6][0-9]{3}(?:[ -]?[0-9]){9,15}\b)",
];

#[expect(clippy::expect_used, reason = "the patterns are fixed, and the tests compile them")]
static SENSITIVE: LazyLock<Regex> = LazyLock::new(|| {
    // Unicode word boundaries would keep the fast engine off any text that is not ASCII.
    let pattern = PATTERNS.join("|").replace(r"\b", r"(?-u:\b)").replace(r"\B", r"(?-u:\B)");
    Regex::new(&pattern).expect("valid patterns")
});

const NAMES: [&str; 10] = [
    "ssn",
    "socialsecuritynumber",
    "cvv",
    "cvc",
    "token",
    "authorization",
    "cookie",
    "setcookie",
    "pin",
    "pwd",
];
const ENDINGS: [&str; 19] = [
    "email",
    "emailaddress",
    "phone",
    "phonenumber",
    "cardnumber",
    "creditcard",
    "password",
    "passwd",
    "secret",
    "apikey",
    "accesskey",
    "secretkey",
    "privatekey",
    "accesstoken",
    "refreshtoken",
    "authtoken",
    "apitoken",
    "sessiontoken",
    "credentials",
];

pub fn redact_text(text: &str) -> Cow<'_, str> {
    SENSITIVE.replace_all(text, |found: &Captures<'_>| {
        let whole = found.get_match();
        match found.iter().skip(1).flatten().next() {
            Some(digits) if found.name("card").is_some() && !is_card(digits.as_str()) => {
                whole.as_str().to_owned()
            }
            Some(part) => format!(
                "{}{REDACTED}{}",
                &text[whole.start()..part.start()],
                &text[part.end()..whole.end()]
            ),
            None => REDACTED.to_owned(),
        }
    })
}

pub fn redact_value(value: &Value) -> Value {
    match value {
        Value::String(text) => redact_text(text).into(),
        Value::Number(number) if is_card_number(number) => REDACTED.into(),
        Value::Array(items) => items.iter().map(redact_value).collect(),
        Value::Object(fields) => fields
            .iter()
            .map(|(name, field)| {
                (
                    redact_text(name),
                    if is_sensitive(name) { REDACTED.into() } else { redact_value(field) },
                )
            })
            .collect(),
        _ => value.clone(),
    }
}

/// The redacted start of a text. It is cut after redacting, so that no cut hides a match.
pub(super) fn excerpt(text: &str, characters: usize) -> String {
    value::clip(&redact_text(&value::clip(text, 2 * characters + 512)), characters).into_owned()
}

pub(super) fn is_sensitive(field: &str) -> bool {
    let letters: String =
        field.chars().filter(char::is_ascii_alphanumeric).map(|c| c.to_ascii_lowercase()).collect();
    NAMES.contains(&letters.as_str()) || ENDINGS.iter().any(|ending| letters.ends_with(ending))
}

pub(super) fn is_card_number(number: &serde_json::Number) -> bool {
    number
        .as_u64()
        .is_some_and(|number| number >= 2_000_000_000_000 && is_card(&number.to_string()))
}

/// An issuer's first digit and the Luhn check keep timestamps and most ids out.
fn is_card(text: &str) -> bool {
    let digits = text.chars().filter_map(|c| c.to_digit(10)).rev();
    let sum: u32 = digits
        .enumerate()
        .map(|(at, digit)| if at % 2 == 0 { digit } else { digit * 2 % 10 + digit / 5 })
        .sum();
    text.starts_with(['2', '3', '4', '5', '6']) && sum.is_multiple_of(10)
}
