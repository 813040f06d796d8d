//! Both dialects of condition, and `{tokens}`, as expressions.

use troth_plan::{
    Expr, ExprKind, Finding, Named, Rule, Span, Value,
    expr::{Function, Operator},
    limits::DATA_DEPTH,
};

use super::{
    activity::Lowering,
    names::{self, Suspicion},
    present, when,
};
use crate::yaml::Node;

impl Lowering<'_> {
    /// A dotted path. One whose head is no variable becomes a value that nothing is known about.
    pub(super) fn path(&self, path: &str, span: Span) -> Expr {
        let mut segments = path.split('.');
        let head = segments.next().unwrap_or_default();
        if segments.clone().count() > DATA_DEPTH {
            self.reader.report(Finding::invalid(
                span,
                format!("this path is past the limit of {DATA_DEPTH} levels"),
            ));
            return Expr::new(ExprKind::Invalid, span);
        }
        if !self.namespace.admits(head) {
            self.namespace.suspect(Named::new(head, span), self.activity, Suspicion::Tested);
            return Expr::new(ExprKind::Invalid, span);
        }
        segments.fold(Expr::new(ExprKind::Name(head.to_owned()), span), |outer, segment| {
            match segment.parse::<u32>() {
                Ok(index) => {
                    outer.wrap(|outer| ExprKind::Index(outer, Expr::literal(index, span).into()))
                }
                Err(_) if segment == "length" => outer.apply(Function::Size),
                Err(_) => outer.wrap(|outer| ExprKind::Field(outer, segment.to_owned())),
            }
        })
    }

    pub(super) fn when(&self, node: &Node) -> Expr {
        let text = self.reader.text(node).unwrap_or_default();
        let warn = |message: &str| {
            self.reader.report(Finding::new(Rule::InvalidExpression, node.span, message).warning())
        };
        // Names are looked up only once the whole is known to parse, since otherwise it reads none.
        let parse = |path: &dyn Fn(&str, Span) -> Expr| {
            when::Parser { text: &text, locate: &self.reader.locator(node, &text), path }.parse()
        };
        match parse(&|_, span| Expr::new(ExprKind::Invalid, span))
            .and_then(|_| parse(&|path, span| self.path(path, span)))
        {
            Some(parsed) if parsed.is_mixed => {
                warn("`&&` and `||` are mixed with no parentheses");
                parsed.expr
            }
            Some(parsed) => parsed.expr,
            None => {
                warn("this does not parse as a condition, so it is always false");
                Expr::new(ExprKind::Invalid, node.span)
            }
        }
    }

    pub(super) fn condition(&self, node: &Node) -> Expr {
        self.structured(node).unwrap_or_else(|| Expr::new(ExprKind::Invalid, node.span))
    }

    fn structured(&self, node: &Node) -> Option<Expr> {
        let reader = self.reader;
        let fields = reader.fields(
            node,
            "a condition",
            &["type", "variable", "operator", "value", "conditions", "condition"],
        );
        let joined = |operator| {
            let parts = reader
                .list(reader.require(&fields, "conditions"))
                .iter()
                .map(|part| self.condition(part));
            balanced(operator, parts.collect())
        };
        match reader.word(reader.require(&fields, "type"), &["simple", "and", "or", "not"])? {
            "and" => joined(Operator::And),
            "or" => joined(Operator::Or),
            "not" => {
                Some(self.condition(reader.require(&fields, "condition")?).wrap(ExprKind::Not))
            }
            _ => {
                let variable = reader.named(reader.require(&fields, "variable"))?;
                let path = self.path(&variable.name, variable.span);
                let value = fields
                    .get("value")
                    .map_or(Expr::literal(Value::Null, variable.span), |value| {
                        Expr::literal(value.to_value(), value.span)
                    });
                Some(
                    match reader.word(
                        reader.require(&fields, "operator"),
                        &["==", "!=", ">", "<", ">=", "<=", "exists", "notExists"],
                    )? {
                        "exists" => exists(path),
                        "notExists" => exists(path).wrap(ExprKind::Not),
                        symbol => compare(symbol.parse().ok()?, path, value),
                    },
                )
            }
        }
    }

    /// Both gates of a node, which must both hold.
    pub(super) fn gate(&self, node: &Node, condition: Option<Expr>) -> Option<Expr> {
        let when = present(node, "when").map(|when| self.when(when));
        when.into_iter().chain(condition).reduce(|a, b| Expr::binary(Operator::And, a, b))
    }

    /// Prose, as the variables that it mentions.
    pub(super) fn prose(&self, node: &Node) -> Expr {
        let text = node.as_str().unwrap_or_default();
        let mut tokens = names::tokens(text).peekable();
        let locate = tokens.peek().map(|_| self.reader.locator(node, text));
        let mentions = tokens.filter_map(|(head, range)| {
            let span = locate.as_ref()?(range);
            self.namespace.suspect(Named::new(head, span), self.activity, Suspicion::Resembling);
            self.namespace.admits(head).then(|| Expr::new(ExprKind::Name(head.to_owned()), span))
        });
        Expr::new(ExprKind::Text(mentions.collect()), node.span)
    }

    /// A value to assign. What an agent makes of a template may have any type.
    pub(super) fn value(&self, node: &Node) -> Expr {
        match node.as_str().filter(|text| names::tokens(text).next().is_some()) {
            Some(_) => self.prose(node).apply(Function::Json),
            None => Expr::literal(node.to_value(), node.span),
        }
    }
}

fn exists(path: Expr) -> Expr {
    match path.kind {
        ExprKind::Call(Function::Size, mut operands) => {
            operands.pop().map_or(Expr::new(ExprKind::Invalid, path.span), exists)
        }
        ExprKind::Invalid => path,
        _ => path.wrap(ExprKind::Has),
    }
}

/// Ordering converts numeric text, so `"3"` orders as 3.
pub(super) fn compare(operator: Operator, path: Expr, mut value: Expr) -> Expr {
    if let ExprKind::Literal(Value::String(text)) = &value.kind
        && let Some(number) = text.trim().parse::<f64>().ok().filter(|_| operator.is_ordering())
    {
        value = Expr::literal(number, value.span);
    }
    Expr::binary(operator, path, value)
}

/// Keeps the tree shallow, however long the list is.
fn balanced(operator: Operator, mut parts: Vec<Expr>) -> Option<Expr> {
    if parts.len() < 2 {
        return parts.pop();
    }
    let later = parts.split_off(parts.len() / 2);
    Some(Expr::binary(operator, balanced(operator, parts)?, balanced(operator, later)?))
}
