//! Takes credentials and personal data out of text and values, in time linear in their size.

use std::{borrow::Cow, sync::LazyLock};

use regex::{Captures, Match, Regex};
use troth_plan::{Value, value};

use super::credential::{Assignment, is_placeholder, is_words};

pub(super) const REDACTED: &str = "[REDACTED]";

/// Where a pattern has a group, only that group is replaced, and a named one only if it passes its
/// test in `is_real`. Every repeat that could fail late is bounded or stops at its own opening, so that
/// no stretch of text is scanned again and again.
const PATTERNS: [&str; 10] = [
    r#"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----(?:(?:\s|\\[nr]){0,8}[A-Za-z-]{1,20}: [^\n\\]{1,80}){0,3}(?:\s|\\[nr]){0,80}[A-Za-z0-9+/=]{16}[A-Za-z0-9+/=\s\\]*"#,
    r"://(?<login>[^\s/:@]*:[^\s/@]+)@",
    r"(?i-u:\b(?:bearer|authorization: basic)) (?<bearer>[A-Za-z0-9._~+/=-]{8,})",
    r#"(?i-u:passw(?:or)?d|secret|api[_-]?key|(?:access|private|secret)[_-]?key|token)["']? ?[:=] ?(?:"(?<double>[^"\n]+)"|'(?<single>[^'\n]+)'|(?<bare>[^\s"',;&]+))"#,
    r"\beyJ[A-Za-z0-9_-]{8,}(?:\.[A-Za-z0-9_-]+){0,2}",
    r"\b(?<issued>(?:gh[pousr]_|github_pat_|glpat-|sk-|sk_live_|xox[abprs]-|AKIA|AIza)[A-Za-z0-9_-]{16,})",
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
            // What was passed over, such as the arguments of a call, may hold a credential of another kind.
            Some(part) if found.name("bare").is_some() && !is_real(text, found, part) => {
                format!("{}{}", &text[whole.start()..part.start()], redact_text(part.as_str()))
            }
            Some(part) if !is_real(text, found, part) => whole.as_str().to_owned(),
            Some(part) => format!(
                "{}{REDACTED}{}",
                &text[whole.start()..part.start()],
                &text[part.end()..whole.end()]
            ),
            None => REDACTED.to_owned(),
        }
    })
}

/// Whether `part` is the thing itself, and not source code or prose that only names one.
fn is_real(text: &str, found: &Captures<'_>, part: Match<'_>) -> bool {
    let (is, value) = (|name| found.name(name).is_some(), part.as_str());
    let start = found.get_match().start();
    let assignment = || Assignment {
        before: &text[..start],
        name: &text[start..part.start()],
        value,
        after: &text[part.end()..],
    };
    match () {
        () if is("card") => is_card(value),
        () if is("login") => {
            !value.split_once(':').is_some_and(|(_, password)| is_placeholder(password))
        }
        () if is("bearer") || is("issued") => !is_words(value),
        () if is("bare") => assignment().has_bare_credential(),
        () if is("double") || is("single") => assignment().has_quoted_credential(),
        () => true,
    }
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

pub(crate) fn is_sensitive(field: &str) -> bool {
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
