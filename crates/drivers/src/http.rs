//! Capabilities with an `http` request.

use troth_gate::{
    Driver, Permit,
    effect::{Setting, last_words, unanswered},
};
use troth_machine::{Failure, FailureKind, Outcome};
use troth_plan::{Map, Value, expr::Entry, json, limits::VALUE_BYTES, value};
use troth_sys::http::{exchange, is_from_gateway, read_body};

use crate::evaluate;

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
        let url = self
            .setting
            .secrets
            .resolve_url(request.get("url").unwrap_or_default())
            .map_err(|cause| FailureKind::Setup.failure(cause))?;
        let mut headers = self
            .setting
            .secrets
            .resolve(request.get("headers"))
            .map_err(|cause| FailureKind::Setup.failure(cause))?;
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
            read_body(response, VALUE_BYTES)
        })
        .map_err(|error| unanswered(&format!("{method} {url}"), error))?;
        let text = self.setting.warnings.decode(response.body(), "the response");
        let (status, text) = (response.status(), self.setting.secrets.mask(&text));
        if !status.is_success() {
            let hint = if status.is_redirection() { " (redirects are not followed)" } else { "" };
            return Err(Failure {
                in_doubt: is_from_gateway(status),
                ..FailureKind::Service
                    .failure(format!("{method} {url} gave {status}{hint}{}", last_words(&text)))
            });
        }
        Ok(json::parse_result(&text).unwrap_or_else(|_| text.into()))
    }
}
