//! What must not get untrusted text, and the smallest remedy for each.

use troth_gate::Occasion;
use troth_plan::{
    AgentTask, Capability, Class, Effect, EffectKind, Expr, ExprKind, Finding, HarnessKind, Rule,
    Span, Step, Type,
    expr::Entry,
    own_tools::Grant,
    trust::{Typing, argv_of},
};

use super::{Mark, State, Walk};

const AS_ARGUMENT: &str = r#"pass it as an argument, as in `[sh, -c, 'echo "$1"', sh, "${{ text }}"]`, or in `env` or `stdin`, to a script that is written out"#;
const AS_ENUM: &str = "narrow it to an `enum`, or have a person `vouch` for it";
const IN_SANDBOX: &str = "add a `sandbox`, such as `sandbox: workspace`";

/// A part of a command that must be its author's.
struct Misuse {
    span: Span,
    part: String,
    remedy: &'static str,
    mark: Mark,
}

impl<'a> Walk<'a, '_> {
    fn sink(&mut self, span: Span, what: &str, remedy: &str, mark: &Mark) {
        let finding =
            Finding::new(Rule::UntrustedFlow, span, format!("untrusted text reaches {what}"));
        self.breach(finding.help(remedy.to_owned()), mark);
    }

    pub(super) fn setup_breach(&mut self, span: Span, mark: &Mark) {
        self.sink(
            span,
            "`workspace.setup`, which has no sandbox",
            "make it a step with a `sandbox`",
            mark,
        );
    }

    pub(super) fn check_run(&mut self, step: &'a Step, effect: &'a Effect, state: &State<'a>) {
        if !matches!(effect.kind, EffectKind::Run { .. }) {
            return;
        }
        // A step that runs what it has written itself could as well do so in one go.
        let written = state
            .files()
            .find(|(writer, _)| *writer != step.span)
            .filter(|_| self.project.sandbox_of(self.plan, effect).is_none());
        match (misuse(&effect.args, &|value| self.text_in(state, value)), written) {
            (Some(Misuse { span, part, remedy, mark }), _) => {
                self.sink(span, &format!("{part} of the step `{}`", step.id), remedy, &mark)
            }
            (None, Some((_, mark))) => self.sink(
                step.span,
                &format!("the files on which `{}` runs with no sandbox", step.id),
                IN_SANDBOX,
                mark,
            ),
            (None, None) => {}
        }
    }

    pub(super) fn check_agent(
        &mut self,
        step: &'a Step,
        effect: &'a Effect,
        task: &'a AgentTask,
        mark: &Mark,
        state: &State<'a>,
    ) {
        if let Some(Misuse { span, part, remedy, mark }) =
            misuse(&effect.args, &|value| self.text_in(state, value))
        {
            self.sink(span, &format!("{part} of the step `{}`", step.id), remedy, &mark);
        }
        let is_script = self
            .project
            .agents
            .get(task.agent_name())
            .is_some_and(|agent| agent.harness == HarnessKind::Command);
        // To fetch a page is to send its address.
        let acting = task
            .own_tools()
            .into_iter()
            .map(Grant::new)
            .find(|grant| !grant.only_reads() || grant.tool == "WebFetch");
        let power = if is_script {
            Some("is a program that nothing keeps to reading".to_owned())
        } else {
            acting.map(|grant| format!("has `{}`", grant.tool))
        };
        if let Some(power) = power.filter(|_| self.project.sandbox_of(self.plan, effect).is_none())
        {
            self.sink(
                step.span,
                &format!("an agent with no sandbox, which {power}"),
                IN_SANDBOX,
                mark,
            );
        }
        let project = self.project;
        for (tool, capability) in
            task.tools.iter().filter_map(|tool| Some((tool, project.capabilities.get(&tool.name)?)))
        {
            if capability.class != Class::Read
                && self.may_go_alone(capability, Some(task.agent_name()))
            {
                let what = format!(
                    "an agent that may call `{}`, a {} capability, without approval",
                    tool.name, capability.class
                );
                let remedy = format!(
                    "have the agent return an `enum` that a step acts on, or ask a person, by a policy that needs `context.approved` where `context.untrusted`; if such text can do no harm there, give `{}` `accepts_untrusted: true`",
                    tool.name
                );
                self.sink(tool.span, &what, &remedy, mark);
            }
        }
    }

    pub(super) fn check_call(&mut self, step: &'a Step, capability: &Capability, mark: &Mark) {
        if capability.class == Class::Destructive && self.may_go_alone(capability, self.caller) {
            let what = format!(
                "the arguments of `{}`, a destructive capability that needs no approval",
                capability.name
            );
            self.sink(
                step.span,
                &what,
                &format!("{AS_ENUM}, or have the policy need `context.approved`"),
                mark,
            );
        }
    }

    /// A capability's command is held to the same as a step's.
    pub(super) fn check_drivers(
        &mut self,
        call: Span,
        capability: &'a Capability,
        arguments: &[(&'a str, Mark)],
    ) {
        let variable = |name: &str| Some(capability.args.as_ref()?.get(name)?.ty.clone());
        let typing = Typing { variable: &variable, loops: &[], result: Type::Any };
        let text_in = |value: &'a Expr| {
            let paths = typing.text_in(value);
            Mark::any(
                arguments
                    .iter()
                    .filter(|(name, _)| paths.iter().any(|path| path.root == *name))
                    .map(|(_, mark)| mark),
            )
        };
        for driver in capability.drivers.iter().filter(|_| !arguments.is_empty()) {
            if let Some(Misuse { span, part, remedy, mark }) = misuse(driver.request(), &text_in) {
                let name = &capability.name;
                let mark = self.extend(
                    mark,
                    span,
                    format!("`{name}`"),
                    format!("`{name}` puts its argument here"),
                );
                self.sink(call, &format!("{part} of `{name}`"), remedy, &mark);
            }
        }
    }

    fn may_go_alone(&self, capability: &Capability, agent: Option<&str>) -> bool {
        let activity = self.activity.map_or("", |activity| &activity.name);
        let occasion = Occasion { workflow: &self.plan.name, activity, agent, is_untrusted: true };
        !capability.accepts_untrusted && self.shared.forecast.of(capability, occasion).may_go_alone
    }
}

fn misuse<'a>(request: &'a [Entry], text_in: &dyn Fn(&'a Expr) -> Option<Mark>) -> Option<Misuse> {
    let part =
        |name: &str| request.iter().find(|entry| entry.name == name).map(|entry| &entry.value);
    let found = |value: &'a Expr, part: &str, remedy| {
        Some(Misuse { span: value.span, part: part.to_owned(), remedy, mark: text_in(value)? })
    };
    let variables = || {
        let ExprKind::Map(variables) = &part("env")?.kind else { return None };
        let mut code =
            variables.iter().filter(|variable| troth_shell::is_code_variable(&variable.name));
        code.find_map(|variable| {
            found(
                &variable.value,
                &format!("`{}`, which names code, in the `env`", variable.name),
                AS_ENUM,
            )
        })
    };
    let command = || {
        let argv = part("argv")?;
        let given = || {
            ["argv", "env", "stdin"].into_iter().find_map(|name| {
                found(part(name)?, "code that is put together in the command", AS_ARGUMENT)
            })
        };
        given()?;
        let runs = |unknown: Option<&Expr>| {
            let mut words =
                argv_of(argv, |word| unknown.is_none_or(|unknown| !std::ptr::eq(word, unknown)));
            // A program that only a run knows, and that takes `-c`, is as good as a shell.
            if let [program, option, ..] = words.as_mut_slice()
                && program.text == "0"
                && ["-c", "-e"].contains(&option.text.as_str())
            {
                (program.text, option.text) = ("sh".to_owned(), "-c".to_owned());
            }
            troth_shell::runs_unknown_code(&words)
        };
        let mut words = argv.children();
        found(words.next()?, "the program", AS_ENUM).or_else(|| match runs(None) {
            true => given(),
            false => words.find_map(|word| {
                found(word, "the script", AS_ARGUMENT).filter(|_| runs(Some(word)))
            }),
        })
    };
    command().or_else(|| found(part("cwd")?, "the `cwd`", AS_ENUM)).or_else(variables)
}
