//! The expression tree. The checker and the machine both read this one, and nothing else.

mod eval;
mod functions;
mod lexer;
mod parser;
#[cfg(test)]
mod tests;

use std::fmt;

use strum::{Display, EnumString, VariantNames};

pub use self::{
    eval::{EvalError, Scope},
    functions::compile_pattern,
    parser::{SyntaxError, parse, parse_template},
};
use crate::{Span, Value};

/// Names that the engine supplies, so that no variable may take them.
pub const RESERVED: [&str; 8] =
    ["run", "result", "error", "secrets", "true", "false", "null", "in"];

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub span: Span,
}

#[derive(Clone, Debug)]
pub enum ExprKind {
    Literal(Value),
    List(Vec<Expr>),
    Map(Vec<Entry>),
    /// An interpolated string.
    Text(Vec<Expr>),
    Name(String),
    /// Evaluates to a reference. The secret's value is filled in when the effect starts.
    Secret(String),
    Field(Box<Expr>, String),
    Index(Box<Expr>, Box<Expr>),
    Has(Box<Expr>),
    Not(Box<Expr>),
    Negate(Box<Expr>),
    Binary(Operator, Box<Expr>, Box<Expr>),
    If(Box<Expr>, Box<Expr>, Box<Expr>),
    /// A method's receiver is its first argument.
    Call(Function, Vec<Expr>),
    /// Did not load, and has been reported.
    Invalid,
}

/// A key, where it was written, and its value.
#[derive(Clone, Debug)]
pub struct Entry {
    pub name: String,
    pub span: Span,
    pub value: Expr,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
pub enum Operator {
    #[strum(to_string = "||")]
    Or,
    #[strum(to_string = "&&")]
    And,
    #[strum(to_string = "==")]
    Equal,
    #[strum(to_string = "!=")]
    NotEqual,
    #[strum(to_string = "<")]
    Less,
    #[strum(to_string = "<=")]
    AtMost,
    #[strum(to_string = ">")]
    Greater,
    #[strum(to_string = ">=")]
    AtLeast,
    #[strum(to_string = "in")]
    In,
    #[strum(to_string = "+")]
    Add,
    #[strum(to_string = "-")]
    Subtract,
    #[strum(to_string = "*")]
    Multiply,
    #[strum(to_string = "/")]
    Divide,
    #[strum(to_string = "%")]
    Remainder,
}

impl Operator {
    pub fn is_ordering(self) -> bool {
        matches!(self, Self::Less | Self::AtMost | Self::Greater | Self::AtLeast)
    }

    pub fn is_equality(self) -> bool {
        matches!(self, Self::Equal | Self::NotEqual)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString, VariantNames)]
#[strum(serialize_all = "camelCase")]
pub enum Function {
    Size,
    String,
    Int,
    Json,
    Contains,
    StartsWith,
    EndsWith,
    Matches,
    Trim,
    Split,
    Join,
    /// One field of each element.
    Pluck,
    /// Times and durations are whole seconds.
    Timestamp,
    Duration,
    Datetime,
    /// Text as a part of a name.
    Slug,
    /// Wraps each value that is placed in a URL.
    UrlEncode,
    /// A lone path in a workflow-server gate, which may have any type.
    Truthy,
}

impl Expr {
    pub fn new(kind: ExprKind, span: Span) -> Self {
        Self { kind, span }
    }

    pub fn literal(value: impl Into<Value>, span: Span) -> Self {
        Self::new(ExprKind::Literal(value.into()), span)
    }

    pub fn binary(operator: Operator, left: Self, right: Self) -> Self {
        let span = left.span.to(right.span);
        Self::new(ExprKind::Binary(operator, left.into(), right.into()), span)
    }

    /// This expression as the one operand of `kind`, in the same place.
    pub fn wrap(self, kind: impl FnOnce(Box<Self>) -> ExprKind) -> Self {
        let span = self.span;
        Self::new(kind(self.into()), span)
    }

    pub fn apply(self, function: Function) -> Self {
        self.wrap(|operand| ExprKind::Call(function, vec![*operand]))
    }

    pub fn children(&self) -> impl Iterator<Item = &Self> {
        let (operands, items, entries): ([Option<&Self>; 3], &[Self], &[Entry]) = match &self.kind {
            ExprKind::Literal(_) | ExprKind::Name(_) | ExprKind::Secret(_) | ExprKind::Invalid => {
                ([None; 3], &[], &[])
            }
            ExprKind::List(items) | ExprKind::Text(items) | ExprKind::Call(_, items) => {
                ([None; 3], items, &[])
            }
            ExprKind::Map(entries) => ([None; 3], &[], entries),
            ExprKind::Field(a, _) | ExprKind::Has(a) | ExprKind::Not(a) | ExprKind::Negate(a) => {
                ([Some(a), None, None], &[], &[])
            }
            ExprKind::Index(a, b) | ExprKind::Binary(_, a, b) => {
                ([Some(a), Some(b), None], &[], &[])
            }
            ExprKind::If(a, b, c) => ([Some(a), Some(b), Some(c)], &[], &[]),
        };
        operands.into_iter().flatten().chain(items).chain(entries.iter().map(|entry| &entry.value))
    }

    /// Visits this expression and everything in it, parents first.
    pub fn walk<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        visit(self);
        self.children().for_each(|child| child.walk(visit));
    }

    /// Every name in the expression, local ones included.
    pub fn names(&self) -> Vec<(&str, Span)> {
        let mut names = Vec::new();
        self.walk(&mut |expr| {
            if let ExprKind::Name(name) = &expr.kind {
                names.push((name.as_str(), expr.span));
            }
        });
        names
    }

    /// The name that a path such as `a.b[0]` starts from.
    pub fn root(&self) -> Option<&str> {
        match &self.kind {
            ExprKind::Name(name) => Some(name),
            ExprKind::Field(inner, _) | ExprKind::Index(inner, _) => inner.root(),
            _ => None,
        }
    }

    /// The value of an expression that needs no variable.
    pub fn constant(&self) -> Option<Value> {
        self.eval(&crate::Map::new())
            .ok()
            .filter(|_| self.names().is_empty())
            .map(|value| value.into_owned())
    }
}

/// A canonical form: two expressions mean the same when they print the same.
impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined = || self.children().map(Self::to_string).collect::<Vec<_>>().join(", ");
        match &self.kind {
            ExprKind::Literal(value) => write!(f, "{value}"),
            ExprKind::List(_) => write!(f, "[{}]", joined()),
            ExprKind::Map(entries) => {
                let entries =
                    entries.iter().map(|entry| format!("{:?}: {}", entry.name, entry.value));
                write!(f, "{{{}}}", entries.collect::<Vec<_>>().join(", "))
            }
            ExprKind::Text(_) => write!(f, "text({})", joined()),
            ExprKind::Name(name) => f.write_str(name),
            ExprKind::Secret(name) => write!(f, "secrets.{name}"),
            ExprKind::Field(inner, name) => write!(f, "{inner}.{name}"),
            ExprKind::Index(inner, index) => write!(f, "{inner}[{index}]"),
            ExprKind::Has(inner) => write!(f, "has({inner})"),
            ExprKind::Not(inner) => write!(f, "!{inner}"),
            ExprKind::Negate(inner) => write!(f, "-{inner}"),
            ExprKind::Binary(operator, left, right) => write!(f, "({left} {operator} {right})"),
            ExprKind::If(test, then, otherwise) => write!(f, "({test} ? {then} : {otherwise})"),
            ExprKind::Call(function, _) => write!(f, "{function}({})", joined()),
            ExprKind::Invalid => write!(f, "<invalid at {}>", self.span.start),
        }
    }
}

/// Whether `text` can name a variable in an expression.
pub fn is_identifier(text: &str) -> bool {
    text.starts_with(lexer::starts_name) && text.chars().all(lexer::continues_name)
}
