//! The grammar of `when` strings, in which a bare word on the right is text.

use std::ops::Range;

use troth_plan::{
    Expr, ExprKind, Span, Value,
    expr::{Function, Operator},
    limits::DATA_DEPTH,
};

pub(super) struct Parser<'a> {
    pub text: &'a str,
    pub locate: &'a dyn Fn(Range<usize>) -> Span,
    /// Turns a dotted path into an expression.
    pub path: &'a dyn Fn(&str, Span) -> Expr,
}

pub(super) struct Parsed {
    pub expr: Expr,
    /// `&&` and `||` meet outside parentheses.
    pub is_mixed: bool,
}

struct Cursor<'a> {
    parser: &'a Parser<'a>,
    at: usize,
    terms: usize,
    is_mixed: bool,
}

impl Parser<'_> {
    pub(super) fn parse(&self) -> Option<Parsed> {
        let mut cursor = Cursor { parser: self, at: 0, terms: 0, is_mixed: false };
        let expr = cursor.alternatives()?;
        cursor.rest().is_empty().then_some(Parsed { expr, is_mixed: cursor.is_mixed })
    }
}

impl<'a> Cursor<'a> {
    fn alternatives(&mut self) -> Option<Expr> {
        let (mut any, mut has_and) = self.conjunction()?;
        while self.eat("||") {
            let (next, next_has_and) = self.conjunction()?;
            has_and |= next_has_and;
            self.is_mixed |= has_and;
            any = Expr::binary(Operator::Or, any, next);
        }
        Some(any)
    }

    fn conjunction(&mut self) -> Option<(Expr, bool)> {
        let (mut all, mut has_and) = (self.term()?, false);
        while self.eat("&&") {
            (all, has_and) = (Expr::binary(Operator::And, all, self.term()?), true);
        }
        Some((all, has_and))
    }

    fn term(&mut self) -> Option<Expr> {
        self.terms += 1;
        if self.terms > 4 * DATA_DEPTH {
            return None;
        }
        if self.eat("!") {
            return Some(self.term()?.wrap(ExprKind::Not));
        }
        if self.eat("(") {
            return self.alternatives().filter(|_| self.eat(")"));
        }
        let (word, span) = self
            .take(|c| c.is_ascii_alphanumeric() || c == '_' || c == '.')
            .filter(|(word, _)| is_path(word))?;
        if let Ok(constant) = word.parse::<bool>() {
            return Some(Expr::literal(constant, span));
        }
        let path = (self.parser.path)(word, span);
        match ["==", "!=", ">=", "<=", ">", "<"].into_iter().find(|symbol| self.eat(symbol)) {
            Some(symbol) => {
                Some(super::condition::compare(symbol.parse().ok()?, path, self.atom()?))
            }
            None => Some(path.apply(Function::Truthy)),
        }
    }

    fn atom(&mut self) -> Option<Expr> {
        let Some(quote) = self.rest().chars().next().filter(|first| "'\"".contains(*first)) else {
            let (word, span) = self.take(|c| c.is_ascii_alphanumeric() || "_.-".contains(c))?;
            let value = match word {
                "true" | "false" | "null" => serde_json::from_str(word).ok()?,
                _ if is_path(word) && !word.contains('-') => Value::from(word),
                _ => word.parse::<i64>().ok()?.into(),
            };
            return Some(Expr::literal(value, span));
        };
        let start = self.at;
        let mut characters = self.rest().char_indices().skip(1);
        let mut value = String::new();
        loop {
            match characters.next()? {
                (_, '\\') => value.push(characters.next()?.1),
                (offset, closing) if closing == quote => break self.at += offset + 1,
                (_, other) => value.push(other),
            }
        }
        Some(Expr::literal(value, (self.parser.locate)(start..self.at)))
    }

    /// What is left, from its first character that is not a space.
    fn rest(&mut self) -> &'a str {
        let rest = self.parser.text[self.at..].trim_start();
        self.at = self.parser.text.len() - rest.len();
        rest
    }

    fn eat(&mut self, symbol: &str) -> bool {
        let is_next = self.rest().starts_with(symbol);
        self.at += if is_next { symbol.len() } else { 0 };
        is_next
    }

    fn take(&mut self, belongs: fn(char) -> bool) -> Option<(&'a str, Span)> {
        let rest = self.rest();
        let word = rest.split(|c| !belongs(c)).next().filter(|word| !word.is_empty())?;
        self.at += word.len();
        Some((word, (self.parser.locate)(self.at - word.len()..self.at)))
    }
}

fn is_path(word: &str) -> bool {
    word.starts_with(|first: char| first.is_ascii_alphabetic() || first == '_')
}
