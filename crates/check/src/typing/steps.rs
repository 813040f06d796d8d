//! Gives each expression in a step its scope and the type that it must have.

use std::sync::Arc;

use troth_plan::{
    Access, Activity, Ask, Capability, Effect, EffectKind, Finding, ForEach, Named, Rule, Sandbox,
    Step, StepKind, Target, Type, answer_result, builtin, command_result, expr::Entry,
    signal_result,
};

use super::{Typer, expr::fits, unknown};

impl<'a> Typer<'a, '_> {
    pub(super) fn activity(&mut self, activity: &'a Activity) {
        self.block(&activity.steps);
        activity.idle_tests.iter().for_each(|test| self.condition(test));
        for route in &activity.routes {
            route.when.iter().for_each(|when| self.condition(when));
            if let Target::Fail(Some(message)) = &route.to {
                self.infer(message);
            }
        }
    }

    fn block(&mut self, block: &'a [Step]) {
        for step in block {
            step.when.iter().for_each(|when| self.condition(when));
            step.requires.iter().for_each(|fact| self.fact(fact));
            match self.work(step) {
                Some(result) => self.with_local("result", result, |typer| typer.assign(&step.set)),
                None => self.assign(&step.set),
            }
        }
    }

    fn fact(&mut self, Named { name, span }: &Named) {
        let local = self
            .locals
            .iter()
            .map(|(name, _)| *name)
            .chain(troth_plan::expr::RESERVED)
            .any(|local| local == name);
        let message = match self.declared(name) {
            _ if local => format!("`requires` takes variables, and `{name}` is none"),
            Type::Any => return,
            ty if *ty.base() == Type::Boolean => return,
            ty => format!("`requires` takes booleans, and `{name}` is {ty}"),
        };
        self.findings.push(Finding::new(Rule::TypeMismatch, *span, message).variable(name));
    }

    /// Checks a step's own work, and gives the type of its `result`.
    fn work(&mut self, step: &'a Step) -> Option<Type> {
        match &step.kind {
            StepKind::Effect(effect) => return self.effect(effect),
            StepKind::Ask(ask) => return Some(self.ask(ask)),
            StepKind::Wait(wait) => {
                self.expect(wait.subject(), &Type::String, "wait");
                return wait.is_for_signal().then(signal_result);
            }
            StepKind::Assert { condition, message } => {
                self.condition(condition);
                message.iter().for_each(|message| _ = self.infer(message));
            }
            StepKind::ForEach(each) => self.for_each(each),
            StepKind::While(repeat) => {
                self.condition(&repeat.condition);
                self.block(&repeat.body);
            }
            StepKind::Instruction(accesses) => {
                for access in accesses {
                    match access {
                        Access::Read(expr) => _ = self.infer(expr),
                        Access::Write { variable, value: Some(value), .. } => {
                            self.expect(value, &self.declared(&variable.name), &variable.name);
                        }
                        Access::Write { .. } | Access::Consult(_) => {}
                    }
                }
            }
            StepKind::Parallel(_) | StepKind::Group(_) => {
                step.blocks().iter().for_each(|block| self.block(block))
            }
            // A step whose kind did not load has only its `set` left, which may well use `result`.
            StepKind::Set => return self.is_partial.then_some(Type::Any),
        }
        None
    }

    fn declared(&self, name: &str) -> Type {
        self.variables.get(name).map_or(Type::Any, |each| each.ty.clone())
    }

    fn assign(&mut self, entries: &'a [Entry]) {
        for Entry { name, value, .. } in entries {
            self.expect(value, &self.declared(name), name);
            self.note_assigned(name, self.types.of(value));
        }
    }

    fn note_assigned(&mut self, name: &'a str, ty: Type) {
        if ty != Type::Any && ty != Type::Null {
            self.types.assigned.entry(name).or_insert(ty);
        }
    }

    fn effect(&mut self, effect: &'a Effect) -> Option<Type> {
        self.sandbox(effect.sandbox.as_ref());
        let capability = match effect.kind {
            EffectKind::Call => self.callable(&effect.capability, &[builtin::ASK]),
            _ => self.capability(&effect.capability),
        };
        let mut result = capability.map_or(Type::Any, |capability| capability.result.clone());
        match capability.filter(|_| matches!(effect.kind, EffectKind::Call)) {
            Some(capability) => self.arguments(effect, capability),
            None => effect.args.iter().for_each(|argument| _ = self.infer(&argument.value)),
        }
        if effect.capability.name == builtin::ECHO {
            let echoed = effect
                .args
                .iter()
                .map(|argument| (argument.name.clone(), self.types.of(&argument.value).into()));
            result = Type::Object(Arc::new(echoed.collect()));
        }
        if let Some(handler) = &effect.on_error {
            let message = ("message", Type::String);
            let error = if result == command_result() {
                Type::object([
                    message,
                    ("stdout", Type::String),
                    ("stderr", Type::String),
                    ("exit_code", Type::Integer),
                ])
            } else {
                Type::object([message])
            };
            self.with_local("error", error, |typer| typer.assign(&handler.set));
        }
        let Some(task) = effect.agent() else { return Some(result) };
        task.tools.iter().for_each(|tool| _ = self.callable(tool, &[]));
        if let Some(Named { name, span }) =
            task.using.as_ref().filter(|agent| !self.project.agents.contains_key(&agent.name))
        {
            self.missing_from_project("agent", name, *span, self.project.agents.keys());
        }
        Some(troth_plan::agent_result())
    }

    pub(super) fn capability(&mut self, Named { name, span }: &Named) -> Option<&'a Capability> {
        let capability = self.project.capabilities.get(name);
        if capability.is_none() {
            self.missing_from_project("capability", name, *span, self.project.capabilities.keys());
        }
        capability.map(|capability| &**capability)
    }

    pub(super) fn callable(&mut self, name: &Named, for_agents: &[&str]) -> Option<&'a Capability> {
        let capability = self.capability(name)?;
        let Some(kind) =
            capability.own_step().or(for_agents.contains(&name.name.as_str()).then_some("ask"))
        else {
            return Some(capability);
        };
        let finding =
            Finding::invalid(name.span, format!("`{}` cannot be called by name here", name.name));
        self.findings.push(finding.help(format!("use a step of kind `{kind}`")));
        None
    }

    fn arguments(&mut self, effect: &'a Effect, capability: &Capability) {
        let earlier = self.findings.len();
        for Entry { name, span, value } in &effect.args {
            match capability.args.as_ref().map(|declared| (declared, declared.get(name))) {
                Some((_, Some(declared))) => self.expect(value, &declared.ty, name),
                Some((declared, None)) => {
                    self.findings.push(unknown(
                        &format!("`{}` has no argument", capability.name),
                        name,
                        *span,
                        declared.keys(),
                    ));
                }
                None => _ = self.infer(value),
            }
        }
        let is_misspelt =
            self.findings.iter().skip(earlier).any(|finding| finding.rule == Rule::UnknownName);
        for (name, declared) in
            capability.args.iter().flatten().filter(|(_, each)| each.is_required() && !is_misspelt)
        {
            if effect.args.iter().all(|given| given.name != *name) {
                let message =
                    format!("`{}` needs the argument `{name}`, {}", capability.name, declared.ty);
                self.findings.push(Finding::new(
                    Rule::TypeMismatch,
                    effect.capability.span,
                    message,
                ));
            }
        }
    }

    fn ask(&mut self, ask: &'a Ask) -> Type {
        self.infer(&ask.question);
        let ids = ask.options.iter().map(|option| option.id.as_str().into());
        let result = answer_result(if ask.options.is_empty() {
            Type::String
        } else {
            Type::OneOf(Type::String.into(), ids.collect())
        });
        for option in &ask.options {
            self.infer(&option.label);
            self.with_local("result", result.clone(), |typer| typer.assign(&option.set));
        }
        self.roles(&ask.roles);
        result
    }

    /// Roles are live, so one may still be granted while a question waits.
    pub(super) fn roles(&mut self, roles: &[Named]) {
        let held = || self.project.permissions.roles.values().flatten();
        let unheld = roles.iter().filter(|role| held().all(|each| *each != role.name));
        self.findings.extend(unheld.map(|role| {
            unknown("nobody in the project has the role", &role.name, role.span, held()).warning()
        }));
    }

    pub(super) fn sandbox(&mut self, named: Option<&Named>) {
        let known = || self.project.sandboxes.keys().map(String::as_str).chain([Sandbox::NONE]);
        if let Some(Named { name, span }) =
            named.filter(|named| known().all(|each| each != named.name))
        {
            self.missing_from_project("sandbox", name, *span, known());
        }
    }

    fn for_each(&mut self, each: &'a ForEach) {
        self.need(&each.over, &Type::array(Type::Any));
        let element = match self.infer(&each.over) {
            Type::Array(items) => (*items).clone(),
            Type::Any => Type::Any,
            other => {
                self.mismatch(&each.over, format!("a loop needs an array, and this is {other}"))
            }
        };
        if let Some((item, declared)) = each
            .item
            .as_ref()
            .and_then(|item| Some((item, self.variables.get(item.name.as_str())?)))
        {
            let finding = Finding::invalid(
                item.span,
                format!("the element's name `{}` hides a variable", item.name),
            );
            self.findings.push(
                finding
                    .related(declared.span, "declared here")
                    .help("give `as` another name".to_owned()),
            );
        }
        self.with_local(each.item.as_ref().map_or("", |item| &item.name), element, |typer| {
            typer.block(&each.body);
            for Entry { name, span, value } in &each.collect {
                typer.note_assigned(name, Type::array(Type::Any));
                match typer.declared(name) {
                    Type::Array(items) => typer.expect(value, &items, &format!("{name}[]")),
                    other if fits(&Type::array(Type::Any), &other) => _ = typer.infer(value),
                    other => {
                        let message = format!("`collect` makes an array, and `{name}` is {other}");
                        typer
                            .findings
                            .push(Finding::new(Rule::TypeMismatch, *span, message).variable(name));
                    }
                }
            }
        });
    }
}
