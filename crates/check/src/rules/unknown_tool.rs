//! `unknown-tool`: a name in `harness_tools` that no client is known to have. A newer one may, so it is a note.

use troth_plan::{
    Finding, Rule,
    own_tools::{self, Grant},
    suggest,
};

use crate::context::{Context, Report};

pub(super) fn check(Context { plan, .. }: &Context<'_>, report: &mut Report<'_>) {
    for (activity, step) in plan.steps() {
        let task = step.effect().and_then(|effect| effect.agent());
        for entry in task.iter().flat_map(|task| task.harness_tools.iter().flatten()) {
            let tool = Grant::new(&entry.name).tool;
            if tool.starts_with("mcp__") || own_tools::known().any(|known| known == tool) {
                continue;
            }
            let message = format!(
                "no client is known to have a tool `{tool}`, so the agent would go without it"
            );
            let finding =
                Finding::new(Rule::UnknownTool, entry.span, message).activity(&activity.name);
            report.push(finding.help(suggest::did_you_mean(tool, own_tools::known())));
        }
    }
}
