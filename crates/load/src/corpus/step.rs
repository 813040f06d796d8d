//! The four kinds of step, as the reads and writes that their agent makes.

use rustc_hash::FxHashSet;
use troth_plan::{
    Access, Ask, Block, Choice, Expr, ExprKind, Finding, ForEach, Named, Rule, Span, Step,
    StepKind, While, expr::Entry, limits::STEP_DEPTH,
};

use super::{activity::Lowering, names::Suspicion, present};
use crate::{reader::Fields, yaml::Node};

const CHECKPOINT: [&str; 5] = ["message", "options", "defaultOption", "autoAdvanceMs", "blocking"];

impl Lowering<'_> {
    pub(super) fn block(&self, node: Option<&Node>, depth: usize) -> Block {
        if let Some(node) = node.filter(|_| depth > STEP_DEPTH) {
            return self
                .reader
                .invalid(node.span, format!("steps nest past the limit of {STEP_DEPTH} levels"))
                .unwrap_or_default();
        }
        let steps: Block =
            self.reader.list(node).iter().filter_map(|node| self.step(node, depth)).collect();
        let mut ids = FxHashSet::default();
        for step in steps.iter().filter(|step| !ids.insert(&step.id)) {
            self.reader.report(Finding::invalid(
                step.span,
                format!("two steps of one list have the id `{}`", step.id),
            ));
        }
        steps
    }

    fn step(&self, node: &Node, depth: usize) -> Option<Step> {
        let reader = self.reader;
        let kind = present(node, "kind").or_else(|| reader.wrong(node, "a step with a `kind`"));
        let kind = reader.word(kind, &["technique", "action", "checkpoint", "loop"])?;
        let own: &[&str] = match kind {
            "technique" => &["technique", "actions"],
            "action" => &["actions"],
            "checkpoint" => &[&CHECKPOINT[..], &["ref"]].concat(),
            _ => &[
                "loopType",
                "steps",
                "name",
                "variable",
                "over",
                "maxIterations",
                "breakCondition",
            ],
        };
        let fields = reader.fields(
            node,
            "a step",
            &[&["kind", "id", "when", "condition", "required"], own].concat(),
        );
        let mut condition = fields.get("condition").map(|node| self.condition(node));
        let mut id = reader.named(if kind == "technique" {
            fields.get("id")
        } else {
            reader.require(&fields, "id")
        });
        let mut work = match kind {
            "technique" => {
                let (reference, accesses) =
                    self.technique(reader.require(&fields, "technique")?)?;
                id.get_or_insert_with(|| {
                    Named::new(
                        reference.name.rsplit("::").next().unwrap_or_default(),
                        reference.span,
                    )
                });
                StepKind::Instruction(accesses)
            }
            "action" => StepKind::Instruction(Vec::new()),
            "checkpoint" => StepKind::Ask(self.checkpoint(&fields, &mut condition)?),
            _ => self.repeat(&fields, &mut condition, depth)?,
        };
        let id = id?;
        if let Some(actions) = fields.get("actions") {
            let actions = reader.list(actions).iter().filter_map(|action| self.action(action, &id));
            work =
                StepKind::Group([Step::new(id.clone(), work)].into_iter().chain(actions).collect());
        }
        Some(Step { when: self.gate(node, condition), ..Step::new(id, work) })
    }

    fn technique(&self, node: &Node) -> Option<(Named, Vec<Access>)> {
        let binding = node.is_map().then(|| {
            self.reader.fields(node, "a technique binding", &["name", "inputs", "outputs"])
        });
        let reference = self.reader.named(
            binding.as_ref().map_or(Some(node), |binding| self.reader.require(binding, "name")),
        )?;
        let signature =
            self.corpus.compose(self.home, self.activity, &reference.name).unwrap_or_else(|| {
                let message = format!("there is no valid technique `{}`", reference.name);
                self.reader
                    .report(Finding::new(Rule::UnknownName, reference.span, message).warning());
                Default::default()
            });
        let [inputs, outputs] = ["inputs", "outputs"].map(|key| present(node, key));
        let read = |name: &str, span| {
            self.namespace
                .contains(name)
                .then(|| Access::Read(Expr::new(ExprKind::Name(name.to_owned()), span)))
        };
        let mut accesses = Vec::new();
        for (input, is_optional) in &signature.inputs {
            accesses.extend(
                match inputs
                    .and_then(|inputs| inputs.get(input))
                    .map(|bound| (bound, bound.as_str()))
                {
                    Some((bound, Some(template))) if template.contains('{') => {
                        Some(Access::Read(self.prose(bound)))
                    }
                    Some((bound, name)) => name.and_then(|name| read(name, bound.span)),
                    None if *is_optional => self
                        .namespace
                        .contains(input)
                        .then(|| Access::Consult(Named::new(input, reference.span))),
                    None => read(input, reference.span),
                },
            );
        }
        accesses.extend(
            signature
                .mentions()
                .filter(|name| self.namespace.admits(name))
                .filter_map(|name| read(name, reference.span)),
        );
        let remapped = self
            .reader
            .entries(outputs)
            .iter()
            .filter_map(|(output, target)| Some((&output.name, self.reader.named(target)?)));
        let unmapped = signature
            .outputs
            .keys()
            .filter(|output| outputs.is_none_or(|outputs| outputs.get(output).is_none()));
        for (output, variable) in
            remapped.chain(unmapped.map(|output| (output, Named::new(output, reference.span))))
        {
            let is_artifact = signature.outputs.get(output).is_some_and(Option::is_some);
            accesses.extend(self.produced(variable).map(|variable| Access::Write {
                variable,
                value: None,
                is_artifact,
            }));
        }
        Some((reference, accesses))
    }

    /// The variable that a step gives a value, unless the name is only the agent's own.
    fn produced(&self, name: Named) -> Option<Named> {
        if !self.namespace.contains(&name.name) {
            self.namespace.note_produced(&name.name);
        }
        self.namespace.contains(&name.name).then_some(name)
    }

    fn assigned(&self, name: Named, value: Option<Expr>) -> Option<Access> {
        self.namespace.suspect(name.clone(), self.activity, Suspicion::Assigned);
        match self.produced(name) {
            Some(variable) => Some(Access::Write { variable, value, is_artifact: false }),
            None => value.map(Access::Read),
        }
    }

    fn action(&self, node: &Node, step: &Named) -> Option<Step> {
        let reader = self.reader;
        let fields = reader.fields(
            node,
            "an action",
            &["action", "target", "value", "message", "description", "condition"],
        );
        let verb = reader.word(
            reader.require(&fields, "action"),
            &["set", "validate", "log", "message", "emit"],
        )?;
        let condition = fields.get("condition").map(|node| self.condition(node));
        let mut accesses: Vec<_> = fields
            .get("message")
            .map(|message| Access::Read(self.prose(message)))
            .into_iter()
            .collect();
        let value = fields.entry("value").map(|(_, value)| self.value(value));
        match (verb, fields.get("target")) {
            ("set", Some(target)) => {
                let Named { name, span } = reader.named(target)?;
                let (head, is_whole) =
                    name.split_once('.').map_or((name.as_str(), true), |(head, _)| (head, false));
                let (value, part) = if is_whole { (value, None) } else { (None, value) };
                accesses.extend(
                    part.map(Access::Read)
                        .into_iter()
                        .chain(self.assigned(Named::new(head, span), value)),
                );
            }
            ("validate", target) => {
                let tests = condition.into_iter().chain(target.map(|target| self.when(target)));
                let checks = tests.map(|condition| {
                    Step::new(step.clone(), StepKind::Assert { condition, message: None })
                });
                accesses.extend(value.map(Access::Read));
                let steps =
                    checks.chain([Step::new(step.clone(), StepKind::Instruction(accesses))]);
                return Some(Step::new(step.clone(), StepKind::Group(steps.collect())));
            }
            _ => accesses.extend(value.map(Access::Read)),
        }
        Some(Step { when: condition, ..Step::new(step.clone(), StepKind::Instruction(accesses)) })
    }

    fn checkpoint(&self, fields: &Fields<'_>, condition: &mut Option<Expr>) -> Option<Ask> {
        let Some(reference) = self.reader.named(fields.get("ref")) else {
            return Some(self.ask(fields, fields.get("id").map(|id| self.prose(id))));
        };
        self.reader.forbid(fields, CHECKPOINT, "comes from the fragment");
        let in_id = fields.get("id").map(|id| self.prose(id));
        let expanded =
            self.corpus.fragment(self.home, "checkpoints", &reference.name, |document, node| {
                let reader = &crate::Reader::new(document.file.clone());
                let (lowering, fields) = (
                    Lowering { reader, ..*self },
                    reader.fields(
                        node,
                        "a checkpoint fragment",
                        &[&CHECKPOINT[..], &["condition"]].concat(),
                    ),
                );
                let expanded = (
                    lowering.ask(&fields, in_id.clone()),
                    fields.get("condition").map(|node| lowering.condition(node)),
                );
                reader.take_findings().into_iter().for_each(|finding| self.reader.report(finding));
                expanded
            });
        let (ask, gate) = expanded.or_else(|| {
            self.reader.invalid(
                reference.span,
                format!("there is no checkpoint fragment `{}`", reference.name),
            )
        })?;
        if gate.is_some() && condition.is_some() {
            self.reader.forbid(fields, ["condition"], "is also on the fragment");
        }
        *condition = condition.take().or(gate);
        Some(ask)
    }

    fn ask(&self, fields: &Fields<'_>, in_id: Option<Expr>) -> Ask {
        let message = self.reader.require(fields, "message").map(|message| self.prose(message));
        let options = self
            .reader
            .list(self.reader.require(fields, "options"))
            .iter()
            .filter_map(|option| self.option(option));
        let question =
            Expr::new(ExprKind::Text(in_id.into_iter().chain(message).collect()), fields.span);
        let is_blocking = self
            .reader
            .boolean(fields.get("blocking"))
            .unwrap_or(fields.get("autoAdvanceMs").is_none());
        Ask { question, options: options.collect(), roles: Vec::new(), default: None, is_blocking }
    }

    fn option(&self, node: &Node) -> Option<Choice> {
        let reader = self.reader;
        let fields = reader.fields(node, "an option", &["id", "label", "description", "effect"]);
        let id = reader.named(reader.require(&fields, "id"))?;
        let effect = fields.get("effect").map(|node| {
            reader.fields(node, "an effect", &["setVariable", "transitionTo", "skipActivities"])
        });
        let effect = |key| effect.as_ref()?.get(key);
        let (mut set, mut shown) = (
            Vec::new(),
            vec![Expr::literal(reader.text(reader.require(&fields, "label")), id.span)],
        );
        for (name, value) in reader.entries(effect("setVariable")) {
            match self.assigned(name.clone(), Some(self.value(value))) {
                Some(Access::Write { variable, value: Some(value), .. }) => {
                    set.push(Entry { name: variable.name, span: variable.span, value })
                }
                Some(Access::Read(value)) => shown.extend(value.children().cloned()),
                _ => {}
            }
        }
        Some(Choice {
            vouch: Vec::new(),
            id: id.name,
            label: Expr::new(ExprKind::Text(shown), id.span),
            needs_note: false,
            set,
            to: self.exit(effect("transitionTo")),
        })
    }

    /// On `while` and `doWhile` the step's `condition` is the repeat test, and is taken from it.
    fn repeat(
        &self,
        fields: &Fields<'_>,
        condition: &mut Option<Expr>,
        depth: usize,
    ) -> Option<StepKind> {
        let reader = self.reader;
        let kind =
            reader.word(reader.require(fields, "loopType"), &["forEach", "while", "doWhile"])?;
        let unknown = |span: Span| Expr::new(ExprKind::Invalid, span);
        let over = reader.named(fields.get("over")).map(|over| self.path(&over.name, over.span));
        let hidden = |kind| Step::new(Named::new("", fields.span), kind);
        let breaks = fields
            .get("breakCondition")
            .map(|node| Step { when: Some(self.condition(node)), ..hidden(StepKind::Set) });
        let element =
            reader.named(fields.get("variable")).and_then(|variable| self.produced(variable));

        let mut opening: Vec<_> =
            over.iter().filter(|_| kind != "forEach").cloned().map(Access::Read).collect();
        opening.extend(element.map(|variable| Access::Write {
            variable,
            value: None,
            is_artifact: false,
        }));
        let steps = self.block(reader.require(fields, "steps"), depth + 1);
        let body = breaks
            .into_iter()
            .chain([hidden(StepKind::Instruction(opening))])
            .chain(steps.iter().cloned())
            .collect();
        let max = reader.count(fields.get("maxIterations"), u32::MAX.into()).unwrap_or(u64::MAX);
        Some(match kind {
            "forEach" => StepKind::ForEach(Box::new(ForEach {
                over: over.unwrap_or(unknown(fields.span)),
                item: None,
                body,
                concurrency: None,
                continues_on_wait: false,
                collect: Vec::new(),
            })),
            _ => StepKind::While(While {
                condition: condition.take().unwrap_or(unknown(fields.span)),
                tests_last: kind == "doWhile",
                max,
                fails_at_max: max == u64::MAX,
                body,
            }),
        })
    }
}
