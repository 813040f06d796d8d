//! The expressions outside a workflow's activities, and those of a project's `notify`.

use indexmap::IndexMap;
use troth_plan::{
    Class, Declaration, Expr, Feed, Finding, Means, Named, Plan, Project, Rule, Trigger, Type,
    builtin, expr::Entry,
};

use super::{Typer, unknown};

pub(super) fn of_plan(plan: &Plan, project: &Project) -> Vec<Finding> {
    let inputs = plan.inputs.iter().map(|(name, each)| (name.as_str(), each)).collect();
    let mut typer = Typer::new(project, &inputs);
    typer.locals.push(("run", Type::object([("id", Type::String)])));
    for expr in
        plan.workspace.iter().flat_map(|workspace| workspace.base.iter().chain(&workspace.branch))
    {
        typer.infer(expr);
        typer.only_known_names(expr, "the workflow has no input");
    }
    let (mut findings, none) = (typer.findings, IndexMap::new());
    for trigger in &plan.triggers {
        let mut typer = Typer::new(project, &none);
        typer.locals.push((Trigger::NOW, Type::String));
        typer.feed(&trigger.source);
        typer.locals.extend([(Trigger::EVENT, Type::Any), (Trigger::EVENT_TYPE, Type::String)]);
        trigger.when.iter().for_each(|when| typer.condition(when));
        trigger.key.iter().for_each(|key| _ = typer.infer(key));
        trigger
            .when
            .iter()
            .chain(&trigger.key)
            .for_each(|expr| typer.only_known_names(expr, "a trigger has no"));
        typer.bind(&trigger.inputs, Some(&plan.inputs), (trigger.span, "the workflow", "input"));
        findings.append(&mut typer.findings);
    }
    findings
}

pub(super) fn of_notify(project: &Project) -> Vec<Finding> {
    let none = IndexMap::new();
    let mut typer = Typer::new(project, &none);
    typer.locals.push(("run", Type::Any));
    match project.notify.as_ref().map(|notify| &notify.means) {
        Some(Means::Command { env: Some(env), .. }) => {
            typer.infer(env);
            typer.only_known_names(env, "`notify` has no");
        }
        Some(Means::Call { capability, args }) => _ = typer.errand(capability, args),
        _ => {}
    }
    typer.findings
}

impl<'a> Typer<'a, '_> {
    fn feed(&mut self, feed: &'a Feed) {
        match feed {
            Feed::Webhook { secret, .. } if !self.project.secrets.contains_key(&secret.name) => {
                self.missing_from_project(
                    "secret",
                    &secret.name,
                    secret.span,
                    self.project.secrets.keys(),
                )
            }
            Feed::Webhook { .. } => {}
            Feed::Poll { capability, args, .. } => {
                if let Some(class) =
                    self.errand(capability, args).filter(|class| *class != Class::Read)
                {
                    let message = format!(
                        "only a `read` may be polled, and `{}` is a `{class}`",
                        capability.name
                    );
                    self.findings.push(Finding::invalid(capability.span, message));
                }
            }
        }
    }

    /// A call that belongs to no step.
    fn errand(&mut self, named: &Named, args: &'a [Entry]) -> Option<Class> {
        let capability = self.callable(named, &[builtin::ASK])?;
        self.bind(
            args,
            capability.args.as_ref(),
            (named.span, &format!("`{}`", named.name), "argument"),
        );
        Some(capability.class)
    }

    fn bind(
        &mut self,
        given: &'a [Entry],
        declared: Option<&IndexMap<String, Declaration>>,
        (span, owner, what): (troth_plan::Span, &str, &str),
    ) {
        for Entry { name, span, value } in given {
            match declared.map(|declared| declared.get(name).ok_or_else(|| declared.keys())) {
                Some(Ok(declaration)) => self.expect(value, &declaration.ty, name),
                Some(Err(known)) => self.findings.push(unknown(
                    &format!("{owner} has no {what}"),
                    name,
                    *span,
                    known,
                )),
                None => _ = self.infer(value),
            }
            self.only_known_names(value, "there is no");
        }
        let is_missing = |(name, each): &(&String, &Declaration)| {
            each.is_required() && given.iter().all(|entry| entry.name != **name)
        };
        let missing = declared.into_iter().flatten().filter(is_missing);
        self.findings.extend(missing.map(|(name, _)| {
            Finding::new(Rule::TypeMismatch, span, format!("{owner} needs the {what} `{name}`"))
        }));
    }

    /// No contract covers these expressions, so no other rule would tell.
    fn only_known_names(&mut self, expr: &Expr, subject: &str) {
        let known: Vec<_> = self
            .variables
            .keys()
            .copied()
            .chain(self.locals.iter().map(|(name, _)| *name))
            .collect();
        let strangers = expr
            .names()
            .into_iter()
            .filter(|(name, _)| !known.contains(name) && !["result", "error"].contains(name));
        self.findings.extend(strangers.map(|(name, span)| unknown(subject, name, span, &known)));
    }
}
