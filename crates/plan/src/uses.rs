//! What an activity really reads and writes, derived from its steps.

use rustc_hash::FxHashSet;

use crate::{Access, Activity, Expr, Span, Step, StepKind, Target, expr::Entry};

#[derive(Clone, Copy, Debug)]
pub struct Use<'a> {
    pub name: &'a str,
    pub span: Span,
    pub role: Role,
    /// The activity has written the name earlier, in document order.
    pub follows_write: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Read,
    /// Read by a loop's test, after its body.
    Retest,
    /// Read by a route's condition.
    Route,
    /// Used when it has a value, and not missed when it has none.
    Consult,
    Write,
    /// Written, and also saved as a file that people read.
    Artifact,
}

impl Use<'_> {
    pub fn is_write(&self) -> bool {
        matches!(self.role, Role::Write | Role::Artifact)
    }

    pub fn is_read(&self) -> bool {
        matches!(self.role, Role::Read | Role::Retest | Role::Route)
    }

    /// A read of a value that comes from outside the activity.
    pub fn is_incoming(&self) -> bool {
        self.is_read() && !self.follows_write
    }
}

/// Every use of a variable in an activity, in document order. Local names are left out.
pub fn of_activity(activity: &Activity) -> Vec<Use<'_>> {
    let mut walk = Walk::new(Vec::new());
    walk.block(&activity.steps);
    for route in &activity.routes {
        route.when.iter().for_each(|when| walk.read_as(Role::Route, when));
        if let Target::Fail(Some(message)) = &route.to {
            walk.read(message);
        }
    }
    activity.idle_tests.iter().for_each(|test| walk.read_as(Role::Route, test));
    activity.mentions.iter().for_each(|mention| walk.read(mention));
    walk.uses
}

/// The uses in some steps, where `locals` are the element names of the loops around them.
pub fn of_block<'a>(block: &'a [Step], locals: Vec<&'a str>) -> Vec<Use<'a>> {
    let mut walk = Walk::new(locals);
    walk.block(block);
    walk.uses
}

/// Whether the engine supplies a name wherever it is allowed.
pub fn is_supplied(name: &str) -> bool {
    matches!(name, "run" | "result" | "error" | "secrets")
}

struct Walk<'a> {
    uses: Vec<Use<'a>>,
    written: FxHashSet<&'a str>,
    locals: Vec<&'a str>,
}

impl<'a> Walk<'a> {
    fn new(locals: Vec<&'a str>) -> Self {
        Self { uses: Vec::new(), written: FxHashSet::default(), locals }
    }

    fn block(&mut self, block: &'a [Step]) {
        for step in block {
            step.when.iter().for_each(|when| self.read(when));
            step.requires.iter().for_each(|fact| self.record(&fact.name, fact.span, Role::Read));
            self.work(&step.kind);
            self.assign(&step.set);
        }
    }

    fn work(&mut self, kind: &'a StepKind) {
        match kind {
            StepKind::Set => {}
            StepKind::Effect(effect) => {
                effect.args.iter().for_each(|argument| self.read(&argument.value));
                for returned in effect.agent().iter().flat_map(|task| &task.returns) {
                    self.record(&returned.name, returned.span, Role::Write);
                }
                effect.on_error.iter().for_each(|handler| self.assign(&handler.set));
            }
            StepKind::Ask(ask) => {
                self.read(&ask.question);
                for option in &ask.options {
                    self.read(&option.label);
                    self.assign(&option.set);
                }
            }
            StepKind::Wait(wait) => self.read(wait.subject()),
            StepKind::Assert { condition, message } => {
                [condition].into_iter().chain(message).for_each(|expr| self.read(expr));
            }
            StepKind::ForEach(each) => {
                self.read(&each.over);
                let outer = self.locals.len();
                self.locals.extend(each.item.iter().map(|item| item.name.as_str()));
                self.block(&each.body);
                self.assign(&each.collect);
                self.locals.truncate(outer);
            }
            StepKind::While(repeat) if repeat.tests_last => {
                self.block(&repeat.body);
                self.read_as(Role::Retest, &repeat.condition);
            }
            StepKind::While(repeat) => {
                self.read(&repeat.condition);
                self.block(&repeat.body);
            }
            StepKind::Parallel(branches) => branches.iter().for_each(|branch| self.block(branch)),
            StepKind::Group(body) => self.block(body),
            StepKind::Instruction(accesses) => {
                accesses.iter().for_each(|access| self.access(access))
            }
        }
    }

    fn access(&mut self, access: &'a Access) {
        match access {
            Access::Read(expr) => self.read(expr),
            Access::Consult(variable) => self.record(&variable.name, variable.span, Role::Consult),
            Access::Write { variable, value, is_artifact } => {
                value.iter().for_each(|value| self.read(value));
                let role = if *is_artifact { Role::Artifact } else { Role::Write };
                self.record(&variable.name, variable.span, role);
            }
        }
    }

    fn assign(&mut self, entries: &'a [Entry]) {
        entries.iter().for_each(|entry| self.read(&entry.value));
        entries.iter().for_each(|entry| self.record(&entry.name, entry.span, Role::Write));
    }

    fn read(&mut self, expr: &'a Expr) {
        self.read_as(Role::Read, expr);
    }

    fn read_as(&mut self, role: Role, expr: &'a Expr) {
        for (name, span) in expr.names() {
            if !is_supplied(name) && !self.locals.contains(&name) {
                self.record(name, span, role);
            }
        }
    }

    fn record(&mut self, name: &'a str, span: Span, role: Role) {
        let used = Use { name, span, role, follows_write: self.written.contains(name) };
        if used.is_write() {
            self.written.insert(name);
        }
        self.uses.push(used);
    }
}
