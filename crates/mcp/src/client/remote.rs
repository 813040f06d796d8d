//! An MCP server at a URL, over streamable HTTP.

use troth_gate::effect::{Setting, halted, last_words, refused, unanswered};
use troth_login::{Challenge, Logins};
use troth_machine::{Failure, FailureKind};
use troth_plan::{Value, json};
use troth_sys::{
    Bounds,
    http::{self, Response, is_from_gateway},
    wake::Waiter,
};

use super::{Outgoing, Transport, answer_to, answers, events::Place, farewell};
use crate::{STATELESS_REVISION, header_value};

const SESSION: &str = "Mcp-Session-Id";
/// In a row, with no new event between them.
const MOST_RESUMPTIONS: u32 = 5;

pub(super) struct Remote {
    url: String,
    headers: Vec<(String, String)>,
    /// None where the capability brings its own `Authorization`.
    logins: Option<Logins>,
    token: Option<String>,
    challenge: Option<Challenge>,
    session: Option<String>,
    revision: Option<String>,
}

impl Transport for Remote {
    fn send(&mut self, outgoing: &Outgoing<'_>, setting: Setting<'_>) -> Result<Value, Failure> {
        let message = outgoing.message;
        self.revision = outgoing.revision.map(str::to_owned);
        let mut response = self.post(outgoing, setting.bounds)?;
        if message.get("method").is_some_and(|method| method == "initialize") {
            self.session = response.header(SESSION);
        }
        if let Some(id) = message.get("id").filter(|_| is_stream(&response)) {
            return self.follow(response, id, setting);
        }
        let body =
            setting.text_of(&mut response).map_err(|error| self.unanswered("POST", error))?;
        let (status, body, server) =
            (response.status, self.mask(&body), format!("the MCP server at {}", self.url));
        match json::parse_result(&body) {
            _ if is_from_gateway(status)
                || status == 429
                || response.retry_after().is_some() && !status.is_success() =>
            {
                Err(refused(&server, &response, &body))
            }
            Ok(answer) if answer.get("jsonrpc").is_some() => Ok(answer),
            _ if status.is_success() && message.get("id").is_none() => Ok(Value::Null),
            _ => Err(Failure {
                in_doubt: !status.is_client_error(),
                ..FailureKind::Service.failure(format!(
                    "{server} gave {status} with no JSON-RPC answer{}",
                    last_words(&body)
                ))
            }),
        }
    }

    /// A session may expire between calls, and a new one costs little.
    fn is_usable(&self) -> bool {
        false
    }

    fn has_headers(&self) -> bool {
        true
    }

    fn challenge(&self) -> Option<Challenge> {
        self.challenge.clone()
    }
}

impl Remote {
    pub(super) fn new(url: String, headers: Vec<(String, String)>, logins: Option<Logins>) -> Self {
        let logins = logins.filter(|_| {
            !headers.iter().any(|(name, _)| name.eq_ignore_ascii_case("authorization"))
        });
        Self { url, headers, logins, token: None, challenge: None, session: None, revision: None }
    }

    fn post(
        &mut self,
        Outgoing { message, mirrored, .. }: &Outgoing<'_>,
        bounds: &Bounds,
    ) -> Result<Response, Failure> {
        let text = |pointer| message.pointer(pointer).and_then(Value::as_str).map(header_value);
        let own = [
            ("Content-Type", Some("application/json".to_owned())),
            ("Mcp-Method", text("/method")),
            ("Mcp-Name", text("/params/name")),
        ];
        let headers: Vec<_> = present(own).chain(mirrored.iter().cloned()).collect();
        self.authorised("POST", &headers, &message.to_string(), bounds)
    }

    /// A request that is refused for its token has had no effect, so it is sent again with a fresh one.
    fn authorised(
        &mut self,
        method: &str,
        headers: &[(String, String)],
        body: &str,
        bounds: &Bounds,
    ) -> Result<Response, Failure> {
        self.renew(None)?;
        let mut response = self.request(method, headers, body, bounds)?;
        if response.status == 401
            && let Some(old) = self.token.clone()
        {
            self.renew(Some(&old))?;
            if self.token != Some(old) {
                response = self.request(method, headers, body, bounds)?;
            }
        }
        self.challenge = Challenge::of(&response);
        let Some((logins, challenge)) = self.logins.as_ref().zip(self.challenge.as_ref()) else {
            return Ok(response);
        };
        logins.remember(&self.url, challenge).map_err(|cause| self.unset(&cause))?;
        let wanted = if challenge.lacks_scope { "a wider login" } else { "a login" };
        Err(self.unset(&format!(
            "it gave {}, and wants {wanted}; run `troth login` with this capability's name",
            response.status
        )))
    }

    fn renew(&mut self, refused: Option<&str>) -> Result<(), Failure> {
        let token =
            self.logins.as_ref().map_or(Ok(None), |logins| logins.token(&self.url, refused));
        self.token = token.map_err(|cause| self.unset(&cause))?;
        Ok(())
    }

    fn request(
        &self,
        method: &str,
        more: &[(String, String)],
        body: &str,
        bounds: &Bounds,
    ) -> Result<Response, Failure> {
        let own = [
            ("Accept", Some("application/json, text/event-stream".to_owned())),
            ("Authorization", self.token.as_ref().map(|token| format!("Bearer {token}"))),
            ("MCP-Protocol-Version", self.revision.clone()),
            (SESSION, self.session.clone()),
        ];
        let headers: Vec<_> =
            self.headers.iter().chain(more).cloned().chain(present(own)).collect();
        http::send(method, &self.url, &headers, body.to_owned(), bounds)
            .map_err(|error| self.unanswered(method, error))
    }

    /// The response to `id`. A stream that breaks is resumed, and the request is never sent again.
    fn follow(
        &mut self,
        first: Response,
        id: &Value,
        setting: Setting<'_>,
    ) -> Result<Value, Failure> {
        let mut place = Place::default();
        let (mut stream, mut resumptions) = (Ok(first), 0);
        loop {
            let before = place.last_id.clone();
            let failure = match stream.and_then(|stream| self.read(stream, id, &mut place, setting))
            {
                Ok(response) => return Ok(response),
                Err(failure) => Failure { in_doubt: true, ..failure },
            };
            resumptions = if place.last_id == before { resumptions + 1 } else { 1 };
            let may_resume = failure.kind == FailureKind::Service
                && resumptions <= MOST_RESUMPTIONS
                && self.revision.as_deref() != Some(STATELESS_REVISION);
            let Some(last_id) = place.last_id.clone().filter(|_| may_resume) else {
                return Err(failure);
            };
            let pause = setting.bounds.within(place.retry);
            let waiter = Waiter::on(pause.bells());
            while pause.check().is_ok() {
                waiter.wait(pause.time_left());
            }
            setting.bounds.check().map_err(|halt| halted(&format!("POST {}", self.url), halt))?;
            stream = self.authorised(
                "GET",
                &[("Last-Event-ID".to_owned(), last_id)],
                "",
                setting.bounds,
            );
        }
    }

    fn read(
        &mut self,
        mut stream: Response,
        id: &Value,
        place: &mut Place,
        setting: Setting<'_>,
    ) -> Result<Value, Failure> {
        if !is_stream(&stream) {
            return Err(refused(&format!("resuming the stream from {}", self.url), &stream, ""));
        }
        while let Some(data) = place
            .next_event(&mut stream)
            .map_err(|error| self.unanswered("POST", stream.broken(&error)))?
        {
            let text = setting.warnings.decode(&data, "the MCP server's answer");
            let Ok(message) = json::parse_result(&self.mask(&setting.secrets.mask(&text))) else {
                continue;
            };
            if answers(&message, id) {
                return Ok(message);
            }
            if let Some(message) = &answer_to(&message) {
                // A server that misses the answer says so in its own.
                _ = self.post(&Outgoing { message, revision: None, mirrored: &[] }, setting.bounds);
            }
        }
        Err(FailureKind::Service.failure(format!(
            "the MCP server at {} ended its stream with no JSON-RPC answer",
            self.url
        )))
    }

    fn mask(&self, text: &str) -> String {
        self.token
            .as_ref()
            .filter(|token| !token.is_empty())
            .map_or_else(|| text.to_owned(), |token| text.replace(token, "***"))
    }

    fn unanswered(&self, method: &str, error: http::Error) -> Failure {
        unanswered(&format!("{method} {}", self.url), error)
    }

    fn unset(&self, cause: &str) -> Failure {
        FailureKind::Setup.failure(format!("cannot use the MCP server at {}: {cause}", self.url))
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        if self.session.is_some() {
            _ = self.request("DELETE", &[], "", &farewell());
        }
    }
}

fn present<const N: usize>(
    headers: [(&str, Option<String>); N],
) -> impl Iterator<Item = (String, String)> {
    headers.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?)))
}

fn is_stream(response: &Response) -> bool {
    response.status.is_success()
        && response.media_type().is_some_and(|kind| kind.essence_str() == "text/event-stream")
}
