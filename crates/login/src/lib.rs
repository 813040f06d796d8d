//! OAuth 2.1 as MCP uses it. A person signs in once, and runs then refresh the token unattended.

mod challenge;
mod discovery;
mod grant;
mod sign_in;
mod store;

use std::time::Duration;

use serde::de::DeserializeOwned;
use troth_gate::effect::{last_words, unanswered};
use troth_plan::limits::VALUE_BYTES;
use troth_sys::{Bounds, http};

pub use self::{
    challenge::Challenge,
    sign_in::{Wishes, sign_in},
    store::Logins,
};

const PATIENCE: Duration = Duration::from_secs(30);

/// Its outer error is for no answer, and its inner one for a refusal.
fn ask<T: DeserializeOwned>(
    url: &str,
    headers: &[(&str, &str)],
    body: Option<String>,
    bounds: &Bounds,
) -> Result<Result<T, String>, String> {
    let method = if body.is_some() { "POST" } else { "GET" };
    let headers = headers.iter().chain(&[("Accept", "application/json")]);
    let headers: Vec<_> =
        headers.map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
    let request = format!("{method} {url}");
    let failed = |error| unanswered(&request, error).message;
    let mut response =
        http::send(method, url, &headers, body.unwrap_or_default(), &bounds.within(PATIENCE))
            .map_err(failed)?;
    let (status, bytes) = (response.status, response.bytes(VALUE_BYTES).map_err(failed)?);
    let (text, _) = response.decode(&bytes);
    let refusal = || format!("{request} gave {status}{}", last_words(&text));
    match status.as_u16() {
        // The cause is left out, as it might quote a token.
        200..300 => Ok(serde_json::from_str(&text)
            .map_err(|_| format!("{request} gave an answer that is not OAuth's"))),
        429 | 500.. => Err(refusal()),
        _ => Ok(Err(refusal())),
    }
}
