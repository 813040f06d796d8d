//! What Troth needs of a client.

use std::{
    fs::File,
    path::{Path, PathBuf},
    time::Duration,
};

use troth_machine::Usage;
use troth_plan::{Prices, Tokens, Value};
use troth_sys::process::Program;

use crate::{Governed, Prompt, Proxy, Quarters, Refusal, Trouble};

/// The name under which a client knows Troth's tools.
pub(crate) const SERVER: &str = "troth";

pub(crate) fn is_troth_s(tool: &str) -> bool {
    tool.strip_prefix("mcp__")
        .and_then(|rest| rest.strip_prefix(SERVER))
        .is_some_and(|rest| rest.starts_with("__"))
}

/// Turns a task into a process, and that process's output into events.
pub trait Harness: Governed + Sync {
    fn client(&self) -> Client;

    /// Gives the program its arguments and variables. The prompt goes to standard input.
    fn set_up(&self, program: &mut Program, task: &Task<'_>);

    /// Its standard input, in which only the author's own words can act on the client.
    fn input(&self, _program: &mut Program, prompt: &Prompt) -> String {
        prompt.text.clone()
    }

    /// For one process. `earlier` is what its conversation had used before.
    fn parser(&self, earlier: Usage) -> Box<dyn Parser>;

    /// Whether these words say that the conversation to continue is not there.
    fn has_lost_conversation(&self, said: &str) -> bool;

    /// The client's own files of a conversation, where they hold more than its output does. Its sub-agents' come last.
    fn own_transcripts(
        &self,
        _program: &Program,
        _task: &Task<'_>,
        _conversation: &str,
    ) -> Vec<File> {
        Vec::new()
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

#[derive(Clone, Default)]
pub struct Provider {
    pub url: String,
    /// In the client's settings, where it is not the client's built-in one.
    pub name: Option<String>,
    /// The headers that the proxy adds for a sandboxed client.
    pub credentials: Vec<(String, String)>,
}

pub struct Task<'a> {
    /// The program that serves Troth's tools, given `mcp` as its argument.
    pub troth: &'a Path,
    pub model: Option<&'a str>,
    pub tools: &'a [&'a str],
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
    /// What a commit in its worktree writes.
    pub git_folders: &'a [PathBuf],
    /// Set in a sandbox.
    pub quarters: Option<&'a Quarters<'a>>,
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
    /// One of its own tools has run. Without an id, each is told of once.
    Ran {
        id: Option<String>,
        tool: String,
    },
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
