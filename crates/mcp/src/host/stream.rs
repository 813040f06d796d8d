//! MCP over a byte stream, a message on each line. Each call has a thread, so a slow one holds up nothing else.

use std::{
    collections::{HashMap, VecDeque},
    io::{self, BufRead, Write},
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    thread::{self, Scope},
};

use parking_lot::Mutex;
use serde_json::json;
use troth_plan::{Value, json};

use super::{INTERNAL_ERROR, Peer, Tools, refusal, respond};
use crate::read_line;

/// Past this, the next message is read once the oldest call has ended.
const MOST_CALLS: usize = 64;

struct Stream<W> {
    /// Or why nothing more can be written.
    output: Mutex<io::Result<W>>,
    /// By their ids. `None` once the client has gone.
    forms: Mutex<Option<HashMap<String, Form>>>,
    asked: AtomicU64,
}

struct Form {
    /// The id of the call that raised it.
    call: Value,
    result: mpsc::Sender<Value>,
}

/// The client, as one of its requests knows it.
struct Client<'s, W> {
    stream: &'s Stream<W>,
    capabilities: Value,
    call: Value,
}

type Response = Arc<OnceLock<Option<Value>>>;

/// Serves one client until it closes the stream, and its calls have ended.
pub fn serve(input: impl BufRead, output: impl Write + Send, tools: &dyn Tools) -> io::Result<()> {
    let stream = Stream {
        output: Mutex::new(Ok(output)),
        forms: Mutex::new(Some(HashMap::new())),
        asked: AtomicU64::new(0),
    };
    thread::scope(|scope| {
        let read = stream.read(input, tools, scope);
        *stream.forms.lock() = None;
        read
    })?;
    match stream.output.into_inner() {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
        _ => Ok(()),
    }
}

impl<W: Write + Send> Stream<W> {
    fn read<'s>(
        &'s self,
        mut input: impl BufRead,
        tools: &'s dyn Tools,
        scope: &'s Scope<'s, '_>,
    ) -> io::Result<()> {
        let (mut capabilities, mut calls) = (Value::Null, VecDeque::<Response>::new());
        let mut previous: Option<(Vec<u8>, Response)> = None;
        while self.output.lock().is_ok()
            && let Some(line) = read_line(&mut input)?
        {
            let message = json::parse_result(&String::from_utf8_lossy(&line)).unwrap_or_default();
            if line.is_empty() || self.closes_form(&message) {
                continue;
            }
            let id = message.get("id").cloned().unwrap_or_default();
            let mut client =
                Client { stream: self, capabilities: capabilities.clone(), call: id.clone() };
            // The same bytes twice running, id and all, are one request that was sent again.
            let first = previous
                .take()
                .filter(|(request, _)| *request == line)
                .map(|(_, response)| response);
            if message.get("method").is_none_or(|method| method != "tools/call") {
                self.send(respond(tools, &mut client, &line).as_ref());
                capabilities = client.capabilities;
                continue;
            }
            calls.retain(|call| call.get().is_none());
            if calls.len() >= MOST_CALLS {
                calls.pop_front().inspect(|oldest| _ = oldest.wait());
            }
            let tool = message.pointer("/params/name").and_then(Value::as_str).unwrap_or_default();
            let earlier = if tools.waits_its_turn(tool) { calls.clone() } else { VecDeque::new() };
            let response = Response::default();
            calls.push_back(response.clone());
            previous = Some((line.clone(), response.clone()));
            let unanswered = |cause| Some(refusal(&id, (INTERNAL_ERROR, cause)));
            let (ended, broken) = (response.clone(), unanswered("the call broke off".to_owned()));
            let call = move || {
                earlier.iter().for_each(|call| _ = call.wait());
                let answer = || {
                    troth_sys::catch_panic(|| respond(tools, &mut client, &line)).unwrap_or(broken)
                };
                self.finish(&ended, first.map_or_else(answer, |first| first.wait().clone()));
            };
            if let Err(error) = thread::Builder::new().spawn_scoped(scope, call) {
                self.finish(
                    &response,
                    unanswered(format!("the call was not made, for want of a thread: {error}")),
                );
            }
        }
        Ok(())
    }

    fn finish(&self, call: &Response, response: Option<Value>) {
        self.send(response.as_ref());
        _ = call.set(response);
    }

    /// Takes a form's result, or the cancelling of its call.
    fn closes_form(&self, message: &Value) -> bool {
        let mut forms = self.forms.lock();
        let Some(forms) = forms.as_mut() else { return false };
        match message.get("method").and_then(Value::as_str) {
            Some("notifications/cancelled") => {
                let cancelled = message.pointer("/params/requestId");
                forms.retain(|_, form| cancelled.is_some_and(|call| *call != form.call));
                true
            }
            Some(_) => false,
            None => {
                message.get("id").and_then(|id| forms.remove(id.as_str()?)).is_some_and(|form| {
                    form.result.send(message.get("result").cloned().unwrap_or_default()).is_ok()
                })
            }
        }
    }

    fn send(&self, message: Option<&Value>) {
        let mut output = self.output.lock();
        if let (Ok(writer), Some(message)) = (output.as_mut(), message)
            && let Err(error) =
                writer.write_all(format!("{message}\n").as_bytes()).and_then(|()| writer.flush())
        {
            *output = Err(error);
        }
    }
}

impl<W: Write + Send> Peer for Client<'_, W> {
    fn capabilities(&mut self) -> &mut Value {
        &mut self.capabilities
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        let id = format!("form-{}", self.stream.asked.fetch_add(1, Ordering::Relaxed) + 1);
        let (result, results) = mpsc::channel();
        let form = Form { call: self.call.clone(), result };
        if self.stream.forms.lock().as_mut().map(|forms| forms.insert(id.clone(), form)).is_none() {
            return Value::Null;
        }
        self.stream
            .send(Some(&json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })));
        results.recv().unwrap_or_default()
    }
}
