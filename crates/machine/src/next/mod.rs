//! What a run does by itself: the next event, or the next effect to put to the gate.

mod facts;
pub(crate) mod step;
mod wait;

use jiff::Timestamp;
use troth_plan::{Map, Target, duration, limits::IDLE_MOVES};

use crate::{
    Answer, Cause, Channel, Event, Run, Site, Status, Via,
    run::Phase,
    strand::{State, Strand},
};

#[derive(Debug)]
pub enum Next {
    Record(Event),
    Call(Request),
    Look(Look),
    /// For an effect, a person or the clock. A finished run waits for ever.
    Wait,
}

/// A step's effect, with its arguments evaluated.
#[derive(Clone, Debug)]
pub struct Request {
    pub site: Site,
    pub capability: String,
    pub args: Map,
}

/// At the workspace, for a step or at the run's end.
#[derive(Debug)]
pub struct Look {
    pub site: Option<Site>,
    /// What has changed is told from the first of these that differs.
    pub trees: Vec<String>,
}

pub fn next(run: &Run, now: Timestamp) -> Next {
    let event = match run.phase {
        _ if run.is_delegated() || run.queued.is_some() => None,
        Phase::Finished => None,
        Phase::Settling | Phase::Aborting => wind_down(run, now),
        Phase::Working => {
            match begin(run).or_else(|| past_limit(run, now)).or_else(|| overdue(run, now)) {
                Some(event) => Some(event),
                None => {
                    return run
                        .strands
                        .values()
                        .find_map(|strand| move_strand(run, strand, now))
                        .unwrap_or(Next::Wait);
                }
            }
        }
    };
    match event {
        Some(Event::RunFinished { .. })
            if run.start.places.is_watched && run.last_sight.is_none() && !run.path.is_empty() =>
        {
            Next::Look(Look { site: None, trees: Vec::new() })
        }
        event => event.map_or(Next::Wait, Next::Record),
    }
}

pub(crate) fn begin(run: &Run) -> Option<Event> {
    let start = run.definition.plan.start.as_ref().filter(|_| run.path.is_empty())?;
    Some(if run.start.retry.is_some() {
        Event::RunContinued
    } else {
        enter(run, &start.name, Via::Start)
    })
}

pub(crate) fn enter(run: &Run, activity: &str, via: Via) -> Event {
    let visit = run.visits.get(activity).copied().unwrap_or_default() + 1;
    Event::ActivityEntered { activity: activity.to_owned(), visit, via }
}

pub(crate) fn limit(message: String) -> Event {
    Event::RunEnding { cause: Cause::Limit, error: Some(message) }
}

fn past_limit(run: &Run, now: Timestamp) -> Option<Event> {
    let limits = &run.definition.plan.limits;
    if let Some(most) =
        limits.duration.filter(|_| run.time_left(now).is_some_and(|left| left.is_zero()))
    {
        return Some(limit(format!(
            "the run is past its `limits.duration` of {}",
            duration::show(most)
        )));
    }
    if run.used.cost_usd > 0.0 && run.allowance().cost_usd.is_some_and(|left| left < 0.0) {
        return Some(limit(format!(
            "the run has cost ${:.4}, which is past its `limits.cost_usd`",
            run.used.cost_usd
        )));
    }
    let tokens = run.spent.usage.tokens();
    if run.most_tokens().is_some_and(|most| tokens > most) {
        return Some(limit(format!(
            "the run has used {tokens} tokens, which is past its `limits.tokens`"
        )));
    }
    (run.idle_moves > IDLE_MOVES).then(|| {
        limit(format!("the run is past the limit of {IDLE_MOVES} moves with no step between them"))
    })
}

fn overdue(run: &Run, now: Timestamp) -> Option<Event> {
    run.questions.iter().find_map(|question| {
        let deadline = question.deadline.as_ref().filter(|deadline| deadline.at <= now)?;
        Some(Event::QuestionAnswered(Box::new(Answer {
            question: question.id.clone(),
            option: deadline.option.clone(),
            by: "deadline".to_owned(),
            channel: Channel::Deadline,
            ..Answer::default()
        })))
    })
}

fn wind_down(run: &Run, now: Timestamp) -> Option<Event> {
    if let Some(strand) =
        run.strands.values().find(|strand| matches!(strand.state, State::Interrupted))
    {
        let failure =
            crate::FailureKind::Stopped.in_doubt("it was interrupted, and its outcome is unknown");
        return Some(step::At::new(run, strand, now)?.fail(failure));
    }
    if run.strands.values().any(|strand| matches!(strand.state, State::Calling)) {
        return None;
    }
    let plan = &run.definition.plan;
    if let Some(finally) = plan
        .finally
        .as_ref()
        .filter(|_| !run.is_in_finally && !run.is_forced && !run.path.is_empty())
    {
        return Some(enter(run, &finally.name, Via::Finally));
    }
    let status = run.ending.unwrap_or(Status::Completed);
    let outputs = plan.outputs.iter().filter(|_| status == Status::Completed);
    let outputs = outputs
        .filter_map(|output| Some((output.name.clone(), run.variables.get(&output.name)?.clone())));
    Some(Event::RunFinished { status, outputs: outputs.collect(), error: run.error.clone() })
}

fn move_strand(run: &Run, strand: &Strand, now: Timestamp) -> Option<Next> {
    let is_due = matches!(&strand.state, State::Parked(wait) if wait.is_over(now));
    if (strand.is_blocked() && !is_due) || matches!(strand.state, State::Calling) {
        return None;
    }
    let Some(at) = step::At::new(run, strand, now) else {
        return Some(Next::Record(match strand.parent {
            Some((parent, index)) => {
                step::At::new(run, run.strands.get(&parent)?, now)?.finish_body(strand, index)
            }
            None => route(run, strand).unwrap_or_else(|fault| {
                let activity = run.path.last().map_or("", String::as_str);
                Event::RunEnding {
                    cause: Cause::Routing,
                    error: Some(format!("no route out of `{activity}`: {fault}")),
                }
            }),
        }));
    };
    let State::Leaving(to) = &strand.state else { return at.proceed() };
    let step = at.site.step.clone();
    Some(Next::Record(match to.as_str() {
        Target::END => Event::RunEnding { cause: Cause::Error(step), error: None },
        Target::FAIL => {
            let error = format!("step `{}` failed: {}", at.site.label(), strand.history.last_error);
            Event::RunEnding { cause: Cause::Error(step), error: Some(error) }
        }
        _ => enter(run, to, Via::Error(step)),
    }))
}

fn route(run: &Run, strand: &Strand) -> Result<Event, String> {
    let routes = run.activity().map_or(&[][..], |activity| &activity.routes);
    let scope = run.scope(strand);
    for (index, route) in routes.iter().enumerate() {
        if route.when.as_ref().map_or(Ok(true), |when| scope.holds(when))? {
            let error = match &route.to {
                Target::Activity(to) => return Ok(enter(run, &to.name, Via::Route(index))),
                Target::End => None,
                Target::Fail(Some(message)) => Some(scope.text(message)?),
                Target::Fail(None) => Some(format!(
                    "`{}` routed to `fail`",
                    run.path.last().map_or("", String::as_str)
                )),
            };
            return Ok(Event::RunEnding { cause: Cause::Route(index), error });
        }
    }
    match routes {
        [] => Ok(Event::RunEnding { cause: Cause::LastActivity, error: None }),
        _ => Err("every condition is false".to_owned()),
    }
}
