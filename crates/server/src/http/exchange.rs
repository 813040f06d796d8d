//! A request as handlers see it, and the ways that they refuse one.

use std::{str::FromStr, sync::Arc};

use axum::{
    body::Bytes,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::{Serialize, de::DeserializeOwned};
use troth_engine::{Error, Ledger};
use troth_machine::Refusal;
use troth_plan::RunId;
use troth_service::Service;

use super::{Shared, guard::Bearer};

pub(crate) type Outcome<T = Response> = Result<T, Problem>;

pub(crate) struct Request {
    pub(super) shared: Arc<Shared>,
    pub(super) bearer: Bearer,
    pub(super) headers: HeaderMap,
    /// From the path, and then from the query.
    pub(super) parameters: Vec<(String, String)>,
    pub(super) body: Bytes,
    /// The path and the query.
    pub address: String,
}

pub(crate) struct Problem {
    pub status: StatusCode,
    pub message: String,
}

impl Request {
    pub(crate) fn service(&self) -> &Service {
        &self.shared.service
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        self.shared.service.ledger()
    }

    /// The one that the path names.
    pub(crate) fn run(&self) -> RunId {
        self.parameter("run").into()
    }

    /// The served one that the path names.
    pub(crate) fn workflow(&self) -> Outcome<troth_analysis::Workflow> {
        Ok(self.service().workflow(self.parameter("workflow"))?)
    }

    /// Empty where nobody is signed in.
    pub(crate) fn user(&self) -> &str {
        match &self.bearer {
            Bearer::User { name, .. } => name,
            Bearer::Nobody | Bearer::Step(_) => "",
        }
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// Empty where it is absent.
    pub(crate) fn parameter(&self, name: &str) -> &str {
        self.parameters.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub(crate) fn parsed<T: FromStr>(&self, name: &str) -> Outcome<Option<T>> {
        let text = Some(self.parameter(name)).filter(|text| !text.is_empty());
        let parse = |text: &str| {
            text.parse()
                .map_err(|_| Problem::bad_request(format!("`{text}` is not a valid `{name}`")))
        };
        text.map(parse).transpose()
    }

    /// A time, or how long ago.
    pub(crate) fn moment(&self, name: &str) -> Outcome<Option<jiff::Timestamp>> {
        let text = Some(self.parameter(name).trim()).filter(|text| !text.is_empty());
        text.map(troth_service::morning::moment).transpose().map_err(Problem::bad_request)
    }

    /// A browser sends each line break of a form as CRLF.
    pub(crate) fn form(&self) -> impl Iterator<Item = (String, String)> {
        form_urlencoded::parse(&self.body)
            .map(|(name, value)| (name.into_owned(), value.replace("\r\n", "\n")))
    }

    pub(crate) fn field(&self, name: &str) -> String {
        self.form().find(|(key, _)| key == name).map(|(_, value)| value).unwrap_or_default()
    }

    pub(super) fn json_or_default<T: DeserializeOwned + Default>(&self) -> Outcome<T> {
        if self.body.is_empty() {
            Ok(T::default())
        } else {
            Ok(self.json::<Option<T>>()?.unwrap_or_default())
        }
    }

    pub(super) fn json<T: DeserializeOwned>(&self) -> Outcome<T> {
        let text = str::from_utf8(&self.body)
            .map_err(|error| Problem::bad_request(format!("the body is not UTF-8: {error}")))?;
        troth_plan::json::parse(text).map_err(|error| {
            Problem::bad_request(format!("the body is not the JSON that is expected: {error}"))
        })
    }
}

impl Problem {
    pub(crate) fn bad_request(message: String) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }
    pub(crate) fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match &error {
            Error::NotFound { .. } => StatusCode::NOT_FOUND,
            Error::Usage(_) | Error::Unstorable(_) | Error::Refused(Refusal::Invalid(_)) => {
                StatusCode::BAD_REQUEST
            }
            Error::Refused(Refusal::LacksRole(_)) => StatusCode::FORBIDDEN,
            Error::Refused(_) | Error::Denied(_) => StatusCode::CONFLICT,
            Error::Unchecked(_) | Error::Read(_) => StatusCode::UNPROCESSABLE_ENTITY,
            Error::Ledger(_) | Error::Interrupted => StatusCode::SERVICE_UNAVAILABLE,
            Error::Io { .. } | Error::Setup(_) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self::new(status, error.to_string())
    }
}

pub(super) fn json(document: &impl Serialize) -> Response {
    (
        [(header::CONTENT_TYPE, "application/json")],
        serde_json::to_string(document).unwrap_or_default(),
    )
        .into_response()
}
