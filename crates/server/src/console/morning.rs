//! The first page: what needs a person, what failed, what finished, and what it cost.

use maud::{Markup, html};
use troth_analysis::words::cost;
use troth_engine::lists::Job;
use troth_plan::{suggest::count, value};
use troth_service::morning::{self, Entry, Group, Morning};

use super::{
    changes, inbox,
    layout::{Page, Section},
    parts::{address, badge, job, message, plain, run_link, status, table, time, values, waiting},
    workflow,
};
use crate::http::{Outcome, Request};

const MOST_SHOWN: usize = 12;

pub(super) fn page(request: &Request) -> Outcome {
    let since = request.moment("since")?.unwrap_or_else(morning::last_night);
    let night = request.service().morning(since, MOST_SHOWN)?;
    let needs_you = &night.needs_you;
    let section =
        |id, title, group, filter| group_section(request, id, title, &night, group, filter);
    let body = html! {
        div.heading #title {
            h1 { "Morning report" }
            nav.actions aria-label="Since" { "The last" @for length in ["12h", "24h", "3d", "7d"] { a href={ "/?since=" (length) } { (length) } } }
        }
        (figures(&night))
        h2 #needs { "Needs you" }
        (inbox::list(request, &needs_you.questions)?)
        @if needs_you.unapplied_decisions > 0 {
            p.notice #unapplied { a href="/decisions" { (count(needs_you.unapplied_decisions, "answered decision")) } " not applied yet." }
        }
        @if !needs_you.deliveries.is_empty() { section #deliveries { h2 { "Deliveries that started no run" } (workflow::deliveries(&needs_you.deliveries)) } }
        (section("interrupted", "Interrupted", Group::Interrupted, "status=running")?)
        (section("failed", "Failed", Group::Failed, "status=failed")?)
        (section("finished", "Finished", Group::Finished, "status=completed")?)
        (section("progress", "In progress", Group::InProgress, "")?)
        @if !night.skipped_slots.is_empty() {
            section #skipped {
                h2 { "Schedules that skipped their latest slot" }
                (table(["Slot", "Why"], night.skipped_slots.iter().map(|each| {
                    [html! { (time(each.slot)) small.quiet.text { (each.file) } }, message(each.skipped.as_deref().unwrap_or_default())]
                })))
            }
        }
        section #cost {
            @if night.cost.is_empty() {
                p.empty { "Nothing has run in that time. Start a run from " a href="/workflows" { "Workflows" } "." }
            } @else {
                h2 { "Cost" }
                (table(["Workflow", ">Runs", ">Cost"], night.cost.iter().map(|each| {
                    [html! { (each.workflow) }, html! { (each.runs) }, html! { (cost(each.cost_usd, each.cost_known)) }]
                })))
            }
        }
    };
    Ok(Page::new(Section::Morning, inbox::counted("Morning report", &needs_you.questions))
        .live()
        .render(request, body))
}

fn figures(night: &Morning) -> Markup {
    let spent = cost(
        night.cost.iter().fold(0.0, |sum, each| sum + each.cost_usd),
        night.cost.iter().all(|each| each.cost_known),
    );
    let figures = [
        ("Need you", night.count_needs().to_string(), "needs"),
        ("Failed", night.count(Group::Failed).to_string(), "failed"),
        ("Finished", night.count(Group::Finished).to_string(), "finished"),
        ("Cost", spent, "cost"),
    ];
    html! { dl.figures #figures { @for (name, figure, part) in figures { div.card { dt { (name) } dd { a href={ "#" (part) } { (figure) } } } } } }
}

fn group_section(
    request: &Request,
    id: &str,
    title: &str,
    night: &Morning,
    group: Group,
    filter: &str,
) -> Outcome<Markup> {
    let (entries, all) = (night.entries(group), night.count(group));
    Ok(html! {
        @if !entries.is_empty() {
            section id=(id) {
                h2 { (title) }
                @for each in entries.iter().rev().take(MOST_SHOWN) { (entry(request, each)?) }
                @if all > MOST_SHOWN { p { a href={ "/runs?" (filter) } { (count(all - MOST_SHOWN, "earlier run")) } } }
            }
        }
    })
}

fn entry(request: &Request, entry: &Entry) -> Outcome<Markup> {
    let run = &entry.summary;
    Ok(html! {
        article.card {
            p.origin {
                (status(run.status, run.interrupted))
                a href=(address("runs", &run.run)) { strong { (run.workflow) } }
                (job(&Job { key: entry.key.clone(), title: entry.title.clone() }))
                span.actions.quiet {
                    @if let Some(verdict) = request.service().verdict(run)? { span { "audit " (badge(verdict)) } }
                    (time(run.started_at)) span { (cost(run.cost_usd, run.cost_known)) }
                }
            }
            @if let Some(wait) = &entry.waiting_for { p { "It waits: " (waiting(wait)) } }
            @if let Some(error) = &entry.error { p.failure.text { (message(&value::clip(&plain(error), 400))) } }
            @if let Some(reply) = &entry.reply { p.text { (value::clip(reply.trim(), 400)) } }
            (values(&entry.outputs.clone().into_iter().chain(entry.notes.clone()).collect()))
            @if let Some(made) = &entry.changes { p { (changes::link(&run.run, made)) } }
            @if let Some(heir) = &entry.retried_as { p.quiet { "Retried as " (run_link(heir)) } }
        }
    })
}
