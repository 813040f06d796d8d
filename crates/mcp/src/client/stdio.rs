//! An MCP server that is a child process.

use std::{
    io::{self, BufReader, Write},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use troth_gate::effect::{Captured, Setting, halted, last_words};
use troth_machine::{Failure, FailureKind};
use troth_plan::{Value, json, value};
use troth_sys::{
    process::{Pipes, Supervised},
    wake,
};

use super::{Outgoing, Transport, answer_to, answers, farewell, is_response};
use crate::read_line;

const LAST_WORDS_WITHIN: Duration = Duration::from_millis(500);

/// Threads do the reading and writing, since a server that hangs would block both.
pub(super) struct Local {
    name: String,
    process: Supervised,

    /// `None` closes its input.
    outgoing: mpsc::Sender<Option<Value>>,
    /// Its responses, as they were sent.
    incoming: wake::Receiver<io::Result<Vec<u8>>>,
    log: Arc<Mutex<Captured>>,
    /// Closes with its stderr.
    logging: wake::Receiver<()>,
}

impl Local {
    pub(super) fn new(program: &str, mut process: Supervised) -> Result<Self, Failure> {
        let name = format!("the MCP server `{program}`");
        let Pipes { mut stdin, stdout, stderr } = process
            .take_pipes()
            .map_err(|error| FailureKind::Service.failure(format!("{name}: {error}")))?;
        let (outgoing, to_write) = mpsc::channel::<Option<Value>>();
        thread::spawn(move || {
            to_write
                .iter()
                .map_while(|message| message)
                .try_for_each(|message| stdin.write_all(format!("{message}\n").as_bytes()))
        });
        let log = Arc::new(Mutex::new(Captured::default()));
        let ((responses, incoming), replies, kept) =
            (wake::channel(), outgoing.clone(), log.clone());
        thread::spawn(move || {
            let mut stdout = BufReader::new(stdout);
            std::iter::from_fn(|| read_line(&mut stdout).transpose()).all(|line| {
                match line.map(sort) {
                    Ok(Line::Response(bytes)) => responses.send(Ok(bytes)),
                    Ok(Line::Other(message)) => {
                        answer_to(&message).is_none_or(|answer| replies.send(Some(answer)).is_ok())
                    }
                    Ok(Line::Talk(bytes)) => {
                        kept.lock().push(&[&bytes[..], b"\n"].concat());
                        true
                    }
                    Err(error) => responses.send(Err(error)),
                }
            })
        });
        let kept = log.clone();
        let (is_logging, logging) = wake::channel();
        thread::spawn(move || {
            let _is_logging = is_logging;
            let mut stderr = BufReader::new(stderr);
            while let Ok(Some(line)) = read_line(&mut stderr) {
                kept.lock().push(&[&line[..], b"\n"].concat());
            }
        });
        Ok(Self { name, process, outgoing, incoming, log, logging })
    }

    fn died(&self, setting: Setting<'_>) -> Failure {
        _ = setting.bounds.within(LAST_WORDS_WITHIN).receive(&self.logging);
        FailureKind::Service.in_doubt(format!(
            "{} exited before it answered{}",
            self.name,
            last_words(&self.log.lock().printed(setting.secrets).text)
        ))
    }
}

impl Transport for Local {
    fn send(&mut self, outgoing: &Outgoing<'_>, setting: Setting<'_>) -> Result<Value, Failure> {
        // A server that has gone is noticed when its answer does not come.
        _ = self.outgoing.send(Some(outgoing.message.clone()));
        let Some(id) = outgoing.message.get("id") else { return Ok(Value::Null) };
        loop {
            let line = setting.bounds.receive(&self.incoming).map_err(|halt| {
                let mut failure = halted(&self.name, halt);
                failure.message += &last_words(&self.log.lock().printed(setting.secrets).text);
                failure
            })?;
            let line = line.ok_or_else(|| self.died(setting))?.map_err(|error| {
                FailureKind::Service.in_doubt(format!("{}: {error}", self.name))
            })?;
            let line = setting.warnings.decode(&line, "the MCP server's answer");
            let received = json::parse_result(&line).map_err(|_| {
                let line = setting.secrets.mask(&line);
                FailureKind::Service.in_doubt(format!(
                    "{} sent a line that is not JSON-RPC: {}",
                    self.name,
                    value::clip(&line, 200)
                ))
            })?;
            if answers(&received, id) {
                return Ok(received);
            }
        }
    }

    fn is_usable(&self) -> bool {
        !self.process.has_ended()
    }
}

/// The end of its input asks it to leave. Signals follow only if it stays.
impl Drop for Local {
    fn drop(&mut self) {
        _ = self.outgoing.send(None);
        self.process.wait_for_end(farewell().timeout());
    }
}

enum Line {
    /// Or what was meant as one, and is broken.
    Response(Vec<u8>),
    Other(Value),
    /// A banner or a log, which servers print although they must not.
    Talk(Vec<u8>),
}

fn sort(mut line: Vec<u8>) -> Line {
    // A banner with no line end runs into the next message.
    let start = line.iter().position(|&byte| byte == b'{').unwrap_or(line.len());
    let text = String::from_utf8_lossy(line.split_at(start).1);
    match json::parse_result(&text) {
        Ok(message) if is_response(&message) => Line::Response(line.split_off(start)),
        Ok(message) if message.get("method").is_some() => Line::Other(message),
        Err(_) if start == 0 && text.contains("\"jsonrpc\"") => Line::Response(line),
        _ => Line::Talk(line),
    }
}
