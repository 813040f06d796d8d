//! `write-race`: concurrent steps whose result depends on their order, or a private write that is
//! used outside its element.

use rustc_hash::FxHashSet;
use troth_plan::{Block, Finding, Rule, Span, Step, StepKind, all_steps, uses};

use crate::{
    context::{Context, Report, Usage},
    flow::Flow,
    logic::{Formula, Logic},
};

pub(super) fn check<'a>(context: &Context<'a>, flow: &mut Flow<'a>, report: &mut Report<'a>) {
    for usage in &context.activities {
        for step in all_steps(&usage.activity.steps) {
            if let StepKind::Parallel(branches) = &step.kind {
                shared_writes(usage, branches, &mut flow.logic, report);
            }
        }
    }
    for &(activity, step, after) in &flow.concurrent_loops {
        let StepKind::ForEach(each) = &step.kind else { continue };
        let is_collected = |name: &str| each.collect.iter().any(|entry| entry.name == name);
        for used in
            uses::of_block(&each.body, Vec::new()).into_iter().filter(|used| used.is_write())
        {
            if flow.is_live(after, used.name)
                && !is_collected(used.name)
                && !report.is_explained(activity, used.name)
            {
                let message = format!(
                    "`{}` is written for each element of a concurrent loop, and used outside it",
                    used.name
                );
                let finding = Finding::new(Rule::WriteRace, used.span, message)
                    .related(step.span, "what this loop's body writes is private to its element")
                    .help(
                        "bring the values out with `collect`, or remove `concurrency`".to_owned(),
                    );
                report.push(finding.activity(context.name(activity)).variable(used.name));
                report.explain(used.name);
            }
        }
    }
}

fn shared_writes<'a>(
    usage: &Usage<'a>,
    branches: &'a [Block],
    logic: &mut Logic<'_>,
    report: &mut Report<'a>,
) {
    let writes: Vec<_> =
        branches.iter().map(|branch| guarded_writes(branch, Formula::TRUE, logic)).collect();
    let changing: FxHashSet<&str> = writes.iter().flatten().map(|(name, ..)| *name).collect();
    for (index, branch) in writes.iter().enumerate() {
        for &(name, span, guard) in branch {
            for &(_, other, other_guard) in
                writes.iter().take(index).flatten().filter(|(other, ..)| *other == name)
            {
                let [a, b] = [guard, other_guard]
                    .map(|guard| logic.forget(guard, |name| changing.contains(name)));
                if logic.diagrams.and(a, b) != Formula::FALSE
                    && !report.is_explained(usage.index, name)
                {
                    let finding = Finding::new(
                        Rule::WriteRace,
                        span,
                        format!("two parallel branches write `{name}`"),
                    )
                    .related(other, "the other write")
                    .help(
                        "give each branch a variable of its own, and combine them after the join"
                            .to_owned(),
                    );
                    report.push(finding.activity(&usage.activity.name).variable(name));
                    report.explain(name);
                }
            }
        }
    }
}

/// The writes that leave a block, each with the gates around it.
fn guarded_writes<'a>(
    block: &'a [Step],
    guard: Formula,
    logic: &mut Logic<'_>,
) -> Vec<(&'a str, Span, Formula)> {
    let mut writes = Vec::new();
    for step in block {
        let gate = step.when.as_ref().map_or(Formula::TRUE, |when| logic.condition(when));
        let guard = logic.diagrams.and(guard, gate);
        let mut own: Vec<_> =
            step.set.iter().map(|entry| (entry.name.as_str(), entry.span)).collect();
        let mut is_private = false;
        match &step.kind {
            StepKind::ForEach(each) => {
                own.extend(each.collect.iter().map(|entry| (entry.name.as_str(), entry.span)));
                is_private = each.concurrency.is_some();
            }
            _ if step.blocks().is_empty() => {
                let uses = uses::of_block(std::slice::from_ref(step), Vec::new()).into_iter();
                own = uses
                    .filter(|used| used.is_write())
                    .map(|used| (used.name, used.span))
                    .collect();
            }
            _ => {}
        }
        for inner in step.blocks().iter().filter(|_| !is_private) {
            // A gate inside a loop may test the element, so only the outer ones are relied on.
            writes.extend(
                guarded_writes(inner, guard, logic)
                    .into_iter()
                    .map(|(name, span, _)| (name, span, guard)),
            );
        }
        writes.extend(own.into_iter().map(|(name, span)| (name, span, guard)));
    }
    writes
}
