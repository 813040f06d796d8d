//! Arrays that a loop adds to. Their events hold only the new items, so that a turn costs the same however long they are.

use std::collections::HashMap;

use troth_plan::{
    ExprKind, Map, Type, Value,
    expr::{Entry, Operator, Scope},
    limits::VALUE_BYTES,
    value,
};

use crate::{Event, Run, scope::StrandScope};

/// A smaller array is written whole, which release 0.1.0 can read too.
const SMALLEST: usize = 1024;

/// The size of each array that stands in the run as the last event to name it left it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Growable(HashMap<String, usize>);

/// Gives a run's events, in order, the whole arrays that they lead to.
#[derive(Default)]
pub struct WholeWrites(Map);

impl StrandScope<'_> {
    /// The `items` of `name: name + items`. With `None`, the whole is evaluated, and any fault is found there.
    pub(crate) fn gain(&self, Entry { name, value, .. }: &Entry) -> Option<Value> {
        let ExprKind::Binary(Operator::Add, old, items) = &value.kind else { return None };
        let size = self.run.growable.0.get(name).filter(|size| **size >= SMALLEST)?;
        let ty @ Type::Array(_) = &self.run.declarations.get(name)?.ty else { return None };

        let is_in_place = matches!(&old.kind, ExprKind::Name(old) if old == name)
            && std::ptr::eq(self.lookup(name)?, self.run.variables.get(name)?)
            && self.strands().all(|strand| strand.overlay.is_none());
        let mut items = is_in_place.then(|| self.value(items).ok())?.filter(Value::is_array)?;
        let fits = value::check_limits(&items).is_ok() && ty.fit(&mut items).is_ok();
        (fits && size + value::size(&items) <= VALUE_BYTES).then_some(items)
    }
}

impl Growable {
    pub(crate) fn forget(&mut self, writes: &Map) {
        self.0.retain(|name, _| !writes.contains_key(name));
    }
}

impl Run {
    /// For a step's writes that no overlay takes.
    pub(crate) fn write_own(&mut self, writes: &Map, appends: &[String]) {
        for (name, value) in writes {
            let before = self.growable.0.remove(name).filter(|_| appends.contains(name));
            if value.is_array() {
                self.growable
                    .0
                    .insert(name.clone(), before.unwrap_or_default() + value::size(value));
            }
        }
        value::write(&mut self.variables, writes, appends);
    }
}

impl WholeWrites {
    pub fn restore(&mut self, event: &mut Event) {
        let arrays = event.writes().into_iter().flatten().filter(|(_, value)| value.is_array());
        value::write(&mut self.0, arrays, event.appends());
        if let Event::StepFinished { writes, appends, .. } = event {
            writes.extend(
                appends
                    .drain(..)
                    .filter_map(|name| self.0.get(&name).cloned().map(|whole| (name, whole))),
            );
        }
    }
}
