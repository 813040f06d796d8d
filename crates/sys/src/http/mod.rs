//! One HTTP request that a stop can end, and whose failure says whether it may have been sent.

pub mod proxy;
mod response;
mod roots;

use std::{
    io::{self, Read},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

pub use ureq::http::StatusCode;
use ureq::{
    Agent,
    config::ConfigBuilder,
    http::{Request, Uri},
    typestate::AgentScope,
    unversioned::{
        resolver::DefaultResolver,
        transport::{ConnectionDetails, Connector, DefaultConnector, Transport},
    },
};

pub use self::response::Response;
use crate::{Bounds, Halt, wake};

/// The library adds its timeout to the clock.
const LONGEST: std::time::Duration = std::time::Duration::from_secs(1 << 30);

#[derive(Debug)]
pub struct Error {
    pub cause: Cause,
    pub may_have_arrived: bool,
}

#[derive(Debug)]
pub enum Cause {
    Halted(Halt),
    Invalid(String),
    Failed(String),
}

impl Error {
    fn invalid(cause: impl ToString) -> Self {
        Self { cause: Cause::Invalid(cause.to_string()), may_have_arrived: false }
    }
}

/// What every client of Troth's has: its proxy and the authorities that it trusts.
pub fn config(
    uri: &Uri,
    more_roots: Option<&std::path::Path>,
) -> Result<ConfigBuilder<AgentScope>, String> {
    let (scheme, host) = (uri.scheme_str().unwrap_or_default(), uri.host().unwrap_or_default());
    let proxy = proxy::address(scheme, host)
        .map(|(name, address)| {
            ureq::Proxy::new(&address).map_err(|_| format!("`{name}` is not a proxy's address"))
        })
        .transpose()?;
    let uses_tls = scheme == "https"
        || proxy.as_ref().is_some_and(|proxy| proxy.uri().scheme_str() == Some("https"));
    // A redirect could carry the call, and its secrets, to a host that the project never named.
    let config = Agent::config_builder().max_redirects(0).http_status_as_error(false).proxy(proxy);
    Ok(if uses_tls { config.tls_config(roots::tls(more_roots)?) } else { config })
}

/// Gives the response once its head has come. A thread does the waiting, so that a stop need not.
pub fn send(
    method: &str,
    url: &str,
    headers: &[(String, String)],
    body: String,
    bounds: &Bounds,
) -> Result<Response, Error> {
    let request = Request::builder().method(method).uri(url);
    let request =
        headers.iter().fold(request, |request, (name, value)| request.header(name, value));
    let request = request.body(()).map_err(Error::invalid)?;
    let config = config(request.uri(), None).map_err(Error::invalid)?;
    let config =
        config.user_agent("troth").timeout_global(Some(bounds.time_left().min(LONGEST))).build();
    let is_settled = Arc::new(AtomicBool::new(false));
    let last_chance = LastChance { target: request.uri().clone(), is_settled: is_settled.clone() };
    let agent = Agent::with_parts(
        config,
        DefaultConnector::new().chain(last_chance),
        DefaultResolver::default(),
    );
    let ((head, heads), (chunk, chunks)) = (wake::channel(), wake::channel());
    let exchange = move || {
        let has_body =
            !body.is_empty() || matches!(request.method().as_str(), "POST" | "PUT" | "PATCH");

        let sent = if has_body { agent.run(request.map(|()| body)) } else { agent.run(request) };
        match sent.map(|response| response.into_parts()) {
            Ok((parts, body)) => _ = head.send(Ok(parts)) && pass_on(body.into_reader(), &chunk),
            Err(error) => _ = head.send(Err(error)),
        }
    };
    let cause = match thread::Builder::new().spawn(exchange).map(|_| bounds.receive(&heads)) {
        Ok(Ok(Some(Ok(head)))) => return Ok(Response::new(head, chunks, bounds.clone())),
        Ok(Ok(Some(Err(ureq::Error::Timeout(_))))) => {
            Cause::Halted(Halt::TimedOut(bounds.timeout()))
        }
        Ok(Ok(Some(Err(error)))) if error.to_string().contains("CaUsedAsEndEntity") => Cause::Failed(
"the server's certificate is an authority's own; give it one with `basicConstraints=CA:FALSE`".to_owned()),
Ok(Ok(Some(Err(error)))) => Cause::Failed(error.to_string()),
        Ok(Ok(None)) => Cause::Failed("its thread has gone".to_owned()),
        Ok(Err(halt)) => Cause::Halted(halt),
        Err(error) => Cause::Failed(format!("no thread could be started for it: {error}")),
    };
    Err(Error { cause, may_have_arrived: is_settled.swap(true, Ordering::SeqCst) })
}

/// Says whether all of it was wanted.
fn pass_on(mut body: impl Read, chunks: &wake::Sender<io::Result<Vec<u8>>>) -> bool {
    let mut buffer = vec![0; 64 << 10];
    loop {
        match body.read(&mut buffer) {
            Ok(0) => return true,
            Ok(count) if chunks.send(Ok(buffer.split_at(count).0.to_vec())) => {}
            Ok(_) => return false,
            Err(error) => return chunks.send(Err(error)),
        }
    }
}

/// Stands between a finished connection, with its tunnel and handshake, and the request's first byte.
/// Whoever settles it first decides: this, that the request goes, or the caller, that it never will.
#[derive(Debug)]
struct LastChance {
    target: Uri,
    is_settled: Arc<AtomicBool>,
}

impl<T: Transport> Connector<T> for LastChance {
    type Out = T;

    fn connect(
        &self,
        details: &ConnectionDetails,
        made: Option<T>,
    ) -> Result<Option<T>, ureq::Error> {
        // The connection to a proxy comes through here too.
        let is_to_target = made.is_some() && *details.uri == self.target;
        if is_to_target && self.is_settled.swap(true, Ordering::SeqCst) {
            return Err(ureq::Error::ConnectionFailed);
        }
        Ok(made)
    }
}

/// A gateway that gave up may have passed the request on. 520 and 524 are Cloudflare's 502 and 504.
pub fn is_from_gateway(status: StatusCode) -> bool {
    matches!(status.as_u16(), 502 | 504 | 520 | 524)
}
