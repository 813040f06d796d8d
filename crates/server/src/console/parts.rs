//! Small pieces that several pages use.

use std::fmt::Display;

use jiff::Timestamp;
use maud::{Markup, PreEscaped, html};
use troth_engine::lists::Job;
use troth_machine::{Status, WaitingFor};
use troth_plan::{Declaration, Definition, Map, Type, Value, value};

use crate::{
    graph::{self, Trail},
    http::Request,
};

/// The API has the rest.
const LONGEST_VALUE: usize = 20_000;
const MOST_ROWS: usize = 300;
/// Laying out a larger graph takes seconds, and nobody could read it.
const MOST_DRAWN: usize = 150;

pub(super) fn address(section: &str, id: &str) -> String {
    format!("/{section}/{}", value::in_url(id))
}

pub(super) fn run_link(run: &str) -> Markup {
    html! { a.id href=(address("runs", run)) { (run) } }
}

pub(super) fn form(request: &Request, action: &str, fields: Markup) -> Markup {
    html! {
        form method="post" action=(action) {
            input type="hidden" name="form_key" value=(request.form_key());
            input type="hidden" name="back" value=(request.address);
            (fields)
        }
    }
}

/// The word says it all, and the colour only repeats it.
pub(super) fn badge(word: impl Display) -> Markup {
    let word = word.to_string().replace('_', " ");
    html! { span.badge.(tone(&word)) { (word) } }
}

pub(super) fn tone(word: &str) -> &'static str {
    match word {
        "completed" | "pass" | "applied" | "improved" | "allowed" | "approved" | "succeeded"
        | "verified" | "merged" | "started" => "good",
        "failed" | "fail" | "blocked" | "regressed" | "denied" | "error" | "timeout"
        | "refused" | "output-missing" | "altered" | "violation" | "fatal" => "bad",
        "waiting" | "interrupted" | "indeterminate" | "pending" | "warning" | "gap"
        | "in doubt" | "approval" | "confounded" | "unknown signer" | "cancelling" | "retried"
        | "handled" | "paused" => "warn",
        "running" | "answered" | "ask" | "decision" => "busy",
        _ => "flat",
    }
}

pub(super) fn status(status: Status, is_interrupted: bool) -> Markup {
    if is_interrupted { badge("interrupted") } else { badge(status) }
}

/// The script puts it in the reader's own zone.
pub(super) fn time(at: Timestamp) -> Markup {
    html! { time datetime=(at) { (at.strftime("%Y-%m-%d %H:%M:%S UTC")) } }
}

/// One of Troth's own messages, which put names in backticks.
pub(super) fn message(text: &str) -> Markup {
    html! { @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

pub(super) fn job(Job { key, title }: &Job) -> Markup {
    html! {
        @if let Some(key) = key { code { (value::clip(key, 40)) } " " }
        @if let Some(title) = title { span.text { (title) } }
    }
}

pub(super) fn empty(text: &str) -> Markup {
    html! { p.empty { (message(text)) } }
}

pub(super) fn facts<const N: usize>(facts: [(&str, Option<Markup>); N]) -> Markup {
    html! {
        dl.facts { @for (name, fact) in facts { @if let Some(fact) = fact { div { dt { (name) } dd { (fact) } } } } }
    }
}

/// A heading that starts with `>` is of numbers, and one that starts with `~` is left out on a phone.
pub(super) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [Markup; N]>,
) -> Markup {
    let classes = headings.map(|heading| {
        let class = |(mark, class)| heading.contains::<char>(mark).then_some(class);
        [('>', "number"), ('~', "wide")].into_iter().filter_map(class).collect::<Vec<_>>().join(" ")
    });
    html! {
        div.table {
            table {
                thead { tr { @for (heading, class) in headings.iter().zip(&classes) { th class=(class) scope="col" { (heading.trim_start_matches(['>', '~'])) } } } }
                tbody { @for row in rows { tr { @for (cell, class) in row.iter().zip(&classes) { td class=(class) { (cell) } } } } }
            }
        }
    }
}

/// One page of a long list, by default its last, and links to the others. `key` is the parameter that names the page.
pub(super) fn paged<'a, T>(request: &Request, key: &str, all: &'a [T]) -> (&'a [T], Markup) {
    let pages = all.len().div_ceil(MOST_ROWS).max(1);
    let page = request.parameter(key).parse().unwrap_or(pages).clamp(1, pages);
    let first = (page - 1) * MOST_ROWS;
    let shown = all.get(first..all.len().min(first + MOST_ROWS)).unwrap_or_default();
    let link = |text, page: usize| html! { a href={ "?" (key) "=" (page) "#" (key) } { (text) } };
    let links = html! {
        @if pages > 1 {
            nav.paging aria-label={ "Pages of " (key) } {
                span.quiet { (first + 1) " to " (first + shown.len()) " of " (all.len()) }
                @if page > 1 { (link("First", 1)) (link("Earlier", page - 1)) }
                @if page < pages { (link("Later", page + 1)) (link("Last", pages)) }
            }
        }
    };
    (shown, links)
}

/// Without the codes that colour it in a terminal.
pub(super) fn plain(text: &str) -> String {
    anstream::adapter::strip_str(text.trim_end()).to_string()
}

pub(super) fn waiting(wait: &WaitingFor) -> Markup {
    html! { (message(&wait.reason)) @if let Some(until) = wait.until { ", until " (time(until)) } }
}

pub(super) fn block(text: &str) -> Markup {
    // A parser drops the first line break of a `pre`, but not of a `code` inside it.
    html! { pre tabindex="0" { code { (plain(text)) } } }
}

pub(super) fn any_value(each: &Value) -> Markup {
    let line = each.to_string();
    let whole =
        || if each.is_string() { value::text(each).into_owned() } else { format!("{each:#}") };
    html! {
        @match each {
            Value::String(text) if line.len() <= 80 && !text.contains('\n') && !text.trim().is_empty() => code { (plain(text)) },
            _ if line.len() <= 80 && !line.contains("\\n") => code { (line) },
            _ => details { summary { code { (value::clip(&plain(&whole()).replace('\n', " "), 60)) } } (block(&value::clip(&whole(), LONGEST_VALUE))) },
        }
    }
}

pub(super) fn values(values: &Map) -> Markup {
    html! { dl.values { @for (name, each) in values { dt { (name) } dd { (any_value(each)) } } } }
}

pub(super) fn diff(text: &str) -> Markup {
    let class = |line: &str| match line.chars().next() {
        _ if ["+++ ", "--- ", "@@ "].iter().any(|start| line.starts_with(start)) => Some("quiet"),
        Some('+') => Some("added"),
        Some('-') => Some("removed"),
        _ => None,
    };
    html! { pre.diff tabindex="0" { code { @for line in text.lines() { span class=[class(line)] { (line) "\n" } } } } }
}

pub(super) fn graph(
    Definition { plan, sources, .. }: &Definition,
    trail: Option<Trail<'_>>,
    exposed: &[&[String]],
) -> Markup {
    html! {
        @if plan.activities.len() > MOST_DRAWN {
            (empty("It has too many activities to draw here. `troth graph` draws it."))
        } @else {
            div.zoom { @for (name, factor) in [("Smaller", "0.8"), ("Larger", "1.25"), ("Fit", "fit")] { button.plain type="button" data-zoom=(factor) { (name) } } }
            div.drawing tabindex="0" { (PreEscaped(graph::drawn(plan, sources, trail, exposed))) }
        }
    }
}

/// A form's field for a declared value, named `group.name`.
pub(super) fn field(
    id: &str,
    group: &str,
    name: &str,
    declared: &Declaration,
    is_checked: bool,
) -> Markup {
    let (field, default) = (format!("{group}.{name}"), declared.default.as_ref().map(value::text));
    let is_required = is_checked && declared.is_required();
    let choices = match &declared.ty {
        Type::OneOf(_, values) => values.iter().map(value::text).collect(),
        Type::Boolean => vec!["true".into(), "false".into()],
        _ => Vec::new(),
    };
    html! {
        label for=(id) {
            (name) " " span.quiet { (declared.ty.name()) @if let Some(description) = &declared.description { " · " (description) } }
        }
        @if choices.is_empty() {
            textarea id=(id) name=(field) rows="1" required[is_required] placeholder=[default] {}
        } @else {
            select id=(id) name=(field) required[is_required] {
                option value="" { @if let Some(default) = default { (default) " (the default)" } }
                @for choice in choices { option value=(choice) { (choice) } }
            }
        }
    }
}
