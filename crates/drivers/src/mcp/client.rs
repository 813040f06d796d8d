//! Calls one tool of an MCP server.

use parking_lot::Mutex;
use serde_json::json;
use troth_gate::{Driver, Permit};
use troth_machine::{Failure, Outcome};
use troth_plan::{Map, Value, expr::Entry, value};

use super::{
    CAPABILITIES_KEY, SESSION_REVISION, STATELESS_REVISION, VERSION_KEY, remote::Remote,
    stdio::Local,
};
use crate::{Setting, evaluate};

pub struct McpDriver<'a> {
    pub setting: Setting<'a>,
    pub servers: &'a Servers,
    pub request: &'a [Entry],
    pub tool: &'a str,
}

/// Idle connections, by what they connect to. One that has misbehaved never comes back here.
#[derive(Default)]
pub struct Servers(Mutex<Vec<(String, Connection)>>);

pub(super) trait Transport: Send {
    /// Sends a message, and for a request gives its response.
    fn send(
        &mut self,
        message: &Value,
        revision: Option<&str>,
        setting: Setting<'_>,
    ) -> Result<Value, Failure>;

    /// Whether it is worth keeping for another call.
    fn is_usable(&mut self) -> bool;
}

struct Connection {
    transport: Box<dyn Transport>,
    revision: Option<String>,
    requests: u64,
}

impl<E> Driver<E> for McpDriver<'_> {
    fn name(&self) -> &'static str {
        "mcp"
    }

    fn invoke(&self, permit: &Permit) -> Result<Outcome, E> {
        Ok(self.call(permit.args()).map_or_else(Outcome::Failed, Outcome::from))
    }
}

impl McpDriver<'_> {
    fn call(&self, args: &Map) -> Result<Value, Failure> {
        let server = evaluate(self.request, args)?;
        let withheld: Vec<_> = self.setting.secrets.variables().collect();
        let key = json!([server, self.setting.workdir, withheld]).to_string();
        let mut connection = match self.servers.take(&key) {
            Some(connection) => connection,
            // Until the tool is called, nothing can have happened.
            None => Connection::open(&server, self.setting)
                .map_err(|failure| Failure { in_doubt: false, ..failure })?,
        };
        let response = connection.request(
            "tools/call",
            json!({ "name": self.tool, "arguments": args }),
            self.setting,
        )?;
        self.servers.0.lock().push((key, connection));
        let result = response.map_err(|error| {
            Failure::new(format!("the MCP server refused `{}`: {error}", self.tool))
        })?;
        read_result(self.tool, &result)
    }
}

impl Servers {
    fn take(&self, key: &str) -> Option<Connection> {
        let mut idle = self.0.lock();
        idle.retain_mut(|(_, connection)| connection.transport.is_usable());
        let index = idle.iter().position(|(each, _)| each == key)?;
        Some(idle.swap_remove(index).1)
    }

    /// Ends every idle server.
    pub fn close(&self) {
        self.0.lock().clear();
    }
}

impl Connection {
    /// Tries `initialize` first: a stateless server refuses it at once, while an older one may
    /// never answer `server/discover`.
    fn open(server: &Map, setting: Setting<'_>) -> Result<Self, Failure> {
        let transport: Box<dyn Transport> = match server.contains_key("url") {
            true => Box::new(Remote::new(server, setting)?),
            false => Box::new(Local::start(server, setting)?),
        };
        let mut connection = Self { transport, revision: None, requests: 0 };
        let wanted = server.get("revision").and_then(Value::as_str);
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
        Err(Failure::new(format!("the MCP server accepts no revision that was tried: {refusal}")))
    }

    /// The outer error is the connection's, and the inner one the server's own answer.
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
        return Err(Failure::new(format!(
            "the MCP tool `{tool}` failed: {}",
            value::clip(&texts.join("\n"), 4000)
        )));
    }
    if result.get("resultType").is_some_and(|kind| kind == "input_required") {
        return Err(Failure::new(format!(
            "the MCP tool `{tool}` asked for input, which a capability cannot give"
        )));
    }
    match (result.get("structuredContent").filter(|content| !content.is_null()), blocks) {
        (Some(content), _) => Ok(content.clone()),
        (None, Some(blocks)) if blocks.len() == texts.len() => Ok(texts.join("\n").into()),
        (None, Some(blocks)) => Ok(blocks.clone().into()),
        (None, None) => {
            Err(Failure::in_doubt(format!("the MCP tool `{tool}` gave a result with no content")))
        }
    }
}
