//! Evaluation. Values are borrowed where they can be, so a large variable costs nothing to pass.

use std::{borrow::Cow, cmp::Ordering};

use serde_json::json;

use super::{Expr, ExprKind, Function, Operator, functions};
use crate::{
    Map, Span, Value,
    limits::{MAX_INTEGER, MIB, VALUE_BYTES},
    value,
};

/// Where names get their values.
pub trait Scope {
    fn lookup(&self, name: &str) -> Option<&Value>;

    /// Why a field is absent, where there is more to say than that it is.
    fn explain_absent(&self, _name: &str, _field: &str) -> Option<String> {
        None
    }
}

impl Scope for Map {
    fn lookup(&self, name: &str) -> Option<&Value> {
        self.get(name)
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{message}")]
pub struct EvalError {
    pub span: Span,
    pub message: String,
    is_absence: bool,
}

impl EvalError {
    /// Whether all that went wrong is that a field or an element is not there.
    pub fn is_absence(&self) -> bool {
        self.is_absence
    }
}

type Evaluated<'a> = Result<Cow<'a, Value>, EvalError>;

impl Expr {
    pub fn eval<'a>(&'a self, scope: &'a dyn Scope) -> Evaluated<'a> {
        let value = self.reach(scope)?;
        if self.is_from_outside() {
            value::check_digits(&value)
                .map_err(|problem| self.error(format!("`{self}` {problem}")))?;
        }
        Ok(value)
    }

    /// Whether it is JSON that no limit has been applied to yet, or a part of that.
    fn is_from_outside(&self) -> bool {
        match &self.kind {
            ExprKind::Field(inner, _) | ExprKind::Index(inner, _) => inner.is_from_outside(),
            ExprKind::Name(name) => name == "result",
            ExprKind::Call(function, _) => *function == Function::Json,
            _ => false,
        }
    }

    /// Evaluates a value of which only a part, or only the shape, is wanted.
    fn reach<'a>(&'a self, scope: &'a dyn Scope) -> Evaluated<'a> {
        let owned = |expr: &'a Self| expr.eval(scope).map(Cow::into_owned);
        Ok(Cow::Owned(match &self.kind {
            ExprKind::Literal(value) => return Ok(Cow::Borrowed(value)),
            ExprKind::Name(name) => {
                let value = scope.lookup(name).map(Cow::Borrowed);
                return value.ok_or_else(|| self.absent(format!("`{name}` has no value")));
            }
            ExprKind::Field(inner, name) => {
                return self.select(inner, &name.as_str().into(), scope);
            }
            ExprKind::Index(inner, key) => return self.select(inner, &*key.eval(scope)?, scope),
            ExprKind::If(test, then, otherwise) => {
                return if test.holds(scope)? { then } else { otherwise }.eval(scope);
            }
            ExprKind::List(items) => items.iter().map(owned).collect::<Result<_, _>>()?,
            ExprKind::Map(entries) => entries
                .iter()
                .map(|entry| Ok((entry.name.clone(), owned(&entry.value)?)))
                .collect::<Result<_, _>>()?,
            ExprKind::Text(parts) => self.interpolate(parts, scope)?,
            ExprKind::Secret(name) => json!({ "secret": name }),
            ExprKind::Has(path) => match path.reach(scope) {
                Ok(value) => (!value.is_null()).into(),
                Err(error) if error.is_absence => false.into(),
                Err(error) => return Err(error),
            },
            ExprKind::Not(inner) => (!inner.holds(scope)?).into(),
            ExprKind::Negate(inner) => Operator::Subtract
                .apply(&0.into(), &*inner.eval(scope)?)
                .map_err(|e| self.error(e))?,
            ExprKind::Binary(Operator::And, a, b) => (a.holds(scope)? && b.holds(scope)?).into(),
            ExprKind::Binary(Operator::Or, a, b) => (a.holds(scope)? || b.holds(scope)?).into(),
            ExprKind::Binary(operator, a, b) => {
                operator.apply(&*a.eval(scope)?, &*b.eval(scope)?).map_err(|e| self.error(e))?
            }
            ExprKind::Call(function, arguments) => {
                let eval = if *function == Function::Size { Self::reach } else { Self::eval };
                let values = arguments.iter().map(|each| eval(each, scope));
                let values = values.collect::<Result<Vec<_>, _>>()?;
                let values: Vec<&Value> = values.iter().map(|value| &**value).collect();
                functions::call(*function, &values).map_err(|e| self.error(e))?
            }
            ExprKind::Invalid => return Err(self.error("this expression did not load".into())),
        }))
    }

    /// Evaluates a condition.
    pub fn holds(&self, scope: &dyn Scope) -> Result<bool, EvalError> {
        let value = self.eval(scope)?;
        value.as_bool().ok_or_else(|| {
            self.error(format!("`{self}` must be a boolean, not {}", value::kind(&value)))
        })
    }

    fn select<'a>(&self, inner: &'a Self, key: &Value, scope: &'a dyn Scope) -> Evaluated<'a> {
        let container = inner.reach(scope)?;
        let kind = value::kind(&container);
        let found = match container {
            Cow::Borrowed(container) => part(container, key).map(Cow::Borrowed),
            Cow::Owned(container) => part(&container, key).cloned().map(Cow::Owned),
        };
        found.ok_or_else(|| {
            let explained = match (&inner.kind, key) {
                (ExprKind::Name(name), Value::String(field)) => scope.explain_absent(name, field),
                _ => None,
            };
            match (explained, key) {
                (Some(reason), _) => self.absent(reason),
                (None, Value::String(field)) => {
                    self.absent(format!("`{inner}` is {kind} with no field `{field}`"))
                }
                (None, _) => self.absent(format!("`{inner}` is {kind} with no item {key}")),
            }
        })
    }

    /// A string, or a list of pieces where some are references to secrets.
    fn interpolate(&self, parts: &[Self], scope: &dyn Scope) -> Result<Value, EvalError> {
        let mut pieces = Vec::new();
        let mut text = String::new();
        for part in parts {
            let value = part.eval(scope)?;
            match part.kind {
                ExprKind::Secret(_) => {
                    pieces.extend([std::mem::take(&mut text).into(), value.into_owned()])
                }
                _ => text += &value::text(&value),
            }
            check_length(text.len()).map_err(|message| self.error(message))?;
        }
        if pieces.is_empty() {
            return Ok(text.into());
        }
        pieces.push(text.into());
        Ok(Value::Array(pieces))
    }

    fn error(&self, message: String) -> EvalError {
        EvalError { span: self.span, message, is_absence: false }
    }

    fn absent(&self, message: String) -> EvalError {
        EvalError { is_absence: true, ..self.error(message) }
    }
}

fn part<'a>(container: &'a Value, key: &Value) -> Option<&'a Value> {
    match key {
        Value::String(field) => container.get(field),
        _ => container.get(usize::try_from(value::whole(key)?).ok()?),
    }
}

pub(super) fn check_length(bytes: usize) -> Result<(), String> {
    if bytes > VALUE_BYTES {
        return Err(format!(
            "the result is past the limit of {} MiB for a value",
            VALUE_BYTES / MIB
        ));
    }
    Ok(())
}

impl Operator {
    pub fn apply(self, left: &Value, right: &Value) -> Result<Value, String> {
        let unfit =
            || format!("`{self}` cannot take {} and {}", value::kind(left), value::kind(right));
        Ok(match (self, left, right) {
            (Self::Equal, ..) => value::equal(left, right).into(),
            (Self::NotEqual, ..) => (!value::equal(left, right)).into(),
            (Self::In, _, Value::Array(items)) => {
                items.iter().any(|item| value::equal(left, item)).into()
            }
            (Self::In, Value::String(key), Value::Object(map)) => map.contains_key(key).into(),
            _ if self.is_ordering() => self.admits(order(left, right).ok_or_else(unfit)?).into(),
            (Self::Add, Value::String(a), Value::String(b)) => {
                check_length(a.len() + b.len())?;
                format!("{a}{b}").into()
            }
            (Self::Add, Value::Array(a), Value::Array(b)) => {
                check_length(value::size(left) + value::size(right))?;
                a.iter().chain(b).cloned().collect()
            }
            (Self::And | Self::Or | Self::In, ..) => return Err(unfit()),
            (Self::Divide | Self::Remainder, Value::Number(_), _)
                if right.as_f64() == Some(0.0) =>
            {
                return Err("division by zero".to_owned());
            }
            _ => match (left.as_i64().zip(right.as_i64()), left.as_f64().zip(right.as_f64())) {
                (Some((a, b)), _) => self.on_integers(a, b)?.into(),
                (None, Some((a, b))) => {
                    let rounded =
                        [left, right].into_iter().find_map(|each| value::check_limits(each).err());
                    rounded
                        .map_or_else(
                            || self.on_numbers(a, b),
                            |problem| Err(format!("an operand {problem}")),
                        )?
                        .into()
                }
                (None, None) => return Err(unfit()),
            },
        })
    }

    fn admits(self, order: Ordering) -> bool {
        match self {
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            _ => order.is_ge(),
        }
    }

    fn on_integers(self, a: i64, b: i64) -> Result<i64, String> {
        let result = match self {
            Self::Add => a.checked_add(b),
            Self::Subtract => a.checked_sub(b),
            Self::Multiply => a.checked_mul(b),
            Self::Divide => a.checked_div(b),
            _ => a.checked_rem(b),
        };
        result.filter(|n| (-MAX_INTEGER..=MAX_INTEGER).contains(n)).ok_or_else(|| {
            format!("{a} {self} {b} is past the limit of ±{MAX_INTEGER} for an integer")
        })
    }

    fn on_numbers(self, a: f64, b: f64) -> Result<f64, String> {
        let result = match self {
            Self::Add => a + b,
            Self::Subtract => a - b,
            Self::Multiply => a * b,
            Self::Divide => a / b,
            _ => a % b,
        };
        if result.is_finite() {
            Ok(result)
        } else {
            Err(format!("the result of `{self}` is too large"))
        }
    }
}

fn order(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::String(a), Value::String(b)) => Some(a.cmp(b)),
        _ => left.as_f64()?.partial_cmp(&right.as_f64()?),
    }
}
