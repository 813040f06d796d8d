//! The type of an expression. What is [`Type::Any`] here is checked when it runs.

use std::sync::Arc;

use troth_plan::{
    Expr, ExprKind, Finding, Rule, Type, Value,
    expr::{Function, Operator, compile_pattern},
    suggest, value,
};

use super::{Typer, unknown};

impl<'a> Typer<'a, '_> {
    /// Checks that `expr` fits `wanted`, which is the type of `name`.
    pub(super) fn expect(&mut self, expr: &'a Expr, wanted: &Type, name: &str) {
        let earlier = self.findings.len();
        self.infer(expr);
        if self.findings.len() == earlier {
            self.fit(expr, wanted, name);
        }
    }

    pub(super) fn condition(&mut self, expr: &'a Expr) {
        self.need(expr, &Type::Boolean);
        let found = self.infer(expr);
        if !fits(&found, &Type::Boolean) {
            self.mismatch(expr, format!("a condition must be a boolean, and this is {found}"));
        }
    }

    pub(super) fn need(&mut self, expr: &'a Expr, ty: &Type) {
        let (ExprKind::Name(name), ty) = (&expr.kind, ty.base()) else { return };
        if !matches!(ty, Type::Any | Type::Null) && !self.variables.contains_key(name.as_str()) {
            let needed = self.types.needed.entry(name).or_insert_with(|| ty.clone());
            if fits(ty, needed) {
                *needed = ty.clone();
            }
        }
    }

    fn fit(&mut self, expr: &'a Expr, wanted: &Type, name: &str) {
        self.need(expr, wanted);
        let found = self.types.of(expr);
        let message = match (&expr.kind, wanted, expr.constant()) {
            (.., Some(Value::Null)) if self.is_lenient => return,
            (.., Some(mut constant)) => {
                wanted.fit(&mut constant).err().map(|wrong| wrong.describe(name))
            }
            (ExprKind::If(_, then, otherwise), ..) => {
                self.fit(then, wanted, name);
                return self.fit(otherwise, wanted, name);
            }
            (ExprKind::List(items), Type::Array(each), _) => {
                return items
                    .iter()
                    .enumerate()
                    .for_each(|(at, item)| self.fit(item, each, &format!("{name}[{at}]")));
            }
            _ => (!fits(&found, wanted))
                .then(|| format!("`{name}` must be {wanted}, and this is {found}")),
        };
        let variable = name.split(['.', '[']).next().unwrap_or(name);
        self.findings.extend(message.map(|message| {
            Finding::new(Rule::TypeMismatch, expr.span, message).variable(variable)
        }));
    }

    pub(super) fn infer(&mut self, expr: &'a Expr) -> Type {
        let ty = match &expr.kind {
            ExprKind::Literal(constant) => type_of(constant),
            ExprKind::List(items) => Type::array(
                items.iter().map(|item| self.infer(item)).reduce(common).unwrap_or_default(),
            ),
            ExprKind::Map(entries) => Type::Object(Arc::new(
                entries
                    .iter()
                    .map(|entry| (entry.name.clone(), self.infer(&entry.value).into()))
                    .collect(),
            )),
            ExprKind::Text(parts) => {
                parts.iter().for_each(|part| _ = self.infer(part));
                Type::String
            }
            ExprKind::Name(name) => self.name(expr, name),
            ExprKind::Secret(name) => {
                if !self.project.secrets.contains_key(name) {
                    self.missing_from_project(
                        "secret",
                        name,
                        expr.span,
                        self.project.secrets.keys(),
                    );
                }
                Type::String
            }
            ExprKind::Field(container, field) => self.field(expr, container, field),
            ExprKind::Index(container, key) => self.index(expr, container, key),
            ExprKind::Has(path) => {
                self.infer(path);
                Type::Boolean
            }
            ExprKind::Not(operand) => {
                self.condition(operand);
                Type::Boolean
            }
            ExprKind::Negate(operand) => match self.infer(operand).base() {
                Type::Any => {
                    self.need(operand, &Type::Number);
                    Type::Any
                }
                ty @ (Type::Integer | Type::Number) => ty.clone(),
                other => self.mismatch(expr, format!("`-` cannot take {other}")),
            },
            ExprKind::Binary(Operator::And | Operator::Or, left, right) => {
                self.condition(left);
                self.condition(right);
                Type::Boolean
            }
            ExprKind::Binary(operator, left, right) => self.binary(expr, *operator, left, right),
            ExprKind::If(test, then, otherwise) => {
                self.condition(test);
                match (self.infer(then), self.infer(otherwise)) {
                    (a, b) if comparable(&a, &b) => common(a, b),
                    (a, b) => {
                        self.mismatch(expr, format!("one side of `?:` is {a}, and the other {b}"))
                    }
                }
            }
            ExprKind::Call(function, arguments) => self.call(expr, *function, arguments),
            ExprKind::Invalid => Type::Any,
        };
        self.types.inferred.insert(expr, (expr, ty.clone()));
        ty
    }

    /// An undeclared variable is for the contract rules to report.
    fn name(&mut self, expr: &Expr, name: &str) -> Type {
        if let Some((_, ty)) = self.locals.iter().rfind(|(local, _)| *local == name) {
            return ty.clone();
        }
        let place = match (self.variables.get(name), name) {
            (Some(declared), _) => return declared.ty.clone(),
            (None, "result") if !self.is_lenient => {
                "in the `set` of a `run`, `call`, `agent`, `ask` or `lane` step"
            }
            (None, "error") if !self.is_lenient => "in `on_error.set`",
            (None, _) => return Type::Any,
        };
        self.findings.push(
            Finding::new(Rule::UnknownName, expr.span, format!("`{name}` exists only {place}"))
                .variable(name),
        );
        Type::Any
    }

    fn field(&mut self, expr: &'a Expr, container: &'a Expr, field: &str) -> Type {
        self.need(container, &Type::object([]));
        match self.infer(container) {
            Type::Object(properties) if !properties.is_empty() => match properties.get(field) {
                Some(property) => {
                    if property.is_optional && property.default.is_none() {
                        self.types.optional_fields.insert(expr);
                    }
                    property.ty.clone()
                }
                None => {
                    self.findings.push(unknown(
                        &format!("`{container}` has no field"),
                        field,
                        expr.span,
                        properties.keys(),
                    ));
                    Type::Any
                }
            },
            Type::Any | Type::Object(_) => Type::Any,
            other => self
                .mismatch(expr, format!("`{container}` is {other}, which has no field `{field}`")),
        }
    }

    fn index(&mut self, expr: &'a Expr, container: &'a Expr, key: &'a Expr) -> Type {
        let key_type = self.infer(key);
        if let ExprKind::Literal(Value::String(field)) = &key.kind {
            return self.field(expr, container, field);
        }
        match self.infer(container) {
            Type::Array(items) if fits(&key_type, &Type::Integer) => (*items).clone(),
            Type::Object(_) if fits(&key_type, &Type::String) => Type::Any,
            Type::Any => Type::Any,
            other => self.mismatch(expr, format!("{other} cannot be indexed by {key_type}")),
        }
    }

    fn binary(&mut self, expr: &Expr, operator: Operator, left: &'a Expr, right: &'a Expr) -> Type {
        let (a, b) = (self.infer(left), self.infer(right));
        for (side, other) in [(left, &b), (right, &a)] {
            let is_comparison = operator.is_ordering() || operator.is_equality();
            match (operator, other.base()) {
                (Operator::In, Type::Array(items)) => self.need(side, items),
                (Operator::In, _) => {}
                // A score that is compared with 7 may well be 7.5.
                (_, Type::Integer) if is_comparison => self.need(side, &Type::Number),
                (_, Type::Any) if operator != Operator::Add && !is_comparison => {
                    self.need(side, &Type::Number)
                }
                (_, ty) => self.need(side, ty),
            }
        }
        let result = match (operator, a.base(), b.base()) {
            _ if operator.is_equality() => {
                self.check_enum(&a, right);
                self.check_enum(&b, left);
                comparable(&a, &b).then_some(Type::Boolean)
            }
            (Operator::In, _, Type::Array(items)) => {
                self.check_enum(items, left);
                if let ExprKind::List(candidates) = &right.kind {
                    candidates.iter().for_each(|candidate| self.check_enum(&a, candidate));
                }
                comparable(&a, items).then_some(Type::Boolean)
            }
            (Operator::In, _, Type::Any)
            | (Operator::In, Type::Any | Type::String, Type::Object(_)) => Some(Type::Boolean),
            (Operator::In, ..) => None,
            (_, a, b) => {
                let takes = |ty: &Type| match ty {
                    Type::Any | Type::Integer | Type::Number => true,
                    Type::String => operator == Operator::Add || operator.is_ordering(),
                    Type::Array(_) => operator == Operator::Add,
                    _ => false,
                };
                let result = if operator.is_ordering() {
                    Type::Boolean
                } else {
                    common(a.clone(), b.clone())
                };
                (takes(a) && takes(b) && comparable(a, b)).then_some(result)
            }
        };
        result
            .unwrap_or_else(|| self.mismatch(expr, format!("`{operator}` cannot take {a} and {b}")))
    }

    /// Reports a constant that an enum can never equal.
    fn check_enum(&mut self, ty: &Type, other: &Expr) {
        let (Type::OneOf(base, values), ExprKind::Literal(constant)) = (ty, &other.kind) else {
            return;
        };
        if fits(&type_of(constant), base) && !values.iter().any(|each| value::equal(each, constant))
        {
            let text = value::text(constant);
            let finding =
                Finding::new(Rule::TypeMismatch, other.span, format!("`{text}` is not {ty}"));
            self.findings
                .push(finding.help(suggest::did_you_mean(&text, values.iter().map(value::text))));
        }
    }

    fn call(&mut self, expr: &Expr, function: Function, arguments: &'a [Expr]) -> Type {
        let found: Vec<_> = arguments.iter().map(|argument| self.infer(argument)).collect();
        let (text, list) = (Type::String, Type::array(Type::Any));
        let (receivers, result) = match function {
            Function::Size => (vec![text, list, Type::object([])], Type::Integer),
            Function::String | Function::UrlEncode => (vec![Type::Any], Type::String),
            Function::Truthy => (vec![Type::Any], Type::Boolean),
            Function::Int => (vec![text, Type::Number], Type::Integer),
            Function::Json => (vec![text], Type::Any),
            Function::Contains => (vec![text, list], Type::Boolean),
            Function::StartsWith | Function::EndsWith | Function::Matches => {
                (vec![text], Type::Boolean)
            }
            Function::Trim | Function::Slug => (vec![text], Type::String),
            Function::Split => (vec![text], Type::array(Type::String)),
            Function::Join => (vec![list], Type::String),
            Function::Pluck => (vec![list.clone()], list),
            Function::Timestamp | Function::Duration => (vec![text], Type::Integer),
            Function::Datetime => (vec![Type::Integer], Type::String),
        };
        let is_accepted = match (function, found.as_slice()) {
            (Function::Contains, [Type::Array(items), wanted]) => comparable(items, wanted),
            (Function::Contains, [Type::Any, _]) => true,
            (_, [receiver, rest @ ..]) => {
                receivers.iter().any(|each| fits(receiver, each))
                    && rest.iter().all(|each| fits(each, &Type::String))
            }
            (_, []) => false,
        };
        if !is_accepted {
            let found: Vec<_> = found.iter().map(Type::to_string).collect();
            return self
                .mismatch(expr, format!("`{function}` cannot take {}", found.join(" and ")));
        }
        if matches!(function, Function::Timestamp | Function::Duration)
            && expr.names().is_empty()
            && let Err(error) = expr.eval(&troth_plan::Map::new())
        {
            self.findings.push(Finding::new(Rule::InvalidExpression, expr.span, error.message));
        }
        if let (Function::Matches, [_, pattern]) = (function, arguments)
            && let ExprKind::Literal(Value::String(source)) = &pattern.kind
            && let Err(message) = compile_pattern(source)
        {
            self.findings.push(Finding::new(Rule::InvalidExpression, pattern.span, message));
        }
        result
    }
}

fn type_of(constant: &Value) -> Type {
    match constant {
        Value::Null => Type::Null,
        Value::Bool(_) => Type::Boolean,
        Value::Number(number) if number.is_f64() => Type::Number,
        Value::Number(_) => Type::Integer,
        Value::String(_) => Type::String,
        Value::Array(_) => Type::array(Type::Any),
        Value::Object(_) => Type::object([]),
    }
}

/// Whether a value of type `found` may be stored as `wanted`. Plain text may become an enum,
/// since a command has no other way to give one.
pub(super) fn fits(found: &Type, wanted: &Type) -> bool {
    match (found, wanted) {
        (Type::Any, _) | (_, Type::Any) | (Type::Integer, Type::Number) => true,
        (Type::OneOf(_, these), Type::OneOf(_, those)) => {
            these.iter().all(|a| those.iter().any(|b| value::equal(a, b)))
        }
        (Type::OneOf(..), _) | (_, Type::OneOf(..)) => fits(found.base(), wanted.base()),
        (Type::Array(a), Type::Array(b)) => fits(a, b),
        (Type::Object(has), Type::Object(needs)) => {
            has.is_empty()
                || needs.iter().all(|(name, needed)| {
                    has.get(name).map_or(!needed.is_required(), |had| fits(&had.ty, &needed.ty))
                })
        }
        _ => found == wanted,
    }
}

fn comparable(a: &Type, b: &Type) -> bool {
    let (a, b) = (a.base(), b.base());
    *a == Type::Null || *b == Type::Null || fits(a, b) || fits(b, a)
}

/// The narrowest type that holds both.
fn common(a: Type, b: Type) -> Type {
    match (a.base(), b.base()) {
        _ if a == b => a,
        (Type::Integer, Type::Number) | (Type::Number, Type::Integer) => Type::Number,
        (Type::Array(a), Type::Array(b)) => Type::array(common((**a).clone(), (**b).clone())),
        (Type::Object(_), Type::Object(_)) => Type::object([]),
        (a, b) if a == b => a.clone(),
        _ => Type::Any,
    }
}
