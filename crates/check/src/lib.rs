//! The checker. It takes a plan and gives findings; it opens no file and stops at no fault.

mod context;
mod flow;
mod graph;
mod logic;
mod midway;
mod rules;
mod typing;

use std::collections::HashMap;

use troth_plan::{Definition, Finding, Plan, Project, Type};

pub use self::midway::unset_from;

/// A definition with no errors, which is the only kind that may start.
#[derive(Clone, Debug)]
pub struct Checked(Definition);

impl Checked {
    /// Checks a definition. `findings` holds what loading it found, and gains the rest.
    pub fn new(definition: &Definition, findings: &mut Vec<Finding>) -> Option<Self> {
        findings.extend(project(&definition.project));
        for each in definition.reachable_plans() {
            findings.extend(plan(each, &definition.project));
        }
        sort(findings);
        (!findings.iter().any(Finding::is_error)).then(|| Self(definition.clone()))
    }

    /// A definition that a run has pinned. It was checked then, and later rules do not bind it.
    pub fn pinned(definition: Definition) -> Self {
        Self(definition)
    }

    pub fn definition(&self) -> &Definition {
        &self.0
    }
}

/// Runs every rule on one workflow.
pub fn plan(plan: &Plan, project: &Project) -> Vec<Finding> {
    rules::run(plan, project)
}

/// The type of the first value that a `set` or a `collect` gives each variable.
pub fn assigned_types<'a>(plan: &'a Plan, project: &'a Project) -> HashMap<&'a str, Type> {
    typing::check(&context::Context::new(plan, project), &mut context::Report::default()).assigned
}

/// The type that its uses need each undeclared variable to have.
pub fn needed_types<'a>(plan: &'a Plan, project: &'a Project) -> HashMap<&'a str, Type> {
    typing::check(&context::Context::new(plan, project), &mut context::Report::default()).needed
}

/// Checks the agents and capabilities of a project.
pub fn project(project: &Project) -> Vec<Finding> {
    typing::project(project)
}

/// Puts findings in source order, each once.
pub fn sort(findings: &mut Vec<Finding>) {
    let key = |each: &Finding| {
        (each.span, each.rule, each.workflow.clone(), each.activity.clone(), each.message.clone())
    };
    findings.sort_by_cached_key(key);
    findings.dedup();
}
