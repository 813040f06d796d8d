//! `sandbox-escape`: a capability runs outside every sandbox, and a build tool runs what the workspace says.

use troth_plan::{DriverSpec, ExprKind, Finding, Rule, value};

use crate::context::{Context, Report};

pub(super) fn check(Context { plan, project, .. }: &Context<'_>, report: &mut Report<'_>) {
    if plan.effects().all(|effect| project.sandbox_of(plan, effect).is_none()) {
        return;
    }
    for (activity, step) in plan.steps() {
        for called in step.effect().iter().flat_map(|effect| effect.capabilities()) {
            let Some(capability) = project.capabilities.get(&called.name) else { continue };
            if let Some(tool) = capability.drivers.iter().find_map(build_tool) {
                let message = format!(
                    "`{}` runs `{tool}` outside the sandbox, on files that a sandboxed step may have written",
                    called.name
                );
                let help = "run it in a sandboxed `run` step, or give the capability a `cwd` outside the workspace";
                let finding = Finding::new(Rule::SandboxEscape, called.span, message);
                report.push(finding.activity(&activity.name).help(help.to_owned()));
            }
        }
    }
}

fn build_tool(driver: &DriverSpec) -> Option<String> {
    let is_elsewhere = driver
        .part("cwd")
        .and_then(|cwd| cwd.constant())
        .is_some_and(|cwd| value::text(&cwd).starts_with('/'));
    let ExprKind::List(words) = &driver.part("argv").filter(|_| !is_elsewhere)?.kind else {
        return None;
    };
    let fixed = words.iter().map_while(|word| Some(value::text(&word.constant()?).into_owned()));
    let commands = troth_shell::read_argv(&Vec::from_iter(fixed)).commands;
    commands.iter().find(|command| command.is_build_tool()).map(|command| command.name().to_owned())
}
