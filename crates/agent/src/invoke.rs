//! Runs one process of a client, and follows its events to how it ended.

use std::io::{self, Write};

use troth_drivers::command;
use troth_gate::{
    Permit,
    effect::{Captured, Setting, last_words},
};
use troth_machine::{Failure, FailureKind, Usage};
use troth_plan::{Value, value};
use troth_sys::{
    Halt, Stop,
    process::{Exit, Program, Stream},
};

use crate::harness::{Event, Harness, Parser, Task, Trouble, TroubleKind};

const LONGEST_LINE: usize = 64 << 20;

/// What one process did.
#[derive(Debug)]
pub struct Work {
    pub conversation: Option<String>,
    pub usage: Usage,
    pub ending: Ending,
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    Finished,
    OutOfMoney,
    OutOfTurns,
    /// Nothing can be done until a person follows this remedy.
    Stalled(String),
    Failed(Failure),
    Halted(Halt),
}

/// Runs `program` on `prompt`. Its output goes to `transcript`, with secrets masked.
pub fn invoke(
    _permit: &Permit,
    (harness, task): (&dyn Harness, &Task<'_>),
    program: &Program,
    prompt: &str,
    setting: Setting<'_>,
    transcript: &mut impl Write,
) -> io::Result<Work> {
    let process = match command::spawn(program) {
        Ok(process) => process,
        Err(failure) => {
            return Ok(Work {
                conversation: None,
                usage: Usage::default(),
                ending: Ending::Stalled(failure.message),
            });
        }
    };
    let mut parser = harness.parser(task.conversation.map(|(_, usage)| usage).unwrap_or_default());
    let (mut heard, mut pending, mut log, mut written) =
        (Heard::default(), Vec::new(), Captured::default(), Ok(()));
    let is_past_turns =
        |heard: &Heard| task.turns_left.is_some_and(|left| heard.usage.turns > left);
    let enough = Stop::default();
    let mut take = |line: &[u8]| {
        let line = setting.warnings.decode(line, "the agent's transcript");
        let line = setting.secrets.mask(line.trim_end());
        if !line.is_empty() && written.is_ok() {
            written = writeln!(transcript, "{line}");
            heard.read(&mut *parser, &line);
        }
        if written.is_err() || is_past_turns(&heard) {
            enough.request();
        }
    };
    let output = |stream, bytes: &[u8]| match stream {
        Stream::Err => log.push(bytes),
        Stream::Out => {
            for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
                pending.extend_from_slice(piece);
                if piece.ends_with(b"\n") || pending.len() > LONGEST_LINE {
                    take(&std::mem::take(&mut pending));
                }
            }
        }
    };
    let exit =
        process.finish(prompt.as_bytes(), &setting.bounds.with_stop(enough.clone()), output)?;
    take(&pending);
    written?;
    let ending = match exit {
        _ if enough.is_requested() => Ending::OutOfTurns,
        exit => heard.ending(harness, task, exit, &log.printed(setting.secrets).text),
    };
    Ok(Work { conversation: heard.conversation, usage: heard.usage, ending })
}

#[derive(Default)]
struct Heard {
    conversation: Option<String>,
    usage: Usage,
    /// `None` until the client has said.
    result: Option<Result<(), Trouble>>,
    has_records: bool,
    /// The first line that was no record.
    stray: Option<String>,
}

impl Heard {
    fn read(&mut self, parser: &mut dyn Parser, line: &str) {
        let Some(record) =
            serde_json::from_str::<Value>(line).ok().filter(|record| record.get("type").is_some())
        else {
            self.stray.get_or_insert_with(|| value::clip(line, 200).into_owned());
            return;
        };
        self.has_records = true;
        for event in parser.read(&record) {
            match event {
                Event::Joined(conversation) => self.conversation = Some(conversation),
                Event::Said(text) => {
                    tracing::debug!(bytes = text.len(), "the agent said something")
                }
                Event::UsedTool(tool) => tracing::debug!(tool, "the agent used a tool"),
                Event::Spent(usage) => self.usage = usage,
                Event::MetTrouble(trouble) => {
                    tracing::info!(kind = ?trouble.kind, resets_at = ?trouble.resets_at, "the agent met trouble");
                    self.result = Some(Err(trouble));
                }
                Event::Ended => self.result = Some(Ok(())),
            }
        }
    }

    fn ending(&self, harness: &dyn Harness, task: &Task<'_>, exit: Exit, log: &str) -> Ending {
        let client = harness.client();
        let (program, said) = (client.program, last_words(self.stray.as_deref().unwrap_or(log)));
        let complaint = match &self.result {
            Some(Ok(())) => "",
            Some(Err(trouble)) => &trouble.message,
            None => &said,
        };
        let crashed = |how: String| {
            Ending::Failed(
                FailureKind::Agent.in_doubt(format!("`{program}` {how} before it finished{said}")),
            )
        };
        match (&self.result, exit) {
            (_, Exit::Halted(halt)) => Ending::Halted(halt),
            _ if task.conversation.is_some() && harness.has_lost_conversation(complaint) => {
                Ending::Stalled(format!(
                    "`{program}` has no record of the conversation that this step continues; restore its home folder, or go to the user and machine that began it"
                ))
            }
            (Some(Ok(())), _) => Ending::Finished,
            (Some(Err(Trouble { kind, message, .. })), _) => match kind {
                TroubleKind::OutOfMoney => Ending::OutOfMoney,
                TroubleKind::OutOfTurns => Ending::OutOfTurns,
                TroubleKind::Login => Ending::Stalled(format!(
                    "`{program}` could not log in ({}); {}",
                    value::clip(message.trim(), 300),
                    client.how_to_log_in
                )),
                TroubleKind::UsageLimit | TroubleKind::Overload | TroubleKind::Other => {
                    Ending::Failed(
                        FailureKind::Agent
                            .failure(format!("`{program}` failed{}", last_words(message))),
                    )
                }
            },
            (None, Exit::Signal(signal)) => crashed(format!("was killed by signal {signal}")),
            (None, Exit::Code(code)) if self.has_records && code != 0 => {
                crashed(format!("exited with code {code}"))
            }
            (None, Exit::Code(code)) => Ending::Stalled(format!(
                "`{program}` exited with code {code} and no reply that can be read{said}; check that it is the real program, that it is up to date, and the agent's `args`"
            )),
        }
    }
}
