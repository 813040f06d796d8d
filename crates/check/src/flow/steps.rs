//! Lays out each kind of step as nodes, following the machine's order of evaluation.

use serde_json::json;
use troth_plan::{
    Access, Ask, Block, Effect, ForEach, Named, Step, StepKind, While, expr::Entry, uses,
};

use super::{
    ReadKind, Write,
    build::{Builder, View},
};
use crate::logic::{Formula, Known};

impl<'a> Builder<'a> {
    pub(super) fn block(&mut self, block: &'a [Step]) {
        for step in block {
            let Some(when) = &step.when else {
                self.step(step);
                continue;
            };
            let (holds, fails) = self.test(when);
            let gate = self.at;
            let first = self.assume(holds);
            self.step(step);
            let done = std::mem::replace(&mut self.at, gate);
            let skipped = self.assume(fails);
            self.bypass(first, when.span, "the write is skipped when this is false");
            self.join(vec![done, skipped]);
        }
    }

    fn step(&mut self, step: &'a Step) {
        for fact in &step.requires {
            self.record(&fact.name, fact.span, ReadKind::Value, Formula::TRUE);
        }
        match &step.kind {
            StepKind::Set => {}
            StepKind::Effect(effect) => return self.effect(step, effect),
            StepKind::Ask(ask) => return self.ask(step, ask),
            StepKind::Wait(wait) => {
                self.read(wait.subject());
                if wait.is_for_signal() {
                    self.bind("result", Known::Present);
                }
            }
            StepKind::Assert { condition, message } => {
                let (holds, fails) = self.test(condition);
                let tested = self.at;
                self.assume(fails);
                message.iter().for_each(|message| self.read(message));
                self.at = tested;
                self.assume(holds);
            }
            StepKind::ForEach(each) => self.for_each(step, each),
            StepKind::While(repeat) => self.repeat(repeat),
            StepKind::Parallel(branches) => self.parallel(branches),
            StepKind::Group(body) => self.block(body),
            StepKind::Instruction(accesses) => {
                accesses.iter().for_each(|access| self.access(access))
            }
        }
        self.assign(&step.set, Vec::new());
    }

    /// Makes the writes of a `set` at the same moment as `others`.
    fn assign(&mut self, entries: &'a [Entry], mut others: Vec<Write<'a>>) {
        others.extend(self.evaluate(entries));
        self.write(others);
    }

    fn effect(&mut self, step: &'a Step, effect: &'a Effect) {
        effect.args.iter().for_each(|argument| self.read(&argument.value));
        let started = self.at;
        if !step.set.is_empty() {
            self.bind("result", Known::Present);
        }
        let returned = effect.agent().into_iter().flat_map(|task| &task.returns).map(
            |Named { name, span }| {
                let is_optional = self
                    .flow
                    .context
                    .variables
                    .get(name.as_str())
                    .is_some_and(|each| each.is_optional);
                Write::new(name, *span, if is_optional { Known::Nothing } else { Known::Present })
            },
        );
        self.write(returned.collect());
        self.assign(&step.set, Vec::new());
        let Some(handler) = &effect.on_error else { return };
        let succeeded = std::mem::replace(&mut self.at, started);
        self.bind("error", Known::Present);
        self.bypass(started + 1, step.span, "the write is skipped when this step fails");
        self.assign(&handler.set, Vec::new());
        match &handler.to {
            Some(to) => {
                self.leave_early(to);
                self.at = succeeded;
            }
            None => _ = self.join(vec![succeeded, self.at]),
        }
    }

    fn ask(&mut self, step: &'a Step, ask: &'a Ask) {
        self.read(&ask.question);
        ask.options.iter().for_each(|option| self.read(&option.label));
        let asked = self.at;
        let mut answered = Vec::new();
        let mut chosen = Vec::new();
        for option in &ask.options {
            self.at = asked;
            self.bind("result", Known::Constant(json!({ "option": option.id })));
            chosen.push((self.at, option.label.span));
            self.assign(&option.set, Vec::new());
            self.assign(&step.set, Vec::new());
            match &option.to {
                Some(to) => self.leave_early(to),
                None => answered.push(self.at),
            }
        }
        if ask.options.is_empty() {
            answered.push(asked);
        }
        let last = self.join(answered);
        for (node, span) in chosen {
            let reason = "this option does not write it";
            self.flow.nodes[node].bypass =
                Some(super::Bypass { span, reason, skipped: (asked + 1, last) });
        }
    }

    fn leave_early(&mut self, to: &'a Named) {
        let exit = self.join(vec![self.at]);
        let reason = "this leaves the activity before the write";
        self.flow.nodes[exit].bypass =
            Some(super::Bypass { span: to.span, reason, skipped: (exit, usize::MAX) });
        self.leave_for(&to.name);
    }

    fn for_each(&mut self, step: &'a Step, each: &'a ForEach) {
        self.read(&each.over);
        let has_elements = self.flow.logic.has_elements(&each.over);
        let (some, none) = self.both_ways(has_elements);
        let entry = self.at;
        let is_concurrent = each.concurrency.is_some();
        if !(is_concurrent && self.view.is_silent) {
            let first = self.assume(some);
            let head = self.join(vec![first]);
            let outer = self.view.clone();
            self.view.is_private |= is_concurrent;
            each.item.iter().for_each(|item| self.bind(&item.name, Known::Present));
            self.block(&each.body);
            each.collect.iter().for_each(|collected| self.read(&collected.value));
            self.view = outer;
            let last = std::mem::replace(&mut self.at, entry);
            if !is_concurrent {
                self.flow.nodes[head].before.push(last);
                let empty = self.assume(none);
                self.bypass(first, each.over.span, "the write is skipped when this is empty");
                self.join(vec![last, empty]);
            }
        }
        self.write(
            each.collect
                .iter()
                .map(|entry| Write::new(&entry.name, entry.span, Known::Present))
                .collect(),
        );
        if is_concurrent {
            // A node of its own, so that what is live here is not what the body reads.
            let after = self.join(vec![self.at]);
            self.flow.concurrent_loops.push((self.activity, step, after));
        }
    }

    fn repeat(&mut self, repeat: &'a While) {
        let head = self.join(vec![self.at]);
        if repeat.tests_last {
            self.block(&repeat.body);
        }
        let (holds, fails) = self.test(&repeat.condition);
        let tested = self.at;
        let first = self.assume(holds);
        if !repeat.tests_last {
            self.block(&repeat.body);
        }
        let last = std::mem::replace(&mut self.at, tested);
        self.flow.nodes[head].before.push(last);
        let mut exits = vec![self.assume(fails)];
        self.bypass(
            first,
            repeat.condition.span,
            "the write is skipped when this is false at once",
        );
        exits.extend((!repeat.fails_at_max).then_some(last));
        self.join(exits);
    }

    /// Each branch is laid out twice: from the entry for what it reads, and after its siblings
    /// for what the join leaves.
    fn parallel(&mut self, branches: &'a [Block]) {
        let (entry, outer) = (self.at, self.view.clone());
        for branch in branches.iter().filter(|_| !outer.is_silent) {
            (self.at, self.view) = (entry, View { is_private: true, ..outer.clone() });
            self.block(branch);
        }
        (self.at, self.view) = (entry, View { is_silent: true, ..outer.clone() });
        for branch in branches {
            self.block(branch);
            let written =
                uses::of_block(branch, Vec::new()).into_iter().filter(|used| used.is_write());
            self.view.blurred.extend(written.map(|used| used.name));
        }
        self.view = outer;
    }

    fn access(&mut self, access: &'a Access) {
        match access {
            Access::Read(expr) => self.read(expr),
            Access::Consult(Named { name, span }) => {
                self.record(name, *span, ReadKind::Probe, Formula::TRUE)
            }
            Access::Write { variable, value, is_artifact } => {
                let known = value.as_ref().map_or(Known::Present, |value| self.value(value));
                self.write(vec![Write {
                    is_published: *is_artifact,
                    ..Write::new(&variable.name, variable.span, known)
                }]);
            }
        }
    }
}
