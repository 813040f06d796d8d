//! Expressions, and data with `${{ }}` in it.

use std::ops::Range;

use troth_plan::{
    ExitCodes, Expr, ExprKind, Finding, Named, Rule, Span, Value,
    expr::{self, Entry, Function, SyntaxError},
    value,
};

use super::{Fields, Reader};
use crate::yaml::{Kind, Node, Style};

type Parse = fn(&str, &dyn Fn(Range<usize>) -> Span) -> Result<Expr, SyntaxError>;

impl Reader {
    /// A bare expression.
    pub fn expression(&self, node: &Node) -> Expr {
        self.without_secrets(self.parse_with(node, expr::parse))
    }

    /// Data of any shape. Its strings may interpolate.
    pub fn data(&self, node: &Node) -> Expr {
        if let Err(problem) = value::check_limits(&node.to_value()) {
            self.report(Finding::invalid(node.span, format!("this value {problem}")));
            return Expr::new(ExprKind::Invalid, node.span);
        }
        self.nested_data(node)
    }

    fn nested_data(&self, node: &Node) -> Expr {
        let kind = match &node.kind {
            Kind::Scalar(Value::String(_)) => {
                return self.without_secrets(self.parse_with(node, expr::parse_template));
            }
            Kind::Scalar(scalar) => ExprKind::Literal(scalar.clone()),
            Kind::List(items) => {
                ExprKind::List(items.iter().map(|item| self.nested_data(item)).collect())
            }
            Kind::Map(entries) => ExprKind::Map(
                entries.iter().map(|(key, node)| entry(key, self.nested_data(node))).collect(),
            ),
            Kind::Invalid => ExprKind::Invalid,
        };
        Expr::new(kind, node.span)
    }

    /// Data that becomes one piece of text.
    pub fn template(&self, node: &Node) -> Expr {
        as_text(self.without_secrets(self.parse_with(node, expr::parse_template)))
    }

    /// The whole file as one template.
    pub fn file_template(&self) -> Expr {
        let text = self.file.text.replace("\r\n", "\n");
        let span = Span::new(self.file.id, 0..self.file.text.len());
        self.template(&Node { kind: Kind::Scalar(text.into()), span, style: Style::Block })
    }

    /// A template whose values are percent-encoded, or one secret.
    pub fn url(&self, node: &Node) -> Expr {
        let written = self.parse_with(node, expr::parse_template);
        if matches!(written.kind, ExprKind::Secret(_)) {
            return written;
        }
        let mut url = as_text(self.without_secrets(written));
        if let ExprKind::Text(parts) = &mut url.kind {
            for part in parts.iter_mut().filter(|part| !matches!(part.kind, ExprKind::Literal(_))) {
                *part = part.clone().apply(Function::UrlEncode);
            }
        }
        url
    }

    /// A map from names to data, such as `set` or `with`.
    pub fn assignments(&self, node: Option<&Node>) -> Vec<Entry> {
        for (_, value) in node
            .into_iter()
            .flat_map(Node::entries)
            .filter(|(_, value)| value.style == Style::Plain)
        {
            if let Some(text) = value.as_str().filter(|text| is_local_path(text)) {
                let finding = Finding::new(
                    Rule::InvalidExpression,
                    value.span,
                    format!("`{text}` is taken as text, and is not evaluated"),
                );
                self.report(finding.warning().help(format!(
                    "write `\"${{{{ {text} }}}}\"`, or put it in quotes if the text is meant"
                )));
            }
        }
        self.entries(node).iter().map(|(key, node)| entry(key, self.data(node))).collect()
    }

    /// `env` or `headers`: the only places where a secret may stand.
    pub fn environment(&self, node: &Node) -> Expr {
        let read = |(key, node): &(Named, Node)| {
            if key.name.is_empty() || key.name.contains(['=', '\0', ' ', '\n']) {
                self.report(Finding::invalid(
                    key.span,
                    format!("`{}` cannot be used as a name here", key.name),
                ));
            }
            let text = as_text(self.parse_with(node, expr::parse_template));
            for part in text.children().filter(|part| !matches!(part.kind, ExprKind::Secret(_))) {
                self.without_secrets(part.clone());
            }
            entry(key, text)
        };
        Expr::new(ExprKind::Map(self.entries(node).iter().map(read).collect()), node.span)
    }

    pub fn argv(&self, node: &Node) -> Expr {
        if node.items().is_empty() && !matches!(node.kind, Kind::Invalid) {
            let help = "no shell is involved: write `[program, argument, …]`, or `[sh, -c, \"…\"]`";
            self.report(
                Finding::invalid(node.span, "a command is a list of a program and its arguments")
                    .help(help.to_owned()),
            );
        }
        Expr::new(
            ExprKind::List(node.items().iter().map(|item| self.template(item)).collect()),
            node.span,
        )
    }

    /// Those of the keys that describe a request, each read as its meaning demands.
    pub fn request(&self, fields: &Fields<'_>, keys: &[&str]) -> Vec<Entry> {
        let read = |name: &&str| {
            let (key, _) = fields.entry(name)?;
            let node = fields.get(name)?;
            let value = match *name {
                "env" | "headers" => self.environment(node),
                "url" => self.url(node),
                "body" => self.data(node),
                // A collection is written as JSON, so that no value can break out of its quotes.
                "stdin" if node.scalar().is_none() => as_text(self.data(node)),
                _ => self.template(node),
            };
            Some(Entry { name: (*name).to_owned(), span: key.span, value })
        };
        keys.iter().filter_map(read).collect()
    }

    /// A command's argument vector, and the keys that go with it.
    pub fn command(&self, argv: &Node, fields: &Fields<'_>) -> (Vec<Entry>, ExitCodes) {
        let mut request = vec![entry(&Named::new("argv", argv.span), self.argv(argv))];
        request.extend(self.request(fields, &["cwd", "env", "stdin"]));
        let code = |node: &Node| {
            let code =
                node.scalar().and_then(Value::as_i64).filter(|code| (0..=255).contains(code));
            code.or_else(|| self.wrong(node, "`any`, or exit codes from 0 to 255"))
        };
        let ok = match fields.get("ok") {
            None => ExitCodes::default(),
            Some(node) if node.as_str() == Some("any") => ExitCodes::Any,
            Some(node) if !node.items().is_empty() => {
                ExitCodes::Only(node.items().iter().filter_map(code).collect())
            }
            Some(node) => ExitCodes::Only(code(node).into_iter().collect()),
        };
        (request, ok)
    }

    fn parse_with(&self, node: &Node, parse: Parse) -> Expr {
        let invalid = Expr::new(ExprKind::Invalid, node.span);
        let Some(text) = self.text(node).filter(|_| !self.loses_text_to_comment(node)) else {
            return invalid;
        };
        let locate = self.locator(node, &text);
        parse(&text, &locate).unwrap_or_else(|error| {
            let span = if error.range.is_empty() { node.span } else { locate(error.range) };
            self.report(Finding::new(Rule::InvalidExpression, span, error.message));
            invalid
        })
    }

    /// Maps bytes of a scalar's text to the source, across quotes, escapes and folded lines.
    pub(crate) fn locator(&self, node: &Node, text: &str) -> impl Fn(Range<usize>) -> Span + use<> {
        let whole = node.span;
        let written = self.file.text.get(whole.range()).unwrap_or_default();
        let verbatim = written.find(text);
        let mut offsets = Vec::new();
        if verbatim.is_none() && node.style != Style::Alias {
            let mut at = 0;
            for character in text.chars() {
                let mut ahead =
                    written[at..].char_indices().filter(|(_, each)| !each.is_whitespace()).take(3);
                let found = (!character.is_whitespace())
                    .then(|| ahead.find(|(_, each)| *each == character))
                    .flatten();
                let start = at + found.map_or(0, |(offset, _)| offset);
                at = start + found.map_or(0, |_| character.len_utf8());
                offsets
                    .extend(std::iter::repeat_n((start as u32, at as u32), character.len_utf8()));
            }
        }
        move |range| {
            let within = match verbatim {
                Some(shift) => Some(((shift + range.start) as u32, (shift + range.end) as u32)),
                None => offsets
                    .get(range.start)
                    .zip(offsets.get(range.end.saturating_sub(1)))
                    .map(|(a, b)| (a.0, b.1.max(a.0))),
            };
            within.map_or(whole, |(start, end)| Span {
                start: whole.start + start,
                end: whole.start + end,
                ..whole
            })
        }
    }

    /// Reports `Fix #12` and `Fix #${{ n }}`, of which YAML keeps only `Fix`.
    fn loses_text_to_comment(&self, node: &Node) -> bool {
        let after = self.file.text.get(node.span.end as usize..).unwrap_or_default();
        let comment = after.trim_start_matches([' ', '\t']);
        let is_lost = node.style == Style::Plain
            && comment
                .strip_prefix('#')
                .is_some_and(|rest| rest.starts_with(|c: char| c == '$' || c.is_ascii_digit()));
        if is_lost {
            let start = self.file.text.len() - comment.len();
            let span =
                Span::new(self.file.id, start..start + comment.lines().next().map_or(0, str::len));
            let finding = Finding::invalid(span, "YAML reads this as a comment, and drops it");
            self.report(finding.help("put quotes around the whole value".to_owned()));
        }
        is_lost
    }

    fn without_secrets(&self, expr: Expr) -> Expr {
        let mut secret = None;
        expr.walk(&mut |part| match &part.kind {
            ExprKind::Secret(_) => secret = Some(part.span),
            ExprKind::Name(name) if name == "secrets" => secret = Some(part.span),
            _ => {}
        });
        let Some(span) = secret else { return expr };
        let message = "a secret is valid only in `env` and `headers`, alone in its `${{ }}`, or as a whole `url`";
        self.report(Finding::new(Rule::InvalidExpression, span, message));
        Expr::new(ExprKind::Invalid, expr.span)
    }
}

/// Such as `result.stdout`.
fn is_local_path(text: &str) -> bool {
    let field = text
        .strip_prefix("result.")
        .or(text.strip_prefix("error."))
        .and_then(|rest| rest.split(['.', '[']).next());
    field.is_some_and(|field| {
        [
            "stdout",
            "stderr",
            "exit_code",
            "lines",
            "json",
            "option",
            "note",
            "status",
            "message",
            "reply",
        ]
        .contains(&field)
    })
}

fn entry(key: &Named, value: Expr) -> Entry {
    Entry { name: key.name.clone(), span: key.span, value }
}

fn as_text(expr: Expr) -> Expr {
    match expr.kind {
        ExprKind::Text(_) | ExprKind::Literal(Value::String(_)) => expr,
        _ => expr.wrap(|only| ExprKind::Text(vec![*only])),
    }
}
