//! Which values can be facts, and what each would rest on.

use std::collections::{HashMap, HashSet};

use super::{Path, RESULT};
use crate::{
    Definition, DriverSpec, Effect, EffectKind, Expr, ExprKind, Plan, Project, Step, StepKind,
    Type, builtin,
    expr::{Entry, Operator},
};

impl Plan {
    /// Of each part of the value that `&&` joins, what it reads. It is a fact if all that one part reads is.
    /// An input such as a threshold is left out, but not one that could stand in for the answer.
    pub fn grounds_of<'e>(&self, value: &'e Expr) -> Vec<Vec<Path<'e>>> {
        if let ExprKind::Binary(Operator::And, left, right) = &value.kind {
            return [self.grounds_of(left), self.grounds_of(right)].concat();
        }
        let mut paths = value.paths();
        paths.retain(|path| {
            self.inputs.get(path.root).is_none_or(|input| *input.ty.base() == Type::Boolean)
        });
        Vec::from_iter((!paths.is_empty()).then_some(paths))
    }

    /// Its booleans, and what they are computed from.
    pub fn fact_variables(&self) -> HashSet<&str> {
        let mut sources: HashMap<&str, Vec<&str>> = HashMap::new();
        for entry in self.steps().flat_map(|(_, step)| step.assignments()) {
            sources
                .entry(&entry.name)
                .or_default()
                .extend(entry.value.paths().iter().map(|path| path.root));
        }
        let booleans =
            self.declarations().filter(|(_, declared, _)| *declared.ty.base() == Type::Boolean);
        let (mut pending, mut found) =
            (Vec::from_iter(booleans.map(|(name, ..)| name.as_str())), HashSet::new());
        while let Some(name) = pending.pop() {
            found.insert(name);
            pending.extend(sources.remove(name).unwrap_or_default());
        }
        found.remove(RESULT);
        found
    }
}

impl Step {
    /// Its own `set`, and those of its options.
    pub fn assignments(&self) -> impl Iterator<Item = &Entry> {
        let options =
            if let StepKind::Ask(ask) = &self.kind { ask.options.as_slice() } else { &[] };
        options.iter().flat_map(|option| &option.set).chain(&self.set)
    }
}

impl Project {
    /// Whether its result says something of the files: it is a command, or a lane.
    pub fn is_witness(&self, effect: &Effect) -> bool {
        let is_command = |driver: &DriverSpec| matches!(driver, DriverSpec::Command { .. });
        match effect.kind {
            EffectKind::Run { .. } | EffectKind::Lane { .. } => true,
            EffectKind::Agent(_) => false,
            EffectKind::Call => {
                (self.capabilities.get(&effect.capability.name)).is_some_and(|capability| {
                    !capability.is_built_in() && capability.drivers.iter().all(is_command)
                })
            }
        }
    }
}

impl Definition {
    pub fn requires_facts(&self) -> bool {
        self.reachable_plans()
            .iter()
            .any(|plan| plan.steps().any(|(_, step)| !step.requires.is_empty()))
    }

    pub fn asks_for_receipts(&self) -> bool {
        self.project
            .capabilities
            .get(builtin::RECEIPT)
            .is_some_and(|capability| capability.is_built_in())
            && self
                .plan
                .effects()
                .flat_map(Effect::capabilities)
                .any(|called| called.name == builtin::RECEIPT)
    }
}
