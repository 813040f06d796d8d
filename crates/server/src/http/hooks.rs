//! `POST /hooks/NAME`. A signature stands in for a token.

use axum::http::{Method, StatusCode};
use serde_json::json;
use troth_service::triggers::{Incoming, Rejection};

use super::{Access, Outcome, Problem, Request, Route, exchange, with_status};

pub(super) fn route() -> Route {
    Route::new(Method::POST, "/hooks/{hook}", Access::Hook, receive)
}

/// Before the body is read.
pub(super) fn check_exists(request: &Request) -> Outcome<()> {
    if request.service().has_hook(request.parameter("hook")) {
        Ok(())
    } else {
        Err(Rejection::UnknownHook.into())
    }
}

fn receive(request: &Request) -> Outcome {
    let incoming = Incoming { header: &|name| request.header(name), body: &request.body };
    let deliveries = request.service().receive(request.parameter("hook"), &incoming)??;
    let told = deliveries.iter().map(|each| json!({ "workflow": each.workflow, "outcome": each.outcome, "key": each.key, "run": each.run, "reason": each.reason }));
    Ok(with_status(
        exchange::json(&json!({ "deliveries": Vec::from_iter(told) })),
        StatusCode::ACCEPTED,
    ))
}

impl From<Rejection> for Problem {
    fn from(rejection: Rejection) -> Self {
        match rejection {
            Rejection::UnknownHook => {
                Self::new(StatusCode::NOT_FOUND, "no served workflow has this webhook")
            }
            Rejection::BadSignature => {
                Self::new(StatusCode::UNAUTHORIZED, "the signature is missing, wrong or too old")
            }
            Rejection::NoSecret(_) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "the server lacks this webhook's secret")
            }
        }
    }
}
