//! Child workflows. Each is walked once for each set of marks that it is given.

use troth_plan::{Capability, Plan, Span, expr::Entry};

use super::{Breach, Breaches, Cell, Mark, Quality, Slot, State, Trail, Walk};

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Entrance<'a> {
    workflow: Span,
    caller: Option<&'a str>,
    given: Vec<Cell<'a>>,
}

#[derive(Clone)]
pub(super) struct Summary<'a> {
    pub completed: State<'a>,
    pub ever: State<'a>,
    pub breaches: Breaches,
}

impl<'a> Walk<'a, '_> {
    /// Marks the fields of `result`. Gives the text that a child has met, which its error may hold.
    pub(super) fn call_children(
        &mut self,
        span: Span,
        capability: &'a Capability,
        caller: Option<&'a str>,
        texts: &[(&'a str, Mark)],
        written: &'a [Entry],
        state: &mut State<'a>,
    ) -> Option<Mark> {
        let mut met = None;
        for child in self.project.workflows_behind(capability) {
            let mut given = state.only(|cell| matches!(cell, Cell::Files(_) | Cell::Editor));
            for (name, mark) in texts {
                let mark = self.extend(
                    mark.clone(),
                    span,
                    format!("`{name}` of `{}`", child.name),
                    format!("it becomes the input `{name}` of `{}`", child.name),
                );
                given.add(Cell::Value(Quality::Untrusted, Slot::Name(name)), &mark);
            }
            self.hand_facts(child, written, state, &mut given);
            let summary = self.summary(child, caller, &given);
            met = Mark::any(met.iter().chain(&self.take_in(span, child, &summary, &given, state)));
        }
        met
    }

    fn summary(
        &mut self,
        child: &'a Plan,
        caller: Option<&'a str>,
        given: &State<'a>,
    ) -> Summary<'a> {
        let entrance = Entrance {
            workflow: child.span,
            caller,
            given: given.iter().map(|(cell, _)| cell).collect(),
        };
        if let Some(known) = self.shared.summaries.get(&entrance) {
            return known.clone();
        }
        // A workflow that calls itself is an error of its own, and must only not be walked for ever.
        let (completed, ever, breaches) = Default::default();
        self.shared.summaries.insert(entrance.clone(), Summary { completed, ever, breaches });
        let mut state = State::default();
        entrance
            .given
            .iter()
            .for_each(|cell| _ = state.add(*cell, &self.shared.trails.given(*cell)));
        let summary = Walk::new(self.shared, child, caller).run(state);
        self.shared.summaries.insert(entrance, summary.clone());
        summary
    }

    fn take_in(
        &mut self,
        span: Span,
        child: &'a Plan,
        summary: &Summary<'a>,
        given: &State<'a>,
        state: &mut State<'a>,
    ) -> Option<Mark> {
        let graft = |walk: &mut Self, trail: Trail| {
            walk.shared.trails.graft(trail, |cell| Some(given.get(cell)?.trail))
        };
        for (place, breach) in &summary.breaches {
            if !self.breaches.contains_key(place) {
                let trail = graft(self, breach.trail);
                self.breaches.insert(place.clone(), Breach { trail, ..breach.clone() });
            }
        }
        let is_output = |name: &str| child.outputs.iter().any(|output| output.name == name);
        for (cell, mark) in summary.completed.iter() {
            if let Cell::Value(quality, Slot::Name(name)) = cell
                && is_output(name)
            {
                let mark = Mark::always(graft(self, mark.trail));
                self.mark(state, Cell::Value(quality, Slot::Field(name)), &mark);
            }
        }
        for (cell, mark) in summary.ever.iter().filter(|(cell, _)| given.get(*cell).is_none()) {
            let cells = match cell {
                Cell::Files(_) if child.workspace.is_none() => vec![cell],
                Cell::Host => vec![cell, Cell::Files(span)],
                _ => continue,
            };
            let mark = Mark::always(graft(self, mark.trail));
            cells.into_iter().for_each(|cell| self.mark(state, cell, &mark));
        }
        let is_text = |cell: &Cell<'_>| {
            cell.is_shared() || matches!(cell, Cell::Value(Quality::Untrusted, _))
        };
        let (_, met) = summary.ever.iter().find(|(cell, _)| is_text(cell))?;
        Some(Mark::always(graft(self, met.trail)))
    }
}
