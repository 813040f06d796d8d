//! MCP over streamable HTTP. A user's token gets the tools of `troth mcp`, and a step's token those of
//! its step.

use std::{
    collections::{HashMap, VecDeque},
    convert::Infallible,
    sync::Arc,
    thread,
};

use axum::{
    body::Body,
    http::{HeaderValue, Method, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures::{
    channel::oneshot,
    executor::block_on,
    future::{Either, select},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use troth_agent::link;
use troth_mcp::host::{self, Peer, headers};
use troth_plan::Value;
use troth_runtime::random_id;

use super::{
    Access, Outcome, Problem, Request, Route, Shared, exchange, guard::Bearer, with_status,
};
use crate::attached::Attachment;

const SESSION_HEADER: &str = "mcp-session-id";
const MOST_SESSIONS: usize = 1024;

#[derive(Default)]
pub(super) struct Clients {
    /// By user, so that a client that comes back finds its task.
    attachments: Mutex<HashMap<String, Attachment>>,
    /// Oldest first.
    open: Mutex<VecDeque<McpSession>>,
    /// Requests to clients that have no result yet, by user and id.
    asked: Mutex<HashMap<(String, String), oneshot::Sender<Value>>>,
}

struct McpSession {
    id: String,
    user: String,
    capabilities: Value,
}

/// The client of one request.
struct Client {
    shared: Arc<Shared>,
    user: String,
    capabilities: Value,
    events: Option<UnboundedSender<Value>>,
}

pub(super) fn routes() -> [Route; 3] {
    let route = |method, handle| Route::new(method, "/mcp", Access::Mcp, handle);
    let listen = |_: &Request| {
        Err(Problem::new(StatusCode::METHOD_NOT_ALLOWED, "the server sends nothing unasked"))
    };
    [route(Method::POST, post), route(Method::DELETE, end_session), route(Method::GET, listen)]
}

impl Clients {
    /// Waits for the runs of attached agents to let go.
    pub(super) fn close(&self) {
        let attachments = std::mem::take(&mut *self.attachments.lock());
        attachments.values().for_each(Attachment::close);
    }

    fn attachment(&self, request: &Request) -> Attachment {
        let attach = || {
            Attachment::new(
                &request.service().engine.as_user(request.user()),
                request.service().paths.clone(),
            )
        };
        let mut attachment =
            self.attachments.lock().entry(request.user().to_owned()).or_insert_with(attach).clone();
        attachment.may_answer = matches!(request.bearer, Bearer::User { mcp_only: false, .. });
        attachment
    }

    fn capabilities(&self, request: &Request) -> Outcome<Value> {
        let Some(id) = request.header(SESSION_HEADER) else { return Ok(Value::Null) };
        let open = self.open.lock();
        let session =
            open.iter().find(|session| session.id == id && session.user == request.user());
        session
            .map(|session| session.capabilities.clone())
            .ok_or_else(|| Problem::new(StatusCode::NOT_FOUND, "the session has ended"))
    }

    fn begin(&self, Client { user, capabilities, .. }: Client) -> Outcome<String> {
        let (id, mut open) = (random_id(32)?, self.open.lock());
        if open.len() == MOST_SESSIONS {
            open.pop_front();
        }
        open.push_back(McpSession { id: id.clone(), user, capabilities });
        Ok(id)
    }
}

fn post(request: &Request) -> Outcome {
    let text = request.body.clone();
    let message = str::from_utf8(&text)
        .ok()
        .and_then(|text| troth_plan::json::parse_result(text).ok())
        .unwrap_or_default();
    if let Some(refusal) = headers::check(&message, |name| request.header(name)) {
        return Ok(with_status(exchange::json(&refusal), StatusCode::BAD_REQUEST));
    }
    if let Bearer::Step(token) = &request.bearer {
        let response = link::forward(token, &message)
            .map_err(|_| Problem::new(StatusCode::UNAUTHORIZED, "this token's step has ended"))?;
        return Ok(reply(request, response));
    }
    let clients = &request.shared.mcp;
    let mut client = Client {
        shared: request.shared.clone(),
        user: request.user().to_owned(),
        capabilities: clients.capabilities(request)?,
        events: None,
    };
    let (tools, field) =
        (clients.attachment(request), |key| message.get(key).and_then(Value::as_str));
    if field("method") == Some("tools/call") && client.capabilities.get("elicitation").is_some() {
        let (events, mut sent) = unbounded_channel();
        client.events = Some(events.clone());
        thread::spawn(move || {
            host::respond(&tools, &mut client, &text).map(|response| events.send(response))
        });
        let frame =
            |event: Value| Ok::<_, Infallible>(format!("event: message\ndata: {event}\n\n"));
        let frames = futures::stream::poll_fn(move |context| {
            sent.poll_recv(context).map(|event| event.map(frame))
        });
        return Ok(([(header::CONTENT_TYPE, "text/event-stream")], Body::from_stream(frames))
            .into_response());
    }
    if let (None, Some(id)) = (field("method"), field("id"))
        && let Some(asker) = clients.asked.lock().remove(&(client.user.clone(), id.to_owned()))
    {
        _ = asker.send(message.get("result").cloned().unwrap_or_default());
    }
    let mut response = reply(request, host::respond(&tools, &mut client, &text));
    if field("method") == Some("initialize")
        && response.status() == StatusCode::OK
        && let Ok(id) = HeaderValue::try_from(clients.begin(client)?)
    {
        response.headers_mut().insert(SESSION_HEADER, id);
    }
    Ok(response)
}

fn reply(request: &Request, response: Option<Value>) -> Response {
    let Some(response) = response else { return StatusCode::ACCEPTED.into_response() };
    let status = headers::status(&response, request.header("mcp-protocol-version"));
    with_status(exchange::json(&response), StatusCode::from_u16(status).unwrap_or_default())
}

fn end_session(request: &Request) -> Outcome {
    let clients = &request.shared.mcp;
    clients.capabilities(request)?;
    clients
        .open
        .lock()
        .retain(|session| Some(session.id.as_str()) != request.header(SESSION_HEADER));
    Ok(StatusCode::NO_CONTENT.into_response())
}

impl Peer for Client {
    fn capabilities(&mut self) -> &mut Value {
        &mut self.capabilities
    }

    fn ask(&mut self, method: &str, params: Value) -> Value {
        let Some((events, id)) = self.events.as_ref().zip(random_id(16).ok()) else {
            return Value::Null;
        };
        let ((asker, results), key) = (oneshot::channel(), (self.user.clone(), id.clone()));
        self.shared.mcp.asked.lock().insert(key.clone(), asker);
        _ = events.send(json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params }));
        if let Either::Left((Ok(result), _)) = block_on(select(results, Box::pin(events.closed())))
        {
            return result;
        }
        self.shared.mcp.asked.lock().remove(&key);
        Value::Null
    }
}
