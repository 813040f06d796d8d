//! Where a stranger's text begins, and which parts of an expression hand text on.

use std::collections::BTreeSet;

use super::{ERROR, RESULT};
use crate::{
    Capability, Definition, Expr, ExprKind, ForEach, Plan, Project, Step, StepKind, Trigger, Type,
    agent_result, answer_result, command_result,
    expr::{Entry, Function, Operator},
    signal_result,
};

/// A name that an expression reads, and the field of it, where it reads only one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Path<'a> {
    pub root: &'a str,
    pub field: Option<&'a str>,
}

/// The types of the names at one place in a workflow.
pub struct Typing<'t> {
    pub variable: &'t dyn Fn(&str) -> Option<Type>,
    /// Outermost first.
    pub loops: &'t [&'t ForEach],
    pub result: Type,
}

impl Typing<'_> {
    /// The paths whose text may be in the value. One that only chooses among values is not among them.
    pub fn text_in<'e>(&self, expr: &'e Expr) -> Vec<Path<'e>> {
        let of_all = |parts: &mut dyn Iterator<Item = &'e Expr>| {
            parts.flat_map(|part| self.text_in(part)).collect()
        };
        match &expr.kind {
            _ if expr.root().is_some() => {
                expr.path().filter(|_| self.of(expr).holds_text()).into_iter().collect()
            }
            ExprKind::Field(inner, _) | ExprKind::Index(inner, _) => self.text_in(inner),
            ExprKind::If(..) => of_all(&mut expr.children().skip(1)),
            ExprKind::List(_)
            | ExprKind::Map(_)
            | ExprKind::Text(_)
            | ExprKind::Binary(Operator::Add, ..) => of_all(&mut expr.children()),
            ExprKind::Call(function, _) if function.keeps_text() => of_all(&mut expr.children()),
            _ => Vec::new(),
        }
    }

    /// Of a path. Anything else may be anything.
    pub fn of(&self, path: &Expr) -> Type {
        match &path.kind {
            ExprKind::Name(name) if name == RESULT => self.result.clone(),
            ExprKind::Name(name) if name == ERROR => command_result(),
            ExprKind::Name(name) => {
                let names =
                    |each: &&ForEach| each.item.as_ref().is_some_and(|item| item.name == *name);
                let element = |(outer, rest): (&[&ForEach], &[&ForEach])| {
                    Some(items(
                        Typing { variable: self.variable, loops: outer, result: Type::Any }
                            .of(&rest.first()?.over),
                    ))
                };
                let found = match self.loops.iter().rposition(names) {
                    Some(at) => element(self.loops.split_at(at)),
                    None => (self.variable)(name),
                };
                found.unwrap_or_default()
            }
            ExprKind::Field(inner, field) => match self.of(inner) {
                Type::Object(fields) => {
                    fields.get(field).map(|each| each.ty.clone()).unwrap_or_default()
                }
                _ => Type::Any,
            },
            ExprKind::Index(inner, _) => items(self.of(inner)),
            _ => Type::Any,
        }
    }
}

fn items(list: Type) -> Type {
    if let Type::Array(items) = list { (*items).clone() } else { Type::Any }
}

impl Function {
    fn keeps_text(self) -> bool {
        match self {
            Self::String
            | Self::Json
            | Self::Trim
            | Self::Split
            | Self::Join
            | Self::Pluck
            | Self::Slug
            | Self::UrlEncode => true,
            Self::Size
            | Self::Int
            | Self::Contains
            | Self::StartsWith
            | Self::EndsWith
            | Self::Matches
            | Self::Timestamp
            | Self::Duration
            | Self::Datetime
            | Self::Truthy => false,
        }
    }
}

impl<'a> Path<'a> {
    pub fn whole(root: &'a str) -> Self {
        Self { root, field: None }
    }
}

impl Expr {
    /// Every path that it reads, for whatever purpose.
    pub fn paths(&self) -> Vec<Path<'_>> {
        match &self.kind {
            ExprKind::Name(_) => self.path().into_iter().collect(),
            ExprKind::Field(inner, _) if matches!(inner.kind, ExprKind::Name(_)) => {
                self.path().into_iter().collect()
            }
            _ => self.children().flat_map(Self::paths).collect(),
        }
    }

    fn path(&self) -> Option<Path<'_>> {
        match &self.kind {
            ExprKind::Name(root) => Some(Path::whole(root)),
            ExprKind::Field(inner, field) if let ExprKind::Name(root) = &inner.kind => {
                Some(Path { root, field: Some(field) })
            }
            ExprKind::Field(inner, _) | ExprKind::Index(inner, _) => inner.path(),
            _ => None,
        }
    }
}

impl Step {
    pub fn result_type(&self, project: &Project) -> Type {
        match &self.kind {
            StepKind::Effect(effect) if effect.agent().is_some() => agent_result(),
            StepKind::Effect(effect) => project
                .capabilities
                .get(&effect.capability.name)
                .map(|each| each.result.clone())
                .unwrap_or_default(),
            StepKind::Ask(_) => answer_result(Type::String),
            StepKind::Wait(_) => signal_result(),
            _ => Type::Any,
        }
    }

    /// An error may quote any value that its step has evaluated, as that of `int(title)` does.
    pub fn quoted_in_errors(&self) -> impl Iterator<Item = Path<'_>> {
        self.effect()
            .into_iter()
            .flat_map(|effect| &effect.args)
            .chain(&self.set)
            .flat_map(|entry| entry.value.paths())
    }
}

impl Plan {
    /// What its triggers make of an event's text.
    pub fn inputs_from_events(&self) -> impl Iterator<Item = &Entry> {
        let has_text = |entry: &&Entry| {
            let typing = Typing { variable: &|_| None, loops: &[], result: Type::Any };
            self.inputs.get(&entry.name).is_some_and(|input| input.ty.holds_text())
                && typing
                    .text_in(&entry.value)
                    .iter()
                    .any(|path| [Trigger::EVENT, Trigger::EVENT_TYPE].contains(&path.root))
        };
        self.triggers.iter().flat_map(|trigger| &trigger.inputs).filter(has_text)
    }

    /// However a run is started.
    pub fn untrusted_inputs(&self) -> BTreeSet<&str> {
        let marked =
            self.inputs.iter().filter(|(_, input)| input.is_untrusted && input.ty.holds_text());
        marked
            .map(|(name, _)| name.as_str())
            .chain(self.inputs_from_events().map(|entry| entry.name.as_str()))
            .collect()
    }

    /// Whoever chooses the text of `workspace.base` chooses the files.
    pub fn text_in_base(&self) -> Vec<Path<'_>> {
        let variable = |name: &str| self.inputs.get(name).map(|input| input.ty.clone());
        let typing = Typing { variable: &variable, loops: &[], result: Type::Any };
        self.workspace
            .iter()
            .flat_map(|workspace| &workspace.base)
            .flat_map(|base| typing.text_in(base))
            .collect()
    }
}

impl Project {
    /// Whether a call may come upon untrusted text that it was not given.
    pub fn has_source_behind(&self, capability: &Capability) -> bool {
        capability.is_untrusted
            || self
                .reachable_from(self.workflows_behind(capability).collect())
                .iter()
                .any(|plan| self.has_source_in(plan))
    }

    fn has_source_in(&self, plan: &Plan) -> bool {
        let mut called = plan.effects().flat_map(|effect| effect.capabilities());
        plan.declarations().any(|(_, declared, _)| declared.is_untrusted)
            || plan.inputs_from_events().next().is_some()
            || (self.capabilities.values().any(|each| each.is_untrusted)
                && called.any(|name| {
                    self.capabilities.get(&name.name).is_some_and(|each| each.is_untrusted)
                }))
    }
}

impl Definition {
    pub fn has_untrusted_text(&self) -> bool {
        self.reachable_plans().iter().any(|plan| self.project.has_source_in(plan))
    }
}
