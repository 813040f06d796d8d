//! `read-before-write`: a read that some path through the activities reaches before any write.

use rustc_hash::FxHashMap;
use troth_plan::{Finding, Rule, Span};

use super::arrows;
use crate::{
    context::{Context, Report},
    flow::{Flow, Read, ReadKind, Witness},
};

pub(super) fn check<'a>(context: &Context<'a>, flow: &mut Flow<'a>, report: &mut Report<'a>) {
    // Where a write precedes the read in its own activity, the write was skipped: `maybe-unset`.
    let mut is_incoming: FxHashMap<(usize, &str, Span), bool> = FxHashMap::default();
    for usage in &context.activities {
        for used in usage.uses.iter().filter(|used| used.is_read()) {
            *is_incoming.entry((usage.index, used.name, used.span)).or_default() |=
                used.is_incoming();
        }
    }
    for index in 0..flow.reads.len() {
        let Some(&Read { activity, node, name, span, kind, .. }) = flow.reads.get(index) else {
            break;
        };
        let is_suspect = matches!(kind, ReadKind::Value | ReadKind::Gate | ReadKind::Output)
            && flow.may_be_unset(node, name)
            && !context.is_owned(name)
            && !report.is_explained(activity, name)
            && is_incoming.get(&(activity, name, span)) != Some(&false);
        if let Some(witness) = is_suspect.then(|| flow.path_to_unset(index, true)).flatten() {
            let finding = path_finding(
                context,
                flow,
                index,
                &witness,
                Rule::ReadBeforeWrite,
                "before any write",
            );
            let help = "write it on that path, give it a default, or test it with `has`";
            report.findings.extend(
                finding.map(|finding| {
                    finding.help((!context.is_delegated()).then(|| help.to_owned()))
                }),
            );
            report.explain_in(activity, name);
        }
    }
}

/// A finding about a read, with the path to it and the write that the path misses.
pub(super) fn path_finding(
    context: &Context<'_>,
    flow: &Flow<'_>,
    read: usize,
    witness: &Witness,
    rule: Rule,
    fault: &str,
) -> Option<Finding> {
    let &Read { activity, name, span, kind, .. } = flow.reads.get(read)?;
    let path = flow.activities(witness);
    let reader = context.activities.get(activity).map(|usage| &usage.activity.name);
    let subject = match (reader, kind) {
        (Some(reader), ReadKind::OptionalField(field)) => format!("`{reader}` reads `{field}`"),
        (Some(reader), _) => format!("`{reader}` reads `{name}`"),
        (None, _) => format!("the output `{name}` is read"),
    };
    let mut finding =
        Finding::new(rule, span, format!("{subject} {fault}, on the path {}", arrows(&path)))
            .variable(name);
    let writers =
        || context.writers(name).iter().filter_map(|writer| context.activities.get(*writer));
    let writer =
        writers().find(|usage| path.contains(&usage.activity.name)).or_else(|| writers().next());
    if let Some(usage) = writer.filter(|_| !matches!(kind, ReadKind::OptionalField(_)))
        && let Some(write) = usage.uses.iter().find(|used| used.is_write() && used.name == name)
    {
        finding = finding.related(
            write.span,
            format!("the write in `{}` that this path misses", usage.activity.name),
        );
    }
    Some(Finding { activity: reader.cloned(), ..finding.path(path) })
}
