//! Something that conditions test, with one sample value for each way that the tests can go.

use std::{cmp::Ordering, ops::Range};

use troth_plan::{
    Expr, ExprKind, Type, Value,
    expr::{Function, Operator},
    value,
};

pub(super) struct Subject {
    pub expr: Expr,
    /// The names whose writes change it.
    pub names: Vec<String>,
    pub samples: Vec<Value>,
    /// The constants that it is compared with.
    constants: Vec<Value>,
    /// The samples' places, sorted by `order`.
    sorted: Vec<usize>,
    /// The samples are numbers, from the least up.
    is_ascending: bool,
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
        let mut sorted: Vec<_> = (0..samples.len()).collect();
        sorted.sort_by(|a, b| order(samples.get(*a), samples.get(*b)));
        let is_ascending = samples.iter().all(Value::is_number) && sorted.is_sorted();
        Self { expr, names, samples, constants, sorted, is_ascending }
    }

    /// The samples that stand in this relation to one of the constants. A search finds them, as there may be thousands.
    pub(super) fn passing(&self, operator: Operator, constants: &[Value]) -> Vec<Range<usize>> {
        let passes = |sample: &Value| {
            constants.iter().any(|each| operator.apply(sample, each) == Ok(true.into()))
        };
        let mut places: Vec<_> = match operator {
            Operator::Equal => {
                constants.iter().flat_map(|constant| self.places_like(constant)).collect()
            }
            Operator::Less | Operator::AtMost if self.is_ascending => {
                return Vec::from_iter(
                    Some(0..self.samples.partition_point(passes)).filter(|range| !range.is_empty()),
                );
            }
            Operator::Greater | Operator::AtLeast if self.is_ascending => {
                let passing =
                    self.samples.partition_point(|sample| !passes(sample))..self.samples.len();
                return Vec::from_iter(Some(passing).filter(|range| !range.is_empty()));
            }
            _ => (0..self.samples.len()).collect(),
        };
        places.sort_unstable();
        places.dedup();
        places
            .into_iter()
            .filter(|place| self.samples.get(*place).is_some_and(passes))
            .map(|place| place..place + 1)
            .collect()
    }

    fn places_like(&self, value: &Value) -> impl Iterator<Item = usize> {
        let against = move |place: &usize| order(self.samples.get(*place), Some(value));
        let first = self.sorted.partition_point(|place| against(place).is_lt());
        self.sorted.iter().skip(first).take_while(move |place| against(place).is_eq()).copied()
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

/// Equal values are never told apart.
fn order(a: Option<&Value>, b: Option<&Value>) -> Ordering {
    let [a, b] = [a, b].map(|value| (value.and_then(Value::as_f64), value.and_then(Value::as_str)));
    a.partial_cmp(&b).unwrap_or(Ordering::Equal)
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
