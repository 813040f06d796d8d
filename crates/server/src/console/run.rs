//! One run's page.

use axum::{http::StatusCode, response::IntoResponse};
use maud::{Markup, html};
use troth_analysis::words::{cost, millis};
use troth_engine::{Error, audit::audit_run, follow, work};
use troth_machine::{Caller, Run, Status};
use troth_plan::digest::short;
use troth_runtime::report::{self, RunReport};

use super::{
    changes, evidence, go_back,
    layout::{Page, Section},
    live,
    parts::{
        address, badge, facts, form, graph, message, plain, run_link, status, time, values, waiting,
    },
    question, timeline,
};
use crate::{
    graph::Trail,
    http::{Outcome, Request},
};

const MOST_MOMENTS: usize = 200;

pub(super) fn page(request: &Request) -> Outcome {
    let (ledger, id) = (request.ledger(), &request.run());
    ledger.entry(id)?;
    if live::is_unchanged(request)? {
        return Ok(StatusCode::NOT_MODIFIED.into_response());
    }
    let own = live::tag(request, [id.as_str()])?;
    let (run, report) = match ledger.run(id).and_then(|run| Ok((report::of(ledger, &run)?, run))) {
        Ok((report, run)) => (run, report),
        Err(error) if error.is_storage() => return Err(error.into()),
        Err(error) => return unreadable(request, &error),
    };
    let below = below(request, &run);
    let named = below
        .iter()
        .chain([&run])
        .flat_map(|each| &each.children)
        .filter(|child| !ledger.entry(child).is_ok_and(|entry| entry.status.is_final()));
    let tag = live::joined(
        &own,
        &live::tag(request, named.take(live::MOST_WATCHED - 1).map(|child| child.as_str()))?,
    );

    let story = troth_engine::timeline::of(ledger, id)?;
    // Neither can say much of a run that is still at work, and both take time.
    let is_at_rest = report.status != Status::Running || report.interrupted;
    let audit = is_at_rest.then(|| audit_run(ledger, id, &[])).transpose()?;
    let made = is_at_rest.then(|| work::changes(ledger, &run)).flatten();
    let has_agents = run.definition.reachable_plans().iter().any(|plan| plan.has_agents());
    let body = html! {
        div.heading #title {
            h1 { (report.workflow) " " span.id.quiet { (id) } }
            span role="status" { @if report.cancelling { (badge("cancelling")) } @else { (status(report.status, report.interrupted)) } }
            @if let Some(audit) = audit.as_ref().filter(|_| report.status.is_final()) { a href="#audit" { "audit " (badge(audit.verdict())) } }
            div.actions {
                (actions(request, &report))
                @if let Some(made) = &made { (changes::merge_button(request, id, report.status, made)) }
            }
        }
        div #facts { (summary(&report, made.as_ref())) }
        @for each in &report.questions { (question::card(request, each, "")) }
        @if let Some(error) = report.error.as_ref().filter(|_| report.status != Status::Waiting) { p.problem.text #error { (plain(error)) } }
        @if !report.warnings.is_empty() { div #warnings { @for each in &report.warnings { p.notice.text { (message(each)) } } } }
        @if let Some(reply) = report.reply.as_ref().filter(|_| is_at_rest) { section #reply { h2 { "The agent said" } p.card.text { (reply.trim()) } } }
        @if !report.outputs.is_empty() { section #outputs { h2 { "Outputs" } div.card { (values(&report.outputs)) } } }
        (said(request, &run, &story))
        @for child in &below { (said(request, child, &troth_engine::timeline::of(ledger, &child.id)?)) }
        @if has_agents && !report.status.is_final() { section #tell { (tell_box(request, id)) } }
        div #unheard {
            @for each in below.iter().chain([&run]).flat_map(Run::unheard) { p.notice.text { "No agent has heard " (each.by) " yet: " (each.text) } }
        }
        section #steps { h2 { "Timeline" } (timeline::steps(request, &run, &story)) }
        section #path { h2 { "Path" } (graph(&run.definition, Some(Trail { visits: &story.activities, status: report.status }), &[])) }
        @if let Some(audit) = &audit { section #audit { (evidence::audit(request, audit, report.status)) } }
        @if !story.seals.is_empty() || is_at_rest { (evidence::lanes(&troth_engine::evidence::lanes(ledger, id)?)) }
        (evidence::transcripts(id, &story.transcripts))
        (timeline::answers(request, &story.answers))
        (timeline::changes(request, &story.changes))
        (timeline::rulings(request, &story.rulings))
    };
    let mut page = Page::new(Section::Runs, format!("{} {id}", report.workflow)).live();
    page.tag = Some(tag);
    Ok(page.render(request, body))
}

/// Its audit says what is wrong with its record.
fn unreadable(request: &Request, error: &Error) -> Outcome {
    let (ledger, id) = (request.ledger(), &request.run());
    let (entry, audit) = (ledger.entry(id)?, audit_run(ledger, id, &[])?);
    let body = html! {
        div.heading { h1 { (entry.workflow) " " span.id.quiet { (id) } } span role="status" { "audit " (badge(audit.verdict())) } }
        p.problem { (message(&format!("Nothing more is shown, since {error}."))) }
        section #audit { (evidence::audit(request, &audit, entry.status)) }
    };
    Ok(Page::new(Section::Runs, format!("{} {id}", entry.workflow)).render(request, body))
}

/// A few of the runs under it, those that have not ended first.
fn below(request: &Request, run: &Run) -> Vec<Run> {
    const MOST: usize = 4;
    let (ledger, mut found) = (request.ledger(), Vec::<Run>::new());
    let mut pending = Vec::from_iter(run.children.iter().cloned());
    while found.len() < MOST && !pending.is_empty() {
        pending.sort_by_cached_key(|child| {
            ledger.entry(child).ok().map(|entry| (!entry.status.is_final(), entry.started_at))
        });
        if let Some(child) = pending.pop().and_then(|child| ledger.run(&child).ok()) {
            pending.extend(child.children.iter().cloned());
            found.push(child);
        }
    }
    found
}

fn said(request: &Request, run: &Run, story: &troth_engine::timeline::Timeline) -> Markup {
    let all = follow::moments(request.ledger(), &run.id, story);
    html! {
        @if !all.is_empty() {
            section id={ "said-" (run.id) } {
                h2 { "As it happened" @if run.id != request.run() { " in " (run.start.workflow) " " (run_link(&run.id)) } }
                (live::moments(&all, MOST_MOMENTS))
            }
        }
    }
}

fn tell_box(request: &Request, run: &str) -> Markup {
    let fields = html! {
        label for="message" { "Tell the agent" }
        div.beside { textarea #message name="message" rows="1" required {} button data-done="It is recorded." { "Send" } }
    };
    form(request, &(address("runs", run) + "/tell"), fields)
}

fn actions(request: &Request, report: &RunReport) -> Markup {
    let action = |name: &str, button| {
        form(request, &format!("{}/{name}", address("runs", &report.run)), button)
    };
    let is_stalled = report.status == Status::Waiting && report.error.is_some();
    html! {
        @if report.interrupted || is_stalled { (action("resume", html! { button.primary { "Resume" } })) }
        (retry_button(request, report))
        @if report.in_finally { (action("cancel", html! { button.danger name="force" value="true" { "Cut the clean-up short" } })) }
        @else if !report.status.is_final() && !report.cancelling { (action("cancel", html! { button.danger { "Cancel the run" } })) }
    }
}

pub(super) fn retry_button(request: &Request, report: &RunReport) -> Markup {
    let heir = report
        .continue_with
        .as_ref()
        .map(|_| troth_engine::retries::heir(request.ledger(), &report.run).ok().flatten());
    match heir {
        Some(Some(heir)) => html! { span { "Retried as " (run_link(&heir)) } },
        Some(None) => {
            form(request, &(address("runs", &report.run) + "/retry"), html! { button { "Retry" } })
        }
        None => Markup::default(),
    }
}

fn summary(report: &RunReport, made: Option<&work::Changes>) -> Markup {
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
    let is_at_work = report.status == Status::Running && !report.interrupted;
    let for_person = (report.status == Status::Waiting && !report.questions.is_empty())
        .then(|| html! { "an answer" });
    facts([
        ("Started", Some(time(report.started_at))),
        ("By", Some(starter)),
        (
            "Took",
            Some(
                html! { span data-ticks=[is_at_work.then_some(report.duration_ms)] { (millis(report.duration_ms)) } },
            ),
        ),
        ("Cost", Some(html! { (cost(report.cost_usd, report.cost_known)) })),
        ("Waiting for", report.waiting_for.as_ref().map(waiting).or(for_person)),
        ("Changes", made.map(|made| changes::link(&report.run, made))),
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

pub(super) fn tell(request: &Request) -> Outcome {
    request.service().tell(request.user(), &request.run(), &request.field("message"))?;
    Ok(go_back(request))
}
