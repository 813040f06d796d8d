//! One HTTP request that a stop can end, and whose failure says whether it may have been sent.

use std::io::{self, Read};

use ureq::http::Request;
pub use ureq::{
    Body,
    http::{Response, StatusCode},
};

use crate::{Bounds, Halt, wake};

#[derive(Debug)]
pub enum Error {
    Halted(Halt),
    Invalid(String),
    Failed { cause: String, may_have_arrived: bool },
}

/// On a thread of its own, so that a stop need not wait for the server.
pub fn exchange<T: Send + 'static>(
    method: &str,
    url: &str,
    headers: &[(String, String)],
    body: String,
    bounds: &Bounds,
    read: impl FnOnce(&mut Response<Body>) -> io::Result<T> + Send + 'static,
) -> Result<Response<T>, Error> {
    let request = headers
        .iter()
        .fold(Request::builder().method(method).uri(url), |request, (name, value)| {
            request.header(name, value)
        });
    let request = request.body(()).map_err(|error| Error::Invalid(error.to_string()))?;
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
    match bounds.receive(&receiver).map_err(Error::Halted)? {
        Some(Ok(response)) => Ok(response),
        Some(Err(ureq::Error::Timeout(_))) => Err(Error::Halted(Halt::TimedOut(bounds.timeout()))),
        Some(Err(error)) => Err(Error::Failed {
            may_have_arrived: may_have_arrived(&error),
            cause: error.to_string(),
        }),
        None => {
            Err(Error::Failed { cause: "its thread has gone".to_owned(), may_have_arrived: true })
        }
    }
}

/// A gateway that gave up may have passed the request on. 520 and 524 are Cloudflare's 502 and 504.
pub fn is_from_gateway(status: StatusCode) -> bool {
    matches!(status.as_u16(), 502 | 504 | 520 | 524)
}

pub fn read_body(response: &mut Response<Body>, most: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if response.body_mut().as_reader().take(most as u64 + 1).read_to_end(&mut bytes)? > most {
        return Err(io::Error::other(format!(
            "the response is past the limit of {} MiB",
            most >> 20
        )));
    }
    Ok(bytes)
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
