//! Undoing a decision, which is a decision of its own: made at once by a person, or proposed after a regression.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use troth_decisions::{
    Action, Choice, Proof, Proposal, Undo, change, impact::Verdict, permissions,
};
use troth_machine::Principal;
use troth_plan::RunId;
use troth_runtime::{
    random_id,
    stored::{Storable, Stored},
};

use super::{Case, Decision, PREFIX, State, impact, propose::card, stored_case, version::Version};
use crate::{Error, Ledger, Observer, Reply, Result, Runtime};

const REVERT: &str = "revert";

/// An applied decision whose verdict may still change, by its id. A stored format.
#[derive(Serialize, Deserialize)]
struct Watched {
    workflow: String,
}

impl Storable for Watched {
    const KIND: &str = "watched decision";

    fn group(&self) -> String {
        self.workflow.clone()
    }
}

/// Gives the decision that has undone it.
pub fn revert(
    runtime: &Runtime,
    id: &str,
    note: &str,
    observer: &dyn Observer,
) -> Result<Decision> {
    let (ledger, refusal) = (&runtime.ledger, |reason: &str| {
        Error::Denied(format!("decision {id} cannot be reverted: {reason}"))
    });
    let open = super::list(ledger, None)?
        .into_iter()
        .filter(Decision::is_open)
        .find(|each| each.id.starts_with(&id_of_revert(id)));
    let undoing = match open {
        Some(open) => open.id,
        None => {
            let new = format!("{}-{}", id_of_revert(id), random_id(4)?);
            propose(ledger, id, &new, &Principal::User(runtime.user.clone()), "")?
                .map_err(|reason| refusal(&reason))?;
            new
        }
    };
    // One that a crash left half done has only to be finished.
    if stored_case(ledger, &undoing)?.value.swap.is_none() {
        let reply = Reply {
            question: undoing.as_str().into(),
            option: REVERT.to_owned(),
            note: note.to_owned(),
            ..Reply::default()
        };
        super::answer(ledger, &runtime.user, &reply)?;
    }
    let done = super::apply_one(runtime, &undoing, observer)?;
    if done.state == State::Applied {
        return Ok(done);
    }
    let reason = done.outcome.or(done.obstacle).unwrap_or_default();
    super::withdraw(ledger, &runtime.user, &undoing, &reason).and(Err(refusal(&reason)))
}

/// Before the decision itself is saved as applied, so it may be repeated.
pub(super) fn note_applied(ledger: &Ledger, decision: &Decision, choice: &Choice) -> Result<()> {
    if let Action::Revert { of, .. } = &choice.action {
        let mut undone = stored_case(ledger, of)?;
        undone.value.decision.state = State::Reverted;
        undone.value.decision.outcome =
            Some(format!("it was applied, and decision {} has undone it", decision.id));
        undone.save(ledger)?;
    }
    let watched = choice.impact.as_ref().map(|_| Watched { workflow: decision.workflow.clone() });
    watched.map_or(Ok(()), |watched| Stored::new(decision.id.clone(), watched).save_once(ledger))
}

/// After a run of this workflow has ended.
pub(crate) fn watch_for_regression(
    ledger: &Ledger,
    workflow: &str,
    observer: &dyn Observer,
) -> Result<()> {
    for watched in Stored::<Watched>::all(ledger, Some(workflow))? {
        let (id, measured) = (&watched.key, impact(ledger, &watched.key)?);
        let has_regressed = measured.verdict == Some(Verdict::Regressed);
        if has_regressed {
            let why = format!(
                "Since then, {} has regressed ({}). ",
                measured.metric.unwrap_or_default(),
                measured.reason
            );
            observer.warn(&match propose(
                ledger,
                id,
                &id_of_revert(id),
                &Principal::User("troth".to_owned()),
                &why,
            )? {
                Ok(()) => format!(
                    "decision {id} has made things worse; undoing it is proposed as {}",
                    id_of_revert(id)
                ),
                Err(reason) => {
                    format!("decision {id} has made things worse, and cannot be reverted: {reason}")
                }
            });
        }
        if has_regressed || measured.is_final {
            watched
                .remove(ledger)
                .or_else(|error| if error.is_conflict() { Ok(()) } else { Err(error) })?;
        }
    }
    Ok(())
}

fn id_of_revert(id: &str) -> String {
    format!("{PREFIX}{}", RunId::derived(&format!("revert {id}")))
}

/// The error inside is why it cannot be undone.
fn propose(
    ledger: &Ledger,
    id: &str,
    new: &str,
    by: &Principal,
    why: &str,
) -> Result<Result<(), String>> {
    let mut old = stored_case(ledger, id)?.value;
    old.follow(None);
    let (place, is_revert) = (
        old.place(),
        old.chosen().is_some_and(|choice| matches!(choice.action, Action::Revert { .. })),
    );
    let undo = match (
        old.undo.take(),
        old.decision.applied.as_ref().filter(|_| old.decision.state == State::Applied),
    ) {
        (_, None) => Err(format!("it is {}, and not applied", old.decision.state)),
        (Some(Undo { before, after }), _) if is_revert => Ok(Undo { before: after, after: before }),
        (Some(undo), _) => Ok(undo),
        (None, Some(applied)) => Undo::from_diff(&applied.diff, |path| {
            place.read([&path.to_owned()]).into_values().next()
        }),
    };
    let undone = undo.and_then(|undo| {
        let now = place.read(undo.paths());
        Ok((
            undo.apply(&now)?,
            now,
            undo,
            Version::open(old.decision.file.as_ref()).map_err(|error| error.to_string())?,
        ))
    });
    let (after, now, undo, version) = match undone {
        Ok(undone) => undone,
        Err(reason) => return Ok(Err(reason)),
    };
    let choice = |id: &str, label: &str, action| Choice {
        id: id.to_owned(),
        label: label.to_owned(),
        action,
        impact: None,
        span: Default::default(),
    };
    let [revert, keep] = [
        choice(REVERT, "Undo it", Action::Revert { of: id.to_owned(), proof: Proof::default() }),
        choice("keep", "Keep it", Action::NoChange),
    ];
    let marks = permissions::changed_by(&version.workflow.definition, &now, &after);
    let options = vec![
        card(&revert, change::diff(&now, &after), marks),
        card(&keep, "Changes nothing.".to_owned(), Default::default()),
    ];
    let question =
        format!("Decision {id} was applied: {}\n{why}Undo it?", old.decision.question.trim_end());
    let decision = Decision {
        id: new.to_owned(),
        state: State::Pending,
        question: question.clone(),
        options,
        proposed_by: by.to_string(),
        proposed_at: Timestamp::now(),
        outcome: None,
        answers: Vec::new(),
        applied: None,
        runs: Vec::new(),
        repeats: 0,
        ..old.decision
    };
    let proposal = Proposal { question, options: vec![revert, keep], ..old.proposal };
    let case = Case {
        undo: Some(undo),
        forms: old.forms,
        ..Case::new(decision, proposal, place.read([&place.entry]), &place.entry)
    };
    Stored::new(new.to_owned(), case).save_once(ledger).map(Ok)
}
