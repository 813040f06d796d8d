//! An audit's report, short enough to read.

use std::fmt::Write;

use troth_engine::audit::Report;

pub(crate) fn text(report: &Report) -> String {
    let mut text = format!("audit: {}\n", report.verdict());
    for violation in &report.violations {
        let event = violation.run.as_ref().map_or_else(
            || format!("row {}", violation.index),
            |run| format!("event {} of run {run}", violation.index),
        );
        let line =
            violation.transcript.as_ref().map(|place| format!(", {place}")).unwrap_or_default();
        _ = writeln!(text, "  {} at {event}{line}\n    {}", violation.kind, violation.detail);
    }
    for gap in &report.gaps {
        _ = writeln!(text, "  gap: {gap}");
    }
    let shown = [
        ("actor_rows", "events checked"),
        ("calls_allowed", "calls allowed"),
        ("calls_refused", "calls refused"),
        ("ots_decisions_checked", "claims checked"),
        ("ots_decisions_skipped_as_unrecognized_name", "uses of the agent's own tools"),
        ("ots_decisions_skipped_as_harness_tool", "free-form tool uses"),
        ("agents_confined", "agent sessions confined"),
        ("agents_unconfined", "agent sessions not confined"),
    ];
    let counted = shown.into_iter().filter(|(counter, _)| report.counter(counter) > 0);
    let counted: Vec<_> = counted
        .map(|(counter, meaning)| format!("{meaning}: {}", report.counter(counter)))
        .collect();
    text + "  " + &counted.join("; ")
}
