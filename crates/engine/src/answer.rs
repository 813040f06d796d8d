//! What a person may append to a run without holding its lock: an answer, or a cancel.

use troth_machine::{Answer, Caller, Channel, Question, Refusal, Status, option};
use troth_plan::{Type, value};

use crate::{Engine, Error, Result, mailbox::Message, secrets_of};

#[derive(Clone, Debug, Default)]
pub struct Reply {
    /// A question's id, or that of a run with one open question.
    pub question: String,
    pub option: String,
    pub note: String,
    /// Values as they were typed, by variable.
    pub set: Vec<(String, String)>,
    pub channel: Channel,
}

impl Engine {
    /// Records an answer, and gives the run to continue: the topmost one that waited for it.
    pub fn answer(&self, reply: &Reply) -> Result<String> {
        let question = self.question_id(&reply.question)?;
        let not_found = || Error::not_found("question", &question);
        let run = Question::run_of(&question).ok_or_else(not_found)?;
        self.store.run(run)?.ok_or_else(not_found)?;
        let opening = self.opening(run)?;
        let secrets = secrets_of(&opening.definition.project);
        let typed = |(name, text): &(String, String)| {
            let ty = opening.declaration(name).map_or(&Type::Any, |declared| &declared.ty);
            (name.clone(), ty.parse(&secrets.mask(text)))
        };
        let answer = Answer {
            question: question.clone(),
            option: reply.option.clone(),
            by: self.user.clone(),
            note: secrets.mask(&reply.note).into_owned(),
            set: reply.set.iter().map(typed).collect(),
            channel: reply.channel,
        };
        for (name, each) in &answer.set {
            value::check_limits(each)
                .map_err(|problem| Refusal::Invalid(format!("`{name}` {problem}")))?;
        }
        let mut roles = self.policy(&opening).roles(&self.user).to_vec();
        // A test case stands for whoever may answer.
        if self.is_rehearsal() {
            roles.extend(self.run(run)?.questions.into_iter().flat_map(|question| question.roles));
        }
        self.tell(&opening, Message::Answer { answer, roles })?;
        self.topmost(run)
    }

    fn question_id(&self, given: &str) -> Result<String> {
        if Question::run_of(given).is_some() {
            return Ok(given.to_owned());
        }
        let run = self.resolve(given)?;
        self.store.run(&run)?.ok_or_else(|| Error::not_found("question", given))?;
        // The index is enough unless the question may be a child run's.
        let mut open: Vec<_> = self
            .store
            .questions()?
            .into_iter()
            .filter(|open| open.run == run)
            .map(|open| open.question.id)
            .collect();
        if self.opening(&run)?.definition.reachable_plans().into_iter().nth(1).is_some() {
            open = self
                .open_questions(&self.run(&run)?)?
                .into_iter()
                .map(|question| question.id)
                .collect();
        }
        match open.as_slice() {
            [only] => Ok(only.clone()),
            [] => Err(Error::Denied(format!("run {run} has no open question"))),
            _ => Err(Error::Usage(format!(
                "run {run} has several open questions; name one from `troth inbox`"
            ))),
        }
    }

    /// Tries again each step that waits for the set-up to be mended, in child runs too.
    pub fn retry_stalled(&self, run: &str) -> Result<()> {
        let run = self.run(run)?;
        for question in run.questions.iter().filter(|question| question.stalled) {
            match self.answer(&Reply {
                question: question.id.clone(),
                option: option::RETRY.to_owned(),
                ..Reply::default()
            }) {
                Ok(_) | Err(Error::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        run.awaited_children().iter().try_for_each(|child| self.retry_stalled(child))
    }

    /// Records a cancel. Whoever drives the run next stops its effects and unless it `is_forced` runs `finally`.
    pub fn cancel(&self, run: &str, is_forced: bool) -> Result<()> {
        self.cancel_because(run, format!("cancelled by {}", self.user), is_forced)
    }

    pub(crate) fn cancel_because(&self, run: &str, reason: String, is_forced: bool) -> Result<()> {
        self.tell(&self.opening(run)?, Message::Cancel { reason, is_forced })
    }

    pub fn is_driven(&self, run: &str) -> Result<bool> {
        Ok(self.store.is_locked(run)?)
    }

    pub fn status(&self, run: &str) -> Result<Status> {
        Ok(self.entry(run)?.status)
    }

    /// The run itself, or for a child run the one at the top of its callers.
    pub fn topmost(&self, run: &str) -> Result<String> {
        match &self.opening(run)?.start.caller {
            Caller::Parent { run: parent, .. } => self.topmost(parent),
            _ => Ok(run.to_owned()),
        }
    }
}
