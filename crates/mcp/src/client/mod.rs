//! Calls one tool of an MCP server.

pub mod events;
mod mirrored;
mod remote;
mod stdio;

use std::time::Duration;

use serde_json::json;
use troth_gate::effect::Setting;
use troth_login::{Challenge, Logins};
use troth_machine::{Failure, FailureKind};
use troth_plan::{Map, Value, value};
use troth_sys::{Bounds, process::Supervised};

use self::{remote::Remote, stdio::Local};
use crate::{
    CAPABILITIES_KEY, METHOD_NOT_FOUND, SESSION_REVISION, STATELESS_REVISION, UNSUPPORTED_VERSION,
    VERSION_KEY,
};

/// For what is only good manners: cancelling a call, and ending a session.
const FAREWELL: Duration = Duration::from_secs(2);
/// Of one list's pages, or one call's rounds.
const MOST_TURNS: usize = 100;

pub enum Server {
    /// Its program's name, and its process.
    Local(String, Supervised),
    Remote {
        url: String,
        headers: Vec<(String, String)>,
        logins: Logins,
    },
}

struct Outgoing<'a> {
    message: &'a Value,
    revision: Option<&'a str>,
    /// Arguments that the tool wants in HTTP headers too.
    mirrored: &'a [(String, String)],
}

trait Transport: Send {
    /// Sends a message, and for a request gives its response.
    fn send(&mut self, outgoing: &Outgoing<'_>, setting: Setting<'_>) -> Result<Value, Failure>;

    fn is_usable(&self) -> bool;

    fn has_headers(&self) -> bool {
        false
    }

    /// The last demand for a login.
    fn challenge(&self) -> Option<Challenge> {
        None
    }
}

pub struct Connection {
    transport: Box<dyn Transport>,
    revision: Option<String>,
    requests: u64,
}

impl Connection {
    pub fn to(server: Server) -> Result<Self, Failure> {
        let transport: Box<dyn Transport> = match server {
            Server::Local(program, process) => Box::new(Local::new(&program, process)?),
            Server::Remote { url, headers, logins } => {
                Box::new(Remote::new(url, headers, Some(logins)))
            }
        };
        Ok(Self { transport, revision: None, requests: 0 })
    }

    /// What a server demands of a stranger, if anything, short of calling a tool.
    pub fn challenge(
        url: String,
        headers: Vec<(String, String)>,
        wanted: Option<&str>,
        setting: Setting<'_>,
    ) -> Result<Option<Challenge>, Failure> {
        let mut stranger = Self {
            transport: Box::new(Remote::new(url, headers, None)),
            revision: None,
            requests: 0,
        };
        let listed = stranger
            .greet(wanted, setting)
            .and_then(|()| stranger.request("tools/list", json!({}), &[], setting));
        stranger.transport.challenge().map_or(listed.map(|_| None), |challenge| Ok(Some(challenge)))
    }

    /// Tries `initialize` first: a stateless server refuses it at once, while an older one may
    /// never answer `server/discover`.
    pub fn greet(&mut self, wanted: Option<&str>, setting: Setting<'_>) -> Result<(), Failure> {
        let mut refusal = String::new();
        if wanted != Some(STATELESS_REVISION) {
            let hello = json!({ "protocolVersion": SESSION_REVISION, "capabilities": {}, "clientInfo": client_info() });
            match self.request("initialize", hello, &[], setting)? {
                Ok(result) => {
                    let revision = result.get("protocolVersion").and_then(Value::as_str);
                    self.revision = Some(revision.unwrap_or(SESSION_REVISION).to_owned());
                    return self.notify("notifications/initialized", json!({}), setting);
                }
                Err(error) => refusal = format!("`initialize` gave {error}; "),
            }
        }
        if wanted != Some(SESSION_REVISION) {
            self.revision = Some(STATELESS_REVISION.to_owned());
            match self.request("server/discover", json!({}), &[], setting)? {
                Ok(_) => return Ok(()),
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
        let mirrored = self
            .mirrored(tool, args, setting)
            .map_err(|failure| Failure { in_doubt: false, ..failure })?;
        let mut params = value::into_map(json!({ "name": tool, "arguments": args }));
        for _ in 0..MOST_TURNS {
            let result =
                match self.request("tools/call", params.clone().into(), &mirrored, setting)? {
                    Ok(result) => result,
                    Err(error) => {
                        return Ok(Err(FailureKind::Service
                            .failure(format!("the MCP server refused `{tool}`: {error}"))));
                    }
                };
            // A server that asks for nothing wants only to be called again, with its state.
            let asks_nothing =
                result.get("inputRequests").and_then(Value::as_object).is_none_or(Map::is_empty);
            match result.get("requestState").filter(|_| wants_input(&result) && asks_nothing) {
                Some(state) => params.insert("requestState".into(), state.clone()),
                None => return Ok(read_result(tool, &result)),
            };
        }
        Err(FailureKind::Service
            .in_doubt(format!("the MCP tool `{tool}` had not finished after {MOST_TURNS} rounds")))
    }

    /// Whether it is worth keeping for another call.
    pub fn is_usable(&self) -> bool {
        self.transport.is_usable()
    }

    fn is_stateless(&self) -> bool {
        self.revision.as_deref() == Some(STATELESS_REVISION)
    }

    fn mirrored(
        &mut self,
        tool: &str,
        args: &Map,
        setting: Setting<'_>,
    ) -> Result<Vec<(String, String)>, Failure> {
        let mut page = (self.is_stateless() && self.transport.has_headers()).then(|| json!({}));
        for _ in 0..MOST_TURNS {
            let Some(params) = page.take() else { break };
            let Ok(list) = self.request("tools/list", params, &[], setting)? else { break };
            let mut tools = list.get("tools").and_then(Value::as_array).into_iter().flatten();
            if let Some(found) =
                tools.find(|each| each.get("name").is_some_and(|name| name == tool))
            {
                return mirrored::headers(found.get("inputSchema").unwrap_or_default(), args)
                    .map_err(|fault| {
                        FailureKind::Service
                            .failure(format!("the MCP tool `{tool}` cannot be called: {fault}"))
                    });
            }
            page = list
                .get("nextCursor")
                .filter(|cursor| cursor.is_string())
                .map(|cursor| json!({ "cursor": cursor }));
        }
        Ok(Vec::new())
    }

    fn notify(&mut self, method: &str, params: Value, setting: Setting<'_>) -> Result<(), Failure> {
        let message = &json!({ "jsonrpc": "2.0", "method": method, "params": params });
        self.transport
            .send(&Outgoing { message, revision: self.revision.as_deref(), mirrored: &[] }, setting)
            .map(drop)
    }

    fn request(
        &mut self,
        method: &str,
        params: Value,
        mirrored: &[(String, String)],
        setting: Setting<'_>,
    ) -> Result<Result<Value, String>, Failure> {
        let mut params = value::into_map(params);
        if self.is_stateless() {
            let meta = json!({ VERSION_KEY: STATELESS_REVISION, CAPABILITIES_KEY: {}, "io.modelcontextprotocol/clientInfo": client_info() });
            params.insert("_meta".into(), meta);
        }
        let mut response = self.exchange(method, &params, mirrored, setting)?;
        // One server of several behind an address may be older than the rest.
        let supported = response.pointer("/error/data/supported").and_then(Value::as_array);
        let is_offered = supported
            .is_some_and(|all| self.is_stateless() && all.contains(&STATELESS_REVISION.into()));
        if is_offered && response.pointer("/error/code") == Some(&UNSUPPORTED_VERSION.into()) {
            response = self.exchange(method, &params, mirrored, setting)?;
        }
        Ok(match response.get_mut("result") {
            Some(result) => Ok(result.take()),
            None => Err(response.pointer("/error/message").map_or_else(
                || value::preview(&response),
                |message| value::text(message).into_owned(),
            )),
        })
    }

    fn exchange(
        &mut self,
        method: &str,
        params: &Map,
        mirrored: &[(String, String)],
        setting: Setting<'_>,
    ) -> Result<Value, Failure> {
        self.requests += 1;
        let message =
            &json!({ "jsonrpc": "2.0", "id": self.requests, "method": method, "params": params });
        let sent = self
            .transport
            .send(&Outgoing { message, revision: self.revision.as_deref(), mirrored }, setting);
        // Stateless HTTP cancels by closing the stream.
        if let Err(Failure {
            kind: FailureKind::Timeout | FailureKind::Stopped,
            in_doubt: true,
            ..
        }) = &sent
            && method == "tools/call"
            && !(self.is_stateless() && self.transport.has_headers())
        {
            let params =
                json!({ "requestId": self.requests, "reason": "the client stopped waiting" });
            _ = self.notify(
                "notifications/cancelled",
                params,
                Setting { bounds: &farewell(), ..setting },
            );
        }
        sent
    }
}

fn farewell() -> Bounds {
    Bounds::new(FAREWELL, Vec::new())
}

/// The response that a server's own request gets. Any other message gets none.
fn answer_to(message: &Value) -> Option<Value> {
    let id = message.get("id")?;
    Some(match message.get("method")?.as_str()? {
        "ping" => json!({ "jsonrpc": "2.0", "id": id, "result": {} }),
        _ => {
            json!({ "jsonrpc": "2.0", "id": id, "error": { "code": METHOD_NOT_FOUND, "message": "not offered" } })
        }
    })
}

fn is_response(message: &Value) -> bool {
    message.get("id").is_some()
        && message.get("method").is_none()
        && ["jsonrpc", "result", "error"].iter().any(|key| message.get(key).is_some())
}

/// A server that could not read a request answers with no id.
fn answers(response: &Value, id: &Value) -> bool {
    is_response(response)
        && response.get("id").is_some_and(|answered| answered == id || answered.is_null())
}

fn wants_input(result: &Value) -> bool {
    result.get("resultType").is_some_and(|kind| kind == "input_required")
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
    if wants_input(result) {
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
