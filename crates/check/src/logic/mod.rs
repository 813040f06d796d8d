//! Reasoning about guards: conditions become formulas, which can be carried back across writes.

mod diagram;
mod subject;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use troth_plan::{
    Expr, ExprKind, Map, Span, Type, Value,
    expr::{Function, Operator},
};

pub(crate) use self::diagram::Formula;
use self::{
    diagram::{Change, Diagrams},
    subject::Subject,
};
use crate::typing::Types;

const LARGEST_DIAGRAM: usize = 2048;
const MOST_CONSTANTS: usize = 256;

/// What a write tells us of its variable.
#[derive(Clone, Debug)]
pub(crate) enum Known {
    Constant(Value),
    /// A boolean that equals this formula over the old values.
    Follows(Formula),
    /// It has a value.
    Present,
    Absent,
    Nothing,
}

pub(crate) struct Logic<'a> {
    pub diagrams: Diagrams,
    types: &'a Types<'a>,
    subjects: IndexMap<String, Subject, FxBuildHasher>,
    constants: FxHashMap<String, Vec<Value>>,
    /// A comparison with a missing value is false, and no error.
    tolerates_missing: bool,
}

impl<'a> Logic<'a> {
    pub(crate) fn new(types: &'a Types<'a>, tolerates_missing: bool) -> Self {
        let mut constants: FxHashMap<String, Vec<Value>> = FxHashMap::default();
        let mut seen = FxHashSet::default();
        for (operand, _, more) in types.comparisons().filter_map(against_constants) {
            let key = key(operand, &types.of(operand));
            let new = more
                .into_iter()
                .filter(|constant| seen.insert((key.clone(), constant.to_string())));
            constants.entry(key.clone()).or_default().extend(new);
        }
        Self {
            diagrams: Diagrams::new(),
            types,
            subjects: IndexMap::default(),
            constants,
            tolerates_missing,
        }
    }

    pub(crate) fn condition(&mut self, expr: &Expr) -> Formula {
        match &expr.kind {
            ExprKind::Literal(Value::Bool(holds)) => Formula::of(*holds),
            ExprKind::Not(inner) => self.denial(inner),
            ExprKind::Binary(Operator::And, a, b) => {
                let operands = [self.condition(a), self.condition(b), Formula::FALSE];
                self.choose(expr, operands)
            }
            ExprKind::Binary(Operator::Or, a, b) => {
                let operands = [self.condition(a), Formula::TRUE, self.condition(b)];
                self.choose(expr, operands)
            }
            ExprKind::If(test, then, otherwise) => {
                let operands = [test, then, otherwise].map(|each| self.condition(each));
                self.choose(expr, operands)
            }
            ExprKind::Has(path) => self.has(path),
            ExprKind::Binary(operator, left, right) => match expr.constant() {
                Some(Value::Bool(holds)) => Formula::of(holds),
                _ => self.comparison(expr, *operator, left, right),
            },
            ExprKind::Call(Function::Truthy, operands) => {
                operands.first().map_or(Formula::FALSE, |operand| {
                    let holds = self.opaque(if self.types.of(operand) == Type::Boolean {
                        operand
                    } else {
                        expr
                    });
                    self.if_present(operand, holds)
                })
            }
            _ => self.opaque(expr),
        }
    }

    pub(crate) fn denial(&mut self, expr: &Expr) -> Formula {
        let holds = self.condition(expr);
        self.diagrams.not(holds)
    }

    /// A path has a value only if the path that it extends has one.
    pub(crate) fn has(&mut self, path: &Expr) -> Formula {
        let outer = match &path.kind {
            ExprKind::Field(outer, _) | ExprKind::Index(outer, _) => self.has(outer),
            _ => Formula::TRUE,
        };
        let own = self.opaque(&path.clone().wrap(ExprKind::Has));
        self.diagrams.and(outer, own)
    }

    pub(crate) fn has_variable(&mut self, name: &str) -> Formula {
        self.has(&Expr::new(ExprKind::Name(name.to_owned()), Span::default()))
    }

    pub(crate) fn has_elements(&mut self, list: &Expr) -> Formula {
        match &list.kind {
            ExprKind::List(items) => Formula::of(!items.is_empty()),
            _ => self.test(
                &list.clone().apply(Function::Size),
                &Type::Integer,
                Operator::Greater,
                &[0.into()],
            ),
        }
    }

    /// What assigning `value` tells us.
    pub(crate) fn learn(&mut self, value: &Expr) -> Known {
        match value.constant() {
            Some(constant) => Known::Constant(constant),
            None if self.types.of(value) == Type::Boolean => Known::Follows(self.condition(value)),
            None => Known::Present,
        }
    }

    /// What must hold before some writes, for `formula` to be able to hold after them.
    pub(crate) fn before(
        &mut self,
        formula: Formula,
        written: impl Fn(&str) -> Option<Known>,
    ) -> Formula {
        let subjects = self.diagrams.subjects(formula).into_iter();
        let changes: FxHashMap<_, _> = subjects
            .filter_map(|index| Some((index, change(self.subjects.get_index(index)?.1, &written)?)))
            .collect();
        if changes.is_empty() { formula } else { self.diagrams.substitute(formula, &changes) }
    }

    /// `formula` with all that it says about some names forgotten.
    pub(crate) fn forget(
        &mut self,
        formula: Formula,
        is_forgotten: impl Fn(&str) -> bool,
    ) -> Formula {
        self.before(formula, |name| is_forgotten(name).then_some(Known::Nothing))
    }

    /// Some conditions have huge diagrams. Such a one is known only to equal itself.
    fn choose(
        &mut self,
        whole: &Expr,
        operands @ [test, then, otherwise]: [Formula; 3],
    ) -> Formula {
        let bound: usize =
            operands.iter().map(|operand| self.diagrams.nodes(*operand).len().max(1)).product();
        if bound > LARGEST_DIAGRAM {
            self.opaque(whole)
        } else {
            self.diagrams.choose(test, then, otherwise)
        }
    }

    fn comparison(
        &mut self,
        whole: &Expr,
        operator: Operator,
        left: &Expr,
        right: &Expr,
    ) -> Formula {
        let (holds, is_negated) = match against_constants(whole) {
            Some((operand, operator, constants)) => {
                let is_negated = operator == Operator::NotEqual;
                let operator = if is_negated { Operator::Equal } else { operator };

                let holds = self.test(operand, &self.types.of(operand), operator, &constants);
                (self.if_present(operand, holds), is_negated)
            }
            // One spelling for each test, so that `a >= b` is seen to be `!(a < b)`.
            None => {
                let is_swapped = matches!(operator, Operator::Greater | Operator::AtMost)
                    || (operator.is_equality() && left.to_string() > right.to_string());
                let (a, b) = if is_swapped { (right, left) } else { (left, right) };
                let spelling = match operator {
                    _ if operator.is_ordering() => Operator::Less,
                    Operator::NotEqual => Operator::Equal,
                    other => other,
                };
                let is_negated =
                    matches!(operator, Operator::NotEqual | Operator::AtLeast | Operator::AtMost);
                (self.opaque(&Expr::binary(spelling, a.clone(), b.clone())), is_negated)
            }
        };
        if is_negated { self.diagrams.not(holds) } else { holds }
    }

    fn if_present(&mut self, operand: &Expr, holds: Formula) -> Formula {
        match operand.names().first() {
            Some((name, _)) if self.tolerates_missing => {
                let is_present = self.has_variable(name);
                self.diagrams.and(is_present, holds)
            }
            _ => holds,
        }
    }

    fn opaque(&mut self, expr: &Expr) -> Formula {
        self.test(expr, &Type::Boolean, Operator::Equal, &[true.into()])
    }

    fn test(
        &mut self,
        operand: &Expr,
        ty: &Type,
        operator: Operator,
        constants: &[Value],
    ) -> Formula {
        let entry = self.subjects.entry(key(operand, ty));
        let index = entry.index();
        let subject = entry.or_insert_with_key(|key| match ty {
            Type::Boolean => Subject::boolean(operand.clone()),
            _ => Subject::new(
                operand.clone(),
                ty,
                self.constants.get(key).cloned().unwrap_or_default(),
            ),
        });
        self.diagrams.within(index, subject.samples.len(), subject.passing(operator, constants))
    }
}

/// `result.option` is a different subject at each question, which its type tells apart.
fn key(operand: &Expr, ty: &Type) -> String {
    match ty {
        Type::OneOf(_, values) => format!("{operand}: {values:?}"),
        _ => format!("{operand}: {}", ty.name()),
    }
}

/// Reads a comparison as "the operand stands in this relation to one of these constants".
fn against_constants(expr: &Expr) -> Option<(&Expr, Operator, Vec<Value>)> {
    let ExprKind::Binary(operator, left, right) = &expr.kind else { return None };
    let mirrored = match operator {
        Operator::Less => Operator::Greater,
        Operator::Greater => Operator::Less,
        Operator::AtMost => Operator::AtLeast,
        Operator::AtLeast => Operator::AtMost,
        other => *other,
    };
    let (operand, operator, constant) = match right.constant() {
        Some(Value::Array(items)) if *operator == Operator::In => {
            return (items.len() <= MOST_CONSTANTS).then_some((left, Operator::Equal, items));
        }
        Some(constant) => (left, *operator, constant),
        None => (right, mirrored, left.constant()?),
    };
    let is_understood = operator.is_equality() || (operator.is_ordering() && constant.is_number());
    is_understood.then(|| (&**operand, operator, vec![constant]))
}

fn change(subject: &Subject, written: impl Fn(&str) -> Option<Known>) -> Option<Change> {
    let known: Vec<_> = subject.names.iter().map(|name| written(name)).collect();
    if known.iter().all(Option::is_none) {
        return None;
    }
    let is_name = |expr: &Expr| matches!(expr.kind, ExprKind::Name(_));
    Some(match (&subject.expr.kind, known.as_slice()) {
        (ExprKind::Has(path), [Some(Known::Present | Known::Follows(_))]) if is_name(path) => {
            Change::Becomes(1)
        }
        (ExprKind::Has(_), [Some(Known::Absent)]) => Change::Becomes(0),
        (ExprKind::Name(_), [Some(Known::Follows(value))]) if subject.samples == [false, true] => {
            Change::Follows(*value)
        }
        _ => {
            let constants = subject.names.iter().zip(known).map(|(name, known)| match known {
                Some(Known::Constant(value)) => Some((name.clone(), value)),
                _ => None,
            });
            let case = constants
                .collect::<Option<Map>>()
                .and_then(|scope| subject.case_of(&*subject.expr.eval(&scope).ok()?));
            case.map_or(Change::Unknown, Change::Becomes)
        }
    })
}
