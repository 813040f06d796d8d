//! What every request passes before its handler: host, origin, token, rate, size and forgery.

use std::{
    collections::HashMap,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    body::{self, Bytes},
    extract,
    http::{HeaderValue, Method, StatusCode, header, uri::Authority},
    response::Response,
};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use troth_agent::link;
use troth_machine::Principal;
use troth_plan::{digest::sha256, limits::MIB};

use super::{Outcome, Problem, Request, Route, Shared, exchange, with_status};
use crate::console;

/// Room for the largest value.
const LARGEST_BODY: usize = 5 * MIB;
const BODY_TIMEOUT: Duration = Duration::from_secs(30);
const BURST: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Access {
    Anyone,
    /// The handler checks its signature.
    Hook,
    /// The token comes in the form, and the handler checks it.
    SignIn,
    /// A user's token, which may be in a cookie.
    Console,
    /// A user's token, in `Authorization`.
    Api,
    /// Also a token that is only for MCP, and an agent step's.
    Mcp,
}

pub(super) enum Bearer {
    Nobody,
    User { name: String, token: String, mcp_only: bool },
    Step(String),
}

pub(super) struct Guard {
    hosts: Vec<String>,
    /// Browsers share cookies between the ports of a host.
    cookie: String,
    interval: Duration,
    /// For each caller, the time until which its allowance is spent.
    spent: Mutex<HashMap<String, Instant>>,
}

impl Guard {
    pub(super) fn new(hosts: Vec<String>, rate: u32, port: u16) -> Self {
        Self {
            hosts,
            cookie: format!("troth-{port}"),
            interval: Duration::from_secs(1) / rate.max(1),
            spent: Mutex::default(),
        }
    }

    /// A page elsewhere can point its own name at this machine, but not a plain address.
    fn check_host(&self, request: &Request) -> Outcome<()> {
        let authority = request.header("host").unwrap_or_default();
        let is_known = |host: &str| {
            host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
                || self
                    .hosts
                    .iter()
                    .map(String::as_str)
                    .chain(["localhost"])
                    .any(|name| name.eq_ignore_ascii_case(host))
        };
        if !authority.parse::<Authority>().is_ok_and(|parsed| is_known(parsed.host())) {
            return Err(forbidden(
                "the server does not know this `Host`; name it with `troth serve --host`",
            ));
        }
        let is_own = |origin: &HeaderValue| {
            ["http", "https"].iter().any(|scheme| *origin == format!("{scheme}://{authority}"))
        };
        if !request.headers.get_all(header::ORIGIN).iter().all(is_own) {
            return Err(forbidden("requests from other origins are refused"));
        }
        Ok(())
    }

    fn spend(&self, caller: String) -> Outcome<()> {
        let (mut spent, now) = (self.spent.lock(), Instant::now());
        spent.retain(|_, until| *until > now);
        let until = spent.entry(caller).or_insert(now);
        if *until >= now + BURST {
            return Err(Problem::new(
                StatusCode::TOO_MANY_REQUESTS,
                "this is past the limit of `troth serve --rate`; slow down",
            ));
        }
        *until += self.interval;
        Ok(())
    }
}

pub(super) async fn admit(
    shared: Arc<Shared>,
    route: Route,
    peer: SocketAddr,
    mut parameters: Vec<(String, String)>,
    incoming: extract::Request,
) -> Response {
    let (parts, body) = incoming.into_parts();
    parameters.extend(
        form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes()).into_owned(),
    );
    let address = parts.uri.path_and_query().map(ToString::to_string).unwrap_or_default();
    let mut request = Request {
        shared,
        bearer: Bearer::Nobody,
        headers: parts.headers,
        parameters,
        body: Bytes::new(),
        address,
    };
    let access = route.access;
    let work = async move {
        // Nothing is read from a stranger.
        let (mut request, mut outcome) = spawn_blocking(move || {
            let outcome = request.authenticate(access, peer.ip());
            (request, outcome)
        })
        .await?;
        if outcome.is_ok() {
            outcome = read(body, access).await.map(|bytes| request.body = bytes);
        }
        spawn_blocking(move || {
            let is_form = access == Access::Console && parts.method == Method::POST;
            outcome
                .and_then(|()| if is_form { request.check_form_key() } else { Ok(()) })
                .and_then(|()| (route.handle)(&request))
                .unwrap_or_else(|problem| refuse(&request, access, &problem))
        })
        .await
    };
    harden(
        work.await.unwrap_or_else(|_| {
            with_status(Response::default(), StatusCode::INTERNAL_SERVER_ERROR)
        }),
    )
}

async fn read(body: body::Body, access: Access) -> Outcome<Bytes> {
    let limit =
        if matches!(access, Access::Anyone | Access::SignIn) { 16 * 1024 } else { LARGEST_BODY };
    match tokio::time::timeout(BODY_TIMEOUT, body::to_bytes(body, limit)).await {
        Ok(Ok(bytes)) => Ok(bytes),
        Ok(Err(_)) => Err(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("the body is past the limit of {limit} bytes"),
        )),
        Err(_) => Err(Problem::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly")),
    }
}

fn refuse(request: &Request, access: Access, problem: &Problem) -> Response {
    let mut response = match access {
        Access::Console | Access::SignIn => console::trouble(request, problem),
        Access::Anyone | Access::Hook | Access::Api | Access::Mcp => {
            exchange::json(&super::openapi::Refusal { error: &problem.message })
        }
    };
    response.headers_mut().extend(match problem.status {
        StatusCode::UNAUTHORIZED => {
            Some((header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")))
        }
        StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, HeaderValue::from_static("1"))),
        _ => None,
    });
    with_status(response, problem.status)
}

fn harden(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, console::CONTENT_POLICY.as_str()),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response
        .headers_mut()
        .extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn forbidden(message: &str) -> Problem {
    Problem::new(StatusCode::FORBIDDEN, message)
}

impl Request {
    fn authenticate(&mut self, access: Access, peer: IpAddr) -> Outcome<()> {
        // A load balancer's probe names the server as it likes.
        if access == Access::Anyone {
            return Ok(());
        }
        if access == Access::Hook {
            return super::hooks::check_exists(self);
        }
        let guard = &self.shared.guard;
        guard.check_host(self)?;
        if access == Access::SignIn {
            return guard.spend(peer.to_string());
        }
        let authorization = self.header("authorization").and_then(|value| value.split_once(' '));
        let given = authorization
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
            .map(|(_, token)| token.trim());
        let token =
            given.or(self.cookie().filter(|_| access == Access::Console)).unwrap_or_default();
        let bearer = self.identify(token, access);
        guard.spend(if bearer.is_ok() { sha256(token).to_string() } else { peer.to_string() })?;
        self.bearer = bearer?;
        Ok(())
    }

    fn identify(&self, text: &str, access: Access) -> Outcome<Bearer> {
        let Some(token) = troth_engine::tokens::live(self.ledger(), text)? else {
            return match link::is_open(text) {
                true if access == Access::Mcp => Ok(Bearer::Step(text.to_owned())),
                true => Err(forbidden("an agent's token opens only its own step, at `/mcp`")),
                false => Err(Problem::new(
                    StatusCode::UNAUTHORIZED,
                    "this needs a live token from `troth token create`",
                )),
            };
        };
        match token.principal {
            Principal::Agent(_) => {
                Err(forbidden("this is an agent's token, which is only for `troth call`"))
            }
            Principal::User(_) if token.mcp_only && access != Access::Mcp => {
                Err(forbidden("this token opens only `/mcp`"))
            }
            Principal::User(name) => {
                Ok(Bearer::User { name, token: text.to_owned(), mcp_only: token.mcp_only })
            }
        }
    }

    fn cookie(&self) -> Option<&str> {
        let mut cookies =
            self.header("cookie")?.split(';').filter_map(|each| each.trim().split_once('='));
        cookies.find(|(name, _)| *name == self.shared.guard.cookie).map(|(_, token)| token)
    }

    /// The `Set-Cookie` that signs in with `token`, or with none signs out.
    pub(crate) fn session_cookie(&self, token: Option<&str>) -> Outcome<String> {
        token.map(|token| self.identify(token, Access::Console)).transpose()?;
        let secure = if self.header("origin").is_some_and(|origin| origin.starts_with("https:")) {
            "; Secure"
        } else {
            ""
        };
        let seconds = if token.is_some() { 30 * 24 * 3600 } else { 0 };
        Ok(format!(
            "{}={}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}",
            self.shared.guard.cookie,
            token.unwrap_or_default()
        ))
    }

    /// Each form carries this, which another site cannot know.
    pub(crate) fn form_key(&self) -> String {
        match &self.bearer {
            Bearer::User { token, .. } => sha256(format!("form key of {token}")).to_string(),
            Bearer::Nobody | Bearer::Step(_) => String::new(),
        }
    }

    fn check_form_key(&self) -> Outcome<()> {
        if sha256(self.field("form_key")) == sha256(self.form_key()) {
            return Ok(());
        }
        Err(forbidden("the form did not come from this console; load the page again"))
    }
}
