//! What streamable HTTP adds to a message: headers that must agree with it, and a status.

use troth_plan::Value;

use super::{
    Fault, INVALID_PARAMS, INVALID_REQUEST, PARSE_ERROR, SESSION_REVISIONS, UNSUPPORTED_VERSION,
    refusal,
};
use crate::{CAPABILITIES_KEY, METHOD_NOT_FOUND, STATELESS_REVISION, VERSION_KEY};

const HEADER_MISMATCH: i64 = -32020;

/// The response to a request that is refused for its headers.
pub fn check<'h>(message: &Value, header: impl Fn(&str) -> Option<&'h str>) -> Option<Value> {
    Some(refusal(message.get("id")?, fault(message, message.get("method")?.as_str()?, header)?))
}

fn fault<'h>(
    message: &Value,
    method: &str,
    header: impl Fn(&str) -> Option<&'h str>,
) -> Option<Fault> {
    let meta = |key| message.pointer("/params/_meta")?.get(key);
    let (stated, revision) =
        (header("mcp-protocol-version"), meta(VERSION_KEY).and_then(Value::as_str));
    if stated.into_iter().chain(revision).all(|each| SESSION_REVISIONS.contains(&each)) {
        return None;
    }
    if let Some(unknown) =
        stated.filter(|stated| *stated != STATELESS_REVISION && revision.is_none())
    {
        return Some((UNSUPPORTED_VERSION, unknown.to_owned()));
    }
    if let Some(key) = [VERSION_KEY, CAPABILITIES_KEY].into_iter().find(|key| meta(key).is_none()) {
        return Some((INVALID_PARAMS, format!("`_meta` lacks `{key}`")));
    }
    let tool =
        message.pointer("/params/name").and_then(Value::as_str).filter(|_| method == "tools/call");
    let expected =
        [("mcp-protocol-version", revision), ("mcp-method", Some(method)), ("mcp-name", tool)];
    let (name, _) =
        expected.into_iter().find(|(name, value)| value.is_some() && header(name) != *value)?;
    Some((HEADER_MISMATCH, format!("the header `{name}` is missing, or differs from the message")))
}

/// In a session 404 means that the session is gone, so only a stateless request gets it.
pub fn status(response: &Value, revision: Option<&str>) -> u16 {
    match response.pointer("/error/code").and_then(Value::as_i64) {
        Some(PARSE_ERROR | INVALID_REQUEST | UNSUPPORTED_VERSION) => 400,
        Some(METHOD_NOT_FOUND) if revision == Some(STATELESS_REVISION) => 404,
        _ => 200,
    }
}
