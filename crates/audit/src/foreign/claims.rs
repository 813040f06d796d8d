//! Judges what an agent says that it did. A claim can fail a run, and never helps it pass.

use troth_plan::Value;

use super::{PLATFORM_ACTIONS, Spec, rows::Seen};
use crate::{
    Report, Violation,
    transcript::{Origin, Transcript, distinct_calls, is_name_shaped},
};

/// Of Temper's own file system, which every agent may use.
const PLATFORM_TYPES: [&str; 4] = ["Directory", "File", "FileVersion", "Workspace"];

pub(super) fn judge(spec: &Spec, seen: &Seen, transcripts: &[Transcript], report: &mut Report) {
    // Nothing that a caller or the agent says can add to this, or one planted `Bash` row would
    // condemn every shell call.
    let is_action = |name: &str| {
        spec.actions.contains_key(name)
            || PLATFORM_ACTIONS.contains(&name)
            || seen.dispatched.contains(name)
            || seen.elsewhere.contains(name)
    };
    for (transcript, _, call) in distinct_calls(transcripts) {
        let arguments = call.arguments();
        let nested =
            arguments.get("trajectory_actions").and_then(Value::as_array).into_iter().flatten();
        let nested = nested.filter_map(|entry| {
            Some((entry.get("action")?.as_str().filter(|name| is_name_shaped(name))?, entry))
        });
        let claims: Vec<_> = is_action(&call.name)
            .then_some((&*call.name, &arguments))
            .into_iter()
            .chain(nested)
            .collect();
        if claims.is_empty() || call.origin == Origin::Thinking {
            report.count(call.tooling_counter());
            continue;
        }
        for (name, details) in claims {
            let targets = Vec::from_iter(
                ["entity_type", "entity_set"]
                    .into_iter()
                    .filter_map(|key| details.get(key)?.as_str())
                    .map(bare),
            );
            let is_declared = spec.actions.contains_key(name);
            // An agent's word alone must not excuse it, so the other type has to be known.
            let is_other = |target: &&str| {
                seen.other_types
                    .iter()
                    .map(String::as_str)
                    .chain(PLATFORM_TYPES)
                    .any(|other| names(target, other))
            };
            let is_ours = targets.iter().any(|target| names(target, &spec.name));
            if !is_ours
                && (targets.iter().any(is_other) || (!is_declared && seen.elsewhere.contains(name)))
            {
                report.count("other_entity_claims_skipped");
            } else if !seen.judged.contains(name) {
                let violation = spec.undeclared(report.counter("stream_length"), name);
                report.violations.extend((!is_declared).then(|| Violation {
                    transcript: Some(format!("{}:{}", transcript.name, call.line)),
                    ..violation
                }));
                report.count("stream_length");
                report.count("ots_decisions_checked");
            }
        }
    }
}

/// `Bills`, of `/tdata/Bills('b1')`.
fn bare(target: &str) -> &str {
    let path = target.split('(').next().unwrap_or_default();
    path.rsplit(['/', '.']).next().unwrap_or_default().trim()
}

/// Whether `target` is this type of entity, or its collection.
fn names(target: &str, name: &str) -> bool {
    let in_ies = name.strip_suffix('y').map(|stem| format!("{stem}ies"));
    [name.to_owned(), format!("{name}s"), format!("{name}es")]
        .into_iter()
        .chain(in_ies)
        .any(|form| form.eq_ignore_ascii_case(target))
}
