//! What Troth needs of a client.

use std::path::{Path, PathBuf};

use jiff::Timestamp;
use troth_machine::Usage;
use troth_plan::Value;
use troth_sys::process::Program;

/// The name under which a client knows Troth's tools.
pub(crate) const SERVER: &str = "troth";
/// An agent's own tools, where its step names none.
pub(crate) const READ_ONLY_TOOLS: [&str; 3] = ["Read", "Glob", "Grep"];

/// Turns a task into a process, and that process's output into events.
pub trait Harness: Sync {
    fn client(&self) -> Client;

    /// The prompt is not among them: it goes to standard input.
    fn arguments(&self, task: &Task<'_>) -> Vec<String>;

    /// For one process. `earlier` is what its conversation had used before.
    fn parser(&self, earlier: Usage) -> Box<dyn Parser>;

    /// Whether these words say that the conversation to continue is not there.
    fn has_lost_conversation(&self, said: &str) -> bool;

    /// The client's own file of a conversation, where that holds more than its output does.
    fn own_transcript(&self, _program: &Program, _conversation: &str) -> Option<PathBuf> {
        None
    }
}

pub trait Parser {
    /// Takes one line of the output, which is JSON.
    fn read(&mut self, record: &Value) -> Vec<Event>;
}

#[derive(Clone, Copy)]
pub struct Client {
    pub title: &'static str,
    pub program: &'static str,
    /// As OpenTelemetry names it.
    pub provider: &'static str,
    pub how_to_install: &'static str,
    pub how_to_log_in: &'static str,
    pub reports_cost: bool,
}

pub struct Task<'a> {
    /// The program that serves Troth's tools, given `mcp` as its argument.
    pub troth: &'a Path,
    pub model: Option<&'a str>,
    pub tools: Option<&'a [String]>,
    pub extra_args: &'a [String],
    /// The one to continue, and what it has used so far.
    pub conversation: Option<(&'a str, Usage)>,
    pub cost_left: Option<f64>,
    pub turns_left: Option<u64>,
    /// Besides its working directory.
    pub writable: &'a Path,
}

#[derive(Debug, PartialEq)]
pub enum Event {
    /// The client's id for the conversation.
    Joined(String),
    Said(String),
    UsedTool(String),
    /// By this process in all, so far.
    Spent(Usage),
    /// The client has given up.
    MetTrouble(Trouble),
    Ended,
}

#[derive(Debug, PartialEq)]
pub struct Trouble {
    pub kind: TroubleKind,
    /// In the client's words.
    pub message: String,
    pub resets_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TroubleKind {
    UsageLimit,
    Overload,
    Login,
    /// The task's own limits.
    OutOfMoney,
    OutOfTurns,
    Other,
}

impl Trouble {
    /// `status` is that of the provider's last reply, where the client gives it.
    pub(crate) fn new(message: &str, status: Option<u64>) -> Self {
        const LOGIN_WORDS: [&str; 7] =
            ["/login", "not logged in", "api key", "api_key", "401", "unauthorized", "authenticat"];
        let lower = message.to_lowercase();
        let kind = match status {
            _ if LOGIN_WORDS.iter().any(|word| lower.contains(word)) => TroubleKind::Login,
            Some(429) => TroubleKind::UsageLimit,
            Some(500..) => TroubleKind::Overload,
            _ => TroubleKind::Other,
        };
        Self { kind, message: message.to_owned(), resets_at: None }
    }
}
