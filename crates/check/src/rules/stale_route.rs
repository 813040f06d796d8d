//! `stale-route`: a route on a cycle that tests a value which nothing on the cycle writes.

use troth_plan::{Finding, Rule, Span, uses::Role};

use super::arrows;
use crate::context::{Context, Report, Usage};

pub(super) fn check<'a>(context: &Context<'a>, report: &mut Report<'a>) {
    for members in &context.graph.cycles {
        for usage in members.iter().filter_map(|member| context.activities.get(*member)) {
            for used in usage.uses.iter().filter(|used| used.role == Role::Route) {
                let name = used.name;
                let is_mode = is_settled_once(context, name);
                let allows = |index: &usize| {
                    context
                        .activities
                        .get(*index)
                        .is_some_and(|each| each.activity.allow.contains(&Rule::StaleRoute))
                };
                let is_exempt = context.is_owned(name)
                    || (is_mode && context.writers(name).iter().chain([&usage.index]).any(allows))
                    || context.writers(name).is_empty()
                    || context.is_writer(usage.index, name)
                    || report.is_explained(usage.index, name);
                let Some(cycle) = (!is_exempt)
                    .then(|| stale_cycle(context, members, usage, name, used.span))
                    .flatten()
                else {
                    continue;
                };
                let message = format!(
                    "this route tests `{name}`, which nothing on the cycle {} writes",
                    arrows(&cycle)
                );
                let mut finding = Finding::new(Rule::StaleRoute, used.span, message);
                if let Some(declared) = context.variables.get(name) {
                    finding = finding.related(declared.span, "written outside the cycle");
                }
                let help = match is_mode && !context.is_delegated() {
                    true => {
                        "every lap sees the same value; write it on the cycle, or, if it is a mode for the whole run, give its writer `allow: [stale-route]`"
                    }
                    false => {
                        "every lap sees the same value; write it on the cycle, or let the workflow own it"
                    }
                };
                report.push(
                    finding
                        .activity(&usage.activity.name)
                        .variable(name)
                        .path(cycle)
                        .help(help.to_owned()),
                );
                report.explain_in(usage.index, name);
            }
        }
    }
}

/// No activity that writes it can run twice.
fn is_settled_once(context: &Context<'_>, name: &str) -> bool {
    let is_on_cycle =
        |writer| context.graph.cycles.iter().any(|members| members.binary_search(writer).is_ok());
    !context.writers(name).iter().any(is_on_cycle)
}

/// A cycle that makes the test at `test` on each lap, and passes no writer of `name`.
fn stale_cycle(
    context: &Context<'_>,
    members: &[usize],
    usage: &Usage<'_>,
    name: &str,
    test: Span,
) -> Option<Vec<String>> {
    let is_member = |activity: usize| members.binary_search(&activity).is_ok();
    let is_ever_written = context.writers(name).iter().any(|writer| is_member(*writer));
    let tests_here = |route: &&troth_plan::Route| {
        route.when.iter().flat_map(|when| when.names()).any(|each| each == (name, test))
    };
    // An agent weighs all the routes at once. The engine makes a test only on the way to later ones.
    let starts: Vec<usize> = if context.is_delegated() && !is_ever_written {
        context.graph.successors(usage.index).collect()
    } else {
        let routes = usage.activity.routes.iter().skip_while(|route| !tests_here(route));
        routes.filter_map(|route| context.plan.activities.get_index_of(route.to.name())).collect()
    };
    let may_pass = |activity| is_member(activity) && !context.is_writer(activity, name);
    let back = context.graph.path(starts.into_iter(), usage.index, may_pass)?;
    Some([usage.activity.name.clone()].into_iter().chain(back).collect())
}
