//! One request to the proxy: a tunnel, or plain HTTP. A connection carries no second one.

use std::{io, net::SocketAddr};

use futures::future;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy_buf},
    net::{TcpStream, lookup_host},
};
use url::{Host, Position, Url};

const LONGEST_HEAD: u64 = 64 << 10;
/// Each is replaced, or is the proxy's alone.
const DROPPED: [&str; 4] = ["connection", "host", "proxy-authorization", "proxy-connection"];

pub(super) struct Request {
    pub host: String,
    pub port: u16,
    method: String,
    url: Url,
    headers: Vec<(String, Vec<u8>)>,
    /// What came after the head.
    early: Vec<u8>,
}

impl Request {
    pub(super) async fn read(client: &mut TcpStream) -> io::Result<Self> {
        let (mut reader, mut head) = (BufReader::new(client.take(LONGEST_HEAD)), Vec::new());
        while reader.read_until(b'\n', &mut head).await? > 2 {}
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut parsed = httparse::Request::new(&mut headers);
        let is_whole = parsed.parse(&head).map_err(io::Error::other)?.is_complete();
        let (method, target) = parsed
            .method
            .zip(parsed.path)
            .filter(|_| is_whole)
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        let url = match method {
            "CONNECT" => format!("https://{target}").parse::<Url>().ok(),
            _ => target.parse().ok().filter(|url: &Url| url.scheme() == "http"),
        };
        let url = url.ok_or_else(|| {
            io::Error::other("it takes `CONNECT host:port`, or a whole `http:` URL")
        })?;
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            other => other
                .map(|host| host.to_string().trim_end_matches('.').to_owned())
                .unwrap_or_default(),
        };
        let headers = parsed
            .headers
            .iter()
            .filter(|header| !DROPPED.iter().any(|name| header.name.eq_ignore_ascii_case(name)));
        Ok(Self {
            host,
            port: url.port_or_known_default().unwrap_or_default(),
            method: method.to_owned(),
            url,
            headers: headers
                .map(|header| (header.name.to_owned(), header.value.to_owned()))
                .collect(),
            early: reader.buffer().to_vec(),
        })
    }

    pub(super) fn upstream(&self) -> Option<Intercept> {
        let (_, proxy) = troth_sys::http::proxy::address(self.url.scheme(), self.url.host_str()?)?;
        Matcher::builder()
            .all(proxy)
            .build()
            .intercept(&self.url.origin().ascii_serialization().parse().ok()?)
    }

    pub(super) async fn pass_on(
        self,
        mut client: TcpStream,
        mut server: TcpStream,
        upstream: Option<&Intercept>,
    ) -> io::Result<()> {
        let is_tunnel = self.method == "CONNECT";
        if is_tunnel && upstream.is_none() {
            client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
        } else {
            server.write_all(&self.head(upstream)).await?;
        }
        match upstream {
            // An upstream proxy would take any more bytes for a request of their own, to any host.
            Some(_) if !is_tunnel => return self.send_only_body(client, server).await,
            Some(_) if !is_tunnel_open(&mut server, &mut client).await? => return Ok(()),
            _ => server.write_all(&self.early).await?,
        }
        super::join(client, server).await
    }

    fn head(&self, upstream: Option<&Intercept>) -> Vec<u8> {
        let authority = &self.url[Position::BeforeHost..Position::AfterPort];
        let path = &self.url[Position::BeforePath..Position::AfterQuery];
        let (target, more) = match (self.method.as_str(), upstream) {
            ("CONNECT", _) => (
                format!("{}:{}", &self.url[Position::BeforeHost..Position::AfterHost], self.port),
                &[][..],
            ),
            (_, Some(_)) => (format!("http://{authority}{path}"), &self.headers[..]),
            (_, None) => (path.to_owned(), &self.headers[..]),
        };
        let mut head =
            format!("{} {target} HTTP/1.1\r\nHost: {authority}\r\n", self.method).into_bytes();
        let login = upstream
            .and_then(Intercept::basic_auth)
            .map(|login| ("Proxy-Authorization", login.as_bytes()));
        let last = (self.method != "CONNECT").then_some(("Connection", &b"close"[..]));
        for (name, value) in
            more.iter().map(|(name, value)| (name.as_str(), &value[..])).chain(login).chain(last)
        {
            head.extend([name.as_bytes(), b": ", value, b"\r\n"].concat());
        }
        [&head[..], b"\r\n"].concat()
    }

    async fn send_only_body(&self, mut client: TcpStream, mut server: TcpStream) -> io::Result<()> {
        let values = |wanted: &str| {
            Vec::from_iter(
                self.headers.iter().filter(|(name, _)| name.eq_ignore_ascii_case(wanted)),
            )
        };
        let length =
            match (values("content-length").as_slice(), values("transfer-encoding").is_empty()) {
                ([], true) => Some(0),
                ([(_, length)], true) => String::from_utf8_lossy(length).parse().ok(),
                _ => None,
            };
        let Some(length) = length else {
            return client
                .write_all(b"HTTP/1.1 411 Length Required\r\nContent-Length: 0\r\n\r\n")
                .await;
        };
        let ((from_client, mut to_client), (from_server, mut to_server)) =
            (client.split(), server.split());
        let mut body = BufReader::new(self.early.as_slice().chain(from_client).take(length));
        let mut reply = BufReader::with_capacity(super::BUFFER, from_server);
        future::try_join(copy_buf(&mut body, &mut to_server), copy_buf(&mut reply, &mut to_client))
            .await
            .map(drop)
    }
}

/// Passes on an upstream proxy's answer to `CONNECT`.
async fn is_tunnel_open(upstream: &mut TcpStream, client: &mut TcpStream) -> io::Result<bool> {
    let (mut reader, mut head) = (BufReader::new(upstream.take(LONGEST_HEAD)), Vec::new());
    while reader.read_until(b'\n', &mut head).await? > 2 {}
    client.write_all(&[&head, reader.buffer()].concat()).await?;
    Ok(head.split(|byte| *byte == b' ').nth(1).is_some_and(|status| status.starts_with(b"2")))
}

pub(super) async fn addresses_of(upstream: &Intercept) -> io::Result<Vec<SocketAddr>> {
    let uri = upstream.uri();
    let host = uri.host().filter(|_| uri.scheme_str() == Some("http"));
    let host = host.ok_or_else(|| io::Error::other("the upstream proxy must be an `http:` one"))?;
    Ok(lookup_host(format!("{host}:{}", uri.port_u16().unwrap_or(80))).await?.collect())
}
