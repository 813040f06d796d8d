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

use crate::{evaluate, links};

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
            if page.bytes > 0
                && !(has_list(&all.body) && value::kind(&all.body) == value::kind(&page.body))
            {
                return Err(failure(format!(
                    "GET {next} gave no list to add to the pages before it"
                )));
            }
            join(&mut all.body, page.body);
            (all.response, all.bytes, url) = (page.response, bytes, next);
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
    let Some(target) = response.header("link").and_then(|header| links::next(&header)) else {
        return Ok(None);
    };
    let (base, next) = Url::parse(url)
        .and_then(|base| Ok((base.origin(), base.join(&target)?)))
        .map_err(|error| format!("GET {url} gave a next page that is no URL: {error}"))?;
    // The request's headers may hold a secret.
    if next.origin() != base {
        return Err(format!(
            "GET {url} gave a next page on another server, which is not followed: {next}"
        ));
    }
    Ok(Some(next.into()))
}

/// Lists are joined, at any depth of objects. Of anything else, the first page's stands.
fn join(earlier: &mut Value, later: Value) {
    match (earlier, later) {
        (Value::Array(items), Value::Array(more)) => items.extend(more),
        (Value::Object(fields), Value::Object(more)) => more
            .into_iter()
            .for_each(|(name, more)| join(fields.entry(name).or_insert(Value::Null), more)),
        (absent @ Value::Null, later) => *absent = later,
        _ => {}
    }
}

fn has_list(body: &Value) -> bool {
    body.is_array() || body.as_object().is_some_and(|fields| fields.values().any(has_list))
}
