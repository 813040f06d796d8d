//! `troth serve`'s listener. Routes are data: each is mounted behind the same guard, and the API's
//! also make its OpenAPI document.

mod api;
mod exchange;
mod guard;
mod hooks;
mod mcp;
mod openapi;

use std::{
    net::{SocketAddr, TcpListener},
    sync::Arc,
    thread,
    time::Duration,
};

use axum::{
    Router,
    extract::{self, ConnectInfo, RawPathParams},
    http::{Method, StatusCode},
    response::Response,
    routing::{MethodFilter, on},
};
use serde_json::json;
use troth_engine::{Error, Result};
use troth_service::Service;

pub(crate) use self::{
    api::page_of_runs,
    exchange::{Outcome, Problem, Request},
    guard::Access,
};
use crate::console;

const USUAL_ADDRESS: &str = "127.0.0.1:7878";
/// Longer than an open page's pause between requests.
const SPARE_THREADS_LAST: Duration = Duration::from_secs(3);
const LAST_REPLIES: Duration = Duration::from_millis(50);

pub struct Settings {
    pub listen: Option<String>,
    /// Names that are accepted in `Host`.
    pub hosts: Vec<String>,
    /// Requests a second, for each token.
    pub rate: u32,
    /// Besides the served workflows, a user may start any task for an agent.
    pub allows_tasks: bool,
}

pub struct Server {
    pub address: SocketAddr,
    listener: TcpListener,
    shared: Arc<Shared>,
}

pub(crate) struct Shared {
    service: Arc<Service>,
    guard: guard::Guard,
    mcp: mcp::Clients,
    allows_tasks: bool,
}

#[derive(Clone)]
pub(crate) struct Route {
    pub method: Method,
    pub path: &'static str,
    pub access: Access,
    /// Runs on a thread where it may block.
    pub handle: Arc<dyn Fn(&Request) -> Outcome + Send + Sync>,
}

impl Route {
    pub(crate) fn new(
        method: Method,
        path: &'static str,
        access: Access,
        handle: fn(&Request) -> Outcome,
    ) -> Self {
        Self { method, path, access, handle: Arc::new(handle) }
    }
}

impl Server {
    pub fn bind(
        service: Arc<Service>,
        Settings { listen, hosts, rate, allows_tasks }: Settings,
    ) -> Result<Self> {
        let bound = match &listen {
            Some(address) => TcpListener::bind(address),
            None => TcpListener::bind(USUAL_ADDRESS).or_else(|_| TcpListener::bind("127.0.0.1:0")),
        };
        let (address, listener) = bound
            .and_then(|listener| {
                listener
                    .set_nonblocking(true)
                    .and(listener.local_addr())
                    .map(|address| (address, listener))
            })
            .map_err(|cause| {
                Error::Setup(format!(
                    "cannot listen at `{}`: {cause}",
                    listen.as_deref().unwrap_or(USUAL_ADDRESS)
                ))
            })?;
        let shared = Shared {
            service,
            guard: guard::Guard::new(hosts, rate, address.port()),
            mcp: mcp::Clients::default(),
            allows_tasks,
        };
        Ok(Self { address, listener, shared: Arc::new(shared) })
    }

    /// Serves, and does the service's own work, until the engine is interrupted.
    pub fn run(self) -> Result<()> {
        let Self { listener, shared, .. } = self;
        let failed = |cause| Error::Setup(format!("cannot serve HTTP: {cause}"));
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .thread_keep_alive(SPARE_THREADS_LAST)
            .enable_all()
            .build()
            .map_err(failed)?;
        let listener = runtime
            .block_on(async { tokio::net::TcpListener::from_std(listener) })
            .map_err(failed)?;
        let app = router(&shared).into_make_service_with_connect_info::<SocketAddr>();
        runtime.spawn(axum::serve(listener, app).into_future());
        shared.service.run();
        // Lets the requests that the interrupt has ended send their replies.
        thread::sleep(LAST_REPLIES);
        drop(runtime);
        shared.mcp.close();
        Ok(())
    }
}

/// The method and path of everything that is served.
pub fn addresses() -> Vec<(String, &'static str)> {
    routes().into_iter().map(|route| (route.method.to_string(), route.path)).collect()
}

fn routes() -> Vec<Route> {
    let open = |path, handle| Route::new(Method::GET, path, Access::Anyone, handle);
    let health = [open("/health", health), open("/ready", ready)];
    let api = api::operations().into_iter().map(|operation| operation.route);
    health
        .into_iter()
        .chain(api)
        .chain([hooks::route()])
        .chain(mcp::routes())
        .chain(console::routes())
        .collect()
}

fn router(shared: &Arc<Shared>) -> Router {
    let mount = |router: Router, route: Route| {
        let (shared, path, filter) = (
            shared.clone(),
            route.path,
            MethodFilter::try_from(route.method.clone()).unwrap_or(MethodFilter::GET),
        );
        let handle =
            move |ConnectInfo(peer), parameters: RawPathParams, request: extract::Request| {
                let parameters = parameters
                    .iter()
                    .map(|(name, value)| (name.to_owned(), value.to_owned()))
                    .collect();
                guard::admit(shared, route, peer, parameters, request)
            };
        router.route(path, on(filter, handle))
    };
    let refuse = |handle: fn(&Request) -> Outcome| {
        let shared = shared.clone();
        move |ConnectInfo(peer), request: extract::Request| {
            let is_api = ["/api", "/hooks", "/mcp"]
                .iter()
                .any(|start| request.uri().path().starts_with(start));
            let access = if is_api { Access::Api } else { Access::Console };
            guard::admit(
                shared,
                Route::new(Method::GET, "", access, handle),
                peer,
                Vec::new(),
                request,
            )
        }
    };
    routes()
        .into_iter()
        .fold(Router::new(), mount)
        .method_not_allowed_fallback(refuse(|_| {
            Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, "this address takes another method"))
        }))
        .fallback(refuse(|_| {
            Err(Problem::new(StatusCode::NOT_FOUND, "there is nothing at this address"))
        }))
}

fn health(_: &Request) -> Outcome {
    Ok(exchange::json(&json!({ "status": "ok" })))
}

/// Anyone may ask, so it does not say what is wrong.
fn ready(request: &Request) -> Outcome {
    let engine = &request.service().engine;
    if engine.runtime.interrupt.is_requested() || engine.ledger().check().is_err() {
        return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, "the server is not ready"));
    }
    Ok(exchange::json(&json!({ "status": "ready" })))
}

fn with_status(mut response: Response, status: StatusCode) -> Response {
    *response.status_mut() = status;
    response
}
