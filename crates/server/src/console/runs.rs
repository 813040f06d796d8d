//! Lists of runs.

use axum::http::StatusCode;
use maud::{Markup, html};
use strum::VariantNames;
use troth_analysis::words::{self, millis};
use troth_engine::lists::{self, RunSummary};
use troth_machine::Status;

use super::{
    layout::{Page, Section},
    parts::{address, empty, job, message, status, table, time},
};
use crate::http::{Outcome, Request, page_of_runs};

pub(super) fn page(request: &Request) -> Outcome {
    let (found, fault) = match page_of_runs(request) {
        Err(problem) if problem.status == StatusCode::BAD_REQUEST => {
            (Default::default(), Some(problem.message))
        }
        found => (found?, None),
    };
    let [chosen, workflow, since, until, text, limit, before] =
        ["status", "workflow", "since", "until", "text", "limit", "before"]
            .map(|name| request.parameter(name));
    let filters = [
        ("status", chosen),
        ("workflow", workflow),
        ("since", since),
        ("until", until),
        ("text", text),
    ];
    let link = |before: &str| {
        let pairs = filters
            .into_iter()
            .chain([("limit", limit), ("before", before)])
            .filter(|(_, value)| !value.is_empty());
        format!(
            "/runs?{}",
            form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
        )
    };
    let body = html! {
        h1 #title { "Runs" }
        form.filters #filters action="/runs" {
            label {
                "Status"
                select name="status" {
                    option value="" { "any" }
                    @for name in Status::VARIANTS { option selected[*name == chosen] { (name) } }
                }
            }
            label { "Workflow" input name="workflow" value=(workflow) placeholder="any"; }
            label { "Since" input name="since" value=(since) placeholder="12h, or a date"; }
            label { "Until" input name="until" value=(until) placeholder="now"; }
            label { "Text" input type="search" name="text" value=(text) placeholder="in inputs, error or reply"; }
            button { "Filter" }
        }
        div #list {
            @if let Some(fault) = &fault { p.problem role="alert" { (message(fault)) } }
            @else if !found.runs.is_empty() { (list(request, &found.runs)) }
            @else if filters.iter().all(|(_, value)| value.is_empty()) && before.is_empty() { (empty("Nothing has run yet.")) }
            @else { (empty("No run matches.")) }
        }
        nav.paging #paging aria-label="Pages" {
            @if !before.is_empty() { a href=(link("")) { "Newest" } }
            @if let Some(next) = &found.next { a rel="next" href=(link(next)) { "Older" } }
        }
    };
    // A search reads runs whole, so it is not made again and again.
    let page = Page::new(Section::Runs, "Runs");
    let mut response =
        if text.is_empty() && fault.is_none() { page.live() } else { page }.render(request, body);
    if fault.is_some() {
        *response.status_mut() = StatusCode::BAD_REQUEST;
    }
    Ok(response)
}

pub(super) fn list(request: &Request, runs: &[RunSummary]) -> Markup {
    table(
        ["Run", "Status", "~Started", "~>Took", ">Cost"],
        runs.iter().map(|run| cells(request, run)),
    )
}

fn cells(request: &Request, run: &RunSummary) -> [Markup; 5] {
    [
        html! { a href=(address("runs", &run.run)) { (run.workflow) } " " (job(&lists::job(request.ledger(), &run.run))) " " span.id.quiet.wide { (run.run) } small.quiet.phone { (time(run.started_at)) } },
        status(run.status, run.interrupted),
        time(run.started_at),
        html! { (millis(run.duration_ms)) },
        html! { (words::cost(run.cost_usd, run.cost_known)) },
    ]
}
