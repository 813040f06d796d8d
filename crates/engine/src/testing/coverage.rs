//! The activities, routes and options that no case reached.

use std::collections::{HashMap, HashSet};

use serde::Serialize;
use troth_machine::{Cause, Event, Record, Via};
use troth_plan::{Definition, StepKind};

#[derive(Default)]
pub(super) struct Coverage {
    activities: HashSet<String>,
    routes: HashSet<(String, usize)>,
    /// As `activity/step: option`.
    options: HashSet<String>,
}

#[derive(Debug, Serialize)]
pub struct Unreached {
    pub workflow: String,
    pub activities: Vec<String>,
    pub routes: Vec<String>,
    pub options: Vec<String>,
}

impl Coverage {
    pub(super) fn add(&mut self, records: &[Record]) {
        let (mut current, mut asked) = (String::new(), HashMap::new());
        for Record { event, .. } in records {
            if let Event::ActivityEntered { via: Via::Route(index), .. }
            | Event::RunEnding { cause: Cause::Route(index), .. } = event
            {
                self.routes.insert((current.clone(), *index));
            }
            match event {
                Event::ActivityEntered { activity, .. } => {
                    current.clone_from(activity);
                    self.activities.insert(activity.clone());
                }
                Event::QuestionAsked(question) => {
                    _ = asked.insert(&question.id, question.site.path())
                }
                Event::QuestionAnswered(answer) => self.options.extend(
                    asked.get(&answer.question).map(|step| format!("{step}: {}", answer.option)),
                ),
                _ => {}
            }
        }
    }

    pub(super) fn unreached(&self, Definition { plan, sources, .. }: &Definition) -> Unreached {
        let (mut routes, mut options) = (Vec::new(), Vec::new());
        for (name, activity) in &plan.activities {
            for (_, route) in activity
                .routes
                .iter()
                .enumerate()
                .filter(|(index, _)| !self.routes.contains(&(name.clone(), *index)))
            {
                let when = route
                    .when
                    .as_ref()
                    .map(|when| format!(" when {}", sources.text(when.span)))
                    .unwrap_or_default();
                routes.push(format!("{name} → {}{when}", route.to.name()));
            }
        }
        for (activity, step) in plan.steps() {
            if let StepKind::Ask(ask) = &step.kind {
                options.extend(
                    ask.options
                        .iter()
                        .map(|option| format!("{}/{}: {}", activity.name, step.id, option.id)),
                );
            }
        }
        options.retain(|option| !self.options.contains(option));
        let activities = plan
            .activities
            .keys()
            .filter(|name| !self.activities.contains(*name))
            .cloned()
            .collect();
        Unreached { workflow: plan.name.clone(), activities, routes, options }
    }
}
