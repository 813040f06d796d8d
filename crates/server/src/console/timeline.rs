//! What happened in a run, in order: its steps, answers, changes and rulings.

use jiff::Timestamp;
use maud::{Markup, html};
use troth_analysis::words::{dollars, millis};
use troth_engine::timeline::{Answered, Change, Ruling, StepSpan, Timeline};
use troth_machine::Run;
use troth_plan::{suggest::count, value};

use super::parts::{
    any_value, badge, block, empty, paged, plain, run_link, table, time, tone, values,
};
use crate::http::Request;

pub(super) fn steps(request: &Request, run: &Run, timeline: &Timeline) -> Markup {
    let all: Vec<_> = timeline.activities.iter().flat_map(|visit| &visit.steps).collect();
    let (shown, more) = paged(request, "steps", &all);
    let seconds = |at: Timestamp| at.duration_since(run.started_at).as_secs_f64();
    let share = |at| (100.0 * seconds(at) / seconds(run.updated_at).max(1e-9)).clamp(0.0, 98.0);
    let row = |step: &&StepSpan| {
        let (left, right) = (share(step.started_at), step.ended_at.map_or(100.0, share));
        let took =
            step.ended_at.map(|end| end.duration_since(step.started_at).as_millis().max(0) as u64);
        [
            describe(step),
            badge(if step.failures.last().is_some_and(|last| last.then == "handled") {
                "handled".to_owned()
            } else {
                step.state.to_string()
            }),
            html! {
                svg.span viewBox="0 0 100 8" preserveAspectRatio="none" aria-hidden="true" {
                    rect class=(tone(&step.state.to_string())) x=(format!("{left:.1}")) width=(format!("{:.1}", (right - left).max(2.0))) height="8" {}
                }
            },
            html! { (took.map(millis).unwrap_or_default()) },
            html! { (step.cost_usd.map(dollars).unwrap_or_default()) },
        ]
    };
    html! {
        @if shown.len() < all.len() { @for step in all.iter().filter(|step| step.failures.iter().any(|each| each.then == "fatal")).take(3) { div.card { (describe(step)) } } }
        (more)
        @if shown.is_empty() { (empty("No step has begun.")) }
        @else { (table(["Step", "State", "~When", "~>Took", ">Cost"], shown.iter().map(row))) }
    }
}

fn describe(step: &StepSpan) -> Markup {
    html! {
        span title=(step.started_at) { (step.site.label()) }
        @if let Some(agent) = &step.agent {
            small.quiet {
                "agent " (agent.name)
                @if agent.usage.turns > 0 {
                    ", " (count(agent.usage.turns as usize, "turn")) ", " (agent.usage.input_tokens) " tokens in, " (agent.usage.output_tokens) " out"
                }
            }
        }
        @if let Some(child) = &step.child { small { "run " (run_link(child)) } }
        @for (attempt, failure) in (1..).zip(&step.failures) {
            small.failure.text {
                @if step.failures.len() > 1 || failure.then == "retried" { "Attempt " (attempt) ": " }
                (value::clip(&plain(&failure.message), 600))
                @if failure.then != "fatal" { " " (badge(failure.then)) }
            }
            @for (name, text) in [("stdout", &failure.stdout), ("stderr", &failure.stderr)] {
                @if let Some(text) = text { details open[failure.then == "fatal"] { summary { (name) } (block(text)) } }
            }
        }
    }
}

pub(super) fn answers(request: &Request, all: &[Answered]) -> Markup {
    section(request, "answers", "Answers", all, ["Question", "Answer", "By", "~When"], |each| {
        [
            html! { span.text { (value::clip(each.text.trim_end(), 600)) } },
            html! { code { (each.answer.option) } small.text { (each.answer.note) } },
            html! { (each.answer.by) },
            time(each.at),
        ]
    })
}

pub(super) fn changes(request: &Request, all: &[Change]) -> Markup {
    section(request, "variables", "Variables", all, ["Set by", "Values", "~When"], |change| {
        [
            html! { (change.by.as_deref().unwrap_or("the start")) },
            html! { (values(&change.values)) @if !change.appends.is_empty() { small.quiet { "Only the new items of " (change.appends.join(", ")) } } },
            time(change.at),
        ]
    })
}

pub(super) fn rulings(request: &Request, all: &[Ruling]) -> Markup {
    section(
        request,
        "policy",
        "Policy decisions",
        all,
        ["Call", "Ruling", "~For", "~Policy"],
        |ruling| {
            [
                html! { (ruling.capability) " " span.quiet { "at " (ruling.site.label()) } div { (any_value(&ruling.args.clone().into())) } },
                html! { (badge(ruling.word())) @if let Some(reason) = ruling.denial.as_ref().or(ruling.error.as_ref()) { small.text { (value::clip(&plain(reason), 600)) } } },
                html! { span title=(ruling.principal) { (ruling.by) } },
                html! { (ruling.policies.join(", ")) },
            ]
        },
    )
}

/// Nothing, where there are no rows.
fn section<T, const N: usize>(
    request: &Request,
    id: &str,
    title: &str,
    all: &[T],
    headings: [&str; N],
    row: impl Fn(&T) -> [Markup; N],
) -> Markup {
    let (shown, more) = paged(request, id, all);
    html! { @if !all.is_empty() { section id=(id) { h2 { (title) } (more) (table(headings, shown.iter().map(row))) } } }
}
