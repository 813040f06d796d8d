//! Calls one tool of an MCP server.

mod remote;
mod stdio;

use serde_json::json;
use troth_gate::effect::Setting;
use troth_machine::{Failure, FailureKind};
use troth_plan::{Map, Value, value};
use troth_sys::process::Supervised;

use self::{remote::Remote, stdio::Local};
use crate::{CAPABILITIES_KEY, SESSION_REVISION, STATELESS_REVISION, VERSION_KEY};

pub enum Server {
    /// Its program's name, and its process.
    Local(String, Supervised),
    Remote {
        url: String,
        headers: Vec<(String, String)>,
    },
}

trait Transport: Send {
    /// Sends a message, and for a request gives its response.
    fn send(
        &mut self,
        message: &Value,
        revision: Option<&str>,
        setting: Setting<'_>,
    ) -> Result<Value, Failure>;

    fn is_usable(&self) -> bool;
}

pub struct Connection {
    transport: Box<dyn Transport>,
    revision: Option<String>,
    requests: u64,
}

impl Connection {
    /// Tries `initialize` first: a stateless server refuses it at once, while an older one may
    /// never answer `server/discover`.
    pub fn open(
        server: Server,
        wanted: Option<&str>,
        setting: Setting<'_>,
    ) -> Result<Self, Failure> {
        let transport: Box<dyn Transport> = match server {
            Server::Local(program, process) => Box::new(Local::new(&program, process)?),
            Server::Remote { url, headers } => Box::new(Remote { url, headers }),
        };
        let mut connection = Self { transport, revision: None, requests: 0 };
        let mut refusal = String::new();
        if wanted != Some(STATELESS_REVISION) {
            let hello = json!({ "protocolVersion": SESSION_REVISION, "capabilities": {}, "clientInfo": client_info() });
            match connection.request("initialize", hello, setting)? {
                Ok(result) => {
                    let revision = result
                        .get("protocolVersion")
                        .and_then(Value::as_str)
                        .unwrap_or(SESSION_REVISION);
                    connection.transport.send(
                        &json!({ "jsonrpc": "2.0", "method": "notifications/initialized" }),
                        Some(revision),
                        setting,
                    )?;
                    return Ok(Self { revision: Some(revision.to_owned()), ..connection });
                }
                Err(error) => refusal = format!("`initialize` gave {error}; "),
            }
        }
        if wanted != Some(SESSION_REVISION) {
            connection.revision = Some(STATELESS_REVISION.to_owned());
            match connection.request("server/discover", json!({}), setting)? {
                Ok(_) => return Ok(connection),
                Err(error) => refusal += &format!("`server/discover` gave {error}"),
            }
        }
        Err(FailureKind::Service
            .failure(format!("the MCP server accepts no revision that was tried: {refusal}")))
    }

    /// The outer error is the connection's, which is of no more use. The inner one is the tool's.
    pub fn call(
        &mut self,
        tool: &str,
        args: &Map,
        setting: Setting<'_>,
    ) -> Result<Result<Value, Failure>, Failure> {
        Ok(
            match self.request("tools/call", json!({ "name": tool, "arguments": args }), setting)? {
                Ok(result) => read_result(tool, &result),
                Err(error) => Err(FailureKind::Service
                    .failure(format!("the MCP server refused `{tool}`: {error}"))),
            },
        )
    }

    /// Whether it is worth keeping for another call.
    pub fn is_usable(&self) -> bool {
        self.transport.is_usable()
    }

    fn request(
        &mut self,
        method: &str,
        params: Value,
        setting: Setting<'_>,
    ) -> Result<Result<Value, String>, Failure> {
        let mut params = value::into_map(params);
        if self.revision.as_deref() == Some(STATELESS_REVISION) {
            let meta = json!({ VERSION_KEY: STATELESS_REVISION, CAPABILITIES_KEY: {}, "io.modelcontextprotocol/clientInfo": client_info() });
            params.insert("_meta".into(), meta);
        }
        self.requests += 1;
        let message =
            json!({ "jsonrpc": "2.0", "id": self.requests, "method": method, "params": params });
        let mut response = self.transport.send(&message, self.revision.as_deref(), setting)?;
        Ok(match response.get_mut("result") {
            Some(result) => Ok(result.take()),
            None => Err(response.pointer("/error/message").map_or_else(
                || value::preview(&response),
                |message| value::text(message).into_owned(),
            )),
        })
    }
}

fn client_info() -> Value {
    json!({ "name": "troth", "version": env!("CARGO_PKG_VERSION") })
}

/// The structured content where there is some, and otherwise the text.
fn read_result(tool: &str, result: &Value) -> Result<Value, Failure> {
    let blocks = result.get("content").and_then(Value::as_array);
    let texts: Vec<_> =
        blocks.into_iter().flatten().filter_map(|block| block.get("text")?.as_str()).collect();
    if result.get("isError") == Some(&Value::Bool(true)) {
        return Err(FailureKind::Service.failure(format!(
            "the MCP tool `{tool}` failed: {}",
            value::clip(&texts.join("\n"), 4000)
        )));
    }
    if result.get("resultType").is_some_and(|kind| kind == "input_required") {
        return Err(FailureKind::Service.failure(format!(
            "the MCP tool `{tool}` asked for input, which a capability cannot give"
        )));
    }
    match (result.get("structuredContent").filter(|content| !content.is_null()), blocks) {
        (Some(content), _) => Ok(content.clone()),
        (None, Some(blocks)) if blocks.len() == texts.len() => Ok(texts.join("\n").into()),
        (None, Some(blocks)) => Ok(blocks.clone().into()),
        (None, None) => Err(FailureKind::Service
            .in_doubt(format!("the MCP tool `{tool}` gave a result with no content"))),
    }
}
