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
        ("own_tools_ruled", "own tools joined to a ruling"),
        ("answers_relayed", "answers relayed by an agent"),
        ("agents_sandboxed", "agent sessions sandboxed"),
        ("agents_confined", "agent sessions confined"),
        ("agents_unconfined", "agent sessions not confined"),
    ];
    let counted = shown.into_iter().filter(|(counter, _)| report.counter(counter) > 0);
    let counted: Vec<_> = counted
        .map(|(counter, meaning)| format!("{meaning}: {}", report.counter(counter)))
        .collect();
    _ = writeln!(text, "  {}", counted.join("; "));
    report.not_covered().iter().for_each(|what| _ = writeln!(text, "  not covered: {what}"));
    text
}

pub(crate) fn transcript(summary: &troth_engine::audit::Summary) -> String {
    let cost =
        summary.cost_usd.map(|cost| format!(", {}", super::dollars(cost))).unwrap_or_default();
    let troth_engine::audit::Summary {
        format,
        records,
        unknown_records,
        bad_lines,
        tool_calls,
        mcp_calls,
        failed_calls,
        ..
    } = summary;
    let tools = summary
        .tools
        .iter()
        .map(|(name, count)| [troth_plan::value::clip(name, 80).into_owned(), count.to_string()]);
    format!(
        "{format}{cost}\nrecords: {records} ({unknown_records} of unknown kinds); bad lines: {bad_lines}\n\
         tool calls: {tool_calls} ({mcp_calls} over MCP, {failed_calls} failed)\n\n{}",
        super::table(["TOOL", "CALLS"], tools)
    )
}
