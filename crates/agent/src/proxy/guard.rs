//! What the model proxy adds for a sandboxed client, and what it keeps from the provider.

use std::io;

use axum::{
    body::Bytes,
    http::{HeaderMap, HeaderName, HeaderValue, Method, request::Parts},
};
use troth_plan::Value;

use crate::Harness;

/// With a key of its own, an agent could send what it has read to another account.
const CREDENTIALS: [&str; 4] = ["api-key", "authorization", "cookie", "x-api-key"];
/// These hold what a model or a tool's author wrote, which the provider does not act on.
const FREE_FORM: [&str; 4] = ["arguments", "input_schema", "parameters", "schema"];

#[derive(Clone)]
pub(super) struct Guard {
    credentials: HeaderMap,
    tools: Vec<String>,
}

impl Guard {
    pub(super) fn new(credentials: &[(String, String)], tools: &[&str]) -> io::Result<Self> {
        let header = |(name, value): &(String, String)| {
            Some((HeaderName::try_from(name).ok()?, HeaderValue::try_from(value.trim()).ok()?))
        };
        let credentials = credentials.iter().map(header).collect::<Option<_>>();
        Ok(Self {
            credentials: credentials.ok_or_else(|| {
                io::Error::other("the key has a character that no header can hold")
            })?,
            tools: tools.iter().map(|tool| (*tool).to_owned()).collect(),
        })
    }

    /// Gives the body to send, or what the request asks for that it may not.
    pub(super) fn pass(
        &self,
        harness: &dyn Harness,
        route: &str,
        head: &mut Parts,
        body: &[u8],
    ) -> Result<Bytes, String> {
        let (is_post, request) =
            (head.method == Method::POST, || format!("{} {route}", head.method));
        if !(is_post || head.method == Method::GET) || !harness.is_model_route(is_post, route) {
            return Err(request());
        }
        let body = is_post
            .then(|| serde_json::from_slice::<Value>(body))
            .transpose()
            .map_err(|_| request() + " that is not JSON")?;
        body.iter().try_for_each(|body| self.check(harness, "", body))?;
        CREDENTIALS.iter().for_each(|name| _ = head.headers.remove(*name));
        head.headers.extend(self.credentials.clone());
        // Written anew, so that the provider reads what was checked, whatever it makes of a repeated key.
        Ok(body.map(|body| body.to_string().into()).unwrap_or_default())
    }

    /// A provider may quote the key that it refuses.
    pub(super) fn mask(&self, reply: &[u8]) -> Vec<u8> {
        let keys =
            self.credentials.values().filter_map(|value| value.to_str().ok()?.rsplit(' ').next());
        let reply = String::from_utf8_lossy(reply).into_owned();
        keys.filter(|key| key.len() >= 8)
            .fold(reply, |reply, key| reply.replace(key, "***"))
            .into_bytes()
    }

    fn check(&self, harness: &dyn Harness, key: &str, value: &Value) -> Result<(), String> {
        match value {
            Value::Array(items) => items.iter().try_for_each(|item| self.check(harness, key, item)),
            Value::Object(object) => {
                harness
                    .provider_tool(key, object)
                    .filter(|tool| !self.tools.contains(tool))
                    .map_or(Ok(()), Err)?;
                let is_use = object.get("type").is_some_and(|kind| kind == "tool_use");
                let mut inner = object.iter().filter(|(key, _)| {
                    !(FREE_FORM.contains(&key.as_str()) || (is_use && *key == "input"))
                });
                inner.try_for_each(|(key, each)| self.check(harness, key, each))
            }
            _ => Ok(()),
        }
    }
}
