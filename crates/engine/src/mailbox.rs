//! How a person's answer or cancel reaches a run.
//!
//! Appending needs the whole run in memory, and a busy driver moves on faster than another process
//! can read it. So the driver is sent a letter, and appends for the person. The sender appends only
//! where there is no driver, or one that does not reply.

use std::{
    thread,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};
use troth_machine::{Answer, Command, Principal, Refusal, Run, Source};

use crate::{
    Attendant, Engine, Error, RUN_ID_LENGTH, Result,
    journal::Journal,
    random_id,
    stored::{Kept, Stored},
};

const PATIENCE: Duration = Duration::from_millis(750);
const LOOK_EVERY: Duration = Duration::from_millis(10);

/// A stored format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Message {
    Answer { answer: Answer, roles: Vec<String> },
    Cancel { reason: String, is_forced: bool },
}

#[derive(Clone, Serialize, Deserialize)]
struct Letter {
    run: String,
    from: String,
    message: Message,
    /// From the driver.
    reply: Option<Result<(), Refusal>>,
}

impl Kept for Letter {
    const KIND: &str = "letter";

    fn group(&self) -> String {
        self.run.clone()
    }
}

impl Letter {
    fn apply(&self, journal: &mut Journal<'_>) -> Result<()> {
        let command = match self.message.clone() {
            Message::Answer { answer, roles } => Command::Answer { answer, roles },
            Message::Cancel { reason, is_forced } => Command::Cancel { reason, is_forced },
        };
        journal.apply_as(Source::Person, Principal::User(self.from.clone()), &command)
    }
}

impl Engine {
    /// Returns once the message is in the run's record. Only the opening of `run` is needed.
    pub(crate) fn tell(&self, run: &Run, message: Message) -> Result<()> {
        let letter = Letter { run: run.id.clone(), from: self.user.clone(), message, reply: None };
        loop {
            // Whoever holds a delegated run's lock does not drive it.
            if !run.is_delegated()
                && let Some(reply) = self.send_to_driver(&letter)?
            {
                return Ok(reply?);
            }
            match Journal::load(self, &run.id)?.try_once(&(), |journal| letter.apply(journal)) {
                Err(error) if error.is_conflict() => {}
                result => return result,
            }
        }
    }

    fn send_to_driver(&self, letter: &Letter) -> Result<Option<Result<(), Refusal>>> {
        if !self.store.is_locked(&letter.run)? {
            return Ok(None);
        }
        let mut sent = Stored::new(random_id(RUN_ID_LENGTH)?, letter.clone());
        sent.save(self)?;
        let began = Instant::now();
        let reply = loop {
            thread::sleep(LOOK_EVERY);
            // In this order, since a driver replies before it lets go.
            let is_hopeless = began.elapsed() > PATIENCE || !self.store.is_locked(&letter.run)?;
            let reply = Stored::<Letter>::find(self, &sent.key)?.and_then(|now| now.value.reply);
            if reply.is_some() || is_hopeless {
                break reply;
            }
        };
        sent.remove(self).map(|()| reply)
    }

    /// The driver's part.
    pub(crate) fn take_letters(
        &self,
        journal: &mut Journal<'_>,
        attendant: &dyn Attendant,
    ) -> Result<()> {
        let letters = Stored::<Letter>::all(self, Some(&journal.run.id))?;
        for mut letter in letters.into_iter().filter(|letter| letter.value.reply.is_none()) {
            letter.value.reply =
                Some(match journal.transact(attendant, |journal| letter.value.apply(journal)) {
                    Ok(()) => Ok(()),
                    Err(Error::Refused(refusal)) => Err(refusal),
                    Err(Error::Unstorable(cause)) => Err(Refusal::Invalid(cause.to_string())),
                    Err(error) => return Err(error),
                });
            // Its sender may have stopped waiting.
            letter.save_once(self)?;
        }
        Ok(())
    }
}
