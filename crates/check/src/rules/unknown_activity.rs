//! `unknown-name` for the targets of routes, and `invalid-definition` for a route that touches
//! `finally`.

use troth_plan::{Finding, Named, Rule, Target};

use crate::{
    context::{Context, Report},
    typing::unknown,
};

/// Says whether every edge leads somewhere.
pub(super) fn check(context: &Context<'_>, report: &mut Report<'_>) -> bool {
    let plan = context.plan;
    let earlier = report.findings.len();
    let missing = |Named { name, span }: &Named| {
        let known = plan.activities.keys().map(String::as_str).chain([Target::END, Target::FAIL]);
        (!plan.activities.contains_key(name)).then(|| match context.may_suggest() {
            true => unknown("there is no activity", name, *span, known),
            false => {
                Finding::new(Rule::UnknownName, *span, format!("there is no activity `{name}`"))
            }
        })
    };
    let misrouted = |to: &Named| {
        let message =
            || format!("`{}` is the `finally` activity, which runs last by itself", to.name);
        missing(to)
            .or_else(|| plan.is_finally(&to.name).then(|| Finding::invalid(to.span, message())))
    };
    report.findings.extend(
        plan.start.iter().filter_map(misrouted).chain(plan.finally.iter().filter_map(missing)),
    );
    for activity in plan.activities.values() {
        let onward = |to: &Named| match plan.is_finally(&activity.name) {
            true => Some(Finding::invalid(to.span, "nothing runs after the `finally` activity")),
            false => misrouted(to),
        };
        report.findings.extend(
            activity
                .successors()
                .filter_map(onward)
                .map(|finding| finding.activity(&activity.name)),
        );
    }
    plan.start.is_some() && report.findings.len() == earlier
}
