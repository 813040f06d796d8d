//! What a person may do to a run without holding its lock: answer it, signal it, or cancel it.

use troth_machine::{Answer, Channel, Refusal, Run, option};
use troth_plan::{QuestionId, RunId, StepKind, Type, Value, suggest, value};

use super::Runtime;
use crate::{
    Error, Result,
    mailbox::{self, Message},
    policy::secrets_of,
    report,
};

#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// A question's id, or that of a run with one open question.
    pub question: QuestionId,
    pub option: String,
    pub note: String,
    /// Values as they were typed, by variable.
    pub set: Vec<(String, String)>,
    pub channel: Channel,
}

impl Runtime {
    /// Records an answer, and gives the run to continue: the topmost one that waited for it.
    pub fn answer(&self, reply: &Reply) -> Result<RunId> {
        self.answer_with_roles(reply, |run| self.policies.of(run).roles(&self.user).to_vec())
    }

    /// The same, from someone who has these roles.
    pub fn answer_with_roles(
        &self,
        reply: &Reply,
        roles: impl FnOnce(&Run) -> Vec<String>,
    ) -> Result<RunId> {
        let question = self.question_meant(&reply.question)?;
        let run = match question.run() {
            Some(run) if self.ledger.has(&run)? => run,
            _ => return Err(Error::not_found("question", &question)),
        };
        self.tell(&run, |opening| {
            let secrets = secrets_of(&opening.definition.project);
            let typed = |(name, text): &(String, String)| {
                let ty = opening.declaration(name).map_or(&Type::Any, |declared| &declared.ty);
                let given = ty.parse(&secrets.mask(text));
                value::check_limits(&given)
                    .map_err(|problem| Refusal::Invalid(format!("`{name}` {problem}")))?;
                Ok((name.clone(), given))
            };
            let answer = Answer {
                question,
                option: reply.option.clone(),
                by: self.user.clone(),
                note: secrets.mask(&reply.note).into_owned(),
                set: reply.set.iter().map(typed).collect::<Result<_>>()?,
                channel: reply.channel,
            };
            Ok(Message::Answer { answer, roles: roles(opening) })
        })
    }

    /// Tries again each step that waits for the set-up to be mended, in child runs too.
    pub fn retry_stalled(&self, run: &RunId) -> Result<()> {
        let run = self.ledger.run(run)?;
        for question in run.questions.iter().filter(|question| question.stalled) {
            let retry = Reply {
                question: question.id.clone(),
                option: option::RETRY.to_owned(),
                ..Reply::default()
            };
            match self.answer(&retry) {
                Ok(_) | Err(Error::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        run.awaited_children().iter().try_for_each(|child| self.retry_stalled(child))
    }

    /// Records a signal, and gives the topmost run. One that only a child run has a step for goes to that.
    pub fn signal(&self, run: &RunId, name: &str, mut value: Value) -> Result<RunId> {
        let status = self.ledger.entry(run)?.status;
        if status.is_final() {
            return Err(Refusal::Finished(status).into());
        }
        value::check_limits(&value)
            .map_err(|problem| Refusal::Invalid(format!("the signal's value {problem}")))?;
        let mut known = Vec::new();
        let Some(taker) = self.taker_of(run, name, &mut known)? else {
            let hint = suggest::did_you_mean(name, &known)
                .map(|hint| format!("; {hint}"))
                .unwrap_or_default();
            return Err(Refusal::Invalid(format!(
                "no step of run {run} waits for a signal `{name}`{hint}"
            ))
            .into());
        };
        self.tell(&taker, |opening| {
            secrets_of(&opening.definition.project).mask_value(&mut value);
            Ok(Message::Signal { name: name.to_owned(), value })
        })
    }

    /// The run, or a live one below it, that has a step for the signal. The names passed over are added to `known`.
    fn taker_of(&self, id: &RunId, name: &str, known: &mut Vec<String>) -> Result<Option<RunId>> {
        let opening = self.ledger.opening(id)?;
        for (_, step) in opening.definition.plan.steps() {
            if let StepKind::Wait(wait) = &step.kind
                && wait.is_for_signal()
            {
                match wait.subject().constant().map(|fixed| value::text(&fixed).into_owned()) {
                    Some(other) if other != name => known.push(other),
                    _ => return Ok(Some(id.clone())),
                }
            }
        }
        let mut takers = Vec::new();
        for child in self.ledger.run(id)?.children {
            if self.ledger.store.run(&child)?.is_some_and(|entry| !entry.status.is_final()) {
                takers.extend(self.taker_of(&child, name, known)?);
            }
        }
        if takers.len() > 1 {
            let runs = suggest::list(takers.iter().map(|run| run.as_str()));
            return Err(Refusal::Invalid(format!(
                "the child runs {runs} could each take `{name}`; signal one of them"
            ))
            .into());
        }
        Ok(takers.pop())
    }

    /// Records a cancel, and gives the topmost run. Whoever drives the run next stops its effects, and
    /// unless it `is_forced` runs `finally`.
    pub fn cancel(&self, run: &RunId, is_forced: bool) -> Result<RunId> {
        self.tell(run, |_| {
            Ok(Message::Cancel { reason: format!("cancelled by {}", self.user), is_forced })
        })
    }

    /// Ends a run, if there is one of this id and it has not ended.
    pub fn abandon(&self, run: &RunId, reason: String) -> Result<()> {
        if self.ledger.store.run(run)?.is_some_and(|entry| !entry.status.is_final()) {
            self.cancel_if_live(run, reason, false)?;
            self.try_resume(run, &())?;
        }
        Ok(())
    }

    pub(crate) fn cancel_if_live(
        &self,
        run: &RunId,
        reason: String,
        is_forced: bool,
    ) -> Result<()> {
        match self.tell(run, |_| Ok(Message::Cancel { reason, is_forced })) {
            Ok(_) | Err(Error::Refused(Refusal::Finished(_))) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// `write` gets the run's opening. Gives the topmost run.
    fn tell(&self, id: &RunId, write: impl FnOnce(&Run) -> Result<Message>) -> Result<RunId> {
        let lineage = self.ledger.lineage(id)?;
        if let Some(run) = lineage.first() {
            mailbox::tell(&self.ledger, run, &self.user, write(run)?, || self.effects.now())?;
        }
        lineage.iter().for_each(|run| self.ledger.announce(&run.id));
        Ok(lineage.last().map_or(id, |top| &top.id).clone())
    }

    fn question_meant(&self, given: &QuestionId) -> Result<QuestionId> {
        if given.run().is_some() {
            return Ok(given.clone());
        }
        let (ledger, run) = (&self.ledger, self.ledger.resolve(given)?);
        if !ledger.has(&run)? {
            return Err(Error::not_found("question", given));
        }
        // The index is enough unless the question may be a child run's.
        let open: Vec<_> = if ledger.opening(&run)?.definition.reachable_plans().len() > 1 {
            report::open_questions(ledger, &ledger.run(&run)?)?
                .into_iter()
                .map(|question| question.id)
                .collect()
        } else {
            ledger
                .store
                .questions()?
                .into_iter()
                .filter(|open| open.run == run)
                .map(|open| open.question.id)
                .collect()
        };
        match open.as_slice() {
            [only] => Ok(only.clone()),
            [] => Err(Error::Denied(format!("run {run} has no open question"))),
            _ => Err(Error::Usage(format!(
                "run {run} has several open questions; name one from `troth inbox`"
            ))),
        }
    }
}
