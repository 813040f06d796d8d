//! What a person may do to a run without holding its lock: answer it, signal it, tell it something, or cancel it.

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
        self.send(&run, |opening| {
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
        let taker = self.taker_of(run, name)?;
        self.send(&taker, |opening| {
            secrets_of(&opening.definition.project).mask_value(&mut value);
            Ok(Message::Signal { name: name.to_owned(), value })
        })
    }

    /// Records a message for the agents that are at work in a run or below it, or else for the next. Says whether any is.
    pub fn tell(&self, id: &RunId, text: &str) -> Result<bool> {
        let family = self.live_family(id)?;

        let mut hearers = Vec::from_iter(family.iter().filter(|run| run.has_agent_at_work()));
        let is_at_work = !hearers.is_empty();
        let may_start_one =
            |run: &&Run| run.definition.reachable_plans().iter().any(|plan| plan.has_agents());
        let next = family
            .iter()
            .find(|run| run.definition.plan.has_agents())
            .or_else(|| family.iter().rfind(may_start_one));
        hearers.extend(next.filter(|_| !is_at_work));
        if hearers.is_empty() {
            let status = self.ledger.entry(id)?.status;
            return Err(if status.is_final() {
                Refusal::Finished(status)
            } else {
                Refusal::NotAllowed(format!("run {id} has no agent to tell"))
            }
            .into());
        }
        for run in hearers {
            self.send(&run.id, |opening| {
                Ok(Message::Tell {
                    text: secrets_of(&opening.definition.project).mask(text).into_owned(),
                })
            })?;
        }
        Ok(is_at_work)
    }

    /// Of a run and the live ones below it: the first that waits for the signal, or else one that may come to.
    fn taker_of(&self, id: &RunId, name: &str) -> Result<RunId> {
        let mut family = vec![self.ledger.opening(id)?];
        if family.iter().any(|run| run.definition.reachable_plans().len() > 1) {
            family = self.live_family(id)?;
        }
        let waits = |run: &&Run| run.waits().any(|(_, wait)| wait.signal.as_deref() == Some(name));
        let may_wait = |run: &&Run| {
            run.definition
                .plan
                .steps()
                .any(|(_, step)| matches!(&step.kind, StepKind::Wait(wait) if wait.may_take(name)))
        };
        let takers: Vec<_> = family.iter().filter(may_wait).map(|run| &run.id).collect();
        let refusal = match (family.iter().find(waits), takers.as_slice()) {
            (Some(waiter), _) => return Ok(waiter.id.clone()),
            (None, [first, others @ ..]) if others.is_empty() || *first == id => {
                return Ok((*first).clone());
            }
            (None, []) => format!("no step of run {id} waits for a signal `{name}`"),
            (None, _) => format!(
                "the child runs {} could each take `{name}`; signal one of them",
                suggest::list(takers.iter().map(|run| run.as_str()))
            ),
        };
        Err(Refusal::Invalid(refusal).into())
    }

    fn live_family(&self, id: &RunId) -> Result<Vec<Run>> {
        let run = self.ledger.run(id)?;
        let (children, mut family) = (run.children.clone(), vec![run]);
        for child in &children {
            if self.ledger.store.run(child)?.is_some_and(|entry| !entry.status.is_final()) {
                family.extend(self.live_family(child)?);
            }
        }
        Ok(family)
    }

    /// Records a cancel, and gives the topmost run. Whoever drives the run next stops its effects, and
    /// unless it `is_forced` runs `finally`.
    pub fn cancel(&self, run: &RunId, is_forced: bool) -> Result<RunId> {
        self.send(run, |_| {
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
        match self.send(run, |_| Ok(Message::Cancel { reason, is_forced })) {
            Ok(_) | Err(Error::Refused(Refusal::Finished(_))) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// `write` gets the run's opening. Gives the topmost run.
    fn send(&self, id: &RunId, write: impl FnOnce(&Run) -> Result<Message>) -> Result<RunId> {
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
