//! The console: pages that are rendered here, and work with plain forms. A small script keeps them
//! up to date. `maud` escapes every value, and only the graph's own SVG and `markdown` go in unescaped.

mod changes;
mod chart;
mod decisions;
mod evidence;
mod inbox;
mod layout;
mod live;
mod markdown;
mod morning;
mod parts;
mod question;
mod run;
mod runs;
mod timeline;
mod workflow;
mod workflows;

use axum::{
    http::{Method, StatusCode, header},
    response::{IntoResponse, Redirect, Response},
};
use maud::html;

pub(crate) use self::layout::CONTENT_POLICY;
use self::layout::{Page, Section};
use crate::http::{Access, Outcome, Problem, Request, Route};

pub(crate) fn routes() -> impl Iterator<Item = Route> {
    let get = |path, handle| Route::new(Method::GET, path, Access::Console, handle);
    let post = |path, handle| Route { method: Method::POST, ..get(path, handle) };
    [
        get("/", morning::page),
        get("/inbox", inbox::page),
        get("/questions/{question}", question::page),
        post("/questions/{question}/answer", question::answer),
        get("/runs", runs::page),
        get("/runs/{run}", run::page),
        post("/runs/{run}/cancel", run::cancel),
        post("/runs/{run}/resume", run::resume),
        post("/runs/{run}/retry", run::retry),
        post("/runs/{run}/tell", run::tell),
        get("/runs/{run}/changes", changes::page),
        post("/runs/{run}/merge", changes::merge),
        get("/runs/{run}/transcripts/{number}", evidence::transcript),
        get("/workflows", workflows::list),
        get("/workflows/{workflow}", workflow::page),
        post("/workflows/{workflow}/start", workflow::start),
        post("/workflows/{workflow}/pause", workflow::pause),
        get("/decisions", decisions::list),
        get("/decisions/{decision}", decisions::page),
        post("/decisions/{decision}/apply", decisions::apply),
        post("/decisions/{decision}/revert", decisions::revert),
        post("/decisions/{decision}/withdraw", decisions::withdraw),
        Route { access: Access::SignIn, ..post("/login", sign_in) },
        get("/login", |_| Ok(go_to("/"))),
        post("/logout", sign_out),
    ]
    .into_iter()
}

/// The page for a request that was refused.
pub(crate) fn trouble(request: &Request, problem: &Problem) -> Response {
    let is_stranger = problem.status == StatusCode::UNAUTHORIZED;
    let has_tried = request.form().next().is_some() && request.address == "/login";
    let body = html! {
        @if is_stranger {
            form.card.narrow method="post" action="/login" {
                h1 { "Sign in" }
                @if has_tried { p.problem role="alert" { "That token is unknown, expired or revoked." } }
                label for="token" { "Token" }
                input #token type="password" name="token" required autofocus autocomplete="current-password";
                input type="hidden" name="back" value=(if has_tried { request.field("back") } else { request.address.clone() });
                p.quiet { "Make one with " code { "troth token create NAME" } "." }
                button.primary { "Sign in" }
            }
        } @else {
            div.card.narrow {
                h1 { (problem.status.canonical_reason().unwrap_or_default()) }
                p.problem role="alert" { (problem.message) }
                a href="/" { "Go to the first page" }
            }
        }
    };
    Page::new(None::<Section>, if is_stranger { "Sign in" } else { "Refused" })
        .render(request, body)
}

fn sign_in(request: &Request) -> Outcome {
    let cookie = request.session_cookie(Some(request.field("token").trim()))?;
    Ok(([(header::SET_COOKIE, cookie)], go_back(request)).into_response())
}

fn sign_out(request: &Request) -> Outcome {
    Ok(([(header::SET_COOKIE, request.session_cookie(None)?)], go_to("/")).into_response())
}

fn go_to(address: &str) -> Response {
    Redirect::to(address).into_response()
}

/// To the form's `back`, if that is a page of this server.
fn go_back(request: &Request) -> Response {
    let back = request.field("back");
    let is_plain = back.chars().all(|c| c.is_ascii_graphic() && c != '\\');
    go_to(if is_plain && back.starts_with('/') && !back.starts_with("//") { &back } else { "/" })
}
