//! Types and names in expressions: the rules `type-mismatch` and `unknown-name`.

mod around;
mod expr;
mod steps;

use std::collections::HashMap;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};
use troth_plan::{
    Declaration, Expr, ExprKind, Finding, Named, Project, Rule, Span, Type, limits::WORKFLOW_DEPTH,
    suggest,
};

use crate::context::{Context, Report};

/// What typing learnt about each expression, by its address in the plan.
#[derive(Default)]
pub(crate) struct Types<'a> {
    inferred: IndexMap<*const Expr, (&'a Expr, Type), FxBuildHasher>,
    optional_fields: FxHashSet<*const Expr>,
    pub assigned: HashMap<&'a str, Type>,
    /// What the uses of each undeclared name need it to be.
    pub needed: HashMap<&'a str, Type>,
}

impl<'a> Types<'a> {
    pub(crate) fn of(&self, expr: &Expr) -> Type {
        self.inferred.get(&std::ptr::from_ref(expr)).map_or(Type::Any, |(_, ty)| ty.clone())
    }

    pub(crate) fn is_optional(&self, field: &Expr) -> bool {
        self.optional_fields.contains(&std::ptr::from_ref(field))
    }

    pub(crate) fn comparisons(&self) -> impl Iterator<Item = &'a Expr> {
        self.inferred
            .values()
            .map(|(expr, _)| *expr)
            .filter(|expr| matches!(expr.kind, ExprKind::Binary(..)))
    }
}

struct Typer<'a, 'v> {
    project: &'a Project,
    variables: &'v IndexMap<&'a str, &'a Declaration>,
    locals: Vec<(&'a str, Type)>,
    /// `null` may stand for any value.
    is_lenient: bool,
    /// The activity in hand did not load whole.
    is_partial: bool,
    types: Types<'a>,
    findings: Vec<Finding>,
}

pub(crate) fn check<'a>(context: &Context<'a>, report: &mut Report<'_>) -> Types<'a> {
    let mut typer = Typer::new(context.project, &context.variables);
    typer.is_lenient = context.is_delegated();
    let statuses = ["running", "completed", "failed", "cancelled"].map(Into::into);
    let status = Type::OneOf(Type::String.into(), statuses.into());
    let run = [
        ("id", Type::String),
        ("dir", Type::String),
        ("started_at", Type::String),
        ("status", status),
    ];
    typer.locals.push(("run", Type::object(run)));
    for activity in context.plan.activities.values() {
        typer.is_partial = activity.is_partial;
        typer.activity(activity);
        typer.findings.drain(..).for_each(|finding| report.push(finding.activity(&activity.name)));
    }
    let limited = context.plan.limits.calls.iter().map(|(name, _)| name);
    limited
        .filter(|name| context.project.inner_action(&name.name).is_none())
        .for_each(|name| _ = typer.capability(name));
    typer.sandbox(context.plan.sandbox.as_ref());
    report.findings.append(&mut typer.findings);
    report.findings.extend(around::of_plan(context.plan, context.project));
    typer.types
}

/// Checks what a project's entries name, and each driver's request against its capability's arguments.
pub(crate) fn project(project: &Project) -> Vec<Finding> {
    let no_variables = IndexMap::new();
    let mut typer = Typer::new(project, &no_variables);
    project.agents.values().for_each(|agent| typer.sandbox(agent.sandbox.as_ref()));
    let mut findings = [typer.findings, around::of_notify(project)].concat();
    for capability in project.capabilities.values() {
        let arguments =
            capability.args.iter().flatten().map(|(name, each)| (name.as_str(), each)).collect();
        let mut typer = Typer::new(project, &arguments);
        typer.roles(&capability.approvers);
        for part in capability.drivers.iter().flat_map(|driver| driver.request()) {
            typer.infer(&part.value);
            for (name, span) in
                part.value.names().into_iter().filter(|(name, _)| !arguments.contains_key(name))
            {
                let subject = format!("`{}` has no argument", capability.name);
                findings.push(unknown(&subject, name, span, arguments.keys()));
            }
        }
        findings.append(&mut typer.findings);
        for file in capability.drivers.iter().filter_map(|driver| driver.workflow()) {
            if nests_too_deep(project, file) {
                let message = format!(
                    "`{}` calls itself, or nests workflows past the limit of {WORKFLOW_DEPTH}",
                    capability.name
                );
                findings.push(Finding::invalid(file.span, message));
            }
        }
    }
    findings
}

fn nests_too_deep(project: &Project, file: &Named) -> bool {
    let mut level: Vec<_> = project.workflows.get(&file.name).into_iter().collect();
    for _ in 0..WORKFLOW_DEPTH {
        level = level.into_iter().flat_map(|plan| project.workflows_called_by(plan)).collect();
        level.sort_by_key(|plan| plan.span);
        level.dedup_by_key(|plan| plan.span);
    }
    !level.is_empty()
}

pub(crate) fn unknown<S: AsRef<str>>(
    subject: &str,
    name: &str,
    span: Span,
    known: impl IntoIterator<Item = S>,
) -> Finding {
    Finding::new(Rule::UnknownName, span, format!("{subject} `{name}`"))
        .help(suggest::instead(name, known))
}

impl<'a, 'v> Typer<'a, 'v> {
    fn new(project: &'a Project, variables: &'v IndexMap<&'a str, &'a Declaration>) -> Self {
        Self {
            project,
            variables,
            locals: Vec::new(),
            is_lenient: false,
            is_partial: false,
            types: Types::default(),
            findings: Vec::new(),
        }
    }

    fn with_local(&mut self, name: &'a str, ty: Type, check: impl FnOnce(&mut Self)) {
        self.locals.push((name, ty));
        check(self);
        self.locals.pop();
    }

    fn mismatch(&mut self, at: &Expr, message: String) -> Type {
        let finding = Finding::new(Rule::TypeMismatch, at.span, message);
        let variable = at.names().first().map(|(name, _)| (*name).to_owned());
        self.findings.push(Finding { variable, ..finding });
        Type::Any
    }

    /// Reports a name that the project lacks, unless the project itself did not load.
    fn missing_from_project<S: AsRef<str>>(
        &mut self,
        what: &str,
        name: &str,
        span: Span,
        known: impl IntoIterator<Item = S>,
    ) {
        if !self.project.is_partial {
            self.findings.push(unknown(&format!("the project has no {what}"), name, span, known));
        }
    }
}
