//! What may be so at one point of a workflow, on some path to it.

use std::collections::BTreeMap;

use troth_plan::{
    Expr, ExprKind, Map, Span, Value,
    expr::Operator,
    trust::{Path, RESULT},
};

use super::trail::Trail;

/// Past this many, a mark holds in every case.
const MOST_CASES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Cell<'a> {
    /// The workspace holds untrusted text, which this step wrote.
    Files(Span),
    /// So do files that outlast a worktree.
    Host,
    Conversation(&'a str, &'a str),
    /// An agent may be editing meanwhile.
    Editor,
    Value(Quality, Slot<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Quality {
    Untrusted,
    /// A fact about the files as they are.
    Fresh,
    /// No fact, or one about other files.
    Stale,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Slot<'a> {
    Name(&'a str),
    /// A field of `result`.
    Field(&'a str),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Mark {
    pub trail: Trail,
    /// It holds only where the variables are as one of these says. So what a person has vouched for is clean behind a test
    /// of their answer.
    pub cases: Vec<Map>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct State<'a>(BTreeMap<Cell<'a>, Mark>);

impl Cell<'_> {
    /// Steps that run side by side share it.
    pub(super) fn is_shared(self) -> bool {
        matches!(self, Self::Files(_) | Self::Host | Self::Conversation(..))
    }
}

impl Quality {
    pub(super) const ALL: [Self; 3] = [Self::Untrusted, Self::Fresh, Self::Stale];
}

impl Mark {
    pub(super) fn always(trail: Trail) -> Self {
        Self { trail, cases: vec![Map::new()] }
    }

    /// The first one's trail, in the cases of any.
    pub(super) fn any<'m>(marks: impl IntoIterator<Item = &'m Self>) -> Option<Self> {
        let mut marks = marks.into_iter();
        let first = marks.next()?.clone();
        Some(marks.fold(first, |mut all, mark| {
            all.widen(mark);
            all
        }))
    }

    fn widen(&mut self, other: &Self) -> bool {
        let covers = |ours: &Map, theirs: &Map| {
            ours.iter().all(|(name, value)| theirs.get(name) == Some(value))
        };
        let new: Vec<_> = other
            .cases
            .iter()
            .filter(|case| !self.cases.iter().any(|ours| covers(ours, case)))
            .cloned()
            .collect();
        self.cases.extend_from_slice(&new);
        if self.cases.len() > MOST_CASES {
            self.cases = vec![Map::new()];
        }
        !new.is_empty()
    }

    pub(super) fn learn(&mut self, name: &str, value: Option<&Value>) {
        for case in &mut self.cases {
            match value {
                Some(value) => _ = case.insert(name.to_owned(), value.clone()),
                None => _ = case.shift_remove(name),
            }
        }
    }
}

impl<'a> State<'a> {
    pub(super) fn get(&self, cell: Cell<'a>) -> Option<&Mark> {
        self.0.get(&cell)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Cell<'a>, &Mark)> {
        self.0.iter().map(|(cell, mark)| (*cell, mark))
    }

    /// Each with the step that wrote it.
    pub(super) fn files(&self) -> impl Iterator<Item = (Span, &Mark)> {
        self.iter().map_while(|(cell, mark)| {
            if let Cell::Files(writer) = cell { Some((writer, mark)) } else { None }
        })
    }

    pub(super) fn at(&self, quality: Quality, path: Path<'a>) -> impl Iterator<Item = &Mark> {
        let fields =
            self.0.range(Cell::Value(quality, Slot::Field(""))..).map_while(move |(cell, mark)| {
                match *cell {
                    Cell::Value(its, Slot::Field(name))
                        if its == quality && path.root == RESULT =>
                    {
                        Some((name, mark))
                    }
                    _ => None,
                }
            });
        let read = fields
            .filter(move |(name, _)| path.field.is_none_or(|field| field == *name))
            .map(|(_, mark)| mark);
        self.get(Cell::Value(quality, Slot::Name(path.root))).into_iter().chain(read)
    }

    /// Says whether that is news.
    pub(super) fn add(&mut self, cell: Cell<'a>, mark: &Mark) -> bool {
        // Of two writers, one is never the step in hand, and no more is asked.
        let cell = match (cell, self.files().nth(1)) {
            (Cell::Files(_), Some((second, _))) if !self.0.contains_key(&cell) => {
                Cell::Files(second)
            }
            _ => cell,
        };
        match self.0.get_mut(&cell) {
            Some(known) => known.widen(mark),
            None => self.0.insert(cell, mark.clone()).is_none(),
        }
    }

    pub(super) fn join(&mut self, other: &Self) -> bool {
        other.iter().fold(false, |has_grown, (cell, mark)| self.add(cell, mark) | has_grown)
    }

    pub(super) fn only(&self, keeps: impl Fn(Cell<'a>) -> bool) -> Self {
        Self(
            self.0
                .iter()
                .filter(|(cell, _)| keeps(**cell))
                .map(|(cell, mark)| (*cell, mark.clone()))
                .collect(),
        )
    }

    pub(super) fn remove(&mut self, cell: Cell<'a>) -> Option<Mark> {
        self.0.remove(&cell)
    }

    pub(super) fn clear(&mut self, name: &'a str) {
        Quality::ALL
            .into_iter()
            .for_each(|quality| _ = self.remove(Cell::Value(quality, Slot::Name(name))));
        if name == RESULT {
            self.0.retain(|cell, _| !matches!(cell, Cell::Value(_, Slot::Field(_))));
        }
    }

    pub(super) fn learn(&mut self, name: &str, value: Option<&Value>) {
        self.0.values_mut().for_each(|mark| mark.learn(name, value));
    }

    /// Drops what cannot be so where the guard has this value.
    pub(super) fn assuming(mut self, guard: &Expr, holds: bool) -> Self {
        self.0.retain(|_, mark| {
            mark.cases.retain(|case| case.is_empty() || truth(guard, case) != Some(!holds));
            !mark.cases.is_empty()
        });
        self
    }
}

fn truth(guard: &Expr, known: &Map) -> Option<bool> {
    match &guard.kind {
        ExprKind::Not(inner) => truth(inner, known).map(|holds| !holds),
        ExprKind::Binary(operator @ (Operator::And | Operator::Or), left, right) => {
            let (decisive, sides) =
                (*operator == Operator::Or, [truth(left, known), truth(right, known)]);
            if sides.contains(&Some(decisive)) { Some(decisive) } else { sides[0].and(sides[1]) }
        }
        _ => guard
            .names()
            .iter()
            .all(|(name, _)| known.contains_key(*name))
            .then(|| guard.holds(known).ok())?,
    }
}
