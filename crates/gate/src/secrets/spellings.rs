//! What to look for: a secret, the parts of it that are secrets by themselves, and their encodings.

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, STANDARD_NO_PAD},
};
use troth_plan::Value;

use crate::firewall::is_sensitive;

/// A shorter piece of a secret would mask ordinary text.
const SHORTEST_PIECE: usize = 8;

pub(super) fn of(secret: &str) -> Vec<String> {
    // A line break at the end comes from the file that it was read from.
    let whole = Some(secret.trim()).filter(|text| !text.is_empty()).unwrap_or(secret);
    let pieces = parts(whole).into_iter().chain(encodings(whole.as_bytes()));
    let mut all: Vec<_> = pieces.filter(|piece| piece.len() >= SHORTEST_PIECE).collect();
    // A form writes a space as `+`.
    all.extend([whole.to_owned(), whole.replace(' ', "+")]);
    all.sort();
    all.dedup();
    all
}

/// The lines of a key or a settings file, less those that every such file has.
fn parts(secret: &str) -> Vec<String> {
    if let Ok(document @ Value::Object(_)) = serde_json::from_str(secret) {
        return fields("", &document);
    }
    let is_armour = |line: &&str| {
        (line.starts_with("-----") && line.ends_with("-----")) || line.starts_with("Proc-Type:")
    };
    secret.lines().map(str::trim).filter(|line| !is_armour(line)).map(str::to_owned).collect()
}

fn fields(name: &str, value: &Value) -> Vec<String> {
    let looks_random = |text: &str| {
        text.contains(|c: char| c.is_ascii_digit() || c.is_uppercase()) && !text.contains("://")
    };
    match value {
        Value::Object(map) => map.iter().flat_map(|(name, field)| fields(name, field)).collect(),
        Value::Array(items) => items.iter().flat_map(|item| fields(name, item)).collect(),
        Value::String(text) if is_sensitive(name) || looks_random(text) => parts(text),
        _ => Vec::new(),
    }
}

fn encodings(secret: &[u8]) -> Vec<String> {
    let alone = STANDARD_NO_PAD.encode(secret);
    let alone = if alone.len() < SHORTEST_PIECE { STANDARD.encode(secret) } else { alone };
    // Inside a longer text it starts at any of three offsets. Only the characters that it alone
    // decides are known.
    let inside = (0..3).map(|offset: usize| {
        let text = STANDARD_NO_PAD.encode([&vec![0; offset], secret].concat());
        let known = (offset * 8).div_ceil(6)..(offset + secret.len()) * 8 / 6;
        text.get(known).unwrap_or_default().to_owned()
    });
    let in_both_alphabets = |text: String| [text.replace('+', "-").replace('/', "_"), text];
    let base64 = inside.chain([alone]).flat_map(in_both_alphabets);
    base64.chain([hex::encode(secret), hex::encode_upper(secret)]).collect()
}
