//! Whether a run kept to its plan: the audit, lanes' evidence and agents' transcripts.

use maud::{Markup, html};
use troth_analysis::words::millis;
use troth_engine::{
    audit::{Report, Verdict},
    evidence::{LaneEvidence, Voice},
    timeline::Transcript,
};
use troth_machine::Status;
use troth_plan::{digest::short, suggest::count};

use super::{
    layout::{Page, Section},
    parts::{address, badge, block, empty, facts, paged, run_link},
};
use crate::http::{Outcome, Request};

pub(super) fn audit(request: &Request, report: &Report, status: Status) -> Markup {
    let meaning = match report.verdict() {
        Verdict::Pass => "The run kept to its definition, and the evidence is whole.",
        Verdict::Fail => "The record does not match the definition.",
        Verdict::Indeterminate => "No violation was found, but some evidence is missing.",
    };
    let (violations, more) = paged(request, "audit", &report.violations);
    html! {
        h2 { "Audit" @if !status.is_final() { " so far" } }
        div.card {
            p { (badge(report.verdict())) " " (meaning) }
            (more)
            ul.findings {
                @for violation in violations {
                    li.bad {
                        (badge("violation")) " " strong { (violation.kind) } " " span.text { (violation.detail) }
                        small.quiet { "event " (violation.index) @if let Some(line) = &violation.transcript { ", " (line) } }
                    }
                }
                @for gap in &report.gaps { li.warn { (badge("gap")) " " span.text { (gap) } } }
            }
            p.quiet {
                (count(report.violations.len(), "violation")) " and " (count(report.gaps.len(), "gap")) " in "
                (count(report.counter("actor_rows") as usize, "event")) " and "
                (count(report.coverage().judged as usize, "call")) " from transcripts." }
            @for what in report.not_covered() { p.quiet { "Not covered: " (what) "." } }
        }
    }
}

pub(super) fn lanes(lanes: &[LaneEvidence]) -> Markup {
    html! { @if !lanes.is_empty() { section #lanes { h2 { "Lanes" } @for lane in lanes { (lane_card(lane)) } } } }
}

fn lane_card(
    LaneEvidence { step, evidence_dir, evidence, verification, logs }: &LaneEvidence,
) -> Markup {
    let seal = match (verification.verified, verification.problems.is_empty()) {
        (true, _) => "verified",
        (false, true) => "unknown signer",
        (false, false) => "altered",
    };
    let outputs = html! { @for output in &evidence.outputs { div { code { (output.path) } " " span.id.quiet { (short(&output.sha256)) } } } };
    html! {
        div.card {
            (facts([
                ("Step", step.as_ref().map(|step| html! { strong { (step) } })),
                ("Status", Some(badge(evidence.status))),
                ("Evidence", Some(badge(seal))),
                ("Guest", Some(html! { (evidence.lane.guest) })),
                ("Commit", evidence.commit.as_ref().map(|commit| html! { span.id { (short(commit)) } })),
                ("Outputs", (!evidence.outputs.is_empty()).then_some(outputs)),
            ]))
            @for problem in verification.problems.iter().chain(&evidence.problems) { p.problem.text { (problem.message) } }
            @for (phase, log) in evidence.phases.iter().zip(logs) {
                details open[phase.exit_code != Some(0)] {
                    summary { "The log of " (phase.name) ": " (phase.result) ", in " (millis(phase.duration_ms)) }
                    (block(log))
                }
            }
            small.quiet { (evidence_dir.display()) }
        }
    }
}

pub(super) fn transcripts(run: &str, kept: &[Transcript]) -> Markup {
    html! {
        @if !kept.is_empty() {
            section #transcripts {
                h2 { "Transcripts" }
                ul.card.links {
                    @for (number, each) in kept.iter().enumerate() {
                        li {
                            a href=(transcript_address(run, number)) { (each.site.label()) }
                            " " span.id.quiet { (each.file.path.rsplit('/').next().unwrap_or_default()) }
                        }
                    }
                }
            }
        }
    }
}

pub(super) fn transcript_address(run: &str, number: usize) -> String {
    format!("{}/transcripts/{number}", address("runs", run))
}

pub(super) fn transcript(request: &Request) -> Outcome {
    let run = &request.run();
    let [number, from] = ["number", "from"].map(|name| request.parsed(name));
    let dialogue = troth_engine::evidence::dialogue(
        request.ledger(),
        run,
        number?.unwrap_or_default(),
        from?.unwrap_or_default(),
    )?;
    let body = html! {
        h1 { "Transcript of " (dialogue.step) }
        p.quiet { "In run " (run_link(run)) }
        @if dialogue.lines.is_empty() { (empty("The agent said nothing here.")) }
        ol.dialogue {
            @for line in &dialogue.lines {
                li class=(line.voice) {
                    span.voice { (line.voice) }
                    div {
                        @if let Some(tool) = &line.tool { strong { (tool) } }
                        @match line.voice {
                            Voice::Prompt | Voice::Agent | Voice::Thinking => p.text { (line.text) },
                            Voice::Call | Voice::Result | Voice::Error => (block(&line.text)),
                        }
                    }
                }
            }
        }
        @if let Some(next) = dialogue.next { nav.paging aria-label="Pages" { a rel="next" href={ "?from=" (next) } { "Later" } } }
    };
    Ok(Page::new(Section::Runs, format!("Transcript of {}", dialogue.step)).render(request, body))
}
