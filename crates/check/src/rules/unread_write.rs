//! `unread-write`: a write that nothing consumes.

use troth_plan::{Finding, Rule, uses::Role};

use crate::context::{Context, Report};

pub(super) fn check<'a>(context: &Context<'a>, report: &mut Report<'a>) {
    if context.plan.is_partial {
        return;
    }
    for usage in &context.activities {
        for (name, declaration) in &usage.activity.contract.writes {
            let is_artifact =
                || usage.uses.iter().any(|used| used.role == Role::Artifact && used.name == name);
            if context.is_consumed(name) || report.is_explained(usage.index, name) || is_artifact()
            {
                continue;
            }
            let message =
                format!("`{}` writes `{name}`, and nothing reads it", usage.activity.name);
            let help = (!context.is_delegated()).then(|| {
                "list it under `outputs`, declare it `for_people: true`, or remove the write"
                    .to_owned()
            });
            let finding = Finding::new(Rule::UnreadWrite, declaration.span, message);
            report.push(finding.activity(&usage.activity.name).variable(name).help(help));
        }
    }
}
