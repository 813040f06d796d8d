//! A message to a client, and which of it the workflow's author wrote.

use troth_plan::{Expr, ExprKind, value};

/// Stands for an interpolated value.
const VALUE: char = '\0';

pub struct Prompt {
    pub text: String,
    /// The author's template, with a mark for each value.
    authored: String,
}

impl Prompt {
    pub fn new(text: String, template: Option<&Expr>) -> Self {
        let part = |part: &Expr| match &part.kind {
            ExprKind::Literal(written) => value::text(written).into_owned(),
            _ => VALUE.into(),
        };
        let authored = template.map(|template| match &template.kind {
            ExprKind::Text(parts) => parts.iter().map(part).collect(),
            _ => part(template),
        });
        Self { text, authored: authored.unwrap_or_default() }
    }

    /// Whether the author wrote the whole of its first word.
    pub(crate) fn is_first_word_authored(&self) -> bool {
        self.text.split(char::is_whitespace).next()
            == self.authored.split(char::is_whitespace).next()
    }

    /// The `@file` mentions that the author wrote whole, and whether it has any other.
    pub(crate) fn mentions(&self) -> (Vec<&str>, bool) {
        let all = mentions(&self.text);
        let mut own = mentions(&self.authored);
        own.retain(|mention| all.contains(mention));
        let has_others = all.iter().any(|mention| !own.contains(mention));
        (own, has_others)
    }
}

/// Anything that a client could take for one.
fn mentions(text: &str) -> Vec<&str> {
    let mention = |(at, _)| {
        let (before, rest) = text.split_at(at);
        let quoted = rest.strip_prefix("@\"").and_then(|inside| Some(inside.find('"')? + 3));
        let end = quoted.or_else(|| {
            rest.char_indices()
                .skip(1)
                .find(|(_, c)| c.is_whitespace() || *c == '@')
                .map(|(end, _)| end)
        });
        (!before.ends_with(|last: char| last.is_ascii_alphanumeric()))
            .then(|| rest.split_at(end.unwrap_or(rest.len())).0)
    };
    text.match_indices('@').filter_map(mention).collect()
}
