//! Decisions, their receipts and their impact.

use std::fmt::Write;

use troth_engine::decisions::{Decision, Impact, Receipt, State, Window};
use troth_plan::digest::short;

use super::{indent, time};

pub(crate) fn standing(decision: &Decision) -> String {
    let Decision { id, state, workflow, .. } = decision;
    let mut text = format!("{id} ({workflow}): {state}\n{}", indent(&decision.question, 2));
    if let Some(answer) = decision.answers.last() {
        _ = writeln!(text, "  {} chose `{}`", answer.by, answer.option);
    }
    decision.issue.iter().for_each(|issue| _ = writeln!(text, "  issue: {issue}"));
    if decision.repeats > 0 {
        _ = writeln!(text, "  proposed {} times", decision.repeats + 1);
    }
    let obstacle =
        decision.obstacle.as_ref().filter(|obstacle| decision.outcome.as_ref() != Some(obstacle));
    let news: Vec<_> = decision.outcome.iter().chain(obstacle).collect();
    match news.as_slice() {
        [] if *state == State::Answered => {
            text + "  it is taken up before the workflow's next run\n"
        }
        news => news.iter().fold(text, |text, line| text + &indent(line, 2)),
    }
}

pub(crate) fn details(decision: &Decision, measured: &Impact) -> String {
    let mut text = standing(decision);
    _ = writeln!(
        text,
        "\nProposed {} by {}, for {}",
        time(decision.proposed_at),
        decision.proposer(),
        decision.file
    );
    for answer in &decision.answers {
        let note =
            if answer.note.is_empty() { String::new() } else { format!(": {}", answer.note) };
        _ = writeln!(
            text,
            "Answered {} by {} with `{}`{note}",
            time(answer.at),
            answer.by,
            answer.option
        );
    }
    match &decision.applied {
        Some(applied) => {
            _ = write!(text, "Applied {}\n\n{}", time(applied.at), indent(&applied.diff, 2))
        }
        None => text += &format!("\n{}", super::run::question(&decision.as_question())),
    }
    format!("{text}\n{}", impact(measured))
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
        let place = [&change.activity, &change.step]
            .into_iter()
            .flatten()
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join("/");
        let of = if place.is_empty() || change.part == "activity" {
            String::new()
        } else {
            format!(" of {place}")
        };
        _ = match (&change.before, &change.after) {
            (Some(before), Some(after)) => {
                writeln!(text, "  ~ {}{of}: [{before}] → [{after}]", change.part)
            }
            (Some(before), None) => writeln!(text, "  - {}{of}: {before}", change.part),
            (None, after) => {
                writeln!(text, "  + {}{of}: {}", change.part, after.as_deref().unwrap_or_default())
            }
        };
    }
    if receipt.changes.is_empty() && receipt.old_digest != receipt.new_digest {
        text += "  the files or their names differ, but not in a contract, a step or a route\n";
    }
    receipt.widens.iter().for_each(|each| _ = writeln!(text, "  widens: {}", each.message));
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
