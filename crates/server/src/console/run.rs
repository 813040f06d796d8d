//! One run's page.

use axum::{http::StatusCode, response::IntoResponse};
use maud::{Markup, html};
use troth_analysis::words::{cost, millis};
use troth_machine::{Caller, Status};
use troth_plan::digest::short;
use troth_runtime::report::RunReport;

use super::{
    evidence, go_back, inbox,
    layout::{Page, Section},
    parts::{address, badge, facts, form, graph, run_link, status, time, values},
    timeline,
};
use crate::{
    graph::Trail,
    http::{Outcome, Request},
};

pub(super) fn page(request: &Request) -> Outcome {
    let (ledger, id) = (request.ledger(), &request.run());
    let tag = format!("\"{}\"", troth_engine::lists::revision(ledger, id)?);
    if request.header("if-none-match") == Some(&tag) {
        return Ok(StatusCode::NOT_MODIFIED.into_response());
    }
    let run = ledger.run(id)?;
    let (report, story, audit) = (
        troth_runtime::report::of(ledger, &run)?,
        troth_engine::timeline::of(ledger, id)?,
        troth_engine::audit::audit_run(ledger, id, &[])?,
    );
    let body = html! {
        div.heading #title {
            h1 { (report.workflow) " " span.id.quiet { (id) } }
            span role="status" { (status(report.status, report.interrupted)) }
            @if report.status.is_final() { a href="#audit" { "audit " (badge(audit.verdict())) } }
            div.actions { (actions(request, &report)) }
        }
        div #facts { (summary(&report)) }
        @if let Some(error) = report.error.as_ref().filter(|_| report.status != Status::Waiting) { p.problem.text #error { (error) } }
        @for question in &report.questions { (inbox::question(request, question)) }
        @if !report.outputs.is_empty() { section #outputs { h2 { "Outputs" } div.card { (values(&report.outputs)) } } }
        div.columns #progress {
            section { h2 { "Path" } (graph(&run.definition, Some(Trail { visits: &story.activities, status: report.status }))) }
            section { h2 { "Timeline" } (timeline::steps(&run, &story)) }
        }
        section #audit { (evidence::audit(&audit, report.status)) }
        (evidence::lanes(&troth_engine::evidence::lanes(ledger, id)?))
        (evidence::transcripts(id, &story.transcripts))
        (timeline::answers(&story.answers))
        (timeline::changes(&story.changes))
        (timeline::rulings(&story.rulings))
    };
    let mut page = Page::new(Section::Runs, format!("{} {id}", report.workflow))
        .live(!report.status.is_final());
    // A child run's questions change with no event in this one.
    page.tag = run.awaited_children().is_empty().then_some(tag);
    Ok(page.render(request, body))
}

fn actions(request: &Request, report: &RunReport) -> Markup {
    let action = |name: &str, button| {
        form(request, &format!("{}/{name}", address("runs", &report.run)), button)
    };
    let is_stalled = report.status == Status::Waiting && report.error.is_some();
    html! {
        @if report.interrupted || is_stalled { (action("resume", html! { button.primary { "Resume" } })) }
        @if report.continue_with.is_some() { (action("retry", html! { button { "Retry" } })) }
        @if report.in_finally { (action("cancel", html! { button.danger name="force" value="true" { "Cut the clean-up short" } })) }
        @else if !report.status.is_final() { (action("cancel", html! { button.danger { "Cancel the run" } })) }
    }
}

fn summary(report: &RunReport) -> Markup {
    let starter = match &report.caller {
        Caller::Trigger { name, key } => {
            html! { "the trigger " (name) @if let Some(key) = key { ", for " (key) } }
        }
        Caller::Errand { purpose } => html! { "Troth, to " (purpose) },
        Caller::Schedule { .. } => html! { "its schedule" },
        Caller::Parent { run, .. } => html! { "run " (run_link(run)) },
        Caller::Decision { id } => {
            html! { "decision " a.id href=(address("decisions", id)) { (id) } }
        }
        Caller::Attached | Caller::Session(_) => html! { (report.started_by) "’s agent" },
        Caller::Person | Caller::Direct { .. } => html! { (report.started_by) },
    };
    let decisions = html! {
        @for note in &report.decisions { a.id href=(address("decisions", &note.id)) { (note.id) } " " (badge(&note.state)) " " }
    };
    facts([
        ("Started", Some(time(report.started_at))),
        ("By", Some(starter)),
        ("Took", Some(html! { (millis(report.duration_ms)) })),
        ("Cost", Some(html! { (cost(report.cost_usd, report.cost_known)) })),
("Waiting for", report.waiting_for.as_ref().map(|wait| html! { (wait.reason) @if let Some(until) = wait.until { ", until " (time(until)) } })),
("Retry of", report.retry_of.as_ref().map(|old| run_link(old))),
        ("Definition", Some(html! { span.id { (short(&report.digest)) } })),
        ("Decisions", (!report.decisions.is_empty()).then_some(decisions)),
        ("Worktree", report.worktree.as_ref().map(|path| html! { code { (path) } })),
    ])
}

pub(super) fn cancel(request: &Request) -> Outcome {
    request.service().cancel(request.user(), &request.run(), !request.field("force").is_empty())?;
    Ok(go_back(request))
}

pub(super) fn retry(request: &Request) -> Outcome {
    let asked = troth_engine::retries::Request { run: request.run(), ..Default::default() };
    let run = request.service().retry(request.user(), &asked)?;
    Ok(axum::response::Redirect::to(&address("runs", &run)).into_response())
}

pub(super) fn resume(request: &Request) -> Outcome {
    request.service().resume(request.user(), &request.run())?;
    Ok(go_back(request))
}
