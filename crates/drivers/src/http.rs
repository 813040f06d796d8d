//! Capabilities with an `http` request.

use serde_json::json;
use troth_gate::{
    Driver, Permit,
    effect::{Setting, refused, unanswered},
};
use troth_machine::{Failure, FailureKind, Outcome};
use troth_plan::{Map, Reading, Value, expr::Entry, json, limits::VALUE_BYTES, value};
use troth_sys::http::{self, Response};
use url::Url;

use crate::evaluate;

pub struct HttpDriver<'a> {
    pub setting: Setting<'a>,
    pub request: &'a [Entry],
    pub reading: &'a Reading,
}

struct Page {
    response: Response,
    body: Value,
    bytes: usize,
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
        let (secrets, unset) = (self.setting.secrets, |cause| FailureKind::Setup.failure(cause));
        let body = request.get("body");
        let method = request.get("method").and_then(Value::as_str).unwrap_or(if body.is_some() {
            "POST"
        } else {
            "GET"
        });
        let url = secrets.resolve_url(request.get("url").unwrap_or_default()).map_err(unset)?;
        let mut headers = secrets.resolve(request.get("headers")).map_err(unset)?;
        let json_type =
            body.filter(|body| !body.is_string()).map(|_| ("Content-Type", "application/json"));
        for (name, default) in
            json_type.into_iter().chain([("Idempotency-Key", self.setting.idempotency_key)])
        {
            if !headers.iter().any(|(given, _)| given.eq_ignore_ascii_case(name)) {
                headers.push((name.to_owned(), default.to_owned()));
            }
        }
        let body = body.map(value::text).unwrap_or_default();
        let fetch = |url: &str| self.fetch(method, url, &headers, &body);
        let Page { response, body, .. } = match self.reading.pages {
            Some(most) => self.follow(url, most, fetch)?,
            None => fetch(&url)?,
        };
        if !self.reading.is_whole {
            return Ok(body);
        }
        let header =
            |name: &str| Some((name.to_owned(), secrets.mask(&response.header(name)?).into()));
        let headers: Map =
            response.headers.keys().filter_map(|name| header(name.as_str())).collect();
        Ok(json!({ "status": response.status.as_u16(), "headers": headers, "body": body }))
    }

    fn fetch(
        &self,
        method: &str,
        url: &str,
        headers: &[(String, String)],
        body: &str,
    ) -> Result<Page, Failure> {
        let request = format!("{method} {url}");
        let failed = |error| unanswered(&request, error);
        let mut response = http::send(method, url, headers, body.to_owned(), self.setting.bounds)
            .map_err(failed)?;
        let text = self.setting.text_of(&mut response).map_err(failed)?;
        if !self.reading.accepts(response.status.as_u16()) {
            return Err(refused(&request, &response, &text));
        }
        Ok(Page { bytes: text.len(), body: read(&response, text), response })
    }

    /// Every page's items, under the last page's head.
    fn follow(
        &self,
        mut url: String,
        most: u64,
        fetch: impl Fn(&str) -> Result<Page, Failure>,
    ) -> Result<Page, Failure> {
        let failure = |message| FailureKind::Service.failure(message);
        let mut all = fetch(&url)?;
        for number in 2.. {
            let Some(next) = next_page(&all.response, &url).map_err(failure)? else { break };
            if number > most {
                self.setting.warnings.add(format!("there are more pages than the {most} that `pages` allows, and the rest are not read"));
                break;
            }
            let page = fetch(&next)?;
            let bytes = all.bytes + page.bytes;
            if bytes > VALUE_BYTES {
                return Err(failure(format!(
                    "with page {number}, the response is past the limit of {} MiB",
                    VALUE_BYTES >> 20
                )));
            }
            let body = join(all.body, page.body).ok_or_else(|| {
                failure(format!("GET {next} gave no list to add to the pages before it"))
            })?;
            (all, url) = (Page { response: page.response, body, bytes }, next);
        }
        Ok(all)
    }
}

/// Services often mislabel JSON. But `1.10` in plain text is a version, and no number.
fn read(response: &Response, text: String) -> Value {
    let is_json =
        response.media_type().is_some_and(|kind| kind.suffix().unwrap_or(kind.subtype()) == "json");
    let is_meant = |parsed: &Value| {
        is_json || parsed.is_object() || parsed.is_array() || value::text(parsed) == text.trim()
    };
    json::parse_result(&text).ok().filter(is_meant).unwrap_or_else(|| text.into())
}

fn next_page(response: &Response, url: &str) -> Result<Option<String>, String> {
    let Some(header) = response.header("link").filter(|header| !header.is_empty()) else {
        return Ok(None);
    };
    let base = Url::parse(url).map_err(|error| format!("{url}: {error}"))?;
    let links = http_link::parse_link_header(&header, &base)
        .map_err(|error| format!("GET {url} gave a `Link` that cannot be read: {error}"))?;
    match links
        .into_iter()
        .find(|link| link.rel.eq_ignore_ascii_case("next"))
        .map(|link| link.target)
    {
        // The request's headers may hold a secret.
        Some(next) if next.origin() != base.origin() => Err(format!(
            "GET {url} gave a next page on another server, which is not followed: {next}"
        )),
        next => Ok(next.map(String::from)),
    }
}

/// Lists are joined, and so are the lists in objects such as `{ total, items }`.
fn join(earlier: Value, later: Value) -> Option<Value> {
    match (earlier, later) {
        (Value::Array(mut items), Value::Array(more)) => {
            items.extend(more);
            Some(items.into())
        }
        (Value::Object(mut fields), Value::Object(more)) if more.values().any(Value::is_array) => {
            for (name, more) in more.into_iter().filter(|(_, field)| field.is_array()) {
                let items = fields.entry(name).or_insert(json!([]));
                *items = join(items.take(), more)?;
            }
            Some(fields.into())
        }
        _ => None,
    }
}
