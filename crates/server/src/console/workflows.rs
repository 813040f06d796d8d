//! The served workflows, and starting a run of one.

use maud::{Markup, html};
use troth_analysis::{Workflow, findings, words, words::dollars};
use troth_engine::{lists::RunSummary, schedules::ScheduleReport};
use troth_plan::{Activity, Declaration, Type, digest::short, suggest::count, value};
use troth_service::Served;

use super::{
    chart::{self, Column},
    go_to,
    layout::{Page, Section},
    parts::{
        address, badge, empty, facts, form, graph, message, run_link, status, table, time, tone,
    },
    runs,
};
use crate::http::{Outcome, Request};

const CHARTED_RUNS: u32 = 60;
const LISTED_RUNS: usize = 10;

pub(super) fn list(request: &Request) -> Outcome {
    let rows = request
        .service()
        .workflows()
        .into_iter()
        .map(|served| row(request, served))
        .collect::<Outcome<Vec<_>>>()?;
    let body = html! {
        h1 { "Workflows" }
        @if rows.is_empty() { (empty("No `*.troth.yaml` file is served here. `troth init` writes a first one.")) }
        @else { (table(["Workflow", "Check", "Last run", "~Next run"], rows)) }
    };
    Ok(Page::new(Section::Workflows, "Workflows").render(request, body))
}

fn row(request: &Request, Served { id, workflow, .. }: Served) -> Outcome<[Markup; 4]> {
    let workflow = match workflow {
        Ok(workflow) => workflow,
        Err(error) => {
            return Ok([
                html! { (id) small.failure { (error) } },
                badge("error"),
                html! {},
                html! {},
            ]);
        }
    };
    let last = request.service().history(&workflow, 1)?.pop();
    let next = troth_engine::schedules::report(request.ledger(), &workflow)?
        .and_then(|schedule| schedule.next.first().copied());
    let worst = workflow.examined.findings.iter().map(|finding| finding.severity).max();
    Ok([
        html! { a href=(address("workflows", &id)) { (id) } small.quiet { (workflow.definition.plan.description.as_deref().unwrap_or_default()) } },
        worst.map_or_else(|| badge("pass"), badge),
        html! { @if let Some(run) = last { a href=(address("runs", &run.run)) { (status(run.status, run.interrupted)) } " " span.wide.quiet { (time(run.started_at)) } } },
        next.map(time).unwrap_or_default(),
    ])
}

pub(super) fn page(request: &Request) -> Outcome {
    let id = request.parameter("workflow");
    let workflow = request.service().workflow(id)?;
    let (plan, history) =
        (&workflow.definition.plan, request.service().history(&workflow, CHARTED_RUNS)?);
    let body = html! {
        h1 { (id) }
        @if let Some(description) = &plan.description { p.text { (description.trim_end()) } }
        (facts([
            ("File", Some(html! { code { (words::path(&workflow.file())) } })),
            ("Definition", Some(html! { span.id { (short(&workflow.digest())) } })),
        ]))
        (found(&workflow))
        div.columns {
            section { h2 { "Graph" } (graph(&workflow.definition, None)) }
            section {
                h2 { "Start a run" }
                @if workflow.checked().is_ok() { div.card { (start_form(request, id, &workflow)) } }
                @else { (empty("It cannot run until its errors are mended.")) }
                h2 { "Contracts" }
                (table(["Activity", "Reads", "Writes"], plan.activities.values().map(contract)))
            }
        }
        @if let Some(report) = troth_engine::schedules::report(request.ledger(), &workflow)? { section #schedule { (schedule(&report)) } }
        section #history {
            h2 { "Runs" }
            @if history.is_empty() { (empty("It has not run yet.")) }
            @else { (trends(&history)) (runs::list(history.get(..LISTED_RUNS).unwrap_or(&history))) }
        }
    };
    Ok(Page::new(Section::Workflows, id).render(request, body))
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
        @for (name, declared) in &workflow.definition.plan.inputs { (input(name, declared)) }
        button.primary { "Start" }
    };
    form(request, &(address("workflows", id) + "/start"), fields)
}

fn input(name: &str, declared: &Declaration) -> Markup {
    let (field, default) = (format!("input.{name}"), declared.default.as_ref().map(value::text));
    let is_required = default.is_none() && !declared.is_optional;
    let choices = match &declared.ty {
        Type::OneOf(_, values) => values.iter().map(value::text).collect(),
        Type::Boolean => vec!["true".into(), "false".into()],
        _ => Vec::new(),
    };
    html! {
        label for=(field) {
            (name) " " span.quiet { (declared.ty.name()) @if let Some(description) = &declared.description { " · " (description) } }
        }
        @if choices.is_empty() {
            textarea id=(field) name=(field) rows="1" required[is_required] placeholder=[default] {}
        } @else {
            select id=(field) name=(field) required[is_required] {
                option value="" { @if let Some(default) = default { (default) " (the default)" } }
                @for choice in choices { option value=(choice) { (choice) } }
            }
        }
    }
}

fn schedule(report: &ScheduleReport) -> Markup {
    let slot = |slot: &troth_engine::schedules::Slot| {
        [
            time(slot.slot),
            slot.run.as_deref().map_or_else(
                || html! { (badge("skipped")) " " (slot.skipped.as_deref().unwrap_or_default()) },
                run_link,
            ),
        ]
    };
    html! {
        h2 { "Schedule" }
        (facts([
            ("Cron", Some(html! { code { (report.cron) } " in " (report.timezone) })),
            ("Next", Some(html! { @for at in &report.next { div { (time(*at)) } } })),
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
