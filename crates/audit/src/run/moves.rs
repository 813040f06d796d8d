//! Every move is an edge of the pinned definition, and the one that its conditions choose.

use std::collections::{HashMap, HashSet};

use troth_machine::{Cause, Event, Inheritance, Recovery, Site, Status, Via};
use troth_plan::{Activity, Step, Target, all_steps};

use super::Walk;
use crate::Kind;

#[derive(Default)]
pub(super) struct Position<'a> {
    current: Option<(&'a Activity, u32)>,
    visits: HashMap<String, u32>,
    /// The steps that have ended in this visit.
    ended: HashSet<Site>,
    /// Those that ended in the run which this one retries.
    inherited: &'a [Step],
    /// The step whose `on_error` has just chosen a target.
    error_exit: Option<(&'a str, String)>,
    is_ending: bool,
    /// An activity took its way to the end, and nothing has failed since.
    has_completed: bool,
}

impl<'a> Walk<'a> {
    pub(super) fn check_move(&mut self, event: &Event) {
        match event {
            Event::ActivityEntered { activity, visit, via } => self.enter(activity, *visit, via),
            Event::RunEnding { cause, error } => {
                let to = if error.is_some() { Target::FAIL } else { Target::END };
                match cause {
                    Cause::LastActivity => self.leave(None, to),
                    Cause::Route(index) => self.leave(Some(*index), to),
                    Cause::Error(step) => self.leave_by_error(step, to),
                    Cause::Routing | Cause::Limit | Cause::Cancel | Cause::ForcedCancel => {}
                }
                self.position.has_completed = error.is_none() && self.position.current.is_some();
                self.position.is_ending = true;
            }
            Event::RunFinished { status: Status::Completed, .. }
                if !self.position.has_completed =>
            {
                let detail = "the run is recorded as completed, and no activity took it to its end";
                self.violate(Kind::NoProgress, "", detail.to_owned());
            }
            _ => event.site().into_iter().for_each(|site| self.at_step(site, event)),
        }
    }

    /// Takes the place that a retry's start gives it, behind these steps.
    pub(super) fn continue_at(&mut self, retry: &'a Inheritance, done: &'a [Step]) {
        let visit = retry.visits.get(&retry.activity).copied().unwrap_or_default();
        let leaving = retry.places.iter().find_map(|place| place.leaving.as_deref());
        let activity = self.activity(&retry.activity);
        let exit = |to| {
            Some((
                all_steps(&activity?.steps)
                    .find(|step| step.exits().iter().any(|exit| exit.name == to))?
                    .id
                    .as_str(),
                str::to_owned(to),
            ))
        };
        self.position = Position {
            current: activity.map(|activity| (activity, visit)),
            visits: retry.visits.iter().map(|(name, count)| (name.clone(), *count)).collect(),
            inherited: done,
            error_exit: leaving.and_then(exit),
            ..Position::default()
        };
    }

    fn enter(&mut self, name: &str, visit: u32, via: &Via) {
        let plan = &self.definition.plan;
        let is_first = self.position.current.is_none()
            && plan.start.as_ref().is_some_and(|start| start.name == name);
        match via {
            Via::Start if is_first => {}
            Via::Finally if self.position.is_ending && plan.is_finally(name) => {}
            Via::Route(index) if !self.position.is_ending => self.leave(Some(*index), name),
            Via::Error(step) if !self.position.is_ending => self.leave_by_error(step, name),
            _ => self.violate(
                Kind::IllegalTransition,
                name,
                format!("nothing leads to `{name}` at this point"),
            ),
        }
        let count = self.position.visits.entry(name.to_owned()).or_default();
        *count += 1;
        if *count != visit {
            self.violate(
                Kind::StateDiscontinuity,
                name,
                format!("visit {visit} of `{name}` is out of order"),
            );
        }
        let current = self.activity(name).map(|activity| (activity, visit));
        self.position = Position {
            current,
            visits: std::mem::take(&mut self.position.visits),
            ..Position::default()
        };
    }

    /// Leaves the current activity by a route, or with `None` by its having none.
    fn leave(&mut self, route: Option<usize>, to: &str) {
        let Some((activity, _)) = self.position.current else {
            return self.violate(
                Kind::IllegalTransition,
                to,
                format!("the run moves to `{to}` from nowhere"),
            );
        };
        let from = &activity.name;
        let target = match route {
            Some(index) => activity.routes.get(index).map(|route| route.to.name()),
            None => activity.routes.is_empty().then_some(Target::END),
        };
        if target != Some(to) {
            return self.violate(
                Kind::IllegalTransition,
                to,
                format!("the definition has no such edge from `{from}` to `{to}`"),
            );
        }
        // A condition on `run` cannot be evaluated here, and decides nothing.
        let holds = |index: usize| {
            activity
                .routes
                .get(index)?
                .when
                .as_ref()
                .map_or(Some(true), |when| when.holds(&self.variables).ok())
        };
        if route.is_some_and(|index| {
            holds(index) == Some(false) || (0..index).any(|earlier| holds(earlier) == Some(true))
        }) {
            self.violate(Kind::UnexpectedTargetState, to, format!("the recorded variables choose another route out of `{from}` than the one to `{to}`"));
        }
        let ended: HashSet<_> = self
            .position
            .ended
            .iter()
            .map(|site| &site.step)
            .chain(self.position.inherited.iter().map(|step| &step.id))
            .collect();
        if let Some(step) = activity.steps.iter().find(|step| !ended.contains(&step.id)) {
            self.violate(
                Kind::SkippedStep,
                &step.id,
                format!("`{from}` was left with no record of its step `{}`", step.id),
            );
        }
    }

    fn leave_by_error(&mut self, step: &str, to: &str) {
        if self.position.error_exit != Some((step, to.to_owned())) {
            self.violate(
                Kind::IllegalTransition,
                to,
                format!("no failure of `{step}` leads to `{to}`"),
            );
        }
    }

    fn at_step(&mut self, site: &Site, event: &Event) {
        let is_current = self
            .position
            .current
            .is_some_and(|(activity, visit)| activity.name == site.activity && visit == site.visit);
        let Some(step) = self.step(site) else {
            return self.violate(
                Kind::UnknownAction,
                &site.step,
                format!("the definition has no step `{}`", site.path()),
            );
        };
        if !is_current || self.position.ended.contains(site) {
            return self.violate(
                Kind::StateDiscontinuity,
                &site.step,
                format!("the run was not at `{site}` when this was recorded"),
            );
        }
        match event {
            Event::StepSkipped { .. } if step.when.is_none() => {
                self.violate(
                    Kind::SkippedStep,
                    &site.step,
                    format!("`{}` was skipped, and has no `when`", site.path()),
                );
            }
            Event::StepFailed { then: Recovery::Handled { to, .. }, .. } => {
                let handler = step.effect().and_then(|effect| effect.on_error.as_ref());
                if handler
                    .is_none_or(|handler| handler.to.as_ref().map(|to| &to.name) != to.as_ref())
                {
                    self.violate(
                        Kind::IllegalTransition,
                        &site.step,
                        format!("`{}` has no such `on_error`", site.path()),
                    );
                }
                self.position.error_exit = to.clone().map(|to| (step.id.as_str(), to));
            }
            Event::StepFailed { then: Recovery::Fatal, .. } => {
                (self.position.is_ending, self.position.has_completed) = (true, false)
            }
            Event::StepSkipped { .. } | Event::StepFinished { .. } => {}
            _ => return,
        }
        self.position.ended.insert(site.clone());
    }
}
