//! Reduced decision diagrams over subjects that have any finite number of cases.
//!
//! Equal conditions get equal ids, so `a || !a` is [`Formula::TRUE`] with no search.

#![expect(clippy::indexing_slicing, reason = "formulas index the arena that made them")]

use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Formula(u32);

impl Formula {
    pub(crate) const FALSE: Self = Self(0);
    pub(crate) const TRUE: Self = Self(1);

    pub(crate) fn of(holds: bool) -> Self {
        Self(holds.into())
    }
}

/// What becomes of a subject when a formula is carried back across a write.
#[derive(Clone, Copy)]
pub(crate) enum Change {
    Becomes(usize),
    /// The subject is a boolean that takes the value of this formula.
    Follows(Formula),
    Unknown,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Node {
    subject: usize,
    cases: Rc<[Formula]>,
}

pub(crate) struct Diagrams {
    nodes: IndexSet<Node, FxBuildHasher>,
    choices: FxHashMap<[Formula; 3], Formula>,
}

impl Diagrams {
    pub(crate) fn new() -> Self {
        let leaf = |formula| Node { subject: usize::MAX, cases: [formula].into() };
        Self {
            nodes: [Formula::FALSE, Formula::TRUE].map(leaf).into_iter().collect(),
            choices: FxHashMap::default(),
        }
    }

    /// How much work has been done, for searches that must give up.
    pub(crate) fn effort(&self) -> usize {
        self.choices.len()
    }

    /// `cases` must depend only on later subjects.
    pub(crate) fn switch(&mut self, subject: usize, cases: Rc<[Formula]>) -> Formula {
        if cases.iter().all(|case| *case == cases[0]) {
            return cases[0];
        }
        Formula(self.nodes.insert_full(Node { subject, cases }).0 as u32)
    }

    pub(crate) fn and(&mut self, a: Formula, b: Formula) -> Formula {
        self.choose(a, b, Formula::FALSE)
    }

    pub(crate) fn or(&mut self, a: Formula, b: Formula) -> Formula {
        self.choose(a, Formula::TRUE, b)
    }

    pub(crate) fn not(&mut self, a: Formula) -> Formula {
        self.choose(a, Formula::FALSE, Formula::TRUE)
    }

    /// `test ? then : otherwise`
    pub(crate) fn choose(&mut self, test: Formula, then: Formula, otherwise: Formula) -> Formula {
        let operands = [test, then, otherwise];
        match operands {
            [Formula::TRUE, ..] => return then,
            [Formula::FALSE, ..] => return otherwise,
            [_, Formula::TRUE, Formula::FALSE] => return test,
            _ if then == otherwise => return then,
            _ => {}
        }
        if let Some(known) = self.choices.get(&operands) {
            return *known;
        }
        let nodes = operands.map(|formula| self.node(formula));
        let first = nodes.iter().min_by_key(|node| node.subject).unwrap_or(&nodes[0]);
        let case = |index: usize| {
            let [test, then, otherwise] = [0, 1, 2].map(|at| {
                if nodes[at].subject == first.subject {
                    nodes[at].cases[index]
                } else {
                    operands[at]
                }
            });
            self.choose(test, then, otherwise)
        };
        let cases = (0..first.cases.len()).map(case).collect();
        let chosen = self.switch(first.subject, cases);
        self.choices.insert(operands, chosen);
        chosen
    }

    pub(crate) fn subjects(&self, formula: Formula) -> FxHashSet<usize> {
        self.nodes(formula).into_iter().map(|each| self.nodes[each.0 as usize].subject).collect()
    }

    /// Those that a formula is made of, apart from the two leaves.
    pub(crate) fn nodes(&self, formula: Formula) -> FxHashSet<Formula> {
        let (mut seen, mut pending) = (FxHashSet::default(), vec![formula]);
        while let Some(formula) = pending.pop() {
            if formula > Formula::TRUE && seen.insert(formula) {
                pending.extend(self.nodes[formula.0 as usize].cases.iter());
            }
        }
        seen
    }

    /// Applies all the changes at once.
    pub(crate) fn substitute(
        &mut self,
        formula: Formula,
        changes: &FxHashMap<usize, Change>,
    ) -> Formula {
        self.rewrite(formula, changes, &mut FxHashMap::default())
    }

    fn rewrite(
        &mut self,
        formula: Formula,
        changes: &FxHashMap<usize, Change>,
        done: &mut FxHashMap<Formula, Formula>,
    ) -> Formula {
        if let Some(known) = done.get(&formula).or((formula <= Formula::TRUE).then_some(&formula)) {
            return *known;
        }
        let Node { subject, cases } = self.node(formula);
        let cases: Rc<[_]> = cases.iter().map(|case| self.rewrite(*case, changes, done)).collect();
        let rewritten = match changes.get(&subject) {
            Some(Change::Becomes(case)) => cases[*case],
            Some(Change::Follows(value)) => self.choose(*value, cases[1], cases[0]),
            Some(Change::Unknown) => {
                cases.iter().fold(Formula::FALSE, |any, case| self.or(any, *case))
            }
            None if cases.iter().all(|case| self.node(*case).subject > subject) => {
                self.switch(subject, cases)
            }
            None => cases.iter().enumerate().fold(Formula::FALSE, |rest, (index, case)| {
                let is_case = self.switch(
                    subject,
                    (0..cases.len()).map(|each| Formula::of(each == index)).collect(),
                );
                self.choose(is_case, *case, rest)
            }),
        };
        done.insert(formula, rewritten);
        rewritten
    }

    fn node(&self, formula: Formula) -> Node {
        self.nodes[formula.0 as usize].clone()
    }
}
