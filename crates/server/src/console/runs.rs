//! Lists of runs.

use maud::{Markup, html};
use strum::VariantNames;
use troth_analysis::words::{self, millis};
use troth_engine::lists::RunSummary;
use troth_machine::Status;

use super::{
    layout::{Page, Section},
    parts::{address, empty, status, table, time},
};
use crate::http::{Outcome, Request, page_of_runs};

pub(super) fn page(request: &Request) -> Outcome {
    let found = page_of_runs(request)?;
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
            label { "Since" input name="since" value=(since) placeholder="12h, or a time"; }
            label { "Until" input name="until" value=(until) placeholder="now"; }
            label { "Text" input type="search" name="text" value=(text) placeholder="in inputs, error or reply"; }
            button { "Filter" }
        }
        div #list {
            @if !found.runs.is_empty() { (list(&found.runs)) }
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
    Ok(if text.is_empty() { page.live() } else { page }.render(request, body))
}

pub(super) fn list(runs: &[RunSummary]) -> Markup {
    table(["Run", "Status", "~Started", "~>Took", ">Cost"], runs.iter().map(cells))
}

fn cells(run: &RunSummary) -> [Markup; 5] {
    [
        html! { a href=(address("runs", &run.run)) { (run.workflow) } " " span.id.quiet.wide { (run.run) } small.quiet.phone { (time(run.started_at)) } },
        status(run.status, run.interrupted),
        time(run.started_at),
        html! { (millis(run.duration_ms)) },
        html! { (words::cost(run.cost_usd, run.cost_known)) },
    ]
}
