//! Splits an expression into tokens, one at a time, so that a template can stop at its `}}`.

use std::ops::Range;

use super::SyntaxError;
use crate::{Value, limits::MAX_INTEGER};

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Token<'a> {
    Literal(Value),
    Name(&'a str),
    Symbol(&'static str),
    End,
}

/// Longer symbols come before their prefixes.
const SYMBOLS: [&str; 23] = [
    "}}", "&&", "||", "==", "!=", "<=", ">=", "<", ">", "!", "+", "-", "*", "/", "%", "?", ":",
    ".", ",", "(", ")", "[", "]",
];

pub(super) fn starts_name(c: char) -> bool {
    c.is_alphabetic() || c == '_'
}

pub(super) fn continues_name(c: char) -> bool {
    c.is_alphanumeric() || c == '_'
}

/// The first token at or after the byte `from`.
pub(super) fn token(text: &str, from: usize) -> Result<(Token<'_>, Range<usize>), SyntaxError> {
    let rest = text[from..].trim_start();
    let start = text.len() - rest.len();
    let fail = |(length, message)| SyntaxError { range: start..start + length, message };
    let (token, length) = match rest.chars().next() {
        None => (Token::End, 0),
        Some(quote @ ('"' | '\'')) => string(rest, quote).map_err(fail)?,
        Some(first) if first.is_ascii_digit() => number(rest).map_err(fail)?,
        Some(first) if starts_name(first) => word(rest),
        Some(first) => match SYMBOLS.iter().find(|symbol| rest.starts_with(**symbol)) {
            Some(symbol) => (Token::Symbol(symbol), symbol.len()),
            None => return Err(fail((first.len_utf8(), stray(first)))),
        },
    };
    Ok((token, start..start + length))
}

/// A token and its length, or the length and description of a fault.
type Lexed<'a> = Result<(Token<'a>, usize), (usize, String)>;

fn stray(character: char) -> String {
    match character {
        '=' => "`=` does not compare; write `==`".to_owned(),
        '&' | '|' => format!("`{character}` is no operator; write `{character}{character}`"),
        '$' => "`${{ }}` cannot stand inside an expression; write the name alone".to_owned(),
        _ => format!("unexpected `{character}`"),
    }
}

fn word(text: &str) -> (Token<'_>, usize) {
    let word = &text[..text.find(|c| !continues_name(c)).unwrap_or(text.len())];
    let token = match word {
        "true" => Token::Literal(true.into()),
        "false" => Token::Literal(false.into()),
        "null" => Token::Literal(Value::Null),
        "in" => Token::Symbol("in"),
        _ => Token::Name(word),
    };
    (token, word.len())
}

fn number(text: &str) -> Lexed<'_> {
    let digits = |from: usize| from + text[from..].bytes().take_while(u8::is_ascii_digit).count();
    let extend = |end: usize, marks: &[&str]| {
        let marked = marks.iter().filter(|mark| text[end..].starts_with(**mark));
        let mut starts = marked.map(|mark| end + mark.len());
        starts.find(|start| digits(*start) > *start).map_or(end, digits)
    };
    let whole = digits(0);
    let end = extend(extend(whole, &["."]), &["e", "E", "e+", "E+", "e-", "E-"]);
    let written = &text[..end];
    let value = if end == whole {
        written.parse::<i64>().ok().filter(|n| *n <= MAX_INTEGER).map(Value::from)
    } else {
        written.parse::<f64>().ok().filter(|n| n.is_finite()).map(Value::from)
    };
    let too_large = || (end, format!("`{written}` is past the limit of ±{MAX_INTEGER}"));
    Ok((Token::Literal(value.ok_or_else(too_large)?), end))
}

fn string(text: &str, quote: char) -> Lexed<'_> {
    let mut value = String::new();
    let mut characters = text.char_indices().skip(1);
    while let Some((at, character)) = characters.next() {
        if character == quote {
            return Ok((Token::Literal(value.into()), at + 1));
        }
        if character != '\\' {
            value.push(character);
            continue;
        }
        match characters.next().map(|(_, escaped)| escaped) {
            Some('n') => value.push('\n'),
            Some('r') => value.push('\r'),
            Some('t') => value.push('\t'),
            Some('u') => {
                let hex: String = characters.by_ref().take(4).map(|(_, digit)| digit).collect();
                let code = u32::from_str_radix(&hex, 16).ok().and_then(char::from_u32);
                value.push(code.ok_or((at + 2, format!("`\\u{hex}` is not a character")))?);
            }
            Some(escaped @ ('\\' | '"' | '\'')) => value.push(escaped),
            // Kept as written, so that a pattern can say `\d`.
            Some(other) => value.extend(['\\', other]),
            None => break,
        }
    }
    Err((text.len(), format!("this string has no closing {quote}")))
}
