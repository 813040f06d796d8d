//! Capabilities with an `http` request.

use std::io::{self, Read};

use troth_gate::{Driver, Permit};
use troth_machine::{Failure, Outcome};
use troth_plan::{
    Map, Value,
    expr::Entry,
    json,
    limits::{MIB, VALUE_BYTES},
    value,
};
use troth_sys::{Bounds, Halt, wake};
use ureq::http::{Request, Response, StatusCode};

use crate::{Setting, command::last_words, evaluate, halted};

pub struct HttpDriver<'a> {
    pub setting: Setting<'a>,
    pub request: &'a [Entry],
}

impl<E> Driver<E> for HttpDriver<'_> {
    fn name(&self) -> &'static str {
        "http"
    }

    fn invoke(&self, permit: &Permit) -> Result<Outcome, E> {
        Ok(evaluate(self.request, permit.args())
            .and_then(|request| self.call(&request))
            .map_or_else(Outcome::Failed, Outcome::from))
    }
}

impl HttpDriver<'_> {
    fn call(&self, request: &Map) -> Result<Value, Failure> {
        let body = request.get("body");
        let method = request.get("method").and_then(Value::as_str).unwrap_or(if body.is_some() {
            "POST"
        } else {
            "GET"
        });
        let url = request.get("url").map(value::text).unwrap_or_default();
        let mut headers =
            self.setting.secrets.resolve(request.get("headers")).map_err(Failure::new)?;
        let json_type =
            body.filter(|body| !body.is_string()).map(|_| ("Content-Type", "application/json"));
        for (name, default) in
            json_type.into_iter().chain([("Idempotency-Key", self.setting.idempotency_key)])
        {
            if !headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name)) {
                headers.push((name.to_owned(), default.to_owned()));
            }
        }
        let body = body.map(value::text).unwrap_or_default().into_owned();
        let response = exchange(method, &url, &headers, body, self.setting.bounds, |response| {
            read_body(response.body_mut().as_reader())
        })?;
        let text = self.setting.warnings.decode(response.body(), "the response");
        let (status, text) = (response.status(), self.setting.secrets.mask(&text));
        if !status.is_success() {
            let hint = if status.is_redirection() { " (redirects are not followed)" } else { "" };
            return Err(Failure {
                in_doubt: is_from_gateway(status),
                ..Failure::new(format!("{method} {url} gave {status}{hint}{}", last_words(&text)))
            });
        }
        Ok(json::parse_result(&text).unwrap_or_else(|_| text.into()))
    }
}

/// For the engine's own reports, which are no step's effect.
pub fn post_json(
    url: &str,
    mut headers: Vec<(String, String)>,
    body: &Value,
    bounds: &Bounds,
) -> Result<(), Failure> {
    headers.push(("Content-Type".to_owned(), "application/json".to_owned()));
    match exchange("POST", url, &headers, body.to_string(), bounds, |_| Ok(()))?.status() {
        status if status.is_success() => Ok(()),
        status => Err(Failure::new(format!("POST {url} gave {status}"))),
    }
}

/// A gateway that gave up may have passed the request on. 520 and 524 are Cloudflare's 502 and 504.
pub(crate) fn is_from_gateway(status: StatusCode) -> bool {
    matches!(status.as_u16(), 502 | 504 | 520 | 524)
}

pub(crate) fn read_body(body: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if body.take(VALUE_BYTES as u64 + 1).read_to_end(&mut bytes)? > VALUE_BYTES {
        return Err(io::Error::other(format!(
            "the response is past the limit of {} MiB",
            VALUE_BYTES / MIB
        )));
    }
    Ok(bytes)
}

/// One request, on a thread of its own so that a stop need not wait for the server.
pub(crate) fn exchange<T: Send + 'static>(
    method: &str,
    url: &str,
    headers: &[(String, String)],
    body: String,
    bounds: &Bounds,
    read: impl FnOnce(&mut Response<ureq::Body>) -> io::Result<T> + Send + 'static,
) -> Result<Response<T>, Failure> {
    let subject = format!("{method} {url}");
    let request = headers
        .iter()
        .fold(Request::builder().method(method).uri(url), |request, (name, value)| {
            request.header(name, value)
        });
    let request = request
        .body(())
        .map_err(|error| Failure::new(format!("cannot make the request {subject}: {error}")))?;
    // A redirect could carry the call, and its secrets, to a host that the project never named.
    let config = ureq::Agent::config_builder()
        .max_redirects(0)
        .http_status_as_error(false)
        .user_agent("troth");
    let agent = config.timeout_global(Some(bounds.time_left())).build().new_agent();
    let (sender, receiver) = wake::channel();
    std::thread::spawn(move || {
        let has_body =
            !body.is_empty() || matches!(request.method().as_str(), "POST" | "PUT" | "PATCH");
        let sent = if has_body { agent.run(request.map(|()| body)) } else { agent.run(request) };
        sender.send(
            sent.and_then(|mut response| {
                Ok(read(&mut response).map(|body| response.map(|_| body))?)
            }),
        )
    });
    match bounds.receive(&receiver).map_err(|halt| halted(&subject, halt))? {
        Some(Ok(response)) => Ok(response),
        Some(Err(ureq::Error::Timeout(_))) => {
            Err(halted(&subject, Halt::TimedOut(bounds.timeout())))
        }
        Some(Err(error)) => Err(Failure {
            in_doubt: may_have_arrived(&error),
            ..Failure::new(format!("{subject} failed: {error}"))
        }),
        None => Err(Failure::in_doubt(format!("{subject} failed"))),
    }
}

fn may_have_arrived(error: &ureq::Error) -> bool {
    use io::ErrorKind::{AddrNotAvailable, ConnectionRefused, HostUnreachable, NetworkUnreachable};
    match error {
        ureq::Error::HostNotFound
        | ureq::Error::ConnectionFailed
        | ureq::Error::BadUri(_)
        | ureq::Error::Http(_) => false,
        ureq::Error::Io(error) => {
            let is_lookup = error.to_string().contains("lookup address");
            !is_lookup
                && !matches!(
                    error.kind(),
                    ConnectionRefused | HostUnreachable | NetworkUnreachable | AddrNotAvailable
                )
        }
        _ => true,
    }
}
