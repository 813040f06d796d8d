//! The part that needs a person: the authorisation code flow, with PKCE and a loopback redirect.

use std::{collections::HashMap, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde_json::json;
use sha2::{Digest, Sha256};
use troth_sys::Bounds;

use crate::{
    Challenge, Logins, ask,
    discovery::{Authority, discover, safe},
    grant::{BASIC, Client, POST, Source},
};

const OFFLINE: &str = "offline_access";

pub struct Wishes {
    /// Of a client that is registered already, or the URL of its metadata document.
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub scopes: Vec<String>,
    pub port: u16,
}

/// `show` is given the address for the person to open. Says whether the login can renew itself.
pub fn sign_in(
    logins: &Logins,
    server: &str,
    challenge: &Challenge,
    wishes: Wishes,
    bounds: &Bounds,
    show: impl FnOnce(&str),
) -> Result<bool, String> {
    let (resource, authority) = discover(server, challenge, bounds)?;
    let listener = tiny_http::Server::http(("127.0.0.1", wishes.port))
        .map_err(|error| format!("cannot listen on port {}: {error}", wishes.port))?;
    let redirect = format!("http://{}/callback", listener.server_addr());
    let mut scopes = logins.read(server)?.scopes;
    scopes.extend(challenge.scopes.iter().chain(&wishes.scopes).cloned());
    if scopes.is_empty() {
        scopes.extend(resource.scopes_supported);
    }
    let offline =
        authority.scopes_supported.iter().filter(|scope| *scope == OFFLINE && !scopes.is_empty());
    let scope = Vec::from_iter(
        scopes.iter().filter(|scope| *scope != OFFLINE).chain(offline).map(String::as_str),
    )
    .join(" ");
    let client = client(&authority, wishes, &redirect, bounds)?;
    let (state, verifier) = (random()?, random()?);
    let mut address = safe(&authority.authorization_endpoint)?;
    address
        .query_pairs_mut()
        .extend_pairs([
            ("response_type", "code"),
            ("client_id", &client.client_id),
            ("redirect_uri", &redirect),
            ("state", &state),
            ("code_challenge", &BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&verifier))),
            ("code_challenge_method", "S256"),
            ("resource", &resource.resource),
        ])
        .extend_pairs((!scope.is_empty()).then_some(("scope", &scope)));
    show(address.as_str());
    let code = code(&wait_for_browser(&listener, &state, bounds)?, &authority)?;
    let source =
        Source { token_endpoint: authority.token_endpoint, resource: resource.resource, client };
    let fields = [
        ("grant_type", "authorization_code"),
        ("code", &code),
        ("redirect_uri", &redirect),
        ("code_verifier", &verifier),
    ];
    let grant = source.obtain(&fields, bounds)??;
    let lasts = grant.refresh_token.is_some() || grant.stale_at.is_none();
    logins.change(server, |login| {
        (login.grant, login.scopes) = (Some(grant), scopes);
        Ok(())
    })?;
    Ok(lasts)
}

/// Each login registers anew, so one issuer's credentials are never shown to another.
fn client(
    authority: &Authority,
    wishes: Wishes,
    redirect: &str,
    bounds: &Bounds,
) -> Result<Client, String> {
    let offered = &authority.token_endpoint_auth_methods_supported;
    let best = |methods: &[&str]| {
        methods
            .iter()
            .find(|&method| offered.iter().any(|each| each == method))
            .map(|&method| method.to_owned())
    };
    if let Some(client_id) = wishes.client_id {
        return Ok(Client {
            client_id,
            client_secret: wishes.client_secret,
            token_endpoint_auth_method: best(&[BASIC, POST]),
        });
    }
    let endpoint = authority.registration_endpoint.as_ref().ok_or_else(|| {
        format!("{} registers no clients by itself; register one there, and give its --client-id and --port", authority.issuer)
    })?;
    let method = best(&["none", BASIC, POST]);
    let wanted = json!({
        "client_name": "Troth", "application_type": "native", "redirect_uris": [redirect], "response_types": ["code"],
        "grant_types": ["authorization_code", "refresh_token"], "token_endpoint_auth_method": method.as_deref().unwrap_or(BASIC),
    });
    let given: Client =
        ask(endpoint, &[("Content-Type", "application/json")], Some(wanted.to_string()), bounds)??;
    Ok(Client { token_endpoint_auth_method: given.token_endpoint_auth_method.or(method), ..given })
}

fn wait_for_browser(
    listener: &tiny_http::Server,
    state: &str,
    bounds: &Bounds,
) -> Result<HashMap<String, String>, String> {
    while bounds.check().is_ok() {
        let Some(request) =
            listener.recv_timeout(Duration::from_millis(200)).map_err(|error| error.to_string())?
        else {
            continue;
        };
        let query = request.url().split_once('?').unwrap_or_default().1;
        let answer: HashMap<_, _> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
        if answer.get("state").is_some_and(|shown| shown == state) {
            _ = request.respond(tiny_http::Response::from_string(
                "Troth has the answer. You can close this page.",
            ));
            return Ok(answer);
        }
        _ = request.respond(tiny_http::Response::empty(404));
    }
    Err("the browser did not come back".to_owned())
}

fn code(answer: &HashMap<String, String>, authority: &Authority) -> Result<String, String> {
    // RFC 9207: a code that another issuer gave must not be sent to this one.
    match answer.get("iss") {
        Some(issuer) if *issuer != authority.issuer => {
            let expected = &authority.issuer;
            return Err(format!("the answer is from `{issuer}`, and not from {expected}"));
        }
        None if authority.authorization_response_iss_parameter_supported => {
            return Err("the answer does not name its issuer".to_owned());
        }
        _ => {}
    }
    answer.get("code").cloned().ok_or_else(|| {
        let reason = answer.get("error_description").or(answer.get("error"));
        format!(
            "{} refused: {}",
            authority.issuer,
            reason.map_or("it gave no reason", String::as_str)
        )
    })
}

fn random() -> Result<String, String> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes).map_err(|error| error.to_string())?;
    Ok(BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
