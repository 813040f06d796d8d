//! Something that conditions test, with one sample value for each way that the tests can go.

use std::cmp::Ordering;

use troth_plan::{Expr, ExprKind, Type, Value, expr::Function, value};

pub(super) struct Subject {
    pub expr: Expr,
    /// The names whose writes change it.
    pub names: Vec<String>,
    pub samples: Vec<Value>,
    /// The constants that it is compared with.
    constants: Vec<Value>,
}

impl Subject {
    pub(super) fn boolean(expr: Expr) -> Self {
        Self::new(expr, &Type::Boolean, Vec::new())
    }

    pub(super) fn new(expr: Expr, ty: &Type, mut constants: Vec<Value>) -> Self {
        let is_size = matches!(expr.kind, ExprKind::Call(Function::Size, _));
        // A loop tests a size against zero, with no comparison written.
        constants.extend(is_size.then(|| 0.into()));
        let mut samples = match ty {
            Type::Boolean => vec![false.into(), true.into()],
            Type::OneOf(_, values) => values.to_vec(),
            _ if constants.iter().all(Value::is_number) => {
                numbers_around(&constants, matches!(ty, Type::Integer))
            }
            _ => {
                let (numbers, others): (Vec<_>, Vec<_>) =
                    constants.iter().cloned().partition(Value::is_number);
                let numbers = (!numbers.is_empty())
                    .then(|| numbers_around(&numbers, matches!(ty, Type::Integer)));
                numbers
                    .into_iter()
                    .flatten()
                    .chain(others)
                    .chain(["\0any other value".into()])
                    .collect()
            }
        };
        if is_size {
            samples.retain(|size| size.as_f64().is_none_or(|size| size >= 0.0));
        }
        let names = expr.names().into_iter().map(|(name, _)| name.to_owned()).collect();
        Self { expr, names, samples, constants }
    }

    /// The sample that every test treats like `actual`.
    pub(super) fn case_of(&self, actual: &Value) -> Option<usize> {
        let is_alike = |sample: &Value| {
            let is_open = !self.constants.is_empty() && !sample.is_boolean();
            is_open
                && self
                    .constants
                    .iter()
                    .all(|constant| compare(sample, constant) == compare(actual, constant))
        };
        let exact = self.samples.iter().position(|sample| value::equal(sample, actual));
        exact.or_else(|| self.samples.iter().position(is_alike))
    }
}

fn compare(a: &Value, b: &Value) -> Option<Ordering> {
    match (a.as_f64(), b.as_f64()) {
        (Some(a), Some(b)) => a.partial_cmp(&b),
        _ => value::equal(a, b).then_some(Ordering::Equal),
    }
}

/// Each constant, and a number in every gap between and beyond them.
fn numbers_around(constants: &[Value], are_whole: bool) -> Vec<Value> {
    let mut points: Vec<f64> = constants.iter().filter_map(Value::as_f64).chain([0.0]).collect();
    points.sort_by(f64::total_cmp);
    let neighbours = points.iter().flat_map(|point| [point.ceil() - 1.0, point.floor() + 1.0]);
    let midpoints = points.iter().zip(points.iter().skip(1)).map(|(a, b)| a.midpoint(*b));
    let mut samples: Vec<f64> = neighbours.chain(midpoints).chain(points.iter().copied()).collect();
    samples.retain(|sample| !are_whole || sample.fract() == 0.0);
    samples.sort_by(f64::total_cmp);
    samples.dedup();
    samples.into_iter().map(Value::from).collect()
}
