//! One step's progress: beginning it, running its bodies, finishing it and failing it.

use jiff::Timestamp;
use serde_json::json;
use troth_plan::{
    Ask, Effect, Map, QuestionId, Step, StepKind, Value,
    limits::{DEFAULT_RUN_STEPS, ELEMENTS},
    value,
};

use super::{Next, Request, limit};
use crate::{
    Answer, Call, Deadline, Event, Failure, FailureKind, Offer, Question, QuestionKind, Recovery,
    Run, Site, Trace, option,
    run::Phase,
    scope::StrandScope,
    strand::{Bodies, State, Strand},
};

/// A strand at a step.
pub(crate) struct At<'a> {
    pub run: &'a Run,
    pub strand: &'a Strand,
    pub step: &'a Step,
    pub site: Site,
    pub scope: StrandScope<'a>,
    pub now: Timestamp,
}

pub(super) type Progress<T = Event> = Result<T, String>;

impl<'a> At<'a> {
    pub(crate) fn new(run: &'a Run, strand: &'a Strand, now: Timestamp) -> Option<Self> {
        Some(Self {
            run,
            strand,
            step: strand.step()?,
            site: run.site(strand)?,
            scope: run.scope(strand),
            now,
        })
    }

    pub(super) fn proceed(&self) -> Option<Next> {
        let history = &self.strand.history;
        let progress = match &self.strand.state {
            State::Backoff(until) if *until > self.now => return None,
            State::Parked(wait) => self.end_wait(wait).map(Next::Record),
            State::Signalled(value) => self.take_signal(Some(value)).map(Next::Record),
            State::Ready | State::Backoff(_) | State::Interrupted
                if self.step.effect().is_some() && !self.has_slot() =>
            {
                return None;
            }
            State::Ready | State::Interrupted if history.agent.interruption.is_some() => {
                match history.agent.doubts.last() {
                    Some(call) => Ok(Next::Record(self.ask_of_cut_call(call))),
                    None => self.begin(),
                }
            }
            State::Ready | State::Backoff(_) => self.begin(),
            State::Interrupted if history.call.as_ref().is_some_and(|call| call.repeatable) => {
                self.begin()
            }
            State::Interrupted => Ok(Next::Record(self.ask_in_doubt(None))),
            State::Open(bodies) => self.run_bodies(bodies).transpose()?.map(Next::Record),
            State::Answered => history
                .answers
                .last()
                .map(|(question, answer)| self.act_on(question, answer).map(Next::Record))?,
            State::Calling | State::Waiting(_) | State::Leaving(_) | State::Failed => return None,
        };
        Some(progress.unwrap_or_else(|message| {
            Next::Record(self.fail(FailureKind::Evaluation.failure(message)))
        }))
    }

    fn begin(&self) -> Progress<Next> {
        let site = self.site.clone();
        if !self.strand.history.has_begun {
            match self.step.when.as_ref().map_or(Ok(true), |when| self.scope.holds(when)) {
                Ok(true) => {}
                Ok(false) => return Ok(Next::Record(Event::StepSkipped { site })),
                // `on_error` speaks of the effect, and no effect has been decided on.
                Err(message) => {
                    return Ok(Next::Record(self.failed(
                        FailureKind::Evaluation.failure(message),
                        Recovery::Fatal,
                        None,
                    )));
                }
            }
            let most = if self.run.is_in_finally {
                DEFAULT_RUN_STEPS
            } else {
                self.run.definition.plan.limits.steps
            };
            if self.run.steps >= most {
                return Ok(Next::Record(limit(format!(
                    "the run is past its limit of {most} steps (`limits.steps`)"
                ))));
            }
        }
        if let Some(look) = self.check_facts()? {
            return Ok(Next::Look(look));
        }
        Ok(Next::Record(match &self.step.kind {
            StepKind::Set => self.finish(self.scope, Map::new())?,
            StepKind::Effect(effect) => {
                let args = self.scope.values(&effect.args)?;
                return Ok(Next::Call(Request {
                    site,
                    capability: effect.capability.name.clone(),
                    args,
                }));
            }
            StepKind::Ask(ask) => self.ask(ask)?,
            StepKind::Wait(wait) => self.park(wait)?,
            StepKind::Assert { condition, .. } if self.scope.holds(condition)? => {
                self.finish(self.scope, Map::new())?
            }
            StepKind::Assert { condition, message } => {
                let written = || {
                    Ok(format!(
                        "`{}` does not hold",
                        self.run.definition.sources.text(condition.span)
                    ))
                };
                return Err(message
                    .as_ref()
                    .map_or_else(written, |message| self.scope.text(message))?);
            }
            StepKind::ForEach(each) => match self.scope.value(&each.over)? {
                Value::Array(elements) if elements.len() <= ELEMENTS => {
                    elements
                        .iter()
                        .try_for_each(value::check_storable)
                        .map_err(|problem| format!("an element of `for_each` {problem}"))?;
                    Event::StepOpened { site, elements }
                }
                Value::Array(elements) => {
                    return Err(format!(
                        "{} elements are past the limit of {ELEMENTS} for `for_each`",
                        elements.len()
                    ));
                }
                other => {
                    return Err(format!("`for_each` needs an array, not {}", value::kind(&other)));
                }
            },
            StepKind::While(_) | StepKind::Parallel(_) | StepKind::Group(_) => {
                Event::StepOpened { site, elements: Vec::new() }
            }
            StepKind::Instruction(_) => {
                return Err("only an agent can carry out this step".to_owned());
            }
        }))
    }

    fn run_bodies(&self, bodies: &Bodies) -> Progress<Option<Event>> {
        let is_due = match &self.step.kind {
            _ if !bodies.has_room(self.step) => false,
            StepKind::While(repeat) => {
                match (self.scope.holds(&repeat.condition)?, bodies.started >= repeat.max) {
                    (true, true) if repeat.fails_at_max => {
                        return Err(format!(
                            "the condition still holds after the loop's `max` of {} iterations",
                            repeat.max
                        ));
                    }
                    (holds, is_at_max) => holds && !is_at_max,
                }
            }
            _ => true,
        };
        if is_due {
            return Ok(Some(Event::BodyStarted { site: self.site.clone(), index: bodies.started }));
        }
        if bodies.running > 0 {
            return Ok(None);
        }
        let mut collected = Map::new();
        if let StepKind::ForEach(each) = &self.step.kind {
            for entry in &each.collect {
                collected.insert(
                    entry.name.clone(),
                    bodies
                        .results
                        .values()
                        .filter_map(|each| each.get(&entry.name))
                        .cloned()
                        .collect(),
                );
            }
        }
        self.finish(self.scope, self.run.fit(collected)?).map(Some)
    }

    pub(crate) fn finish_body(&self, body: &Strand, index: u64) -> Event {
        let collect = match &self.step.kind {
            StepKind::ForEach(each) => each.collect.as_slice(),
            _ => &[],
        };
        match self.run.scope(body).values(collect) {
            Ok(collected) => Event::BodyFinished { site: self.site.clone(), index, collected },
            Err(message) => self.fail(FailureKind::Evaluation.failure(message)),
        }
    }

    /// Applies the step's `set` on top of what its own work wrote.
    pub(crate) fn finish(&self, scope: StrandScope<'_>, earlier: Map) -> Progress {
        // What a person's answer sets is shown to an attached agent as it is recorded.
        let may_append = !matches!(self.step.kind, StepKind::Ask(_));
        let gain = |entry: &troth_plan::expr::Entry| {
            Some((
                entry.name.clone(),
                StrandScope { pending: Some(&earlier), ..scope }.gain(entry)?,
            ))
        };
        let gains: Map = self.step.set.iter().filter(|_| may_append).filter_map(gain).collect();
        let appends = gains.keys().cloned().collect();
        let mut writes = scope.assign(
            earlier,
            self.step.set.iter().filter(|entry| !gains.contains_key(&entry.name)),
        )?;
        writes.extend(gains);
        Ok(Event::StepFinished { site: self.site.clone(), writes, appends, trace: None })
    }

    fn ask(&self, ask: &Ask) -> Progress {
        let offer = |option: &troth_plan::Choice| {
            Ok(Offer {
                needs_note: option.needs_note,
                ..Offer::new(&option.id, self.scope.text(&option.label)?)
            })
        };
        let options = ask.options.iter().map(offer).collect::<Progress<_>>()?;
        let deadline = ask
            .default
            .clone()
            .map(|(option, delay)| Deadline { at: crate::after(self.now, delay), option });
        let roles = ask.roles.iter().map(|role| role.name.clone()).collect();
        let question = self.question(QuestionKind::Ask, self.scope.text(&ask.question)?, options);
        Ok(Event::QuestionAsked(Box::new(Question { roles, deadline, ..question })))
    }

    /// With a `remedy`, the step is known not to have got anywhere.
    pub(crate) fn ask_in_doubt(&self, remedy: Option<&str>) -> Event {
        let step = self.site.label();
        let text = match remedy {
            Some(remedy) => format!("Step `{step}` cannot go on: {remedy}"),
            None => format!("Step `{step}` was interrupted, and may or may not have taken effect."),
        };
        let options = [
            (option::RETRY, "Run it again"),
            (option::FAIL, "Treat it as failed"),
            (option::DONE, "It is done; go on"),
        ];
        let question = self.question(
            QuestionKind::InDoubt,
            text,
            options.map(|(id, label)| Offer::new(id, label)).into(),
        );
        let call = self.strand.history.call.clone().filter(|_| remedy.is_none());
        Event::QuestionAsked(Box::new(Question { stalled: remedy.is_some(), call, ..question }))
    }

    fn ask_of_cut_call(&self, call: &Call) -> Event {
        let args = Value::Object(call.args.clone()).to_string();
        let text = format!(
            "The agent at `{}` was interrupted in a call of `{}` with {}, which may or may not have taken effect.",
            self.site.label(),
            call.capability,
            value::clip(&args, 2000)
        );
        let options = [
            (option::RETRY, "It did not; the agent may make it again"),
            (option::FAIL, "Treat the step as failed"),
            (option::DONE, "It did; the agent goes on"),
        ];
        let question = self.question(
            QuestionKind::InDoubt,
            text,
            options.map(|(id, label)| Offer::new(id, label)).into(),
        );
        Event::QuestionAsked(Box::new(Question { call: Some(Box::new(call.clone())), ..question }))
    }

    pub(crate) fn question(
        &self,
        kind: QuestionKind,
        text: String,
        options: Vec<Offer>,
    ) -> Question {
        let id = QuestionId::new(&self.run.id, self.run.asked + 1);
        let site = self.site.clone();
        Question {
            id,
            kind,
            site,
            text,
            options,
            roles: Vec::new(),
            deadline: None,
            call: None,
            stalled: false,
        }
    }

    pub(crate) fn act_on(&self, question: &Question, answer: &Answer) -> Progress {
        let because =
            if answer.note.is_empty() { String::new() } else { format!(": {}", answer.note) };
        match (&self.step.kind, question.kind) {
            (StepKind::Ask(ask), _) => {
                let result =
                    json!({ "option": answer.option, "note": answer.note, "by": answer.by });
                let scope = StrandScope { local: Some(("result", &result)), ..self.scope };
                let chosen = ask.options.iter().filter(|option| option.id == answer.option);
                self.finish(scope, scope.assign(Map::new(), chosen.flat_map(|option| &option.set))?)
            }
            (_, QuestionKind::Approval) => Ok(self.fail(
                FailureKind::Denied.failure(format!("{} denied the call{because}", answer.by)),
            )),
            _ if answer.option == option::DONE => {
                let needs_no_result = |entry: &&troth_plan::expr::Entry| {
                    !answer.set.contains_key(&entry.name)
                        && entry.value.names().iter().all(|(name, _)| *name != "result")
                };
                let writes = self
                    .scope
                    .assign(answer.set.clone(), self.step.set.iter().filter(needs_no_result))?;
                Ok(Event::StepFinished {
                    site: self.site.clone(),
                    writes,
                    appends: Vec::new(),
                    trace: None,
                })
            }
            _ => Ok(self.fail(
                FailureKind::Stopped.failure(format!("{} marked it as failed{because}", answer.by)),
            )),
        }
    }

    /// A failure that trying again would not mend.
    pub(crate) fn fail(&self, failure: Failure) -> Event {
        self.recover(failure, None)
    }

    /// The failure of an attempt, which is retried where that is allowed and safe.
    pub(crate) fn fail_attempt(
        &self,
        effect: &Effect,
        mut failure: Failure,
        trace: Trace,
    ) -> Event {
        let history = &self.strand.history;
        let is_safe = !failure.in_doubt
            || history.call.as_ref().is_some_and(|call| call.repeatable && call.child.is_none());
        let has_attempts =
            history.failures + 1 < effect.retry.attempts && self.run.phase == Phase::Working;
        if has_attempts && !is_safe {
            failure.message += "; it may have taken effect, so it is not retried";
        } else if has_attempts {
            let asked = std::time::Duration::from_secs(failure.retry_after_s.unwrap_or_default());
            let delay = effect
                .retry
                .delay_after(history.failures + 1)
                .max(asked.min(troth_plan::limits::LONGEST_DURATION));
            return self.failed(
                failure,
                Recovery::Retry { at: crate::after(self.now, delay) },
                Some(trace),
            );
        }
        self.recover(failure, Some(trace))
    }

    fn recover(&self, mut failure: Failure, trace: Option<Trace>) -> Event {
        let handler = self
            .step
            .effect()
            .and_then(|effect| effect.on_error.as_ref())
            .filter(|_| self.run.phase != Phase::Aborting);
        let Some(handler) = handler else { return self.failed(failure, Recovery::Fatal, trace) };
        let mut error = value::into_map(
            json!({ "message": failure.message, "stdout": "", "stderr": "", "exit_code": -1 }),
        );
        error.extend(failure.details.clone());
        let error = Value::Object(error);
        let then = match (StrandScope { local: Some(("error", &error)), ..self.scope })
            .assign(Map::new(), &handler.set)
        {
            Ok(writes) => {
                Recovery::Handled { writes, to: handler.to.as_ref().map(|to| to.name.clone()) }
            }
            Err(fault) => {
                failure.message += &format!("; then `on_error` failed: {fault}");
                Recovery::Fatal
            }
        };
        self.failed(failure, then, trace)
    }

    fn failed(&self, failure: Failure, then: Recovery, trace: Option<Trace>) -> Event {
        Event::StepFailed {
            site: self.site.clone(),
            failure: Box::new(failure),
            then,
            trace: trace.map(Box::new),
        }
    }
}
