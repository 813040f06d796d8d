//! `endless-cycle`: a cycle with no way out.

use troth_plan::{Finding, Rule, Step, Target, all_steps};

use super::arrows;
use crate::context::{Context, Report};

pub(super) fn check(context: &Context<'_>, report: &mut Report<'_>) {
    for members in &context.graph.cycles {
        let is_member = |activity: usize| members.binary_search(&activity).is_ok();
        let leaves = |to: &str| !context.plan.activities.get_index_of(to).is_some_and(is_member);
        let mut activities = members.iter().filter_map(|member| context.activities.get(*member));
        let has_way_out = activities.clone().map(|usage| usage.activity).any(|activity| {
            let routed = activity.routes.iter().map(|route| route.to.name());
            let exits = all_steps(&activity.steps).flat_map(Step::exits).map(|to| to.name.as_str());
            routed.chain(exits).chain(activity.routes.is_empty().then_some(Target::END)).any(leaves)
        });
        let Some(first) = activities.next().filter(|_| !has_way_out) else { continue };
        let back =
            context.graph.path(context.graph.successors(first.index), first.index, is_member);
        let cycle: Vec<_> =
            [first.activity.name.clone()].into_iter().chain(back.unwrap_or_default()).collect();
        let finding = Finding::new(
            Rule::EndlessCycle,
            first.activity.span,
            format!("the cycle {} has no way out", arrows(&cycle)),
        );
        report.push(
            finding
                .activity(&first.activity.name)
                .path(cycle)
                .help("add a route to `end`, or to an activity outside it".to_owned()),
        );
    }
}
