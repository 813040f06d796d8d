//! A run's changes, its receipt, and merging them.

use maud::{Markup, html};
use troth_engine::{
    Error, receipts,
    work::{self, Changes},
};
use troth_machine::{Status, Witness};
use troth_plan::{RunId, digest::short, suggest::count};

use super::{
    go_back,
    layout::{Page, Section},
    parts::{address, badge, block, diff, empty, facts, form, run_link},
    run,
};
use crate::http::{Outcome, Request};

const MOST_FILES: usize = 300;
const MOST_LINES: usize = 2000;
/// After this many lines, files start folded.
const LINES_UNFOLDED: usize = 1500;

pub(super) fn link(run: &str, changes: &Changes) -> Markup {
    let sum =
        |of: fn(&work::FileChange) -> Option<u64>| changes.files.iter().filter_map(of).sum::<u64>();
    html! {
        a href={ (address("runs", run)) "/changes" } { (count(changes.files.len(), "changed file")) } " "
        span.added { "+" (sum(|file| file.added)) } " " span.removed { "−" (sum(|file| file.removed)) }
        @if changes.merged { " " (badge("merged")) }
    }
}

pub(super) fn page(request: &Request) -> Outcome {
    let (ledger, id) = (request.ledger(), &request.run());
    let (report, made) =
        (troth_runtime::report::of(ledger, &ledger.run(id)?)?, work::diff(ledger, id)?);
    let body = html! {
        div.heading {
            h1 { "Changes of " (report.workflow) " " (run_link(id)) }
            span role="status" { (badge(if made.changes.merged { "merged".to_owned() } else { report.status.to_string() })) }
            div.actions { (run::retry_button(request, &report)) (merge_button(request, id, report.status, &made.changes)) }
        }
        (facts([
            ("Branch", made.changes.branch.as_ref().map(|name| html! { code { (name) } })),
            ("From", Some(html! { span.id { (short(&made.changes.base)) } })),
        ]))
        @if report.status.is_final() { h2 { "Receipt" } (receipt(request, id)?) }
        h2 { (count(made.changes.files.len(), "file")) }
        @for path in &made.changes.edited_submodules { p.problem { "The work in " code { (path) } ", a repository of its own, is in no diff." } }
        @if made.changes.files.is_empty() { (empty("It changed nothing, or its work has been removed.")) }
        @else if made.diff.is_empty() { (empty("Its work is merged, and its worktree has been removed.")) }
        (files(&made))
    };
    Ok(Page::new(Section::Runs, format!("Changes of {id}")).render(request, body))
}

pub(super) fn merge_button(
    request: &Request,
    run: &str,
    status: Status,
    changes: &Changes,
) -> Markup {
    let button = html! { @if status == Status::Completed { button.primary { "Merge" } } @else { button name="force" value="true" { "Merge all the same" } } };
    html! { @if status.is_final() && !changes.merged && !changes.files.is_empty() { (form(request, &(address("runs", run) + "/merge"), button)) } }
}

/// Git lists the files and their patches in one order, and a file that changes its kind has two patches under one heading.
fn files(made: &work::Diff) -> Markup {
    let mut patches: Vec<(&str, Vec<&str>)> = Vec::new();
    for line in made.diff.lines() {
        match patches.last_mut() {
            Some((heading, _)) if *heading == line => {}
            Some((_, lines)) if !line.starts_with("diff --git ") => lines.push(line),
            _ => patches.push((line, Vec::new())),
        }
    }
    let mut shown = 0;
    html! {
        @for (file, (_, lines)) in made.changes.files.iter().zip(&patches).take(MOST_FILES) {
            @let hunks = lines.iter().position(|line| line.starts_with("@@")).unwrap_or(lines.len());
            @let notes = lines.iter().take(hunks).filter(|line| !["index ", "--- ", "+++ "].iter().any(|start| line.starts_with(start)));
            details.card.file open[{ shown += lines.len(); shown <= LINES_UNFOLDED }] {
                summary {
                    code { (file.path) } " "
                    @match file.added.zip(file.removed) {
                        Some((added, removed)) => { span.added { "+" (added) } " " span.removed { "−" (removed) } },
                        None => span.quiet { "binary" },
                    }
                }
                (diff(&Vec::from_iter(notes.chain(lines.iter().skip(hunks)).take(MOST_LINES).copied()).join("\n")))
                @if lines.len() > MOST_LINES { p.quiet { "The rest is in " code { "troth changes " (made.run) } "." } }
            }
        }
        @if patches.len() > MOST_FILES { p.quiet { "The other files are in " code { "troth changes " (made.run) } "." } }
    }
}

/// That of the run which has the worktree.
fn receipt(request: &Request, run: &RunId) -> Outcome<Markup> {
    let signed = match receipts::create(request.ledger(), &work::owner(request.ledger(), run)?) {
        Err(Error::Denied(reason)) => return Ok(empty(&reason)),
        signed => signed?,
    };
    let receipt = &signed.receipt;
    let list = |names: Vec<&String>| {
        (!names.is_empty()).then(|| html! { @for name in names { code { (name) } " " } })
    };
    Ok(html! {
        div.card #receipt {
            (facts([
                ("Tree", Some(html! { span.id { (short(&receipt.tree)) } })),
                ("Audit", Some(badge(&receipt.audit.verdict))),
                ("Sandboxes", list(receipt.sandboxes.iter().map(|each| &each.name).collect())),
                ("Protected", list(receipt.sandboxes.iter().flat_map(|each| &each.protect).collect())),
                ("With no sandbox", list(receipt.unsandboxed.iter().collect())),
                ("Refused", Some(html! { (count(receipt.refused.iter().map(|each| each.times as usize).sum(), "call")) })),
            ]))
            @for fact in &receipt.facts {
                p {
                    (badge("verified")) " " strong { (fact.name) } ", by "
                    @match &fact.by {
                        Witness::Command(argv) => code { (argv.join(" ")) },
                        Witness::Capability(name) | Witness::Lane(name) | Witness::Person(name) => code { (name) },
                    }
                }
            }
            @if receipt.facts.is_empty() { p.quiet { "No fact is known of this tree." } }
            details { summary { "For a pull request" } (block(&signed.markdown)) }
        }
    })
}

pub(super) fn merge(request: &Request) -> Outcome {
    request.service().merge(&request.run(), !request.field("force").is_empty())?;
    Ok(go_back(request))
}
