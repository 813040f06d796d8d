//! One workflow's page: what is known of it before a run, what starts it, and how it has fared.

use maud::{Markup, html};
use troth_analysis::{Workflow, findings, words, words::dollars};
use troth_engine::{
    lists::RunSummary,
    schedules::{self, ScheduleReport},
};
use troth_plan::{Activity, Rule, digest::short, suggest::count};
use troth_proof::bounds::Bounds;
use troth_service::triggers::{self, Delivery, Listener};

use super::{
    chart::{self, Column},
    go_back, go_to,
    layout::{Page, Section},
    parts::{
        address, badge, empty, facts, field, form, graph, message, run_link, table, time, tone,
    },
    runs,
};
use crate::http::{Outcome, Request};

const CHARTED_RUNS: u32 = 60;
const LISTED: usize = 10;
const DELIVERIES_LISTED: u32 = 20;

pub(super) fn page(request: &Request) -> Outcome {
    let (id, workflow) = (request.parameter("workflow"), request.workflow()?);
    let (plan, history) =
        (&workflow.definition.plan, request.service().history(&workflow, CHARTED_RUNS)?);
    let flows =
        workflow.examined.findings.iter().filter(|finding| finding.rule == Rule::UntrustedFlow);
    let exposed: Vec<_> = flows.map(|finding| finding.path.as_slice()).collect();
    let ended: Vec<_> = history.iter().filter(|run| run.status.is_final()).cloned().collect();
    let body = html! {
        div #title {
            h1 { (id) }
            @if let Some(description) = &plan.description { p.text { (description.trim_end()) } }
            (facts([
                ("File", Some(html! { code { (words::path(&workflow.file())) } })),
                ("Definition", Some(html! { span.id { (short(&workflow.digest())) } })),
            ]))
        }
        (found(&workflow))
        div.pair #run {
            section {
                h2 { "Start a run" }
                @if workflow.checked().is_ok() { div.card { (start_form(request, id, &workflow)) } }
                @else { (empty("It cannot run until its errors are mended.")) }
            }
            @if let Ok(worst) = workflow.bounds() { section #bounds { h2 { "At worst, one run" } (bounds(&worst)) } }
        }
        section #graph {
            h2 { "Graph" }
            @if !exposed.is_empty() { p.quiet { "Untrusted text takes the way that is marked in red." } }
            (graph(&workflow.definition, None, &exposed))
        }
        @if let Some(listener) = Listener::of(&workflow) { section #triggers { (triggers(&listener.report(request.ledger(), DELIVERIES_LISTED)?)) } }
        @if let Some(report) = schedules::report(request.ledger(), &workflow)? { section #schedule { (schedule(request, id, &report)) } }
        section #history {
            h2 { "Runs" }
            @if !ended.is_empty() { (trends(&ended)) }
            @if history.is_empty() { (empty("It has not run yet.")) } @else { (runs::list(request, history.get(..LISTED).unwrap_or(&history))) }
        }
        section #contracts { h2 { "Contracts" } (table(["Activity", "Reads", "Writes"], plan.activities.values().map(contract))) }
    };
    Ok(Page::new(Section::Workflows, id).live().render(request, body))
}

fn bounds(bounds: &Bounds) -> Markup {
    html! { div.card { dl.values { @for (label, text) in bounds.in_words() { dt { (label) } dd { (message(&text)) } } } } }
}

fn triggers(report: &triggers::Report) -> Markup {
    html! {
        h2 { "Triggers" }
        @for trigger in &report.triggers {
            p {
                (message(&trigger.source))
                @if let Some(poll) = &trigger.last_poll {
                    span.quiet { ", last at " (time(poll.at)) }
                    @if let Some(error) = &poll.error { small.failure.text { (error) } }
                }
            }
        }
        @if report.deliveries.is_empty() { (empty("Nothing has arrived yet.")) } @else { (deliveries(&report.deliveries)) }
    }
}

pub(super) fn deliveries(all: &[Delivery]) -> Markup {
    let row = |each: &Delivery| {
        [
            html! { (each.trigger) " " @if let Some(key) = &each.key { code { (key) } } small.quiet { (each.workflow) " · " (time(each.at)) } },
            html! { (badge(each.outcome)) " " @if let Some(run) = &each.run { (run_link(run)) } small.text { (message(each.reason.as_deref().unwrap_or_default())) } },
        ]
    };
    table(["Delivery", "Outcome"], all.iter().take(DELIVERIES_LISTED as usize).map(row))
}

fn found(workflow: &Workflow) -> Markup {
    let entries = findings::entries(&workflow.examined);
    html! {
        @if !entries.is_empty() {
            section #findings {
                h2 { (count(entries.len(), "finding")) }
                ul.findings {
                    @for entry in entries {
                        li class=(tone(&entry.severity.to_string())) {
                            (badge(entry.severity)) " " strong { (entry.rule) } " " (message(entry.message))
                            small.quiet {
                                (entry.place.file) ":" (entry.place.line) ":" (entry.place.column)
                                @if let Some(help) = entry.help { " · " (message(help)) }
                            }
                            @for hop in entry.related.iter().filter(|_| [Rule::UntrustedFlow, Rule::StaleFact].contains(&entry.rule)) {
                                small { (message(hop.message)) " " span.quiet { (hop.place.file) ":" (hop.place.line) } }
                            }
                        }
                    }
                }
            }
        }
    }
}

fn contract(Activity { name, contract, description, .. }: &Activity) -> [Markup; 3] {
    [
        html! { (name) small.quiet { (description.as_deref().unwrap_or_default()) } },
        html! { @for name in contract.reads.keys() { div { code { (name) } } } },
        html! { @for (name, declared) in &contract.writes { div { code { (name) } " " span.quiet { (declared.ty.name()) } } } },
    ]
}

fn start_form(request: &Request, id: &str, workflow: &Workflow) -> Markup {
    let fields = html! {
        @for (name, declared) in &workflow.definition.plan.inputs { (field(&format!("input.{name}"), "input", name, declared, true)) }
        button.primary { "Start" }
    };
    form(request, &(address("workflows", id) + "/start"), fields)
}

fn schedule(request: &Request, id: &str, report: &ScheduleReport) -> Markup {
    let slot = |slot: &schedules::Slot| {
        [
            time(slot.slot),
            slot.run.as_deref().map_or_else(
                || html! { (badge("skipped")) " " (slot.skipped.as_deref().unwrap_or_default()) },
                run_link,
            ),
        ]
    };
    html! {
        div.heading {
            h2 { "Schedule" }
            @let button = html! { @if report.paused.is_some() { button.primary name="resume" value="true" { "Resume the schedule" } } @else { button { "Pause the schedule" } } };
            div.actions { (form(request, &(address("workflows", id) + "/pause"), button)) }
        }
        (facts([
            ("Cron", Some(html! { code { (report.cron) } " in " (report.timezone) })),
            ("Next", report.paused.is_none().then(|| html! { @for at in &report.next { div { (time(*at)) } } })),
            ("Paused", report.paused.as_ref().map(|pause| html! { "by " (pause.by) ", " (time(pause.at)) })),
        ]))
        @if !report.slots.is_empty() { (table(["Slot", "Outcome"], report.slots.iter().map(slot))) }
    }
}

fn trends(history: &[RunSummary]) -> Markup {
    let columns = |measure: fn(&RunSummary) -> f64| -> Vec<_> {
        history
            .iter()
            .rev()
            .map(|run| Column {
                run: &run.run,
                value: measure(run),
                tone: tone(&run.status.to_string()),
            })
            .collect()
    };
    let ends = [history.last(), history.first()]
        .map(|run| run.map(|run| time(run.started_at)).unwrap_or_default());
    html! {
        div.pair {
            @if history.iter().any(|run| run.cost_usd > 0.0) { (chart::columns("Cost", &[&columns(|run| run.cost_usd)], dollars, &ends)) }
            @else { div.card { strong { "Cost" } p.quiet { "None of these runs has a known cost." } } }
            (chart::columns("Duration", &[&columns(|run| run.duration_ms as f64 / 1000.0)], chart::seconds, &ends))
        }
    }
}

pub(super) fn start(request: &Request) -> Outcome {
    let inputs = |workflow: &Workflow| {
        let typed = |(field, text): (String, String)| {
            let (name, declared) =
                workflow.definition.plan.inputs.get_key_value(field.strip_prefix("input.")?)?;
            Some((name.clone(), declared.ty.parse(&text)))
        };
        request.form().filter(|(_, text)| !text.is_empty()).filter_map(typed).collect()
    };
    Ok(go_to(&address(
        "runs",
        &request.service().start(request.user(), request.parameter("workflow"), inputs)?,
    )))
}

pub(super) fn pause(request: &Request) -> Outcome {
    schedules::set_pause(
        request.ledger(),
        &request.workflow()?,
        request.field("resume").is_empty().then_some(request.user()),
    )?;
    Ok(go_back(request))
}
