//! `no-exit`: routes that can all be false.

use troth_plan::{Finding, Rule};

use super::arrows;
use crate::{
    context::{Context, Report},
    flow::Flow,
    logic::Formula,
};

pub(super) fn check(context: &Context<'_>, flow: &mut Flow<'_>, report: &mut Report<'_>) {
    let open = flow.routings.iter().filter(|routing| routing.none_taken != Formula::FALSE);
    for (index, node, none_taken) in
        open.map(|each| (each.activity, each.node, each.none_taken)).collect::<Vec<_>>()
    {
        let Some(activity) = context.activities.get(index).map(|usage| usage.activity) else {
            continue;
        };
        // A route that is wrong in some other way covers less than its author meant.
        let is_route = |finding: &Finding| {
            let is_within = |route: &troth_plan::Route| {
                route.span.file == finding.span.file
                    && route.span.range().contains(&finding.span.range().start)
            };
            matches!(finding.rule, Rule::TypeMismatch | Rule::UnknownName)
                && activity.routes.iter().any(is_within)
        };
        if activity.is_partial || report.findings.iter().any(is_route) {
            continue;
        }
        if let Some((witness, last)) = flow.path_to(node, none_taken).zip(activity.routes.last()) {
            let path = flow.activities(&witness);
            let message = format!(
                "every route out of `{}` can be false, on the path {}",
                activity.name,
                arrows(&path)
            );
            let help = "add a last route with no `when`, such as `{ to: end }`";
            report.push(
                Finding::new(Rule::NoExit, last.span, message)
                    .activity(&activity.name)
                    .path(path)
                    .help(help.to_owned()),
            );
        }
    }
}
