//! The server side of MCP: tools, and forms for a person to fill in.

pub mod headers;
mod stream;

use serde_json::json;
use troth_plan::{Map, Value, json, value};

pub use self::stream::serve;
use super::{
    CAPABILITIES_KEY, METHOD_NOT_FOUND, SESSION_REVISION, STATELESS_REVISION, UNSUPPORTED_VERSION,
    VERSION_KEY,
};

const SESSION_REVISIONS: [&str; 4] = [SESSION_REVISION, "2025-06-18", "2025-03-26", "2024-11-05"];
const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
const INVALID_PARAMS: i64 = -32602;
const INTERNAL_ERROR: i64 = -32603;

pub trait Tools: Sync {
    fn instructions(&self) -> &str;
    fn list(&self) -> Vec<Tool>;
    fn call(&self, tool_use: &ToolUse) -> ToolResult;

    /// Whether a call of this tool begins only once the client's earlier calls have ended.
    fn waits_its_turn(&self, tool: &str) -> bool;
}

pub struct Tool {
    pub name: &'static str,
    pub description: &'static str,
    pub input_schema: Value,
}

#[derive(Clone, Debug, Default)]
pub struct ToolUse {
    pub name: String,
    pub args: Map,
    /// The id that the client's own transcript gives this call.
    pub harness_id: Option<String>,
    pub can_elicit: bool,
    /// The `state` of a form, and what the person made of it. An agent's arguments cannot set this.
    pub elicited: Option<(String, Value)>,
}

#[derive(Clone, Debug)]
pub enum ToolResult {
    Done(Value),
    /// Text alone, and what goes in the result's `_meta`.
    Text(String, Value),
    /// Tells the agent what to correct.
    Refused(String),
    /// The call is made again once a person has seen this form.
    Elicit {
        state: String,
        message: String,
        schema: Value,
    },
}

/// A client, as its transport knows it.
pub trait Peer {
    /// From `initialize`.
    fn capabilities(&mut self) -> &mut Value;

    /// Sends a request to the client, and gives its result, or `null` if none comes.
    fn ask(&mut self, method: &str, params: Value) -> Value;
}

struct Host<'a> {
    tools: &'a dyn Tools,
    peer: &'a mut dyn Peer,
}

type Fault = (i64, String);

/// Only a request has a response.
pub fn respond(tools: &dyn Tools, peer: &mut dyn Peer, bytes: &[u8]) -> Option<Value> {
    let text = str::from_utf8(bytes).map_err(|error| error.to_string());
    let message =
        match text.and_then(|text| json::parse_result(text).map_err(|error| error.to_string())) {
            Ok(message) => message,
            Err(error) => {
                return Some(refusal(
                    &Value::Null,
                    (PARSE_ERROR, format!("this is not JSON: {error}")),
                ));
            }
        };
    match (message.get("id"), message.get("method").and_then(Value::as_str)) {
        (Some(id), Some(method)) => Some(
            match (Host { tools, peer })
                .handle(method, message.get("params").unwrap_or(&Value::Null))
            {
                Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
                Err(fault) => refusal(id, fault),
            },
        ),
        _ if message.is_object() => None,
        _ => Some(refusal(
            &Value::Null,
            (INVALID_REQUEST, "a message must be one JSON object".to_owned()),
        )),
    }
}

fn refusal(id: &Value, (code, message): Fault) -> Value {
    let error = match code {
        UNSUPPORTED_VERSION => {
            let data = json!({ "supported": [STATELESS_REVISION], "requested": message });
            json!({ "code": code, "message": "unsupported protocol version", "data": data })
        }
        _ => json!({ "code": code, "message": message }),
    };
    json!({ "jsonrpc": "2.0", "id": id, "error": error })
}

impl Host<'_> {
    fn handle(&mut self, method: &str, params: &Value) -> Result<Value, Fault> {
        let revision =
            params.get("_meta").and_then(|meta| meta.get(VERSION_KEY)).and_then(Value::as_str);
        let is_stateless = revision == Some(STATELESS_REVISION) || method == "server/discover";
        let info = json!({ "name": "troth", "version": env!("CARGO_PKG_VERSION") });
        let (capabilities, instructions) =
            (json!({ "tools": {} }), self.tools.instructions().to_owned());
        let result = match (method, revision) {
            (_, Some(other))
                if other != STATELESS_REVISION && !SESSION_REVISIONS.contains(&other) =>
            {
                return Err((UNSUPPORTED_VERSION, other.to_owned()));
            }
            ("initialize", _) if !is_stateless => {
                *self.peer.capabilities() = params.get("capabilities").cloned().unwrap_or_default();
                let wanted = params
                    .get("protocolVersion")
                    .and_then(Value::as_str)
                    .filter(|wanted| SESSION_REVISIONS.contains(wanted));
                json!({ "protocolVersion": wanted.unwrap_or(SESSION_REVISION), "capabilities": capabilities, "serverInfo": info, "instructions": instructions })
            }
            ("server/discover", _) => {
                json!({ "supportedVersions": [STATELESS_REVISION], "capabilities": capabilities, "instructions": instructions })
            }
            ("ping", _) if !is_stateless => json!({}),
            ("tools/list", _) => {
                let describe = |tool: Tool| json!({ "name": tool.name, "description": tool.description, "inputSchema": tool.input_schema });
                json!({ "tools": self.tools.list().into_iter().map(describe).collect::<Vec<_>>() })
            }
            ("tools/call", _) => {
                let tool_use = self.tool_use(params, is_stateless)?;
                match tool_use.args.values().try_for_each(value::check_storable) {
                    Ok(()) => self.call(tool_use, is_stateless),
                    Err(problem) => {
                        json!({ "content": content(format!("an argument {problem}")), "isError": true })
                    }
                }
            }
            _ => return Err((METHOD_NOT_FOUND, format!("there is no method `{method}`"))),
        };
        let mut result = value::into_map(result);
        if is_stateless {
            result.entry("resultType").or_insert("complete".into());
            let mut meta = result.shift_remove("_meta").map(value::into_map).unwrap_or_default();
            meta.insert("io.modelcontextprotocol/serverInfo".into(), info);
            result.insert("_meta".into(), meta.into());
            result.extend(
                value::into_map(json!({ "ttlMs": 0, "cacheScope": "private" }))
                    .into_iter()
                    .filter(|_| method != "tools/call"),
            );
        }
        Ok(result.into())
    }

    fn tool_use(&mut self, params: &Value, is_stateless: bool) -> Result<ToolUse, Fault> {
        let name = params.get("name").and_then(Value::as_str).unwrap_or_default();
        if self.tools.list().iter().all(|tool| tool.name != name) {
            return Err((INVALID_PARAMS, format!("there is no tool `{name}`")));
        }
        let meta = |key| params.get("_meta")?.get(key);
        let capabilities =
            if is_stateless { meta(CAPABILITIES_KEY) } else { Some(&*self.peer.capabilities()) };
        let elicitation =
            capabilities.and_then(|capabilities| capabilities.get("elicitation")?.as_object());
        let state = params.get("requestState").and_then(Value::as_str).filter(|_| is_stateless);
        Ok(ToolUse {
            name: name.to_owned(),
            args: params.get("arguments").cloned().map(value::into_map).unwrap_or_default(),
            harness_id: meta("claudecode/toolUseId")
                .or_else(|| meta("callId"))
                .and_then(Value::as_str)
                .map(str::to_owned),
            can_elicit: elicitation
                .is_some_and(|modes| modes.is_empty() || modes.contains_key("form")),
            elicited: state.map(|state| {
                (
                    state.to_owned(),
                    params.pointer("/inputResponses/form").cloned().unwrap_or_default(),
                )
            }),
        })
    }

    fn call(&mut self, mut tool_use: ToolUse, is_stateless: bool) -> Value {
        loop {
            let (state, message, schema) = match self.tools.call(&tool_use) {
                ToolResult::Done(value) => {
                    return json!({ "content": content(value.to_string()), "structuredContent": value });
                }
                ToolResult::Text(text, meta) => {
                    return json!({ "content": content(text), "_meta": meta });
                }
                ToolResult::Refused(reason) => {
                    return json!({ "content": content(reason), "isError": true });
                }
                ToolResult::Elicit { state, message, schema } => (state, message, schema),
            };
            let form = json!({ "mode": "form", "message": message, "requestedSchema": schema });
            if is_stateless {
                let requests =
                    json!({ "form": { "method": "elicitation/create", "params": form } });
                return json!({ "resultType": "input_required", "inputRequests": requests, "requestState": state });
            }
            tool_use.elicited = Some((state, self.peer.ask("elicitation/create", form)));
        }
    }
}

fn content(text: String) -> Value {
    json!([{ "type": "text", "text": text }])
}
