//! Finds a secret behind escapes. Programs differ in which characters they escape and how, so the
//! text is unescaped and searched, and each find is traced back to where it stood.

use std::{ops::Range, sync::LazyLock};

use aho_corasick::AhoCorasick;
use regex::bytes::Regex;

/// As in JSON inside JSON, or a URL inside HTML.
const DEEPEST: usize = 2;

struct Scheme {
    escape: Regex,
    meaning: fn(&str) -> Option<Vec<u8>>,
}

#[expect(clippy::expect_used, reason = "the patterns are fixed, and the tests compile them")]
static SCHEMES: LazyLock<[Scheme; 6]> = LazyLock::new(|| {
    let scheme = |pattern: &str, meaning| Scheme {
        escape: Regex::new(&format!("(?-u){pattern}")).expect("a valid pattern"),
        meaning,
    };
    [
        scheme(
            r"\\(?:u[dD][89abAB][[:xdigit:]]{2}\\u[[:xdigit:]]{4}|u[[:xdigit:]]{4}|u\{[[:xdigit:]]{1,6}\}|U[[:xdigit:]]{8}|x[[:xdigit:]]{2}|[0-3][0-7]{2}|[ -~])",
            backslash,
        ),
        scheme("%[[:xdigit:]]{2}", |escape| byte(escape.get(1..)?, 16)),
        scheme("&(?:#[0-9]{1,7}|#[xX][[:xdigit:]]{1,6}|amp|lt|gt|quot|apos);", entity),
        // A quote inside quotes, as shells and as SQL, YAML and CSV write it.
        scheme(r#"'\\''|'"'"'|''|"""#, |escape| Some(escape.get(..1)?.into())),
        // Wrapped base64 and hex, and hex with something between its bytes.
        scheme(r"[[:alnum:]+/_-]{8}(\r?\n[ \t]*)", |_| Some(Vec::new())),
        scheme(r"[[:xdigit:]]{2}(:|,?\s{1,8}(?:0x)?)", |_| Some(Vec::new())),
    ]
});

/// Where any of `spellings` stands in `text`. The ranges may overlap.
pub(super) fn find(text: &[u8], spellings: &AhoCorasick) -> Vec<Range<usize>> {
    find_below(text, spellings, DEEPEST)
}

fn find_below(text: &[u8], spellings: &AhoCorasick, depth: usize) -> Vec<Range<usize>> {
    let mut found: Vec<_> =
        spellings.find_overlapping_iter(text).map(|each| each.range()).collect();
    for plain in SCHEMES.iter().filter(|_| depth > 0).filter_map(|scheme| scheme.undo(text)) {
        let inside = find_below(&plain.text, spellings, depth - 1).into_iter();
        found.extend(
            inside.map(|range| plain.origin(range.start).start..plain.origin(range.end - 1).end),
        );
    }
    found
}

#[derive(Default)]
struct Unescaped {
    text: Vec<u8>,
    /// For each escape, in order: where its meaning is in `text`, and where it stood.
    escapes: Vec<(Range<usize>, Range<usize>)>,
}

impl Scheme {
    /// `None` where the text has no such escape.
    fn undo(&self, text: &[u8]) -> Option<Unescaped> {
        let (mut plain, mut done) = (Unescaped::default(), 0);
        for found in self.escape.captures_iter(text) {
            let escape = found.get(1).unwrap_or_else(|| found.get_match());
            let Some(meaning) = str::from_utf8(escape.as_bytes()).ok().and_then(self.meaning)
            else {
                continue;
            };
            plain.text.extend(text.get(done..escape.start())?);
            plain
                .escapes
                .push((plain.text.len()..plain.text.len() + meaning.len(), escape.range()));
            plain.text.extend(meaning);
            done = escape.end();
        }
        plain.escapes.first()?;
        plain.text.extend(text.get(done..)?);
        Some(plain)
    }
}

impl Unescaped {
    /// What stood for the byte at this place.
    fn origin(&self, place: usize) -> Range<usize> {
        let begun = self.escapes.partition_point(|(meaning, _)| meaning.start <= place);
        let start = match begun.checked_sub(1).and_then(|last| self.escapes.get(last)) {
            Some((meaning, escape)) if meaning.contains(&place) => return escape.clone(),
            Some((meaning, escape)) => escape.end + place - meaning.end,
            None => place,
        };
        start..start + 1
    }
}

/// As JSON, C, Python, Rust and shells write them.
fn backslash(escape: &str) -> Option<Vec<u8>> {
    let (letter, digits) = escape.get(1..)?.split_at_checked(1)?;
    match (letter, digits) {
        ("n", _) => Some(b"\n".into()),
        ("r", _) => Some(b"\r".into()),
        ("t", _) => Some(b"\t".into()),
        ("b", _) => Some(b"\x08".into()),
        ("f", _) => Some(b"\x0c".into()),
        (_, "") => Some(letter.into()),
        ("x", _) => byte(digits, 16),
        ("u", _) if digits.contains('\\') => {
            serde_json::from_str::<String>(&format!("\"{escape}\"")).ok().map(Into::into)
        }
        ("u" | "U", _) => character(digits.trim_matches(['{', '}']), 16),
        _ => byte(escape.get(1..)?, 8),
    }
}

fn entity(escape: &str) -> Option<Vec<u8>> {
    match escape.trim_matches(['&', ';']) {
        "amp" => Some("&".into()),
        "lt" => Some("<".into()),
        "gt" => Some(">".into()),
        "quot" => Some("\"".into()),
        "apos" => Some("'".into()),
        number => match number.get(1..)?.strip_prefix(['x', 'X']) {
            Some(digits) => character(digits, 16),
            None => character(number.get(1..)?, 10),
        },
    }
}

fn byte(digits: &str, radix: u32) -> Option<Vec<u8>> {
    Some(vec![u8::from_str_radix(digits, radix).ok()?])
}

fn character(digits: &str, radix: u32) -> Option<Vec<u8>> {
    Some(char::from_u32(u32::from_str_radix(digits, radix).ok()?)?.to_string().into())
}
