//! The server side of MCP over a byte stream: tools, and forms for a person to fill in.

use std::{
    collections::VecDeque,
    io::{self, BufRead, Write},
};

use serde_json::json;
use troth_plan::{Map, Value, value};

use super::{
    CAPABILITIES_KEY, METHOD_NOT_FOUND, SESSION_REVISION, STATELESS_REVISION, VERSION_KEY,
    read_line,
};

const SESSION_REVISIONS: [&str; 4] = [SESSION_REVISION, "2025-06-18", "2025-03-26", "2024-11-05"];
const PARSE_ERROR: i64 = -32700;
const INVALID_REQUEST: i64 = -32600;
const INVALID_PARAMS: i64 = -32602;
const UNSUPPORTED_VERSION: i64 = -32022;

pub trait Tools {
    fn instructions(&self) -> &str;
    fn list(&self) -> Vec<Tool>;
    fn call(&mut self, tool_use: &ToolUse) -> ToolResult;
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

struct Host<'a, R, W> {
    input: R,
    output: W,
    tools: &'a mut dyn Tools,
    /// From `initialize`.
    capabilities: Value,
    /// Messages that arrived while a form was open.
    backlog: VecDeque<String>,
    forms: u64,
}

type Fault = (i64, String);

/// Serves one client until it closes the stream.
pub fn serve(input: impl BufRead, output: impl Write, tools: &mut dyn Tools) -> io::Result<()> {
    let mut host = Host {
        input,
        output,
        tools,
        capabilities: Value::Null,
        backlog: VecDeque::new(),
        forms: 0,
    };
    let mut previous: Option<(String, Value)> = None;
    while let Some(line) = host
        .backlog
        .pop_front()
        .map_or_else(|| read_line(&mut host.input), |line| Ok(Some(line)))?
    {
        // The same bytes twice running, id and all, are one request that was sent again.
        let response = match previous.take().filter(|(request, _)| *request == line) {
            Some((_, response)) => Some(response),
            None => host.respond(&line)?,
        };
        if let Some(response) = response {
            host.send(&response)?;
            previous = Some((line, response));
        }
    }
    Ok(())
}

impl<R: BufRead, W: Write> Host<'_, R, W> {
    fn respond(&mut self, line: &str) -> io::Result<Option<Value>> {
        let (id, outcome) = match serde_json::from_str::<Value>(line) {
            _ if line.is_empty() => return Ok(None),
            Err(error) => (Value::Null, Err((PARSE_ERROR, format!("this is not JSON: {error}")))),
            Ok(message) => match (message.get("id"), message.get("method").and_then(Value::as_str))
            {
                (Some(id), Some(method)) => (
                    id.clone(),
                    self.handle(method, message.get("params").unwrap_or(&Value::Null))?,
                ),
                _ if message.is_object() => return Ok(None),
                _ => (
                    Value::Null,
                    Err((INVALID_REQUEST, "a message must be one JSON object".to_owned())),
                ),
            },
        };
        Ok(Some(match outcome {
            Ok(result) => json!({ "jsonrpc": "2.0", "id": id, "result": result }),
            Err((UNSUPPORTED_VERSION, requested)) => {
                let data = json!({ "supported": [STATELESS_REVISION], "requested": requested });
                json!({ "jsonrpc": "2.0", "id": id, "error": { "code": UNSUPPORTED_VERSION, "message": "unsupported protocol version", "data": data } })
            }
            Err((code, message)) => {
                json!({ "jsonrpc": "2.0", "id": id, "error": { "code": code, "message": message } })
            }
        }))
    }

    fn handle(&mut self, method: &str, params: &Value) -> io::Result<Result<Value, Fault>> {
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
                return Ok(Err((UNSUPPORTED_VERSION, other.to_owned())));
            }
            ("initialize", _) => {
                self.capabilities = params.get("capabilities").cloned().unwrap_or_default();
                let wanted = params
                    .get("protocolVersion")
                    .and_then(Value::as_str)
                    .filter(|wanted| SESSION_REVISIONS.contains(wanted));
                json!({ "protocolVersion": wanted.unwrap_or(SESSION_REVISION), "capabilities": capabilities, "serverInfo": info, "instructions": instructions })
            }
            ("server/discover", _) => {
                json!({ "supportedVersions": [STATELESS_REVISION], "capabilities": capabilities, "instructions": instructions })
            }
            ("ping", _) => json!({}),
            ("tools/list", _) => {
                let describe = |tool: Tool| json!({ "name": tool.name, "description": tool.description, "inputSchema": tool.input_schema });
                json!({ "tools": self.tools.list().into_iter().map(describe).collect::<Vec<_>>() })
            }
            ("tools/call", _) => match self.tool_use(params, is_stateless) {
                Ok(tool_use) => self.call(tool_use, is_stateless)?,
                Err(fault) => return Ok(Err(fault)),
            },
            _ => return Ok(Err((METHOD_NOT_FOUND, format!("there is no method `{method}`")))),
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
        Ok(Ok(result.into()))
    }

    fn tool_use(&self, params: &Value, is_stateless: bool) -> Result<ToolUse, Fault> {
        let name = params.get("name").and_then(Value::as_str).unwrap_or_default();
        if self.tools.list().iter().all(|tool| tool.name != name) {
            return Err((INVALID_PARAMS, format!("there is no tool `{name}`")));
        }
        let meta = |key| params.get("_meta")?.get(key);
        let capabilities =
            if is_stateless { meta(CAPABILITIES_KEY) } else { Some(&self.capabilities) };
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

    fn call(&mut self, mut tool_use: ToolUse, is_stateless: bool) -> io::Result<Value> {
        loop {
            let (state, message, schema) = match self.tools.call(&tool_use) {
                ToolResult::Done(value) => {
                    return Ok(
                        json!({ "content": [{ "type": "text", "text": value.to_string() }], "structuredContent": value }),
                    );
                }
                ToolResult::Text(text, meta) => {
                    return Ok(
                        json!({ "content": [{ "type": "text", "text": text }], "_meta": meta }),
                    );
                }
                ToolResult::Refused(reason) => {
                    return Ok(
                        json!({ "content": [{ "type": "text", "text": reason }], "isError": true }),
                    );
                }
                ToolResult::Elicit { state, message, schema } => (state, message, schema),
            };
            let form = json!({ "mode": "form", "message": message, "requestedSchema": schema });
            if is_stateless {
                let requests =
                    json!({ "form": { "method": "elicitation/create", "params": form } });
                return Ok(
                    json!({ "resultType": "input_required", "inputRequests": requests, "requestState": state }),
                );
            }
            tool_use.elicited = Some((state, self.elicit(&form)?));
        }
    }

    fn elicit(&mut self, form: &Value) -> io::Result<Value> {
        self.forms += 1;
        let id = json!(format!("form-{}", self.forms));
        self.send(
            &json!({ "jsonrpc": "2.0", "id": id, "method": "elicitation/create", "params": form }),
        )?;
        while let Some(line) = read_line(&mut self.input)? {
            let message: Value = serde_json::from_str(&line).unwrap_or_default();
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
