//! An MCP server that is a child process.

use std::{
    io::{self, BufReader, Write},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use parking_lot::Mutex;
use serde_json::json;
use troth_gate::effect::{Captured, Setting, halted, last_words};
use troth_machine::{Failure, FailureKind};
use troth_plan::{Value, json, value};
use troth_sys::{
    process::{Pipes, Supervised},
    wake,
};

use super::Transport;
use crate::{METHOD_NOT_FOUND, read_line};

const LAST_WORDS_WITHIN: Duration = Duration::from_millis(500);

pub(super) struct Local {
    name: String,
    process: Supervised,
    /// Threads do the reading and writing, since a server that hangs would block both.
    outgoing: mpsc::Sender<String>,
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
        let (outgoing, to_write) = mpsc::channel::<String>();
        thread::spawn(move || {
            to_write.iter().try_for_each(|line| stdin.write_all(line.as_bytes()))
        });
        let (read, incoming) = wake::channel();
        thread::spawn(move || {
            let mut stdout = BufReader::new(stdout);
            std::iter::from_fn(|| read_line(&mut stdout).transpose()).all(|line| read.send(line))
        });
        let log = Arc::new(Mutex::new(Captured::default()));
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

    fn write(&self, message: &Value) {
        // A server that has gone is noticed when its answer does not come.
        _ = self.outgoing.send(format!("{message}\n"));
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
    fn send(
        &mut self,
        message: &Value,
        _revision: Option<&str>,
        setting: Setting<'_>,
    ) -> Result<Value, Failure> {
        self.write(message);
        let Some(id) = message.get("id") else { return Ok(Value::Null) };
        loop {
            let line =
                setting.bounds.receive(&self.incoming).map_err(|halt| halted(&self.name, halt))?;
            let line = line.ok_or_else(|| self.died(setting))?.map_err(|error| {
                FailureKind::Service.in_doubt(format!("{}: {error}", self.name))
            })?;
            if line.is_empty() {
                continue;
            }
            let line = setting.warnings.decode(&line, "the MCP server's answer");
            let Some(received) = json::parse_result(&line).ok().filter(Value::is_object) else {
                let line = setting.secrets.mask(&line);
                return Err(FailureKind::Service.in_doubt(format!(
                    "{} sent a line that is not JSON-RPC: {}",
                    self.name,
                    value::clip(&line, 200)
                )));
            };
            match (received.get("id"), received.get("method").and_then(Value::as_str)) {
                (Some(answered), None) if answered == id || answered.is_null() => {
                    return Ok(received);
                }
                (Some(asked), Some("ping")) => {
                    self.write(&json!({ "jsonrpc": "2.0", "id": asked, "result": {} }))
                }
                (Some(asked), Some(_)) => {
                    self.write(&json!({ "jsonrpc": "2.0", "id": asked, "error": { "code": METHOD_NOT_FOUND, "message": "not offered" } }));
                }
                _ => {}
            }
        }
    }

    fn is_usable(&self) -> bool {
        !self.process.has_ended()
    }
}
