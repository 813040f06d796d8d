//! MCP over a byte stream, a message on each line.

use std::{
    collections::VecDeque,
    io::{self, BufRead, Write},
};

use serde_json::json;
use troth_plan::Value;

use super::{Peer, Tools, respond};
use crate::read_line;

struct Stream<R, W> {
    input: R,
    output: W,
    capabilities: Value,
    /// Messages that arrived while a form was open.
    backlog: VecDeque<Vec<u8>>,
    asked: u64,
}

/// Serves one client until it closes the stream.
pub fn serve(input: impl BufRead, output: impl Write, tools: &mut dyn Tools) -> io::Result<()> {
    let mut stream =
        Stream { input, output, capabilities: Value::Null, backlog: VecDeque::new(), asked: 0 };
    let mut previous: Option<(Vec<u8>, Value)> = None;
    while let Some(line) = stream
        .backlog
        .pop_front()
        .map_or_else(|| read_line(&mut stream.input), |line| Ok(Some(line)))?
    {
        // The same bytes twice running, id and all, are one request that was sent again.
        let response = match previous.take().filter(|(request, _)| *request == line) {
            Some((_, response)) => Some(response),
            None if line.is_empty() => None,
            None => respond(tools, &mut stream, &line),
        };
        if let Some(response) = response {
            match stream.send(&response) {
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => break,
                sent => sent?,
            }
            previous = Some((line, response));
        }
    }
    Ok(())
}

impl<R: BufRead, W: Write> Peer for Stream<R, W> {
    fn capabilities(&mut self) -> &mut Value {
        &mut self.capabilities
    }

    /// A broken stream shows itself again when the response is sent.
    fn ask(&mut self, method: &str, params: Value) -> Value {
        self.exchange(method, params).unwrap_or_default()
    }
}

impl<R: BufRead, W: Write> Stream<R, W> {
    fn exchange(&mut self, method: &str, params: Value) -> io::Result<Value> {
        self.asked += 1;
        let id = json!(format!("form-{}", self.asked));
        self.send(&json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }))?;
        while let Some(line) = read_line(&mut self.input)? {
            let message: Value = serde_json::from_slice(&line).unwrap_or_default();
            match message.get("method").and_then(Value::as_str) {
                None if message.get("id") == Some(&id) => {
                    return Ok(message.get("result").cloned().unwrap_or_default());
                }
                Some("notifications/cancelled") => break,
                Some("ping") => {
                    self.send(&json!({ "jsonrpc": "2.0", "id": message.get("id"), "result": {} }))?
                }
                _ => self.backlog.push_back(line),
            }
        }
        Ok(Value::Null)
    }

    fn send(&mut self, message: &Value) -> io::Result<()> {
        self.output.write_all(format!("{message}\n").as_bytes())?;
        self.output.flush()
    }
}
