//! The state machine. Time comes in as an argument and effects leave as values, so it does no I/O.
//!
//! - [`evolve`] folds an event into a [`Run`].
//! - [`next`] says what the run does by itself.
//! - [`decide`] turns a command from outside into events, or refuses it.

mod at_site;
mod call;
mod decide;
mod event;
mod evolve;
mod growth;
mod inherit;
mod labels;
mod next;
mod provenance;
mod question;
mod run;
mod scope;
mod site;
mod spend;
mod strand;
mod wait;

pub use self::{
    call::*,
    decide::{Command, Refusal, Relay, decide, start},
    event::*,
    evolve::evolve,
    growth::WholeWrites,
    inherit::{Inheritance, Place, Remains, Unfit},
    next::{Look, Next, Request, next},
    provenance::*,
    question::*,
    run::{Conversation, Denial, FinishedCall, Message, NamedCall, Run, Spending},
    site::Site,
    spend::*,
    strand::Bodies,
    wait::*,
};

/// `time + delay`, which no stated limit lets overflow.
pub fn after(time: jiff::Timestamp, delay: std::time::Duration) -> jiff::Timestamp {
    time.checked_add(delay).unwrap_or(jiff::Timestamp::MAX)
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
