//! The `Link` header, as RFC 8288 has it.

use std::sync::LazyLock;

use regex::Regex;

/// A link's target, or one of its parameters with a value that may be quoted.
#[expect(clippy::unwrap_used, reason = "the pattern is a constant, and is tested")]
static PART: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(
        r#"<(?<target>[^>]*)>|;\s*(?<name>[^\s=;,]+)\s*=\s*(?<value>"(?:[^"\\]|\\.)*"|[^;,]*)"#,
    )
    .unwrap()
});

pub fn next(header: &str) -> Option<String> {
    let mut links: Vec<(&str, Vec<(String, &str)>)> = Vec::new();
    for part in PART.captures_iter(header) {
        let text = |name| part.name(name).map_or("", |found| found.as_str());
        match (part.name("target"), links.last_mut()) {
            (Some(target), _) => links.push((target.as_str(), Vec::new())),
            (None, Some((_, parameters))) => {
                parameters.push((text("name").to_lowercase(), text("value").trim_matches('"')))
            }
            (None, None) => {}
        }
    }
    let is_next = |parameters: &[(String, &str)]| {
        let first = |wanted: &str| {
            parameters.iter().find(|(name, _)| name == wanted).map_or("", |(_, value)| value)
        };
        // With an anchor, the link is about some other resource.
        first("anchor").is_empty()
            && first("rel").split_whitespace().any(|each| each.eq_ignore_ascii_case("next"))
    };
    links
        .into_iter()
        .find(|(_, parameters)| is_next(parameters))
        .map(|(target, _)| target.to_owned())
}

#[test]
fn the_next_page_is_found_in_every_legal_spelling() {
    for (header, expected) in [
        (r#"</a>; title="<b>; rel=next", </c,d>; REL = "last Next""#, Some("/c,d")),
        (r#", </p2>; foo; title="café"; rel=next"#, Some("/p2")),
        (r#"</no>; rel=next; anchor="/other""#, None),
        ("</no>; rel=prev; rel=next", None),
    ] {
        assert_eq!(next(header).as_deref(), expected, "{header}");
    }
}
