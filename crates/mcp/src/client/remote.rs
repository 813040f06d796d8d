//! An MCP server at a URL, over streamable HTTP.

use std::io::{self, BufReader};

use troth_gate::effect::{Setting, last_words, unanswered};
use troth_machine::{Failure, FailureKind};
use troth_plan::{Value, json, limits::VALUE_BYTES};
use troth_sys::http::{self, Body, Response, exchange, is_from_gateway};

use super::Transport;
use crate::{LONGEST_MESSAGE, read_line};

pub(super) struct Remote {
    pub url: String,
    pub headers: Vec<(String, String)>,
}

impl Transport for Remote {
    fn send(
        &mut self,
        message: &Value,
        revision: Option<&str>,
        setting: Setting<'_>,
    ) -> Result<Value, Failure> {
        let text = |pointer| message.pointer(pointer).and_then(Value::as_str);
        let protocol = [
            ("Content-Type", Some("application/json")),
            ("Accept", Some("application/json, text/event-stream")),
            ("MCP-Protocol-Version", revision),
            ("Mcp-Method", text("/method")),
            ("Mcp-Name", text("/params/name")),
        ];
        let mut headers = self.headers.clone();
        headers.extend(
            protocol
                .into_iter()
                .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))),
        );
        let response = exchange(
            "POST",
            &self.url,
            &headers,
            message.to_string(),
            setting.bounds,
            read_response,
        )
        .map_err(|error| unanswered(&format!("POST {}", self.url), error))?;
        let session = response.headers().get("Mcp-Session-Id").and_then(|id| id.to_str().ok());
        if let Some(session) = session.filter(|_| text("/method") == Some("initialize")) {
            self.headers.push(("Mcp-Session-Id".to_owned(), session.to_owned()));
        }
        let body = setting.warnings.decode(response.body(), "the MCP server's answer");
        let (status, body) = (response.status(), setting.secrets.mask(&body));
        match json::parse_result(&body) {
            _ if is_from_gateway(status) => Err(FailureKind::Service.in_doubt(format!(
                "the MCP server at {} gave {status}{}",
                self.url,
                last_words(&body)
            ))),
            Ok(answer) if answer.get("jsonrpc").is_some() => Ok(answer),
            _ if status.is_success() && message.get("id").is_none() => Ok(Value::Null),
            _ => {
                let message = format!(
                    "the MCP server at {} gave {status} with no JSON-RPC answer{}",
                    self.url,
                    last_words(&body)
                );
                Err(Failure {
                    in_doubt: !status.is_client_error(),
                    ..FailureKind::Service.failure(message)
                })
            }
        }
    }

    /// A session may expire between calls, and a new one costs little.
    fn is_usable(&self) -> bool {
        false
    }
}

/// The body, or of an event stream the first event that is a response.
fn read_response(response: &mut Response<Body>) -> io::Result<Vec<u8>> {
    if response.body().mime_type() != Some("text/event-stream") {
        return http::read_body(response, VALUE_BYTES);
    }
    let mut events = BufReader::new(response.body_mut().as_reader());
    let mut data = Vec::new();
    while let Some(line) = read_line(&mut events)? {
        if let Some(more) = line.strip_prefix(b"data:").filter(|_| data.len() < LONGEST_MESSAGE) {
            data.extend(more);
        } else if line.is_empty() {
            if json::parse_result(&String::from_utf8_lossy(&data))
                .is_ok_and(|message| message.get("method").is_none())
            {
                break;
            }
            data.clear();
        }
    }
    Ok(data)
}
