//! What Troth needs of a client.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use troth_machine::Usage;
use troth_plan::{Prices, Tokens, Value};
use troth_sys::process::Program;

use crate::{Proxy, Refusal, Trouble};

/// The name under which a client knows Troth's tools.
pub(crate) const SERVER: &str = "troth";
/// An agent's own tools, where its step names none.
pub(crate) const READ_ONLY_TOOLS: [&str; 3] = ["Read", "Glob", "Grep"];

/// Turns a task into a process, and that process's output into events.
pub trait Harness: Sync {
    fn client(&self) -> Client;

    /// Gives the program its arguments and variables. The prompt goes to standard input.
    fn set_up(&self, program: &mut Program, task: &Task<'_>);

    /// For one process. `earlier` is what its conversation had used before.
    fn parser(&self, earlier: Usage) -> Box<dyn Parser>;

    /// Whether these words say that the conversation to continue is not there.
    fn has_lost_conversation(&self, said: &str) -> bool;

    /// The client's own file of a conversation, where that holds more than its output does.
    fn own_transcript(&self, _program: &Program, _conversation: &str) -> Option<PathBuf> {
        None
    }

    /// Whether a record only repeats a part of another, and is left out of the transcript.
    fn is_fragment(&self, _record: &Value) -> bool {
        false
    }

    /// Where the client would send its requests, if it would send them with an API key. A subscription's login is
    /// the client's alone.
    fn provider(&self, program: &Program, extra_args: &[String]) -> Option<Provider>;

    /// What a reply from that provider has used so far, from one of its events or from its whole body.
    fn read_reply(&self, event: &Value) -> Option<Reply>;

    fn read_refusal(&self, refusal: &Refusal<'_>) -> Trouble;
}

pub trait Parser {
    /// Takes one line of the output, which is JSON.
    fn read(&mut self, record: &Value) -> Vec<Event>;

    /// Takes one line of the client's own file of the conversation.
    fn read_own(&mut self, _record: &Value) -> Vec<Event> {
        Vec::new()
    }
}

#[derive(Clone, Copy)]
pub struct Client {
    pub title: &'static str,
    pub program: &'static str,
    /// As OpenTelemetry names it.
    pub provider: &'static str,
    pub how_to_install: &'static str,
    pub how_to_log_in: &'static str,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Provider {
    pub url: String,
    /// In the client's settings, where it is not the client's built-in one.
    pub name: Option<String>,
}

pub struct Task<'a> {
    /// The program that serves Troth's tools, given `mcp` as its argument.
    pub troth: &'a Path,
    pub model: Option<&'a str>,
    pub tools: Option<&'a [String]>,
    pub extra_args: &'a [String],
    /// The one to continue, and what it has used so far.
    pub conversation: Option<(&'a str, Usage)>,
    /// The step's own.
    pub cost_left: Option<f64>,
    /// The run's, which other agents draw on too.
    pub shared_cost_left: Option<f64>,
    pub tokens_left: Option<u64>,
    pub prices: &'a Prices,
    /// For how long it may show no sign of life, if that is watched.
    pub stall: Option<Duration>,
    pub proxy: Option<&'a Proxy>,
    pub turns_left: Option<u64>,
    /// Besides its working directory.
    pub writable: &'a Path,
}

#[derive(Debug, PartialEq)]
pub enum Event {
    /// The client's id for the conversation.
    Joined(String),
    Said(String),
    UsedTool {
        id: String,
        name: String,
    },
    ToolEnded(String),
    /// It counts toward `limits.turns`.
    TookTurn,
    /// Since the last such event.
    Replied(Reply),
    /// The client's own figures for this process in all.
    Totalled(Usage),
    /// A request failed, and the client sends it again.
    Retrying,
    /// The client has given up. Its own file may say more than its output did.
    MetTrouble(Trouble),
    Ended,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reply {
    pub model: Option<String>,
    /// The model that was asked for, where the request was seen.
    pub asked: Option<String>,
    pub tokens: Tokens,
}

impl Reply {
    /// Raises one reply's running totals to `later`, and gives what that added, if anything.
    pub(crate) fn raise_to(&mut self, later: Self) -> Option<Self> {
        self.model = later.model.or(self.model.take());
        let tokens = self.tokens.raise_to(later.tokens);
        (tokens != Tokens::default()).then(|| Self { tokens, ..self.clone() })
    }
}
