//! The list of served workflows.

use maud::{Markup, html};
use troth_service::Served;

use super::{
    layout::{Page, Section},
    parts::{address, badge, empty, status, table, time},
};
use crate::http::{Outcome, Request};

pub(super) fn list(request: &Request) -> Outcome {
    let rows = request
        .service()
        .workflows()
        .into_iter()
        .map(|served| row(request, served))
        .collect::<Outcome<Vec<_>>>()?;
    let body = html! {
        h1 #title { "Workflows" }
        div #list {
            @if rows.is_empty() { (empty("No `*.troth.yaml` file is served here. `troth init` writes a first one.")) }
            @else { (table(["Workflow", "Check", "Last run", "~Next run"], rows)) }
        }
    };
    Ok(Page::new(Section::Workflows, "Workflows").live().render(request, body))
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
    let next = troth_engine::schedules::report(request.ledger(), &workflow)?.and_then(|schedule| {
        schedule.paused.map(|_| badge("paused")).or(schedule.next.first().copied().map(time))
    });
    let worst = workflow.examined.findings.iter().map(|finding| finding.severity).max();
    Ok([
        html! { a href=(address("workflows", &id)) { (id) } small.quiet { (workflow.definition.plan.description.as_deref().unwrap_or_default()) } },
        worst.map_or_else(|| badge("pass"), badge),
        html! { @if let Some(run) = last { a href=(address("runs", &run.run)) { (status(run.status, run.interrupted)) } " " span.wide.quiet { (time(run.started_at)) } } },
        next.unwrap_or_default(),
    ])
}
