//! One request and its reply. The watch hears of each piece before the client does.

use std::{
    io::{self, Read},
    sync::mpsc,
};

use axum::{
    body::{Body, Bytes},
    http::{HeaderMap, Method, Request, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
};
use futures::{
    SinkExt,
    channel::{mpsc as pieces, oneshot},
    executor::block_on,
};
use troth_plan::Value;
use troth_sys::OnDrop;

use super::Upstream;
use crate::{Refusal, Reply, Trouble, TroubleKind, watch::News};

/// Of a line of a stream, or of a reply that is no stream. What is longer is passed on, and not read.
const LONGEST_RECORD: usize = 64 << 20;

pub(super) struct Exchange<'a> {
    pub upstream: &'a Upstream,
    pub head: Parts,
    pub url: String,
    pub body: Bytes,
}

impl Exchange<'_> {
    pub(super) fn relay(&self, reply: oneshot::Sender<Response>) {
        // Clients also ask for lists of models and the like, whose fate says nothing.
        let is_for_model = self.head.method == Method::POST;
        if is_for_model && !self.is_allowed() {
            _ = reply.send(StatusCode::FORBIDDEN.into_response());
            return;
        }
        let _closed = OnDrop(|| self.tell(News::RequestEnded));
        if let Err(cause) = self.pass_on(reply) {
            self.tell(News::Refused(Trouble::new(
                TroubleKind::Overload,
                format!("the connection failed: {cause}"),
            )));
        }
    }

    fn is_allowed(&self) -> bool {
        let (answer, answered) = mpsc::channel();
        self.tell(News::Requesting(answer));
        answered.recv().unwrap_or_default()
    }

    fn tell(&self, news: News) {
        if self.head.method == Method::POST {
            _ = self.upstream.news.send(news);
        }
    }

    /// A client that has gone is no error.
    fn pass_on(&self, reply: oneshot::Sender<Response>) -> io::Result<()> {
        let (head, body) = self.send().map_err(io::Error::other)?.into_parts();
        let (mut sender, receiver) = pieces::channel::<io::Result<Bytes>>(16);
        let mut body = body.into_reader();
        if !head.status.is_success() {
            let mut bytes = Vec::new();
            body.take(LONGEST_RECORD as u64).read_to_end(&mut bytes)?;
            let bytes =
                self.upstream.guard.as_ref().map(|guard| guard.mask(&bytes)).unwrap_or(bytes);
            let refusal = Refusal {
                status: head.status.as_u16(),
                headers: &head.headers,
                body: serde_json::from_slice(&bytes).unwrap_or_default(),
            };
            self.tell(News::Refused(self.upstream.harness.read_refusal(&refusal)));
            _ = reply.send((head.status, end_to_end(head.headers), bytes).into_response());
            return Ok(());
        }
        let is_stream = head
            .headers
            .get(header::CONTENT_TYPE)
            .is_none_or(|kind| !kind.as_bytes().starts_with(b"application/json"));
        _ = reply.send(
            (head.status, end_to_end(head.headers), Body::from_stream(receiver)).into_response(),
        );

        let mut used = Reply { asked: self.asked_model(), ..Reply::default() };
        let (mut buffer, mut pending) = (vec![0; 16 << 10], Vec::new());
        loop {
            let count = body
                .read(&mut buffer)
                .inspect_err(|cause| _ = block_on(sender.send(Err(cause.kind().into()))))?;
            let piece = buffer.split_at(count).0;
            self.tell(News::Streaming);
            for part in piece.split_inclusive(|byte| is_stream && *byte == b'\n') {
                pending.extend(part.iter().take(LONGEST_RECORD.saturating_sub(pending.len())));
                if is_stream && part.ends_with(b"\n") {
                    self.count(&std::mem::take(&mut pending), &mut used);
                }
            }
            if count == 0 {
                self.count(&pending, &mut used);
                return Ok(());
            }
            if block_on(sender.send(Ok(Bytes::copy_from_slice(piece)))).is_err() {
                return Ok(());
            }
        }
    }

    fn send(&self) -> Result<axum::http::Response<ureq::Body>, ureq::Error> {
        let mut request = Request::builder().method(&self.head.method).uri(&self.url).body(())?;
        *request.headers_mut() = end_to_end(self.head.headers.clone());
        request
            .headers_mut()
            .insert(header::ACCEPT_ENCODING, header::HeaderValue::from_static("identity"));
        match self.body.is_empty() && self.head.method != Method::POST {
            true => self.upstream.client.run(request),
            false => self.upstream.client.run(request.map(|()| &self.body[..])),
        }
    }

    fn asked_model(&self) -> Option<String> {
        crate::record::owned(&serde_json::from_slice(&self.body).ok()?, "/model")
    }

    fn count(&self, record: &[u8], used: &mut Reply) {
        let record =
            serde_json::from_slice::<Value>(record.strip_prefix(b"data:").unwrap_or(record)).ok();
        if let Some(more) =
            record.and_then(|record| used.raise_to(self.upstream.harness.read_reply(&record)?))
        {
            self.tell(News::Replied(more));
        }
    }
}

/// Without the headers that belong to one connection.
fn end_to_end(mut headers: HeaderMap) -> HeaderMap {
    for name in [
        "host",
        "connection",
        "keep-alive",
        "content-length",
        "transfer-encoding",
        "upgrade",
        "expect",
    ] {
        headers.remove(name);
    }
    headers
}
