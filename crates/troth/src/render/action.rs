//! One call through the gate.

use std::fmt::Write;

use troth_engine::direct::Action;

use super::{indent, millis};

/// What the caller wants first: the result, or why there is none.
pub(crate) fn result(action: &Action) -> String {
    let Some(id) = &action.action else { return explanation(action) };
    let mut text = match (&action.error, &action.result) {
        (Some(error), _) => format!("{error}\n"),
        (None, serde_json::Value::Null) => String::new(),
        (None, result) => format!("{result:#}\n"),
    };
    for question in &action.questions {
        _ = writeln!(
            text,
            "{}Answer with: troth answer {} OPTION",
            super::run::question(question),
            question.id
        );
    }
    let more = action
        .handle
        .as_ref()
        .map(|handle| format!("; for more: troth expand {handle}"))
        .unwrap_or_default();
    text + &format!("action {id}{more}")
}

pub(crate) fn explanation(action: &Action) -> String {
    let ruling = match (action.allowed, action.needs_approval) {
        (true, _) if action.approved => "allowed, with approval",
        (true, _) => "allowed",
        (false, true) => "needs approval",
        (false, false) => "denied",
    };
    let mut text = format!("{} ({}): {ruling}\n", action.capability, action.class);
    let policies = if action.policies.is_empty() {
        "none applied".to_owned()
    } else {
        action.policies.join(", ")
    };
    let facts = [
        (
            "action",
            Some(
                action
                    .action
                    .as_ref()
                    .map(ToString::to_string)
                    .unwrap_or_else(|| "none; this is a dry run".to_owned()),
            ),
        ),
        ("asked by", Some(format!("{} at {}", action.principal, action.step))),
        ("tool", action.tool.clone()),
        ("in line", action.line.clone()),
        ("arguments", Some(action.args.to_string())),
        (
            "policy",
            Some(format!("{policies} ({})", troth_plan::digest::short(&action.policy_digest))),
        ),
        ("gave way", Some(action.fell_through.join("; ")).filter(|causes| !causes.is_empty())),
        ("driver", action.driver.clone()),
        (
            "workflow",
            action
                .workflow
                .as_ref()
                .zip(action.child_run.as_ref())
                .map(|(name, run)| format!("{name}; see `troth show {run}`")),
        ),
        ("took", action.duration_ms.map(millis)),
        ("result", action.summary.clone().filter(|summary| !summary.is_empty())),
        ("error", action.error.clone()),
        ("to allow", action.remedy.as_ref().map(|line| format!("in troth.yaml: {line}"))),
    ];
    for (label, fact) in facts.into_iter().filter_map(|(label, fact)| Some((label, fact?))) {
        _ = writeln!(text, "  {label:<10} {fact}");
    }
    text + &action.children.iter().map(|child| indent(&explanation(child), 4)).collect::<String>()
}
