//! The connection from an agent back to its step: a socket that exists only while the step does,
//! and a token that only the agent is given.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::Shutdown,
    sync::{Arc, Weak},
    thread,
};

use parking_lot::Mutex;
use serde_json::json;
use troth_mcp::host::{self, Tools};
use troth_plan::{Value, digest::sha256};
use troth_sys::{
    OnDrop, Stop,
    socket::{self, Listener, Stream},
};

use crate::{RULE, record::owned};

/// Holds the token, in the agent's environment.
pub const VARIABLE: &str = "TROTH_STEP";

/// Set only by the settings that make a client ask, and tells `troth mcp` to say so.
pub const CHECK_IN: &str = "TROTH_CHECK_IN";

pub struct Link {
    token: String,
    listener: Listener,
    /// Each is closed once its thread has ended.
    clients: Mutex<Vec<Weak<Stream>>>,
    closing: Stop,
}

/// Anyone can list sockets, so the name gives nothing of the token away.
pub fn address(token: &str) -> String {
    format!("troth-{}", sha256(token))
}

impl Link {
    /// `listener` has the token's [`address`], here or in a sandbox.
    pub fn new(token: String, listener: Listener) -> Self {
        Self { listener, token, clients: Mutex::default(), closing: Stop::default() }
    }

    /// Serves `tools` to each client with the token, for as long as `work` takes.
    pub fn serve_during<T>(&self, tools: impl Tools + Copy + Send, work: impl FnOnce() -> T) -> T {
        let this = self;
        thread::scope(|scope| {
            scope.spawn(move || {
                for client in this.listener.incoming() {
                    let mut clients = this.clients.lock();
                    if this.closing.is_requested() {
                        break;
                    }
                    let Ok(client) = client.map(Arc::new) else { continue };
                    clients.retain(|each| each.strong_count() > 0);
                    clients.push(Arc::downgrade(&client));
                    scope.spawn(move || this.serve(&client, tools));
                }
            });
            let _close = OnDrop(|| this.close());
            work()
        })
    }

    fn close(&self) {
        self.closing.request();
        self.clients
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .for_each(|client| _ = client.shutdown(Shutdown::Both));
        // Wakes the thread that waits for clients.
        socket::close(&self.listener);
    }

    fn serve(&self, client: &Stream, tools: impl Tools) -> io::Result<()> {
        let mut input = BufReader::new(client);
        let mut shown = String::new();
        input.by_ref().take(256).read_line(&mut shown)?;
        // Digests, so that the time that comparing takes says nothing of the token.
        let served = if sha256(shown.trim_end()) == sha256(&self.token) {
            host::serve(input, client, &tools)
        } else {
            Ok(())
        };
        client.shutdown(Shutdown::Both).and(served)
    }
}

/// Whether a step with this token is in progress on this machine.
pub fn is_open(token: &str) -> bool {
    connect(token).is_ok()
}

/// Passes one message to the step that `token` belongs to, and gives the response if there is one.
pub fn forward(token: &str, message: &Value) -> io::Result<Option<Value>> {
    let mut stream = connect(token)?;
    writeln!(stream, "{message}")?;
    stream.shutdown(Shutdown::Write)?;
    Ok(serde_json::from_str(&io::read_to_string(stream)?).ok())
}

/// Puts a client's question about one of its own tools to the step. An error is a refusal.
pub fn ask(token: &str, question: &Value) -> Result<(), String> {
    let params = json!({ "name": RULE, "arguments": question });
    let response = forward(
        token,
        &json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params }),
    );
    let response =
        response.map_err(|cause| format!("Troth cannot be asked: {cause}"))?.unwrap_or_default();
    match owned(&response, "/result/content/0/text") {
        Some(_) if response.pointer("/result/isError").is_none() => Ok(()),
        said => Err(said.unwrap_or_else(|| "Troth gave no ruling".to_owned())),
    }
}

fn connect(token: &str) -> io::Result<Stream> {
    let mut stream = socket::connect(&address(token))?;
    writeln!(stream, "{token}").map(|()| stream)
}

pub struct Bridge(Stream);

/// Connects to the step that `token` belongs to.
pub fn bridge(token: &str) -> io::Result<Bridge> {
    connect(token).map(Bridge)
}

impl Bridge {
    /// Joins this process's standard streams to the step.
    pub fn relay(self) -> io::Result<()> {
        let Self(stream) = self;
        let mut upstream = stream.try_clone()?;
        thread::spawn(move || {
            relay(io::stdin(), &mut upstream).and_then(|()| upstream.shutdown(Shutdown::Write))
        });
        relay(stream, io::stdout())
    }
}

/// Passes on each piece as it comes.
fn relay(mut from: impl Read, mut to: impl Write) -> io::Result<()> {
    let mut buffer = [0; 16 * 1024];
    while let count @ 1.. = from.read(&mut buffer)? {
        to.write_all(buffer.split_at(count).0)?;
        to.flush()?;
    }
    Ok(())
}
