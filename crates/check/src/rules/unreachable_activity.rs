//! `unreachable-activity`: an activity that no route leads to.

use troth_plan::{Finding, Rule};

use crate::context::{Context, Report};

pub(super) fn check(context: &Context<'_>, report: &mut Report<'_>) {
    for usage in context.activities.iter().filter(|usage| !context.graph.is_reachable(usage.index))
    {
        let name = &usage.activity.name;
        let message = format!("no path from the start leads to `{name}`");
        report.push(
            Finding::new(Rule::UnreachableActivity, usage.activity.span, message).activity(name),
        );
    }
}
