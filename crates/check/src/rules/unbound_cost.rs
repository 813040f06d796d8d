//! `unbound-cost`: a cost limit on an agent whose cost will not be known.

use troth_plan::{Effect, Finding, HarnessKind, Project, Rule, value};

use crate::context::{Context, Report};

pub(super) fn check(Context { plan, project, .. }: &Context<'_>, report: &mut Report<'_>) {
    for (activity, step) in plan.steps() {
        let Some((effect, task)) = step.effect().and_then(|effect| Some((effect, effect.agent()?)))
        else {
            continue;
        };
        let limit = match (task.max_cost_usd.or(plan.limits.cost_usd), project.budget) {
            (Some(_), _) => "`limits.cost_usd`",
            (None, Some(_)) => "the project's `budget`",
            (None, None) => continue,
        };

        if let Some((cause, help)) = why_unknown(project, task.agent_name(), effect) {
            let message = format!("{limit} may not bind the step `{}`: {cause}", step.id);
            let finding = Finding::new(Rule::UnboundCost, step.span, message);
            report.push(finding.activity(&activity.name).help(help.to_owned()));
        }
    }
}

fn why_unknown(project: &Project, agent: &str, effect: &Effect) -> Option<(String, &'static str)> {
    let agent = project.agents.get(agent)?;
    let model = match effect.argument("model") {
        Some(own) => own.constant().map(|model| value::text(&model).into_owned()),
        None => agent.model.clone(),
    };
    match (agent.harness, model) {
        // It has prices of its own to fall back on.
        (HarnessKind::ClaudeCode, _) => None,
        (HarnessKind::Command, _) => {
            Some(("a `command` agent reports no cost".to_owned(), "bound it with `timeout`"))
        }
        (HarnessKind::Codex, Some(model)) => project.prices.of(&model).is_none().then(|| {
            (
                format!("the model `{model}` has no price"),
                "add it to the project's `prices`, or use `limits.tokens`",
            )
        }),
        (HarnessKind::Codex, None) => Some((
            "no `model` is named, and the one that Codex chooses may have no price".to_owned(),
            "name a `model`, or use `limits.tokens`",
        )),
    }
}
