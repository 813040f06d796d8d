//! Decisions: what was decided, what was done about it, and what that did.

use maud::{Markup, html};
use troth_analysis::words::dollars;
use troth_engine::decisions::{Decision, Impact, State, Window};

use super::{
    chart::{self, Column},
    go_back,
    layout::{Page, Section},
    parts::{address, badge, diff, empty, facts, form, message, run_link, table, time},
    question,
};
use crate::http::{Outcome, Request};

const PER_PAGE: usize = 25;

pub(super) fn list(request: &Request) -> Outcome {
    let (all, from): (_, usize) = (
        troth_engine::decisions::list(request.ledger(), None)?,
        request.parsed("from")?.unwrap_or_default(),
    );
    let row = |decision: &Decision| {
        let impact = troth_engine::decisions::impact(request.ledger(), &decision.id)?;
        Ok([
            html! { a href=(address("decisions", &decision.id)) { (decision.question) } small.quiet { (decision.workflow) " · " (time(decision.proposed_at)) } },
            html! { (badge(decision.state)) small.wide { (message(decision.obstacle.as_deref().or(decision.outcome.as_deref()).unwrap_or_default())) } },
            html! { @if let Some(verdict) = impact.verdict { (badge(verdict)) small { (impact.metric.unwrap_or_default()) } } },
        ])
    };
    let rows = all.iter().rev().skip(from).take(PER_PAGE).map(row).collect::<Outcome<Vec<_>>>()?;
    let next = from.saturating_add(PER_PAGE);
    let body = html! {
        h1 #title { "Decisions" }
        div #list {
            @if rows.is_empty() { (empty("Nothing has been proposed. A person or an agent does so with `troth decision propose`.")) }
            @else { (table(["Decision", "Action taken", "Impact"], rows)) }
        }
        @if next < all.len() { nav.paging #paging aria-label="Pages" { a rel="next" href={ "?from=" (next) } { "Older" } } }
    };
    Ok(Page::new(Section::Decisions, "Decisions").live().render(request, body))
}

pub(super) fn page(request: &Request) -> Outcome {
    let decision = troth_engine::decisions::find(request.ledger(), request.parameter("decision"))?;
    let is_open = matches!(decision.state, State::Pending | State::Answered);
    let action = |name: &str, button| {
        form(request, &format!("{}/{name}", address("decisions", &decision.id)), button)
    };
    let body = html! {
        div.heading #title {
            h1 { (decision.workflow) " " span.id.quiet { (decision.id) } }
            span role="status" { (badge(decision.state)) }
            div.actions {
                @if decision.state == State::Answered { (action("apply", html! { button.primary { "Apply now" } })) }
                @if decision.state == State::Applied { (action("revert", html! { button.danger { "Revert" } })) }
                @if is_open { (action("withdraw", html! { button.danger { "Withdraw" } })) }
            }
        }
        div #facts { (facts([("Proposed", Some(time(decision.proposed_at))), ("By", Some(html! { (decision.proposer()) })), ("Issue", decision.issue.as_ref().map(|issue| html! { span.text { (issue) } }))])) }
        h2 #decision { "1. Decision" }
        @if decision.state == State::Pending { (question::card(request, &decision.as_question(), "")) }
        @else { div.card #answers { (answers(&decision)) } }
        @if decision.state == State::Answered {
            details #again { summary { "Change the answer" } (question::card(request, &decision.as_question(), &question::standing_answer(&decision))) }
        }
        section #action { h2 { "2. Action taken" } div.card { (taken(&decision)) } }
        section #impact { h2 { "3. Impact" } (impact(&troth_engine::decisions::impact(request.ledger(), &decision.id)?)) }
    };
    Ok(Page::new(Section::Decisions, &decision.id).live().render(request, body))
}

fn answers(decision: &Decision) -> Markup {
    html! {
        p.text.asked { (decision.question.trim_end()) }
        @for answer in &decision.answers {
            @let option = decision.options.iter().find(|option| option.id == answer.option);
            p {
                (answer.by) " chose " strong { (option.map_or(&answer.option, |option| &option.label)) } " " span.quiet { (time(answer.at)) }
                small.text { (answer.note) }
            }
        }
    }
}

fn taken(decision: &Decision) -> Markup {
    html! {
        @match (&decision.outcome, decision.state) {
            (Some(outcome), _) => p.text { (message(outcome)) },
            (None, State::Answered) if decision.obstacle.is_some() => {},
            (None, State::Answered) => p { "None yet. It is taken up before the workflow’s next run." },
            (None, _) => p { "None, until it is answered." },
        }
        @if let Some(obstacle) = decision.obstacle.as_ref().filter(|each| decision.outcome.as_ref() != Some(each)) { p.problem.text { (message(obstacle)) } }
        @if let Some(applied) = &decision.applied { p.quiet { "Applied " (time(applied.at)) } (diff(&applied.diff)) }
        @if !decision.runs.is_empty() { p.quiet { "Its fixers and checks:" @for run in &decision.runs { " " (run_link(run)) } } }
    }
}

fn impact(impact: &Impact) -> Markup {
    let Some((verdict, metric)) = impact.verdict.zip(impact.metric.as_deref()) else {
        return empty(&format!("There is nothing to measure: {}.", impact.reason));
    };
    let show: fn(f64) -> String = match metric {
        "cost" | "cost_usd" => dollars,
        "duration" => chart::seconds,
        _ => |value| ((value * 1000.0).round() / 1000.0).to_string(),
    };
    let label = |side: &str, window: &Window| html! { (side) @if let Some(mean) = window.mean { ": " (show(mean)) " on average" } };
    html! {
        p { (badge(verdict)) " " strong { (metric) } ": " (impact.reason) @if let Some(p) = impact.p_value { @if p < 0.0001 { ", with p < 0.0001" } @else { (format!(", with p = {p:.4}")) } } "." }
        @if let Some((before, after)) = impact.before.as_ref().zip(impact.after.as_ref()).filter(|(before, after)| before.mean.or(after.mean).is_some()) {
            (chart::columns(metric, &[&columns(before, "flat"), &columns(after, "busy")], show, &[label("Before", before), label("After", after)]))
        }
        p.quiet { (impact.method.as_deref().unwrap_or_default()) }
    }
}

fn columns<'a>(window: &'a Window, tone: &'static str) -> Vec<Column<'a>> {
    window
        .runs
        .iter()
        .zip(&window.values)
        .map(|(run, value)| Column { run, value: *value, tone })
        .collect()
}

pub(super) fn apply(request: &Request) -> Outcome {
    request.service().apply_alone(request.user(), request.parameter("decision"))?;
    Ok(go_back(request))
}

pub(super) fn withdraw(request: &Request) -> Outcome {
    troth_engine::decisions::withdraw(
        request.ledger(),
        request.user(),
        request.parameter("decision"),
        "",
    )?;
    Ok(go_back(request))
}

pub(super) fn revert(request: &Request) -> Outcome {
    request.service().revert(request.user(), request.parameter("decision"), "")?;
    Ok(go_back(request))
}
