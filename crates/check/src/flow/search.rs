//! Asks whether a run can reach a node with a condition true, by carrying the condition back.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::{Action, Bypass, Flow, NodeId, Read, ReadKind, START};
use crate::logic::{Formula, Known};

/// Past this much work a search stops reasoning about guards, and assumes the worst.
const EFFORT: usize = 200_000;

/// One way through the workflow, from its start.
pub(crate) struct Witness(Vec<NodeId>);

/// One step of a search: a node, what must hold after it, and the step that led to it.
struct Visit {
    node: NodeId,
    condition: Formula,
    later: Option<usize>,
}

enum Found {
    Path(Witness),
    Nothing,
    Undecided,
}

impl<'a> Flow<'a> {
    /// A way to reach a read while its variable has no value. With `avoids_writers`, one that
    /// passes through no other activity that writes the variable.
    pub(crate) fn path_to_unset(&mut self, read: usize, avoids_writers: bool) -> Option<Witness> {
        let Read { node, name, kind, guard, .. } = self.reads[read];
        let is_present = match kind {
            ReadKind::OptionalField(path) => self.logic.has(path),
            _ => self.logic.has_variable(name),
        };
        let condition = self.logic.diagrams.choose(is_present, Formula::FALSE, guard);
        let is_field = matches!(kind, ReadKind::OptionalField(_));
        let own = self.reads[read].activity;
        let may_pass = |flow: &Self, at: NodeId| {
            let activity = flow.nodes[at].activity;
            let enters_writer = matches!(flow.nodes[at].action, Action::Enter)
                && activity != own
                && flow.context.is_writer(activity, name);
            (is_field || flow.may_be_unset(at, name)) && !(avoids_writers && enters_writer)
        };
        match self.search(node, condition, usize::MAX, may_pass) {
            Found::Path(witness) => Some(witness),
            Found::Nothing | Found::Undecided => None,
        }
    }

    pub(crate) fn path_to(&mut self, node: NodeId, condition: Formula) -> Option<Witness> {
        match self.search(node, condition, usize::MAX, |_, _| true) {
            Found::Path(witness) => Some(witness),
            Found::Nothing | Found::Undecided => None,
        }
    }

    /// True only where a short search proves it.
    pub(crate) fn is_impossible(&mut self, node: NodeId, condition: Formula) -> bool {
        matches!(self.search(node, condition, 96, |_, _| true), Found::Nothing)
    }

    /// The activities along a witness.
    pub(crate) fn activities(&self, witness: &Witness) -> Vec<String> {
        let entered = witness
            .0
            .iter()
            .map(|id| &self.nodes[*id])
            .filter(|node| matches!(node.action, Action::Enter));
        entered.map(|node| self.context.name(node.activity).to_owned()).collect()
    }

    /// The last point at which a witness goes around a write of `name`.
    pub(crate) fn bypass(&self, witness: &Witness, name: &str) -> Option<Bypass> {
        witness.0.iter().rev().find_map(|id| {
            let (bypass, activity) = (self.nodes[*id].bypass?, self.nodes[*id].activity);
            let (from, to) = bypass.skipped;
            let mut skipped = self.nodes[from..to.min(self.nodes.len())]
                .iter()
                .take_while(|node| from == START || node.activity == activity);
            skipped
                .any(|node| node.writes().iter().any(|write| write.name == name))
                .then_some(bypass)
        })
    }

    fn search(
        &mut self,
        goal: NodeId,
        condition: Formula,
        most_visits: usize,
        may_pass: impl Fn(&Self, NodeId) -> bool,
    ) -> Found {
        let effort = self.logic.diagrams.effort() + EFFORT;
        let mut visits = vec![Visit { node: goal, condition, later: None }];
        // Later nodes go first, so that the two sides of a branch meet before either goes on.
        let mut pending = BTreeMap::from([(goal, vec![0])]);
        let mut tried: FxHashMap<NodeId, Formula> = FxHashMap::default();
        while let Some((node, arrivals)) = pending.pop_last() {
            if visits.len() > most_visits {
                return Found::Undecided;
            }
            if !self.reachable.contains(node) || !may_pass(self, node) {
                continue;
            }
            let earlier = tried.get(&node).copied().unwrap_or(Formula::FALSE);
            let mut all = arrivals
                .iter()
                .fold(earlier, |all, visit| self.logic.diagrams.or(all, visits[*visit].condition));
            if all == earlier {
                continue;
            }
            let is_exhausted = self.logic.diagrams.effort() > effort;
            all = if is_exhausted { Formula::TRUE } else { all };
            tried.insert(node, all);
            let needed = if is_exhausted { all } else { self.before(node, all) };
            if needed == Formula::FALSE {
                continue;
            }
            let is_possible =
                |visit: &usize| self.before(node, visits[*visit].condition) != Formula::FALSE;
            let later =
                if arrivals.len() > 1 { arrivals.iter().copied().find(is_possible) } else { None };
            let later = later.or(arrivals.first().copied());
            if node == START {
                let path = std::iter::successors(later, |visit| visits[*visit].later);
                return Found::Path(Witness(path.map(|visit| visits[visit].node).collect()));
            }
            for before in self.nodes[node].before.iter().copied() {
                pending.entry(before).or_default().push(visits.len());
                visits.push(Visit { node: before, condition: needed, later });
            }
        }
        Found::Nothing
    }

    /// What must hold before a node, for `condition` to be able to hold after it.
    fn before(&mut self, node: NodeId, condition: Formula) -> Formula {
        let context = self.context;
        match &self.nodes[node].action {
            _ if node == START => self.logic.before(condition, |name| {
                Some(match context.variables.get(name) {
                    _ if context.is_owned(name) || context.is_written_aside(name) => {
                        if context.is_seeded(name) { Known::Present } else { Known::Nothing }
                    }
                    Some(declared) => {
                        declared.default.clone().map_or(Known::Absent, Known::Constant)
                    }
                    None => Known::Nothing,
                })
            }),
            Action::Pass | Action::Enter => condition,
            Action::Assume(guard) => self.logic.diagrams.and(condition, *guard),
            Action::Write(writes) => self.logic.before(condition, |name| {
                writes.iter().rfind(|write| write.name == name).map(|write| write.known.clone())
            }),
        }
    }
}
