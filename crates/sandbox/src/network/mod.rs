//! The only way out of a sandbox: an HTTP proxy, and the listed ports of the host's loopback.

mod request;

use std::{
    cell::RefCell,
    collections::HashSet,
    io,
    net::{self, IpAddr, SocketAddr},
    pin::pin,
    time::Duration,
};

use futures::{StreamExt, future, stream};
use tokio::{
    io::{AsyncWriteExt, copy_bidirectional_with_sizes},
    net::{TcpListener, TcpStream, lookup_host},
    time::{sleep, timeout},
};
use troth_plan::HostRule;
use troth_sys::Stop;

use self::request::Request;
use crate::{Act, Objection};

/// More wait for their turn.
const MOST_CONNECTIONS: usize = 256;
const BUFFER: usize = 128 << 10;
const PATIENCE: Duration = Duration::from_secs(30);

/// Rules on a connection. An error is the reason to refuse it, which it must give where there is an objection.
pub type Judge<'a> = &'a (dyn Fn(Act) -> Result<(), String> + Sync);

/// A socket inside the sandbox.
pub(crate) struct Door {
    pub listener: net::TcpListener,
    /// Where it leads. Without this, it is the proxy's.
    pub to: Option<(String, u16)>,
}

pub(crate) struct Network<'a> {
    rules: &'a [HostRule],
    /// The client's own provider, which no ruling is asked about.
    provider: &'a [HostRule],
    judge: Judge<'a>,

    allowed: RefCell<HashSet<(String, u16)>>,
}

enum Failure {
    Refused(String),
    Broken(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Broken(error)
    }
}

impl<'a> Network<'a> {
    pub(crate) fn new(rules: &'a [HostRule], provider: &'a [HostRule], judge: Judge<'a>) -> Self {
        Self { rules, provider, judge, allowed: RefCell::default() }
    }

    /// Every connection ends with it.
    pub(crate) fn serve(&self, doors: &[Door], done: &Stop) -> io::Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let served = runtime.block_on(async {
            let mut arrivals = Vec::new();
            for Door { listener, to } in doors {
                listener.set_nonblocking(true)?;
                let accept =
                    move |listener| async move { Some(((accept(&listener).await, to), listener)) };
                arrivals.push(Box::pin(stream::unfold(
                    TcpListener::from_std(listener.try_clone()?)?,
                    accept,
                )));
            }
            let serving = stream::select_all(arrivals).for_each_concurrent(
                MOST_CONNECTIONS,
                async |(client, to)| {
                    // The client learns of a failure from its connection.
                    _ = match to {
                        Some((host, port)) => self.forward(client, host, *port).await,
                        None => self.proxy(client).await,
                    };
                },
            );
            future::select(pin!(serving), pin!(done.requested())).await;
            Ok(())
        });
        // A lookup cannot be cut short.
        runtime.shutdown_background();
        served
    }

    async fn forward(&self, client: TcpStream, host: &str, port: u16) -> Result<(), Failure> {
        let server = connect(&self.admit(host, port).await?).await?;
        Ok(join(client, server).await?)
    }

    async fn proxy(&self, mut client: TcpStream) -> Result<(), Failure> {
        let reached = async {
            let request =
                timeout(PATIENCE, Request::read(&mut client)).await.map_err(io::Error::from)??;
            let addresses = self.admit(&request.host, request.port).await?;
            let is_local = addresses.iter().any(|address| address.ip().is_loopback());
            let upstream = if is_local { None } else { request.upstream() };
            let server = match &upstream {
                Some(upstream) => connect(&request::addresses_of(upstream).await?).await?,
                None => connect(&addresses).await?,
            };
            Ok((request, upstream, server))
        };
        let (status, text) = match reached.await {
            Ok((request, upstream, server)) => {
                return Ok(request.pass_on(client, server, upstream.as_ref()).await?);
            }
            Err(Failure::Refused(reason)) => ("403 Forbidden", reason),
            Err(Failure::Broken(cause)) => {
                ("502 Bad Gateway", format!("the sandbox's proxy failed: {cause}"))
            }
        };
        let head = format!("HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nConnection: close");
        client
            .write_all(
                format!("{head}\r\nContent-Length: {}\r\n\r\n{text}\n", text.len() + 1).as_bytes(),
            )
            .await?;
        // Closing with a request's body unread would reset the connection, and lose the reply.
        client.shutdown().await?;
        _ = timeout(PATIENCE, tokio::io::copy(&mut client, &mut tokio::io::sink())).await;
        Ok(())
    }

    /// The addresses that may be used. There are none for a name that only an upstream proxy can resolve.
    async fn admit(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, Failure> {
        let is_among =
            |rules: &[HostRule], host: &str| rules.iter().any(|rule| rule.allows(host, port));
        let is_provider = is_among(self.provider, host);
        let is_listed = is_provider || is_among(self.rules, host);
        // A lookup is itself a message to the outside, so only a listed name gets one.
        let found = if is_listed { lookup_host((host, port)).await.ok() } else { None };
        let is_open = |address: &SocketAddr| {
            let ip = address.ip().to_canonical();
            let names_it =
                |rule: &HostRule| rule.address() == Some(ip) && rule.allows(&rule.host, port);
            is_provider || !is_internal(ip) || self.rules.iter().any(names_it)
        };
        let (open, closed): (Vec<_>, Vec<_>) = found.into_iter().flatten().partition(is_open);
        let objection = match (is_listed, closed.first().filter(|_| open.is_empty())) {
            (false, _) => {
                let port = Some(port).filter(|port| ![80, 443].contains(port));
                let entry = HostRule { host: host.to_owned(), port }.to_string();
                Some((format!("`{entry}` is not in the sandbox's `network`"), entry))
            }
            (true, Some(address)) => {
                let reason = format!(
                    "`{host}` leads to {}, an internal address that is not in the sandbox's `network`",
                    address.ip()
                );
                Some((reason, address.to_string()))
            }
            (true, None) => None,
        };
        let objection =
            objection.map(|(reason, entry)| Objection { reason, remedy: Some(("network", entry)) });
        let key = (host.to_owned(), port);
        if !is_provider && (objection.is_some() || !self.allowed.borrow().contains(&key)) {
            (self.judge)(Act { objection, ..Act::connect(host, port) })
                .map_err(Failure::Refused)?;
            self.allowed.borrow_mut().insert(key);
        }
        Ok(open)
    }
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((client, _)) => return client,
            // Out of files, most likely.
            Err(_) => sleep(Duration::from_millis(50)).await,
        }
    }
}

async fn connect(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut last = io::Error::other("the name has no address");
    for address in addresses {
        match timeout(PATIENCE / 3, TcpStream::connect(address))
            .await
            .unwrap_or_else(|late| Err(late.into()))
        {
            Ok(server) => return Ok(server),
            Err(error) => last = error,
        }
    }
    Err(last)
}

async fn join(mut client: TcpStream, mut server: TcpStream) -> io::Result<()> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    copy_bidirectional_with_sizes(&mut client, &mut server, BUFFER, BUFFER).await.map(drop)
}

/// This machine, its own networks, and where a cloud keeps its credentials.
fn is_internal(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            let is_reserved =
                matches!(v4.octets(), [0 | 224.., ..] | [100, 64..128, ..] | [192, 0, 0, _]);
            is_reserved || v4.is_loopback() || v4.is_private() || v4.is_link_local()
        }
        IpAddr::V6(v6) => match v6.octets() {
            // NAT64 leads to the address at its end.
            [0, 0x64, 0xff, 0x9b, .., a, b, c, d] => is_internal([a, b, c, d].into()),
            [first, ..] => !(0x20..0x40).contains(&first),
        },
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_public_internet_is_not_internal() {
        let is_internal = |text: &str| super::is_internal(text.parse().unwrap());
        let internal = "0.0.0.0 10.1.2.3 100.100.0.1 127.0.0.2 169.254.0.9 172.16.0.1 192.168.0.1 :: ::1 fd00::1 fe80::1 64:ff9b::a00:1";
        assert!(internal.split(' ').all(is_internal));
        assert!(
            !"192.0.2.1 100.128.0.1 172.32.0.1 2001:db8::1 64:ff9b::c000:201"
                .split(' ')
                .any(is_internal)
        );
    }
}
