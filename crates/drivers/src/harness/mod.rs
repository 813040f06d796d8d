//! Runs one stretch of Claude Code or Codex, and reads what it reports as it goes.

mod claude;
mod codex;
pub mod link;

use std::{io::Write, path::Path};

use troth_gate::Permit;
use troth_machine::{Failure, Usage};
use troth_plan::{Harness, Value, value};
use troth_sys::{
    Halt, Stop,
    process::{Exit, Program, Stream},
};

pub use self::codex::rollout;
use crate::{
    Captured, Setting,
    command::{self, last_words},
};

/// The name under which a harness knows Troth's tools.
pub const SERVER: &str = "troth";
const READ_ONLY_TOOLS: [&str; 3] = ["Read", "Glob", "Grep"];
const LONGEST_LINE: usize = 64 << 20;

/// What a harness is told on its command line.
pub struct Assignment<'a> {
    pub harness: Harness,
    /// The program that serves Troth's tools, given `mcp` as its argument.
    pub troth: &'a Path,
    pub model: Option<&'a str>,
    pub tools: Option<&'a [String]>,
    pub extra_args: &'a [String],
    /// The context to take up, and what it has used so far.
    pub session: Option<(&'a str, Usage)>,
    pub cost_left: Option<f64>,
    pub turns_left: Option<u64>,
    /// Besides its working directory.
    pub writable: &'a Path,
}

#[derive(Debug, Default)]
pub struct Stretch {
    pub session: Option<String>,
    pub usage: Usage,
    pub ending: Ending,
}

#[derive(Debug, Default, PartialEq)]
pub enum Ending {
    /// The harness has not said.
    #[default]
    Unknown,
    Finished,
    OutOfMoney,
    OutOfTurns,
    /// Nothing can be done until a person follows this remedy.
    Stalled(String),
    Failed(Failure),
    Halted(Halt),
}

impl Assignment<'_> {
    pub fn program(harness: Harness) -> &'static str {
        if harness == Harness::Codex { "codex" } else { "claude" }
    }

    pub fn how_to_install(harness: Harness) -> &'static str {
        match harness {
            Harness::ClaudeCode => "install it with `npm install -g @anthropic-ai/claude-code`",
            Harness::Codex => "install it with `npm install -g @openai/codex`",
            Harness::Command => "install it",
        }
    }

    pub fn arguments(&self) -> Vec<String> {
        if self.harness == Harness::Codex {
            codex::arguments(self)
        } else {
            claude::arguments(self)
        }
    }

    /// Runs the harness on `prompt`. Its stream goes to `transcript`, with secrets masked.
    pub fn run(
        &self,
        _permit: &Permit,
        command: &Program,
        prompt: &str,
        setting: Setting<'_>,
        transcript: &mut impl Write,
    ) -> std::io::Result<Stretch> {
        let process = match command::spawn(command) {
            Ok(process) => process,
            Err(failure) => {
                return Ok(Stretch {
                    ending: Ending::Stalled(failure.message),
                    ..Stretch::default()
                });
            }
        };
        let mut reader = Reader {
            assignment: self,
            stretch: Stretch::default(),
            last_reply: None,
            records: 0,
            stray: String::new(),
        };
        let (mut pending, mut log, mut written) = (Vec::new(), Captured::default(), Ok(()));
        let too_many_turns = Stop::default();
        let mut take = |line: &[u8]| {
            let line = setting.warnings.decode(line, "the agent's transcript");
            let line = setting.secrets.mask(line.trim_end());
            if !line.is_empty() && written.is_ok() {
                written = writeln!(transcript, "{line}");
                reader.read(&line);
            }
            if written.is_err()
                || self.turns_left.is_some_and(|left| reader.stretch.usage.turns > left)
            {
                too_many_turns.request();
            }
        };
        let exit = process.finish(
            prompt.as_bytes(),
            &setting.bounds.with_stop(too_many_turns.clone()),
            |stream, bytes| {
                for piece in
                    bytes.split_inclusive(|byte| *byte == b'\n').filter(|_| stream == Stream::Out)
                {
                    pending.extend_from_slice(piece);
                    if piece.ends_with(b"\n") || pending.len() > LONGEST_LINE {
                        take(&std::mem::take(&mut pending));
                    }
                }
                log.push(if stream == Stream::Err { bytes } else { &[] });
            },
        )?;
        take(&pending);
        written?;
        Ok(reader.conclude(exit, too_many_turns.is_requested(), &log.printed(setting.secrets).text))
    }
}

struct Reader<'a> {
    assignment: &'a Assignment<'a>,
    stretch: Stretch,
    /// One reply of the model spans several records.
    last_reply: Option<String>,
    records: usize,
    /// The first line that was no record.
    stray: String,
}

impl Reader<'_> {
    fn read(&mut self, line: &str) {
        match serde_json::from_str::<Value>(line).ok().filter(|record| record.get("type").is_some())
        {
            Some(record) if self.assignment.harness == Harness::Codex => codex::read(self, &record),
            Some(record) => claude::read(self, &record),
            None if self.stray.is_empty() => {
                return self.stray = value::clip(line, 200).into_owned();
            }
            None => return,
        }
        self.records += 1;
    }

    /// Both harnesses give running totals for a resumed session.
    fn earlier(&self) -> Usage {
        self.assignment.session.map(|(_, usage)| usage).unwrap_or_default()
    }

    fn fail(&mut self, message: &str) {
        let program = Assignment::program(self.assignment.harness);
        let lower = message.to_lowercase();
        let is_login =
            ["/login", "not logged in", "api key", "api_key", "401", "unauthorized", "authenticat"]
                .iter()
                .any(|sign| lower.contains(sign));
        let remedy = match self.assignment.harness {
            Harness::Codex => "run `codex login`, or set `CODEX_API_KEY`",
            _ => "run `claude` and sign in, or set `ANTHROPIC_API_KEY`",
        };
        self.stretch.ending = match is_login {
            true => Ending::Stalled(format!(
                "`{program}` could not log in ({}); {remedy}",
                value::clip(message.trim(), 300)
            )),
            false => {
                Ending::Failed(Failure::new(format!("`{program}` failed{}", last_words(message))))
            }
        };
    }

    fn conclude(mut self, exit: Exit, is_past_turns: bool, log: &str) -> Stretch {
        let program = Assignment::program(self.assignment.harness);
        let said = last_words(if self.stray.is_empty() { log } else { &self.stray });
        let complaint = match &self.stretch.ending {
            Ending::Failed(failure) => &failure.message,
            Ending::Unknown => &said,
            _ => "",
        };
        let has_lost_context = self.assignment.session.is_some()
            && ["No conversation found", "no rollout found"]
                .iter()
                .any(|sign| complaint.contains(sign));
        let crashed = |how: String| {
            Ending::Failed(Failure::in_doubt(format!("`{program}` {how} before it finished{said}")))
        };
        self.stretch.ending = match (std::mem::take(&mut self.stretch.ending), exit) {
            _ if is_past_turns => Ending::OutOfTurns,
            (_, Exit::Halted(halt)) => Ending::Halted(halt),
            _ if has_lost_context => Ending::Stalled(format!(
                "`{program}` has no record of the conversation that this step continues; restore its home folder, or go to the user and machine that began it"
            )),
            (Ending::Unknown, Exit::Signal(signal)) => {
                crashed(format!("was killed by signal {signal}"))
            }
            (Ending::Unknown, Exit::Code(code)) if self.records > 0 && code != 0 => {
                crashed(format!("exited with code {code}"))
            }
            (Ending::Unknown, Exit::Code(code)) => Ending::Stalled(format!(
                "`{program}` exited with code {code} and no reply that can be read{said}; check that it is the real program, that it is up to date, and the agent's `args`"
            )),
            (ending, _) => ending,
        };
        self.stretch
    }
}

fn text<'a>(record: &'a Value, pointer: &str) -> Option<&'a str> {
    record.pointer(pointer)?.as_str()
}

/// An absurd count is left out, so that no total can overflow.
fn sum(record: &Value, keys: &[&str]) -> u64 {
    keys.iter().filter_map(|key| record.get(key)?.as_u64().filter(|count| *count < 1 << 40)).sum()
}

/// A total that has gone down was not a running one after all.
fn since<T: PartialOrd + std::ops::Sub<Output = T>>(total: T, earlier: T) -> T {
    if total >= earlier { total - earlier } else { total }
}
