//! Decisions, their receipts and their impact.

use std::fmt::Write;

use troth_engine::decisions::{Decision, Impact, Receipt, State, Window};
use troth_plan::digest::short;

use super::indent;

pub(crate) fn standing(decision: &Decision) -> String {
    let Decision { id, state, workflow, .. } = decision;
    let mut text = format!("{id} ({workflow}): {state}\n{}", indent(&decision.question, 2));
    if let Some(answer) = decision.answers.last() {
        _ = writeln!(text, "  {} chose `{}`", answer.by, answer.option);
    }
    match &decision.outcome {
        Some(outcome) => text + &indent(outcome, 2),
        None if *state == State::Answered => {
            text + "  it is taken up before the workflow's next run\n"
        }
        None => text,
    }
}

pub(crate) fn list(decisions: &[Decision], if_none: &str) -> String {
    if decisions.is_empty() {
        if_none.to_owned()
    } else {
        decisions.iter().map(standing).collect::<Vec<_>>().join("\n")
    }
}

pub(crate) fn receipt(receipt: &Receipt) -> String {
    let mut text = format!("{} → {}\n", short(&receipt.old_digest), short(&receipt.new_digest));
    for change in &receipt.changes {
        let of =
            change.activity.as_ref().map(|activity| format!(" of {activity}")).unwrap_or_default();
        _ = match (&change.before, &change.after) {
            (Some(before), Some(after)) => {
                writeln!(text, "  ~ {}{of}: [{before}] → [{after}]", change.part)
            }
            (Some(before), None) => writeln!(text, "  - {} {before}", change.part),
            (None, after) => {
                writeln!(text, "  + {} {}", change.part, after.as_deref().unwrap_or_default())
            }
        };
    }
    if receipt.changes.is_empty() && receipt.old_digest != receipt.new_digest {
        text += "  the files differ, but not in a contract or a route; steps are not compared\n";
    }
    receipt.issues.iter().for_each(|issue| _ = writeln!(text, "  ✗ {issue}"));
    text + if receipt.passed { "passed" } else { "not passed" }
}

pub(crate) fn impact(impact: &Impact) -> String {
    let Some((verdict, metric)) = impact.verdict.zip(impact.metric.as_ref()) else {
        return format!("{} has no metric: {}", impact.decision, impact.reason);
    };
    let mut text = format!("{metric}: {verdict} ({})\n", impact.reason);
    for (side, window) in [("before", &impact.before), ("after", &impact.after)] {
        if let Some(Window { mean: Some(mean), .. }) = window {
            _ = writeln!(text, "  mean {side}: {mean:.4}");
        }
    }
    impact.p_value.iter().for_each(|p| _ = writeln!(text, "  p = {p:.4}"));
    text + &indent(impact.method.as_deref().unwrap_or_default(), 2)
}
