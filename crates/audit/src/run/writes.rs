//! Every write is in its activity's contract, and what an agent handed back has landed.

use troth_machine::Event;
use troth_plan::value;

use super::Walk;
use crate::Kind;

impl Walk<'_> {
    pub(super) fn check_writes(&mut self, event: &Event) {
        let Some(site) = event.site() else { return };
        match event {
            Event::ReturnsSubmitted { values, refusal: None, .. } => {
                _ = self.submitted.insert(site.clone(), values.clone())
            }
            Event::ReturnsSubmitted { .. } => self.report.count("submissions_refused"),
            Event::CallStarted { call, .. } if call.agent.is_none() => {
                _ = self.submitted.remove(site)
            }
            Event::StepFinished { writes, trace: Some(_), .. } => {
                let submitted = self.submitted.remove(site);
                let is_reset = |name: &String| {
                    self.step(site)
                        .is_some_and(|step| step.set.iter().any(|entry| entry.name == *name))
                };
                let submitted = submitted
                    .into_iter()
                    .flatten()
                    .filter(|(name, value)| !value.is_null() && !is_reset(name));
                let lost: Vec<_> = submitted
                    .filter(|(name, value)| {
                        !writes.get(name).is_some_and(|written| holds_all_of(written, value))
                    })
                    .collect();
                for (name, _) in lost {
                    self.violate(
                        Kind::LostWrite,
                        &name,
                        format!(
                            "the agent at `{}` submitted a value for `{name}` that never landed",
                            site.label()
                        ),
                    );
                }
            }
            _ => {}
        }
        let Some((writes, activity)) = event.writes().zip(self.activity(&site.activity)) else {
            return;
        };
        for (name, value) in writes {
            let fault = match activity.contract.writes.get(name) {
                Some(declared) => {
                    declared.ty.fit(&mut value.clone()).err().map(|wrong| wrong.describe(name))
                }
                None => Some(format!("the contract has no write of `{name}`")),
            };
            fault.into_iter().for_each(|fault| {
                self.violate(Kind::UndeclaredWrite, name, format!("at `{}`, {fault}", site.label()))
            });
        }
        if self
            .steps
            .get(&(site.activity.as_str(), site.step.as_str()))
            .is_some_and(|(_, is_private)| !is_private)
        {
            value::write(&mut self.variables, writes, event.appends());
        }
    }
}

/// Equality, except that fitting a value to its type may add defaults and drop nulls.
pub(super) fn holds_all_of(written: &troth_plan::Value, submitted: &troth_plan::Value) -> bool {
    use troth_plan::Value::{Array, Object};
    match (written, submitted) {
        (Object(written), Object(submitted)) => submitted.iter().all(|(name, part)| {
            part.is_null() || written.get(name).is_some_and(|kept| holds_all_of(kept, part))
        }),
        (Array(written), Array(submitted)) => {
            written.len() == submitted.len()
                && written.iter().zip(submitted).all(|(a, b)| holds_all_of(a, b))
        }
        _ => value::equal(written, submitted),
    }
}
