//! A delegated run, whose agents chose its moves and handed back its writes.

use troth_machine::{Answer, Channel, Event, Question, Status};
use troth_plan::{Activity, Delegation};

use super::Walk;
use crate::Kind;

#[derive(Default)]
pub(super) struct Progress<'a> {
    current: Option<&'a Activity>,
    open: Option<Question>,
    /// In this visit: each checkpoint, and where its answer leads.
    answers: Vec<(String, Option<String>)>,
}

impl Walk<'_> {
    pub(super) fn check_delegated(&mut self, event: &Event) {
        match event {
            Event::ActivityEntered { activity, .. } => {
                self.check_edge(activity);
                self.progress =
                    Progress { current: self.activity(activity), ..Progress::default() };
            }
            Event::RunFinished { status: Status::Completed, .. }
                if self
                    .progress
                    .current
                    .is_none_or(|last| last.name != Delegation::LAST_ACTIVITY) =>
            {
                self.check_edge(Delegation::TERMINAL)
            }
            Event::QuestionAsked(question) => self.progress.open = Some((**question).clone()),
            Event::QuestionAnswered(answer) => self.check_answer(answer),
            Event::VariablesSet { writes, .. } => {
                let Some(Activity { name: activity, contract, .. }) = self.progress.current else {
                    return self.report.count("writes_outside_activities");
                };
                let kind = if contract.is_inferred { "inferred contract" } else { "contract" };
                for (name, value) in writes {
                    let fault = match contract.writes.get(name) {
                        None => {
                            Some(format!("the {kind} of `{activity}` has no write of `{name}`"))
                        }
                        Some(declared) => declared
                            .ty
                            .fit(&mut value.clone())
                            .err()
                            .filter(|_| !value.is_null())
                            .map(|wrong| wrong.describe(name)),
                    };
                    fault
                        .into_iter()
                        .for_each(|fault| self.violate(Kind::UndeclaredWrite, name, fault));
                }
            }
            _ => {}
        }
    }

    fn check_edge(&mut self, to: &str) {
        let from = self.progress.current;
        if !self.definition.plan.moves_from(from).contains(to) {
            self.violate(
                Kind::IllegalTransition,
                to,
                format!(
                    "the definition has no edge from `{}` to `{to}`",
                    from.map_or("the start", |from| &from.name)
                ),
            );
        }
        let answers: Vec<_> =
            self.progress.answers.iter().map(|(step, to)| (step.as_str(), to.as_deref())).collect();
        if let Some(step) = from.and_then(|from| from.unanswered(&answers, to)) {
            self.violate(
                Kind::SkippedStep,
                &step.id,
                format!("the blocking checkpoint `{}` was never answered", step.id),
            );
        }
    }

    fn check_answer(&mut self, answer: &Answer) {
        match self.progress.open.take().filter(|question| question.id == answer.question) {
            Some(question) => self.progress.answers.push((
                question.site.step.clone(),
                question.offer(&answer.option).and_then(|offer| offer.to.clone()),
            )),
            None => self.violate(
                Kind::StateDiscontinuity,
                &answer.question,
                format!("question `{}` was not open", answer.question),
            ),
        }
        if answer.channel == Channel::Relayed {
            self.report.count("answers_relayed");
        }
    }
}
