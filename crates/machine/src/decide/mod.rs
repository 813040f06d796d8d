//! Commands from outside: each becomes events, or is refused and changes nothing.

mod answer;
mod call;
mod delegated;
mod setback;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use troth_check::Checked;
use troth_plan::{
    Map, QuestionId, RunId, Value, bind_arguments,
    limits::{KEPT_MESSAGES, KEPT_SIGNALS, MESSAGE_BYTES},
    value,
};

pub use self::delegated::Relay;
use crate::{
    AgentReport, Answer, Call, Cause, Event, Outcome, Run, Site, Spend, Spender, Status, Trace,
    Verdict, next::step::At, run::Phase, strand::State,
};

#[derive(Clone, Debug)]
pub enum Command {
    /// The gate has ruled on a call, the step's own or its agent's.
    Call {
        site: Site,
        call: Box<Call>,
        verdict: Verdict,
    },
    /// The step's own call has ended.
    Settle {
        site: Site,
        outcome: Outcome,
        trace: Trace,
    },
    /// An agent's call has ended.
    FinishCall {
        site: Site,
        trace: Trace,
    },
    /// An agent has repeated a call whose result it never got.
    Replay {
        site: Site,
        call: Box<Call>,
    },
    Spend {
        site: Site,
        by: Spender,
        spend: Spend,
    },
    Signal {
        name: String,
        value: Value,
    },
    Report {
        site: Site,
        report: AgentReport,
    },
    Submit {
        site: Site,
        values: Map,
        harness_id: Option<String>,
    },
    /// `roles` are those of the person who answers.
    Answer {
        answer: Answer,
        roles: Vec<String>,
    },
    Wake {
        site: Site,
    },
    Resume,
    Queue {
        reason: String,
    },
    Admit,
    Tell {
        text: String,
    },
    /// These child runs have been cancelled, and cannot end without a person.
    AwaitChildren {
        children: Vec<RunId>,
    },
    Cancel {
        reason: String,
        /// `finally` is not run, or is cut short.
        is_forced: bool,
    },
    /// Fails a run that has come to something which the ledger cannot keep.
    Fail {
        reason: String,
    },
    /// From the agent of a delegated run.
    Relay(Relay),
    /// Ends a run that must not begin.
    Block {
        reason: String,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("the run has already ended: it is {0}")]
    Finished(Status),
    #[error("question `{0}` is not open; it has been answered, or its run has moved on")]
    NotOpen(QuestionId),
    #[error("step `{0}` is no longer in progress")]
    StepOver(String),
    #[error("{0}")]
    NotAllowed(String),
    #[error("{0}")]
    LacksRole(String),
    #[error("{0}")]
    Invalid(String),
}

/// The variables that a run starts with: its inputs, and every default.
pub fn start(checked: &Checked, inputs: Map) -> Result<Map, Refusal> {
    let plan = &checked.definition().plan;
    let mut variables = bind_arguments(&plan.inputs, inputs, "input").map_err(Refusal::Invalid)?;
    for (name, declaration) in plan.variables() {
        if let Some(default) = &declaration.default {
            variables.entry(name).or_insert_with(|| default.clone());
        }
    }
    Ok(variables)
}

pub fn decide(run: &Run, command: &Command, now: Timestamp) -> Result<Vec<Event>, Refusal> {
    if let Command::Relay(Relay::Note { topic, data }) = command {
        return Ok(vec![Event::Noted { topic: topic.clone(), data: data.clone() }]);
    }
    if run.phase == Phase::Finished {
        return Err(match command {
            Command::Answer { answer, .. } => Refusal::NotOpen(answer.question.clone()),
            _ => Refusal::Finished(run.status()),
        });
    }
    if run.is_delegated() {
        return delegated::decide(run, command.clone());
    }
    let at = |site: &Site, is_due: fn(&State) -> bool| {
        let strand =
            run.strand_at(site).map(|(_, strand)| strand).filter(|strand| is_due(&strand.state));
        strand
            .and_then(|strand| At::new(run, strand, now))
            .ok_or_else(|| Refusal::StepOver(site.label()))
    };
    let calling = |site| at(site, |state| matches!(state, State::Calling));
    Ok(vec![match command.clone() {
        Command::Call { site, call, verdict }
            if call.agent.is_some() || (!call.is_own() && run.is_calling(&site)) =>
        {
            return call::during_step(&calling(&site)?, call, verdict);
        }
        Command::Call { site, call, verdict } => {
            let at = at(&site, |state| {
                matches!(state, State::Ready | State::Backoff(_) | State::Interrupted)
            })?;
            return Ok(call::by_step(&at, call, verdict));
        }
        Command::Settle { site, outcome, trace } => call::settle(&calling(&site)?, outcome, trace),
        Command::FinishCall { site, trace } => {
            Event::CallFinished { site: calling(&site)?.site, trace: Box::new(trace) }
        }
        Command::Replay { site, call } => Event::CallReplayed { site: calling(&site)?.site, call },
        Command::Spend { site, by, spend } => {
            Event::Spent { site: calling(&site)?.site, by, spend }
        }
        Command::Signal { name, value } => signal(run, name, value)?,
        Command::Report { site, report } => {
            Event::AgentReported { site: calling(&site)?.site, report: Box::new(report) }
        }
        Command::Submit { site, mut values, harness_id } => {
            let refusal = run.check_returns(&site, values.clone()).err();
            // Such a value is refused too, and the refusal says why.
            values.retain(|_, each| value::check_storable(each).is_ok());
            Event::ReturnsSubmitted { site: calling(&site)?.site, values, harness_id, refusal }
        }
        Command::Answer { answer, roles } => {
            Event::QuestionAnswered(Box::new(answer::check(run, answer, &roles, now)?))
        }
        Command::Wake { site } => Event::StepWoken {
            site: at(&site, |state| matches!(state, State::Waiting(Some(_))))?.site,
        },
        Command::Resume => Event::RunResumed,
        Command::Queue { .. } if run.queued.is_some() || run.phase != Phase::Working => {
            return Ok(Vec::new());
        }
        Command::Queue { reason } => Event::RunQueued { reason },
        Command::Admit => {
            return Ok(Vec::from_iter(run.queued.as_ref().map(|_| Event::RunAdmitted)));
        }
        Command::Tell { text } => message(run, text)?,
        Command::Relay(_) => {
            return Err(Refusal::NotAllowed(
                "the engine runs this workflow's steps itself".to_owned(),
            ));
        }
        Command::AwaitChildren { children } if children == run.lingering => return Ok(Vec::new()),
        Command::AwaitChildren { children } => Event::ChildrenAwaited { children },
        Command::Cancel { reason, is_forced } => {
            return Ok(cancel(run, reason, is_forced).into_iter().collect());
        }
        Command::Fail { reason } => crate::next::limit(reason),
        Command::Block { reason } => {
            Event::RunFinished { status: Status::Blocked, outputs: Map::new(), error: Some(reason) }
        }
    }])
}

fn signal(run: &Run, name: String, value: Value) -> Result<Event, Refusal> {
    value::check_limits(&value)
        .map_err(|problem| Refusal::Invalid(format!("the signal's value {problem}")))?;
    if run.signals.len() >= KEPT_SIGNALS {
        return Err(Refusal::NotAllowed(format!(
            "the run is at its limit of {KEPT_SIGNALS} signals that no step has taken"
        )));
    }
    Ok(Event::SignalReceived { name, value })
}

fn message(run: &Run, text: String) -> Result<Event, Refusal> {
    let held = run.strands.values().map(|strand| strand.history.agent.messages.len());
    let fault = match text.trim().len() {
        0 => "the message is empty".to_owned(),
        length if length > MESSAGE_BYTES => {
            format!("the message is past the limit of {} KiB", MESSAGE_BYTES >> 10)
        }
        _ if held.chain([run.messages.len()]).any(|count| count >= KEPT_MESSAGES) => {
            format!("a step is at its limit of {KEPT_MESSAGES} messages")
        }
        _ => return Ok(Event::MessageSent { text }),
    };
    Err(Refusal::Invalid(fault))
}

/// A cancel that would change nothing is not recorded.
fn cancel(run: &Run, reason: String, is_forced: bool) -> Option<Event> {
    if run.is_in_finally && !is_forced {
        return (run.ending == Some(Status::Completed)).then_some(Event::CancelDeferred { reason });
    }
    let (cause, is_news) = match is_forced {
        true => (Cause::ForcedCancel, !run.is_forced),
        false => (Cause::Cancel, run.phase != Phase::Aborting),
    };
    is_news.then_some(Event::RunEnding { cause, error: Some(reason) })
}
