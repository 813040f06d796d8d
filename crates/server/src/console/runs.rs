//! Lists of runs.

use maud::{Markup, html};
use strum::VariantNames;
use troth_analysis::words::{self, millis};
use troth_engine::{audit::Verdict, lists::RunSummary};
use troth_machine::Status;

use super::{
    layout::{Page, Section},
    parts::{address, badge, empty, status, table, time},
};
use crate::http::{Outcome, Request, page_of_runs};

pub(super) fn page(request: &Request) -> Outcome {
    let found = page_of_runs(request)?;
    let [chosen, workflow, before] =
        ["status", "workflow", "before"].map(|name| request.parameter(name));
    let link = |before: &str| {
        let pairs = [
            ("status", chosen),
            ("workflow", workflow),
            ("limit", request.parameter("limit")),
            ("before", before),
        ];
        format!(
            "/runs?{}",
            form_urlencoded::Serializer::new(String::new())
                .extend_pairs(pairs.iter().filter(|(_, value)| !value.is_empty()))
                .finish()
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
            button { "Filter" }
        }
        div #list {
            @if !found.runs.is_empty() { (list(&found.runs)) }
            @else if chosen.is_empty() && workflow.is_empty() && before.is_empty() { (empty("Nothing has run yet.")) }
            @else { (empty("No run matches.")) }
        }
        nav.paging #paging aria-label="Pages" {
            @if !before.is_empty() { a href=(link("")) { "Newest" } }
            @if let Some(next) = &found.next { a rel="next" href=(link(next)) { "Older" } }
        }
    };
    Ok(Page::new(Section::Runs, "Runs").live(before.is_empty()).render(request, body))
}

pub(super) fn list(runs: &[RunSummary]) -> Markup {
    table(["Run", "Status", "~Started", ">Took", ">Cost"], runs.iter().map(cells))
}

pub(super) fn audited_list(runs: &[RunSummary], verdicts: &[Option<Verdict>]) -> Markup {
    let row = |(run, verdict): (&RunSummary, &Option<Verdict>)| {
        let [name, status, started, took, cost] = cells(run);
        [name, status, verdict.map(badge).unwrap_or_default(), started, took, cost]
    };
    table(
        ["Run", "Status", "Audit", "~Started", "~>Took", ">Cost"],
        runs.iter().zip(verdicts).map(row),
    )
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
