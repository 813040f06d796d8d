//! How a person's answer, signal, message or cancel reaches a run.
//!
//! Appending needs the whole run in memory, and a busy driver moves on faster than another process
//! can read it. So the driver is sent a letter, and appends for the person. The sender appends only
//! where there is no driver, or one that does not reply.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use troth_machine::{Answer, Command, Principal, Refusal, Run, Source};
use troth_plan::{RunId, Value};
use troth_sys::Bounds;

use crate::{
    Error, Journal, Ledger, Observer, Result, random_id,
    stored::{Storable, Stored},
};

const PATIENCE: Duration = Duration::from_millis(750);

/// A stored format.
#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    Answer { answer: Answer, roles: Vec<String> },
    Cancel { reason: String, is_forced: bool },
    Signal { name: String, value: Value },
    Tell { text: String },
}

#[derive(Clone, Serialize, Deserialize)]
struct Letter {
    run: RunId,
    from: String,
    message: Message,
    /// From the driver.
    reply: Option<Result<(), Refusal>>,
}

impl Storable for Letter {
    const KIND: &str = "letter";

    fn group(&self) -> String {
        self.run.to_string()
    }
}

impl Letter {
    fn apply(&self, journal: &mut Journal, now: Timestamp) -> Result<()> {
        let command = match self.message.clone() {
            Message::Answer { answer, roles } => Command::Answer { answer, roles },
            Message::Cancel { reason, is_forced } => Command::Cancel { reason, is_forced },
            Message::Signal { name, value } => Command::Signal { name, value },
            Message::Tell { text } => Command::Tell { text },
        };
        journal.apply_as(Source::Person, Principal::User(self.from.clone()), &command, now)
    }
}

/// Returns once the message is in the run's record. Only the opening of `run` is needed.
pub fn tell(
    ledger: &Ledger,
    run: &Run,
    from: &str,
    message: Message,
    now: impl Fn() -> Timestamp,
) -> Result<()> {
    let letter = Letter { run: run.id.clone(), from: from.to_owned(), message, reply: None };
    loop {
        // Whoever holds a delegated run's lock does not drive it.
        if !run.is_delegated()
            && let Some(reply) = send_to_driver(ledger, &letter)?
        {
            return Ok(reply?);
        }
        match Journal::load(ledger, &run.id)?.try_once(&(), |journal| letter.apply(journal, now()))
        {
            Err(error) if error.is_conflict() => {}
            result => return result,
        }
    }
}

fn send_to_driver(ledger: &Ledger, letter: &Letter) -> Result<Option<Result<(), Refusal>>> {
    if !ledger.store.is_locked(&letter.run)? {
        return Ok(None);
    }
    let mut sent = Stored::new(random_id(RunId::LENGTH)?, letter.clone());
    sent.save(ledger)?;
    ledger.announce(&letter.run);
    let reply = ledger.wait_for(&letter.run, &Bounds::new(PATIENCE, Vec::new()), || {
        // In this order, since a driver replies before it lets go.
        let is_driven = ledger.store.is_locked(&letter.run)?;
        let reply = Stored::<Letter>::find(ledger, &sent.key)?.and_then(|now| now.value.reply);
        Ok((reply.is_some() || !is_driven).then_some(reply))
    })?;
    sent.remove(ledger).map(|()| reply.flatten())
}

/// The driver's part.
pub fn take_letters(
    ledger: &Ledger,
    journal: &mut Journal,
    observer: &dyn Observer,
    now: impl Fn() -> Timestamp,
) -> Result<()> {
    let letters = Stored::<Letter>::all(ledger, Some(&journal.run().id))?;
    for mut letter in letters.into_iter().filter(|letter| letter.value.reply.is_none()) {
        letter.value.reply =
            Some(match journal.transact(observer, |journal| letter.value.apply(journal, now())) {
                Ok(()) => Ok(()),
                Err(Error::Refused(refusal)) => Err(refusal),
                Err(Error::Unstorable(cause)) => Err(Refusal::Invalid(cause.to_string())),
                Err(error) => return Err(error),
            });
        // Its sender may have stopped waiting.
        letter.save_once(ledger)?;
        ledger.announce(&journal.run().id);
    }
    Ok(())
}
