//! The rules, one to a file. Causes come before their symptoms, which they then silence.

mod conflicting_declaration;
mod dead_route;
mod dead_write;
mod endless_cycle;
mod maybe_unset;
mod no_exit;
mod read_before_write;
mod sandbox_escape;
mod stale_route;
mod unbound_cost;
mod undeclared_use;
mod unknown_activity;
mod unknown_tool;
mod unreachable_activity;
mod unread_write;
mod unused_declaration;
mod unwritten_read;
mod write_race;

use troth_plan::{Finding, Plan, Project, Rule};

use crate::{
    context::{Context, Report},
    flow::Flow,
    typing,
};

pub(crate) fn run(plan: &Plan, project: &Project) -> Vec<Finding> {
    let context = Context::new(plan, project);
    let mut report = Report::default();
    let types = typing::check(&context, &mut report);
    conflicting_declaration::check(&context, &mut report);
    undeclared_use::check(&context, &mut report);
    unwritten_read::check(&context, &mut report);
    unused_declaration::check(&context, &mut report);
    unread_write::check(&context, &mut report);
    unbound_cost::check(&context, &mut report);
    unknown_tool::check(&context, &mut report);
    sandbox_escape::check(&context, &mut report);
    let is_graph_whole = unknown_activity::check(&context, &mut report);

    let mut flow = Flow::new(&context, &types);
    write_race::check(&context, &mut flow, &mut report);
    read_before_write::check(&context, &mut flow, &mut report);
    maybe_unset::check(&context, &mut flow, &mut report);
    stale_route::check(&context, &mut report);
    no_exit::check(&context, &mut flow, &mut report);
    if is_graph_whole && !plan.is_partial {
        unreachable_activity::check(&context, &mut report);
        endless_cycle::check(&context, &mut report);
        dead_route::check(&context, &mut flow, &mut report);
        dead_write::check(&context, &flow, &mut report);
    }
    report.findings.into_iter().filter_map(|finding| weigh(plan, finding)).collect()
}

/// Gives a finding its severity in this plan, or drops it where its activity allows it.
fn weigh(plan: &Plan, finding: Finding) -> Option<Finding> {
    let activity = finding.activity.as_ref().and_then(|name| plan.activities.get(name));
    // That rule has a condition of its own for being allowed.
    if finding.rule != Rule::StaleRoute
        && activity.is_some_and(|activity| activity.allow.contains(&finding.rule))
    {
        return None;
    }
    let writers = || {
        plan.activities.values().filter(|each| {
            finding.variable.as_ref().is_some_and(|name| each.contract.writes.contains_key(name))
        })
    };
    let is_tolerated = plan.delegation.is_some()
        && match finding.rule {
            Rule::ConflictingDeclaration | Rule::UndeclaredUse => false,
            rule if rule.is_about_contracts() => {
                activity.into_iter().chain(writers()).any(|each| each.contract.is_inferred)
            }
            _ => true,
        };
    let finding = Finding { workflow: Some(plan.name.clone()), ..finding };
    Some(if is_tolerated { finding.warning() } else { finding })
}

/// `a → b → c`, with the middle of a long path left out.
fn arrows(path: &[String]) -> String {
    match path {
        [a, b, c, _, _, _, .., x, y, z] => format!("{a} → {b} → {c} → … → {x} → {y} → {z}"),
        _ => path.join(" → "),
    }
}
