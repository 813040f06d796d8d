//! `dead-route`: a route that is never taken.

use troth_plan::{Finding, Rule, Target};

use crate::{
    context::{Context, Report},
    flow::Flow,
    logic::Formula,
};

pub(super) fn check(context: &Context<'_>, flow: &mut Flow<'_>, report: &mut Report<'_>) {
    let has_errors = |report: &Report<'_>, name: &String| {
        report.findings.iter().any(|each| {
            each.activity.as_ref() == Some(name) && each.is_error() && each.rule != Rule::DeadRoute
        })
    };
    for routing in std::mem::take(&mut flow.routings) {
        let Some(activity) = context.activities.get(routing.activity).map(|usage| usage.activity)
        else {
            continue;
        };
        if routing.taken == [Formula::TRUE] || context.plan.is_finally(&activity.name) {
            continue;
        }
        let is_dead: Vec<bool> =
            routing.taken.iter().map(|taken| flow.is_impossible(routing.node, *taken)).collect();
        // Where no route is taken the activity is never left this way, which is another matter.
        if is_dead.iter().all(|is_dead| *is_dead)
            || !is_dead.contains(&true)
            || has_errors(report, &activity.name)
        {
            continue;
        }
        for (route, _) in activity.routes.iter().zip(&is_dead).filter(|(_, is_dead)| **is_dead) {
            // The delegated format always has a last resort, whether or not its author wrote one.
            let is_last_resort = route.when.is_none()
                && (matches!(route.to, Target::End)
                    || activity
                        .routes
                        .iter()
                        .filter(|other| other.to.name() == route.to.name())
                        .count()
                        > 1);
            if !(context.is_delegated() && is_last_resort) {
                let message = format!(
                    "the route from `{}` to `{}` is never taken",
                    activity.name,
                    route.to.name()
                );
                let help =
                    "its condition cannot hold here, or an earlier route always matches first";
                report.push(
                    Finding::new(Rule::DeadRoute, route.span, message)
                        .activity(&activity.name)
                        .help(help.to_owned()),
                );
            }
        }
    }
}
