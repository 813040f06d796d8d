//! The model proxy: the one place where life, reset times and every sub-agent's tokens can be seen. For a sandboxed
//! client it holds the key, and passes on only what asks the model. Otherwise it changes nothing.

mod exchange;
mod guard;

use std::{
    io,
    net::TcpListener,
    sync::{Arc, mpsc},
    time::Duration,
};

use axum::{
    Router,
    body::{self, Body},
    extract::{Request, State},
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
    serve::ListenerExt,
};
use futures::channel::oneshot;
use troth_sys::{Stop, process::Program};

use self::{exchange::Exchange, guard::Guard};
use crate::{Harness, Provider, record::setting, watch::News};

const LARGEST_REQUEST: usize = 64 << 20;

/// A port on the loopback, for one process of a client.
pub struct Proxy {
    listener: TcpListener,
    provider: Provider,
    url: String,
    /// Other users of the machine do not know it, and so cannot add to the bill.
    prefix: String,
    authorities: Option<String>,
    guard: Option<Guard>,
}

struct Upstream {
    harness: &'static dyn Harness,
    url: String,
    prefix: String,
    client: ureq::Agent,
    news: mpsc::SyncSender<News>,
    guard: Option<Guard>,
}

impl Proxy {
    pub fn open(provider: Provider, secret: &str, program: &mut Program) -> io::Result<Self> {
        // A proxy of the network's could not reach this one.
        let direct = setting(program, "no_proxy").or_else(|| setting(program, "NO_PROXY"));
        let direct =
            direct.map_or_else(|| "127.0.0.1".to_owned(), |hosts| format!("{hosts},127.0.0.1"));
        program.env("no_proxy", &direct).env("NO_PROXY", &direct);
        Self::on(TcpListener::bind("127.0.0.1:0")?, provider, format!("/{secret}"), program)
    }

    /// `listener` is inside the sandbox, where no other user can reach it. `tools` are the step's `harness_tools`.
    pub fn guarding(
        listener: TcpListener,
        provider: Provider,
        tools: &[&str],
        program: &Program,
    ) -> io::Result<Self> {
        let guard = Some(Guard::new(&provider.credentials, tools)?);
        Ok(Self { guard, ..Self::on(listener, provider, String::new(), program)? })
    }

    fn on(
        listener: TcpListener,
        provider: Provider,
        prefix: String,
        program: &Program,
    ) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let url = format!("http://{}{prefix}", listener.local_addr()?);
        let authorities = setting(program, "NODE_EXTRA_CA_CERTS");
        Ok(Self { listener, provider, url, prefix, authorities, guard: None })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn provider(&self) -> &Provider {
        &self.provider
    }

    /// Until `done`. No exchange takes longer than `patience`.
    pub(crate) fn serve(
        &self,
        harness: &'static dyn Harness,
        news: mpsc::SyncSender<News>,
        patience: Duration,
        done: &Stop,
    ) -> io::Result<()> {
        let (url, prefix) =
            (self.provider.url.trim_end_matches('/').to_owned(), self.prefix.clone());
        let upstream = Upstream {
            harness,
            url,
            prefix,
            client: self.client(patience)?,
            news,
            guard: self.guard.clone(),
        };
        let router = Router::new().fallback(forward).with_state(Arc::new(upstream));
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            let listener = tokio::net::TcpListener::from_std(self.listener.try_clone()?)?;
            let listener = listener.tap_io(|stream| _ = stream.set_nodelay(true));
            tokio::spawn(axum::serve(listener, router).into_future());
            done.requested().await;
            Ok(())
        })
    }

    /// It trusts the authorities that the client would.
    fn client(&self, patience: Duration) -> io::Result<ureq::Agent> {
        let uri: ureq::http::Uri = self.provider.url.parse().map_err(io::Error::other)?;
        let mut config =
            troth_sys::http::config(&uri, self.authorities.as_ref().map(AsRef::as_ref))
                .map_err(io::Error::other)?;
        if matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]")) {
            config = config.proxy(None);
        }
        Ok(config.timeout_global(Some(patience)).build().new_agent())
    }
}

async fn forward(State(upstream): State<Arc<Upstream>>, request: Request<Body>) -> Response {
    let (mut head, body) = request.into_parts();
    let Some(path) = head
        .uri
        .path_and_query()
        .and_then(|path| path.as_str().strip_prefix(&upstream.prefix))
        .filter(|path| path.starts_with('/'))
    else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let url = format!("{}{path}", upstream.url);
    let route = path.split('?').next().unwrap_or_default().to_owned();
    let Ok(mut body) = body::to_bytes(body, LARGEST_REQUEST).await else {
        return StatusCode::PAYLOAD_TOO_LARGE.into_response();
    };
    match upstream
        .guard
        .as_ref()
        .map(|guard| guard.pass(upstream.harness, &route, &mut head, &body))
    {
        Some(Ok(checked)) => body = checked,
        // Clients probe a few other routes as they start.
        Some(Err(_)) if [Method::GET, Method::HEAD].contains(&head.method) => {
            return StatusCode::NOT_FOUND.into_response();
        }
        Some(Err(what)) => {
            let message = format!("Troth's model proxy does not pass on `{what}`");
            _ = upstream.news.send(News::Barred(what));
            let error = serde_json::json!({ "type": "error", "error": { "type": "invalid_request_error", "message": message } });
            return (StatusCode::BAD_REQUEST, error.to_string()).into_response();
        }
        None => {}
    }
    let (reply, response) = oneshot::channel();
    // On a thread that nothing waits for, since a provider may never answer.
    _ = std::thread::Builder::new()
        .spawn(move || Exchange { upstream: &upstream, head, url, body }.relay(reply));
    response.await.unwrap_or_else(|_| StatusCode::BAD_GATEWAY.into_response())
}
