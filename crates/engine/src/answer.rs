//! What a person may append to a run without holding its lock: an answer, or a cancel.

use troth_machine::{
    Answer, Caller, Channel, Command, Principal, Question, Source, Status, option,
};
use troth_plan::Type;

use crate::{Engine, Error, Result, journal::Journal, secrets_of};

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
        let mut journal = Journal::load(self, run)?;
        let secrets = secrets_of(&journal.run.definition.project);
        let typed = |(name, text): &(String, String)| {
            let ty = journal.run.declaration(name).map_or(&Type::Any, |declared| &declared.ty);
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
        let mut roles = self.policy(&journal.run).roles(&self.user).to_vec();
        // A test case stands for whoever may answer.
        roles.extend(
            journal
                .run
                .questions
                .iter()
                .flat_map(|question| question.roles.clone())
                .filter(|_| self.is_rehearsal()),
        );
        self.append_as_person(&mut journal, &Command::Answer { answer, roles })?;
        self.topmost(run)
    }

    fn question_id(&self, given: &str) -> Result<String> {
        if Question::run_of(given).is_some() {
            return Ok(given.to_owned());
        }
        let run = self.resolve(given)?;
        self.store.run(&run)?.ok_or_else(|| Error::not_found("question", given))?;
        match self.open_questions(&self.run(&run)?)?.as_slice() {
            [only] => Ok(only.id.clone()),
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
        run.awaited_children().iter().try_for_each(|(_, child)| self.retry_stalled(child))
    }

    /// Records a cancel. Whoever drives the run next stops its effects and runs `finally`.
    pub fn cancel(&self, run: &str) -> Result<()> {
        self.cancel_because(run, format!("cancelled by {}", self.user))
    }

    pub(crate) fn cancel_because(&self, run: &str, reason: String) -> Result<()> {
        self.append_as_person(&mut Journal::load(self, run)?, &Command::Cancel { reason })
    }

    pub fn status(&self, run: &str) -> Result<Status> {
        Ok(self.entry(run)?.status)
    }

    /// The run itself, or for a child run the one at the top of its callers.
    pub fn topmost(&self, run: &str) -> Result<String> {
        match &self.run(run)?.start.caller {
            Caller::Parent { run: parent, .. } => self.topmost(parent),
            _ => Ok(run.to_owned()),
        }
    }

    fn append_as_person(&self, journal: &mut Journal<'_>, command: &Command) -> Result<()> {
        journal.transact(&(), |journal| {
            journal.apply_as(Source::Person, Principal::User(self.user.clone()), command)
        })
    }
}
