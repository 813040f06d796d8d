//! An MCP server that is a child process.

use std::{
    io::{self, BufReader, Write},
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread::{self, JoinHandle},
};

use parking_lot::Mutex;
use serde_json::json;
use troth_machine::Failure;
use troth_plan::{Map, Value, value};

use super::{METHOD_NOT_FOUND, client::Transport, read_line};
use crate::{
    Bounds, Setting,
    command::{self, Captured, last_words},
    process::Supervised,
};

pub(super) struct Local {
    name: String,
    process: Supervised,
    /// Threads do the reading and writing, since a server that hangs would block both.
    outgoing: Sender<String>,
    incoming: Receiver<io::Result<String>>,
    log: Arc<Mutex<Captured>>,
    logger: JoinHandle<()>,
}

impl Local {
    pub(super) fn start(server: &Map, setting: Setting<'_>) -> Result<Self, Failure> {
        let mut command = command::prepare(server, setting)?;
        let name = format!("the MCP server `{}`", command.get_program().display());
        let mut process = command::spawn(command.env_remove("TROTH_IDEMPOTENCY_KEY"))?;
        let (Some(mut stdin), Some(stdout), Some(stderr)) =
            (process.child.stdin.take(), process.child.stdout.take(), process.child.stderr.take())
        else {
            return Err(Failure::new(format!("{name} has no pipes")));
        };
        let (outgoing, to_write) = mpsc::channel::<String>();
        thread::spawn(move || {
            to_write.iter().try_for_each(|line| stdin.write_all(line.as_bytes()))
        });
        let (read, incoming) = mpsc::sync_channel(16);
        thread::spawn(move || {
            let mut stdout = BufReader::new(stdout);
            std::iter::from_fn(|| read_line(&mut stdout).transpose())
                .try_for_each(|line| read.send(line))
        });
        let log = Arc::new(Mutex::new(Captured::default()));
        let kept = log.clone();
        let logger = thread::spawn(move || {
            let mut stderr = BufReader::new(stderr);
            while let Ok(Some(line)) = read_line(&mut stderr) {
                kept.lock().push(format!("{line}\n").as_bytes());
            }
        });
        Ok(Self { name, process, outgoing, incoming, log, logger })
    }

    fn write(&self, message: &Value) {
        // A server that has gone is noticed when its answer does not come.
        _ = self.outgoing.send(format!("{message}\n"));
    }

    fn died(&self, setting: Setting<'_>) -> Failure {
        (0..25)
            .take_while(|_| !self.logger.is_finished())
            .for_each(|_| thread::sleep(Bounds::TICK));
        Failure::in_doubt(format!(
            "{} exited before it answered{}",
            self.name,
            last_words(&self.log.lock().text(setting))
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
                setting.bounds.receive(&self.incoming).map_err(|halt| halt.failure(&self.name))?;
            let line = line
                .ok_or_else(|| self.died(setting))?
                .map_err(|error| Failure::in_doubt(format!("{}: {error}", self.name)))?;
            if line.is_empty() {
                continue;
            }
            let Some(received) = serde_json::from_str::<Value>(&line).ok().filter(Value::is_object)
            else {
                let line = setting.secrets.mask(&line);
                return Err(Failure::in_doubt(format!(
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

    fn is_usable(&mut self) -> bool {
        matches!(self.process.child.try_wait(), Ok(None))
    }
}
