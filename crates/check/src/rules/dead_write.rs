//! `dead-write`: a write that is consumed somewhere, but on no path after it.

use indexmap::IndexMap;
use troth_plan::{Finding, Rule};

use crate::{
    context::{Context, Report},
    flow::Flow,
};

pub(super) fn check<'a>(context: &Context<'a>, flow: &Flow<'a>, report: &mut Report<'a>) {
    let read: rustc_hash::FxHashSet<&str> = flow.reads.iter().map(|read| read.name).collect();
    let is_orchestrated = |name: &str| {
        context.plan.delegation.as_ref().is_some_and(|around| around.consumed.contains(name))
    };
    // One write may stand at several nodes, and is dead only if it is dead at all of them.
    let mut is_used = IndexMap::new();
    for (activity, node, write) in
        flow.writes().filter(|(.., write)| context.variables.contains_key(write.name))
    {
        // A delegated activity hands its writes back together, so only the last state counts.
        let place = (!context.is_delegated()).then_some(write.span);
        let (_, is_used) =
            is_used.entry((activity, write.name, place)).or_insert((write.span, false));
        *is_used |= write.is_published || flow.is_live(node, write.name);
    }
    for ((activity, name, _), (span, is_used)) in is_used {
        if !is_used
            && read.contains(name)
            && !is_orchestrated(name)
            && !is_blamed(report, activity, name)
        {
            let finding = Finding::new(
                Rule::DeadWrite,
                span,
                format!("no path after this write of `{name}` reads it"),
            );
            let help = "it is read only earlier, on other paths, or after it is written again";
            report.push(
                finding.activity(context.name(activity)).variable(name).help(help.to_owned()),
            );
        }
    }
}

/// A write that comes too late for its read has been reported as the read's fault.
fn is_blamed(report: &Report<'_>, activity: usize, name: &str) -> bool {
    let is_early_read =
        |each: &Finding| matches!(each.rule, Rule::ReadBeforeWrite | Rule::MaybeUnset);
    report.is_explained(activity, name)
        || report
            .findings
            .iter()
            .any(|each| is_early_read(each) && each.variable.as_deref() == Some(name))
}
