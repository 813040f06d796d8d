//! The beginning and the end of a call.

use serde_json::json;
use troth_plan::{Map, REPLY, Value, builtin, value};

use super::{Refusal, setback};
use crate::{
    Call, Event, Failure, FailureKind, Offer, Outcome, Output, Question, QuestionKind, Trace,
    Verdict, next::step::At, option, run::Phase, scope::StrandScope,
};

pub(super) fn by_step(at: &At<'_>, call: Box<Call>, verdict: Verdict) -> Vec<Event> {
    let site = at.site.clone();
    match verdict {
        Verdict::Allow => vec![Event::CallStarted { site, call }],
        Verdict::NeedsApproval => vec![approval(at, call)],
        Verdict::Deny(reason) => {
            let failed = at.fail(FailureKind::Denied.failure(reason.clone()));
            vec![Event::CallDenied { site, call, reason }, failed]
        }
    }
}

/// By its agent, or inside its sandbox.
pub(super) fn during_step(
    at: &At<'_>,
    call: Box<Call>,
    verdict: Verdict,
) -> Result<Vec<Event>, Refusal> {
    if at.run.phase == Phase::Aborting {
        return Err(Refusal::StepOver(at.site.label()));
    }
    let site = at.site.clone();
    let is_about_call = |question: &Question| {
        question.site == site
            && question.call.as_ref().is_some_and(|asked| asked.is_same_request(&call))
    };
    let is_asked = at.run.questions.iter().any(is_about_call);
    let denial = at
        .strand
        .history
        .answers
        .iter()
        .rfind(|(question, _)| is_about_call(question))
        .filter(|(_, answer)| answer.option == option::DENY);
    Ok(match (verdict, denial) {
        (Verdict::Deny(reason), _) => vec![Event::CallDenied { site, call, reason }],
        (Verdict::NeedsApproval, Some((_, answer))) => {
            vec![Event::CallDenied {
                site,
                call,
                reason: format!("{} has already denied this call", answer.by),
            }]
        }
        // Asking twice adds no question, and still leaves a row for the audit to find.
        (_, _) if is_asked => vec![Event::CallDenied {
            site,
            call,
            reason: "a person has been asked, and has not answered yet".to_owned(),
        }],
        (Verdict::NeedsApproval, None) => vec![approval(at, call)],
        (Verdict::Allow, _) if call.capability == builtin::ASK => vec![own_question(at, call)],
        (Verdict::Allow, _) => vec![Event::CallStarted { site, call }],
    })
}

fn approval(at: &At<'_>, call: Box<Call>) -> Event {
    let who = call
        .agent
        .as_ref()
        .map_or_else(|| format!("step `{}`", at.site.label()), |agent| format!("agent `{agent}`"));
    let args = Value::Object(call.args.clone()).to_string();
    let mut text =
        format!("May {who} call `{}` with {}?", call.capability, value::clip(&args, 2000));
    if let Some(line) = call.inner.as_ref().and_then(|inner| inner.line.as_ref()) {
        text += &format!(" It is a part of this line: {line}");
    }
    if call.agent.is_none() && at.run.is_calling(&at.site) {
        text += " The command has been stopped, and would start again from its beginning.";
    }
    let mut roles = call.ruling.approvers.concat();
    roles.sort();
    roles.dedup();
    let options = vec![
        Offer::new(option::APPROVE, "Approve this one call"),
        Offer::new(option::DENY, "Deny it"),
    ];
    Event::QuestionAsked(Box::new(Question {
        roles,
        call: Some(call),
        ..at.question(QuestionKind::Approval, text, options)
    }))
}

fn own_question(at: &At<'_>, call: Box<Call>) -> Event {
    let text = call.args.get("question").map(value::text).unwrap_or_default().into_owned();
    let listed = call.args.get("options").and_then(Value::as_array).into_iter().flatten();
    let mut options: Vec<_> =
        listed.map(|each| Offer::new(value::text(each), value::text(each))).collect();
    if options.is_empty() {
        options.push(Offer { needs_note: true, ..Offer::new("reply", "Reply in the note") });
    }
    Event::QuestionAsked(Box::new(Question {
        call: Some(call),
        ..at.question(QuestionKind::Ask, text, options)
    }))
}

pub(super) fn settle(at: &At<'_>, outcome: Outcome, mut trace: Trace) -> Event {
    let failure = match outcome {
        Outcome::Done(output) => match finish(at, &output) {
            Ok(Event::StepFinished { site, writes, appends, .. }) => {
                return Event::StepFinished { site, writes, appends, trace: Some(Box::new(trace)) };
            }
            Ok(other) => return other,
            // The effect has happened, so it is retried only where that is safe.
            Err(message) => Failure {
                details: command_details(&output.value),
                ..FailureKind::Evaluation.in_doubt(message)
            },
        },
        Outcome::Failed(failure) => failure,
        Outcome::SetBack(setback) => match setback::wait(at, &setback) {
            Ok(wait) => {
                let (setback, trace) = (Some(setback.kind), Some(Box::new(trace)));
                return Event::StepParked { site: at.site.clone(), wait, setback, trace };
            }
            Err(message) => FailureKind::Agent.failure(message),
        },
        Outcome::Suspended { child } => {
            return Event::StepSuspended { site: at.site.clone(), child };
        }
        Outcome::Unapproved(call) if at.run.phase == Phase::Working => return approval(at, call),
        Outcome::Unapproved(call) => FailureKind::Denied
            .failure(format!("`{}` needs an approval, and the run is ending", call.capability)),
        Outcome::Stalled(remedy) if at.run.phase == Phase::Working => {
            return at.ask_in_doubt(Some(&remedy));
        }
        Outcome::Stalled(remedy) => FailureKind::Setup.failure(remedy),
    };
    trace.error.get_or_insert_with(|| failure.message.clone());
    match at.step.effect() {
        Some(effect) => at.fail_attempt(effect, failure, trace),
        None => at.fail(failure),
    }
}

fn finish(at: &At<'_>, Output { value, withheld }: &Output) -> Result<Event, String> {
    let finish = |result, returned| {
        at.finish(StrandScope { local: Some(("result", result)), withheld, ..at.scope }, returned)
    };
    if at.step.effect().and_then(|effect| effect.agent()).is_none() {
        return finish(value, Map::new());
    }
    // A stub has no report, and gives its reply among its returns.
    let mut values = value::into_map(value.clone());
    let stubbed = (!at.run.returns(&at.site).contains_key(REPLY))
        .then(|| values.shift_remove(REPLY))
        .flatten();
    let result =
        json!({ REPLY: stubbed.unwrap_or_else(|| at.strand.history.agent.reply.as_str().into()) });
    finish(&result, at.run.check_returns(&at.site, values)?)
}

fn command_details(result: &Value) -> Map {
    ["stdout", "stderr", "exit_code"]
        .into_iter()
        .filter_map(|key| Some((key.to_owned(), result.get(key)?.clone())))
        .collect()
}
