//! Reduced decision diagrams over subjects that have any finite number of cases.
//!
//! Equal conditions get equal ids, so `a || !a` is [`Formula::TRUE`] with no search.

#![expect(clippy::indexing_slicing, reason = "formulas index the arena that made them")]

use std::{cmp::Reverse, ops::Range, rc::Rc};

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
    digit: Digit,
    cases: Rc<[Formula]>,
}

/// A subject's case is tested a digit at a time, so that thousands of cases make no node wide.
const BASE: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Digit {
    subject: usize,
    /// What one of it counts for. The highest comes first.
    worth: Reverse<usize>,
}

pub(crate) struct Diagrams {
    nodes: IndexSet<Node, FxBuildHasher>,
    choices: FxHashMap<[Formula; 3], Formula>,
}

impl Diagrams {
    pub(crate) fn new() -> Self {
        let leaf = |formula| Node {
            digit: Digit { subject: usize::MAX, worth: Reverse(0) },
            cases: [formula].into(),
        };
        Self {
            nodes: [Formula::FALSE, Formula::TRUE].map(leaf).into_iter().collect(),
            choices: FxHashMap::default(),
        }
    }

    /// How much work has been done, for searches that must give up.
    pub(crate) fn effort(&self) -> usize {
        self.choices.len()
    }

    /// Holds in these of a subject's `count` cases. The ranges are in order.
    pub(crate) fn within(
        &mut self,
        subject: usize,
        count: usize,
        mut ranges: Vec<Range<usize>>,
    ) -> Formula {
        // Numbers that the digits can spell past the last case stand for that one.
        if let Some(last) = ranges.last_mut().filter(|last| last.end == count) {
            last.end = usize::MAX;
        }
        let worth = BASE.pow((count.max(2) - 1).ilog(BASE));
        self.spell(Digit { subject, worth: Reverse(worth) }, 0, count.div_ceil(worth), &ranges)
    }

    fn spell(
        &mut self,
        digit: Digit,
        first: usize,
        width: usize,
        ranges: &[Range<usize>],
    ) -> Formula {
        let Reverse(worth) = digit.worth;
        let case = |index: usize| {
            let (from, to) = (first + index * worth, first + (index + 1) * worth);
            match ranges.get(ranges.partition_point(|range| range.end <= from)) {
                Some(range) if range.start <= from && to <= range.end => Formula::TRUE,
                Some(range) if range.start < to => {
                    self.spell(Digit { worth: Reverse(worth / BASE), ..digit }, from, BASE, ranges)
                }
                _ => Formula::FALSE,
            }
        };
        let cases = (0..width).map(case).collect();
        self.switch(digit, cases)
    }

    /// `cases` must depend only on later digits.
    fn switch(&mut self, digit: Digit, cases: Rc<[Formula]>) -> Formula {
        if cases.iter().all(|case| *case == cases[0]) {
            return cases[0];
        }
        Formula(self.nodes.insert_full(Node { digit, cases }).0 as u32)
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
        let first = nodes.iter().min_by_key(|node| node.digit).unwrap_or(&nodes[0]);
        let case = |index: usize| {
            let [test, then, otherwise] = [0, 1, 2].map(|at| {
                if nodes[at].digit == first.digit { nodes[at].cases[index] } else { operands[at] }
            });
            self.choose(test, then, otherwise)
        };
        let cases = (0..first.cases.len()).map(case).collect();
        let chosen = self.switch(first.digit, cases);
        self.choices.insert(operands, chosen);
        chosen
    }

    pub(crate) fn subjects(&self, formula: Formula) -> FxHashSet<usize> {
        self.nodes(formula)
            .into_iter()
            .map(|each| self.nodes[each.0 as usize].digit.subject)
            .collect()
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
        let Node { digit, cases } = self.node(formula);
        let cases: Rc<[_]> = cases.iter().map(|case| self.rewrite(*case, changes, done)).collect();
        let rewritten = match changes.get(&digit.subject) {
            Some(Change::Becomes(case)) => cases[case / digit.worth.0 % BASE],
            Some(Change::Follows(value)) => self.choose(*value, cases[1], cases[0]),
            Some(Change::Unknown) => {
                cases.iter().fold(Formula::FALSE, |any, case| self.or(any, *case))
            }
            None if cases.iter().all(|case| self.node(*case).digit > digit) => {
                self.switch(digit, cases)
            }
            None => cases.iter().enumerate().fold(Formula::FALSE, |rest, (index, case)| {
                let is_case = self.switch(
                    digit,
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

#[test]
fn a_subject_of_thousands_of_cases_is_as_exact_as_a_small_one() {
    let (mut diagrams, count) = (Diagrams::new(), 5000);
    let [low, high, odd] =
        [vec![0..70, 70..4100], vec![4100..4101, 4101..count], vec![63..64, 4097..4098]]
            .map(|ranges| diagrams.within(0, count, ranges));
    assert_eq!(
        (diagrams.not(low), diagrams.or(low, high), diagrams.and(high, odd)),
        (high, Formula::TRUE, Formula::FALSE)
    );
    for case in [0, 63, 64, 4096, 4097, 4099, 4100, count - 1] {
        let found = [low, odd].map(|each| {
            diagrams.substitute(each, &[(0, Change::Becomes(case))].into_iter().collect())
        });
        assert_eq!(found, [case < 4100, case == 63 || case == 4097].map(Formula::of), "{case}");
    }
}
