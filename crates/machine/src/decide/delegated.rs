//! A delegated run: its agents do the work and choose the moves, and the machine holds them to the
//! graph, the contracts and the checkpoints. Each refusal says what would be accepted.

use troth_plan::{
    Activity, Delegation, Map, QuestionId, StepKind, Value, all_steps, suggest, value,
};

use super::{Command, Refusal};
use crate::{
    Answer, Channel, Event, Offer, Question, QuestionKind, Run, Site, Status, Via, next::enter,
    option,
};

#[derive(Clone, Debug)]
pub enum Relay {
    /// Hands back the activity's writes, and leaves it.
    Move {
        to: String,
        values: Map,
    },
    /// Hands back the writes so far, and puts a question to a person.
    Yield {
        checkpoint: String,
        text: String,
        options: Vec<Offer>,
        values: Map,
    },
    Note {
        topic: String,
        data: Map,
    },
}

pub(super) fn decide(run: &Run, command: Command) -> Result<Vec<Event>, Refusal> {
    match command {
        Command::Relay(_) if let Some(open) = run.questions.first() => {
            Err(Refusal::NotAllowed(format!(
                "the checkpoint `{}` is still active, and must be answered first",
                open.site.step
            )))
        }
        Command::Relay(Relay::Move { to, values }) => leave(run, &to, values),
        Command::Relay(Relay::Yield { checkpoint, text, options, values }) => {
            let activity = run.activity().ok_or_else(|| {
                Refusal::NotAllowed("no activity has been entered yet".to_owned())
            })?;
            let visit = run.visits.get(&activity.name).copied().unwrap_or_default();
            let question = Question {
                id: QuestionId::new(&run.id, run.asked + 1),
                kind: QuestionKind::Ask,
                site: Site {
                    activity: activity.name.clone(),
                    visit,
                    step: checkpoint,
                    iteration: Vec::new(),
                },
                text,
                options,
                roles: Vec::new(),
                deadline: None,
                call: None,
                stalled: false,
            };
            Ok(hand_back(run, values)?
                .into_iter()
                .chain([Event::QuestionAsked(Box::new(question))])
                .collect())
        }
        Command::Answer { answer, .. } => take_answer(run, answer),
        Command::Cancel { reason, .. } => Ok(vec![Event::RunFinished {
            status: Status::Cancelled,
            outputs: Map::new(),
            error: Some(reason),
        }]),
        _ => Err(Refusal::NotAllowed("this run is moved on by its agent".to_owned())),
    }
}

fn leave(run: &Run, to: &str, values: Map) -> Result<Vec<Event>, Refusal> {
    let (plan, from) = (&run.definition.plan, run.activity());
    let allowed = plan.moves_from(from);
    if !allowed.contains(to) {
        let place = from.map_or_else(|| "the start".to_owned(), |from| format!("`{}`", from.name));
        return Err(Refusal::NotAllowed(format!(
            "there is no edge from {place} to `{to}`; choose from {}",
            suggest::list(allowed)
        )));
    }
    let answers: Vec<_> = run
        .checkpoints
        .iter()
        .map(|(question, answer)| {
            (
                question.site.step.as_str(),
                question.offer(&answer.option).and_then(|offer| offer.to.as_deref()),
            )
        })
        .collect();
    if let Some(step) = from.and_then(|from| from.unanswered(&answers, to)) {
        return Err(Refusal::NotAllowed(format!(
            "the blocking checkpoint `{}` has no answer in this visit; yield it, and move once it is answered",
            step.id
        )));
    }
    let mut events: Vec<_> = hand_back(run, values)?.into_iter().collect();
    let target = plan.activities.get(to);
    events.extend(target.map(|_| enter(run, to, Via::Agent)));
    events.extend(target.is_none_or(is_last).then(|| Event::RunFinished {
        status: Status::Completed,
        outputs: Map::new(),
        error: None,
    }));
    Ok(events)
}

fn is_last(activity: &Activity) -> bool {
    activity.name == Delegation::LAST_ACTIVITY
        && activity.successors().next().is_none()
        && !all_steps(&activity.steps).any(|step| matches!(step.kind, StepKind::Ask(_)))
}

/// A write outside a contract that is only inferred is recorded, for the audit to show.
fn hand_back(run: &Run, writes: Map) -> Result<Option<Event>, Refusal> {
    let activity = run.activity();
    let declared = activity.filter(|activity| !activity.contract.is_inferred);
    let fault = |(name, value): (&String, &Value)| match declared {
        Some(Activity { name: activity, contract, .. }) if !contract.writes.contains_key(name) => {
            let accepted = if contract.writes.is_empty() {
                "nothing".to_owned()
            } else {
                suggest::list(contract.writes.keys())
            };
            Some(format!(
                "the contract of `{activity}` has no write of `{name}`; it may write {accepted}"
            ))
        }
        _ => run.misfit(name, value),
    };
    let faults: Vec<_> = writes.iter().filter_map(fault).collect();
    if !faults.is_empty() {
        return Err(Refusal::Invalid(faults.join("; ")));
    }
    Ok((!writes.is_empty()).then(|| Event::VariablesSet {
        activity: activity.map(|activity| activity.name.clone()),
        writes,
        question: None,
    }))
}

fn take_answer(run: &Run, answer: Answer) -> Result<Vec<Event>, Refusal> {
    let question = run
        .questions
        .iter()
        .find(|question| question.id == answer.question)
        .ok_or_else(|| Refusal::NotOpen(answer.question.clone()))?;
    let writes = match question.offer(&answer.option) {
        _ if !answer.set.is_empty() => {
            return Err(Refusal::Invalid("a checkpoint takes an option, and no values".to_owned()));
        }
        Some(offer) => offer.set.clone(),
        None if answer.option == option::DISMISSED && answer.channel == Channel::Relayed => {
            Map::new()
        }
        None => {
            let ids = suggest::list(question.options.iter().map(|offer| &offer.id));
            return Err(Refusal::Invalid(format!(
                "Invalid option `{}`; choose from {ids}",
                answer.option
            )));
        }
    };
    let effect = (!writes.is_empty()).then(|| Event::VariablesSet {
        activity: Some(question.site.activity.clone()),
        writes,
        question: Some(question.id.clone()),
    });
    Ok([Event::QuestionAnswered(Box::new(answer))].into_iter().chain(effect).collect())
}

impl Run {
    /// Why a delegated run cannot hold this value. `null` clears a variable of any type.
    pub fn misfit(&self, name: &str, value: &Value) -> Option<String> {
        let too_large =
            value::check_limits(value).err().map(|problem| format!("`{name}` {problem}"));
        too_large.or_else(|| {
            self.declaration(name)
                .filter(|_| !value.is_null())?
                .ty
                .fit(&mut value.clone())
                .err()
                .map(|wrong| wrong.describe(name))
        })
    }
}
