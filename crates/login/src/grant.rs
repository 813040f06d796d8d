//! A client's standing with an authorisation server, and the tokens that it gets there.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use troth_plan::{Value, value};
use troth_sys::Bounds;

use crate::ask;

pub(crate) const BASIC: &str = "client_secret_basic";
pub(crate) const POST: &str = "client_secret_post";

/// As registration describes it.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Client {
    pub client_id: String,
    pub client_secret: Option<String>,
    pub token_endpoint_auth_method: Option<String>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Source {
    pub token_endpoint: String,
    pub resource: String,
    pub client: Client,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Grant {
    pub source: Source,
    pub access_token: String,
    pub refresh_token: Option<String>,
    /// Shortly before the token expires.
    pub stale_at: Option<Timestamp>,
}

#[derive(Deserialize)]
struct Tokens {
    access_token: String,
    refresh_token: Option<String>,
    /// Some servers write it as text.
    #[serde(default)]
    expires_in: Value,
}

impl Source {
    /// The inner error is the server's refusal.
    pub(crate) fn obtain(
        &self,
        fields: &[(&str, &str)],
        bounds: &Bounds,
    ) -> Result<Result<Grant, String>, String> {
        let Client { client_id, client_secret, token_endpoint_auth_method: method } = &self.client;
        let mut form = form_urlencoded::Serializer::new(String::new());
        form.extend_pairs(fields).append_pair("resource", &self.resource);
        let mut basic = None;
        match (client_secret, method.as_deref()) {
            (Some(secret), Some(BASIC) | None) => {
                let pair = [client_id, secret].map(|part| {
                    form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>()
                });
                basic = Some(format!("Basic {}", BASE64_STANDARD.encode(pair.join(":"))));
            }
            (Some(secret), Some(POST)) => {
                _ = form.extend_pairs([("client_id", client_id), ("client_secret", secret)])
            }
            _ => _ = form.append_pair("client_id", client_id),
        }
        let mut headers = vec![("Content-Type", "application/x-www-form-urlencoded")];
        headers.extend(basic.as_deref().map(|basic| ("Authorization", basic)));
        let asked_at = Timestamp::now();
        Ok(ask(&self.token_endpoint, &headers, Some(form.finish()), bounds)?.map(
            |tokens: Tokens| {
                let life = value::text(&tokens.expires_in)
                    .parse()
                    .ok()
                    .map(|seconds: i64| SignedDuration::from_secs(seconds - seconds / 10));
                Grant {
                    source: self.clone(),
                    access_token: tokens.access_token,
                    refresh_token: tokens.refresh_token,
                    stale_at: life.and_then(|life| asked_at.checked_add(life).ok()),
                }
            },
        ))
    }
}
