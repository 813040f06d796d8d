//! One activity file, as one workflow runs it.

use std::sync::Arc;

use troth_plan::{
    Activity, Contract, Declaration, Expr, ExprKind, Finding, Named, Route, Target, Type,
    uses::{self, Use},
};

use super::{Corpus, check_version, declarations, library::Document, names::Namespace, present};
use crate::{Reader, reader::Fields, yaml::Node};

const KEYS: [&str; 15] = [
    "$schema",
    "id",
    "version",
    "name",
    "description",
    "outcome",
    "rules",
    "required",
    "variables",
    "techniques",
    "steps",
    "transitions",
    "decisions",
    "triggers",
    "bundleTechniques",
];
const TERMINAL: &str = troth_plan::Delegation::TERMINAL;

pub(super) struct Source {
    pub document: Arc<Document>,
    /// The workflow in which its techniques and fragments are looked up.
    pub home: String,
    pub is_borrowed: bool,
    pub is_listed: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Lowering<'a> {
    pub corpus: &'a Corpus,
    pub namespace: &'a Namespace,
    pub reader: &'a Reader,
    pub home: &'a str,
    pub activity: &'a str,
}

impl Source {
    pub(super) fn id(&self) -> Option<&str> {
        self.document.root.get("id")?.as_str()
    }

    pub(super) fn contract(&self) -> Contract {
        contract(&self.document.reader(), &self.document.root)
    }

    pub(super) fn lower(&self, corpus: &Corpus, namespace: &Namespace) -> (Activity, Vec<Finding>) {
        let (reader, root) = (&self.document.reader(), &self.document.root);
        let fields = reader.fields(root, "an activity", &KEYS);
        let id = reader.named(reader.require(&fields, "id")).unwrap_or_default();
        check_version(reader, reader.require(&fields, "version"));
        let lowering = Lowering { corpus, namespace, reader, home: &self.home, activity: &id.name };
        let mut activity = Activity {
            name: id.name.clone(),
            span: id.span,
            description: reader.text(reader.require(&fields, "name")),
            contract: contract(reader, root),
            steps: lowering.block(fields.get("steps"), 0),
            mentions: lowering.mentions(&fields),
            is_borrowed: self.is_borrowed,
            ..Activity::default()
        };
        lowering.route(&fields, &mut activity);
        if fields.get("variables").is_none() {
            activity.contract = infer(&activity, namespace);
        }
        (
            activity,
            reader.take_findings().into_iter().map(|finding| finding.activity(&id.name)).collect(),
        )
    }
}

fn contract(reader: &Reader, root: &Node) -> Contract {
    let fields = present(root, "variables")
        .map(|node| reader.fields(node, "`variables`", &["reads", "writes"]));
    let field = |key| fields.as_ref()?.get(key);
    let reads = reader.list(field("reads")).iter().filter_map(|item| reader.named(item));
    Contract {
        home: root.span,
        reads: reads.map(|read| (read.name, read.span)).collect(),
        writes: declarations(reader, field("writes")),
        is_inferred: false,
    }
}

fn infer(activity: &Activity, namespace: &Namespace) -> Contract {
    let mut contract =
        Contract { home: activity.contract.home, is_inferred: true, ..Contract::default() };
    for used @ Use { name, span, .. } in uses::of_activity(activity) {
        if used.is_incoming() {
            contract.reads.entry(name.to_owned()).or_insert(span);
        } else if used.is_write() {
            let declared = namespace.declaration(name).cloned().unwrap_or_else(|| Type::Any.into());
            contract.writes.entry(name.to_owned()).or_insert(Declaration { span, ..declared });
        }
    }
    contract
}

impl Lowering<'_> {
    fn mentions(&self, fields: &Fields<'_>) -> Vec<Expr> {
        let prose = ["rules", "outcome"]
            .into_iter()
            .flat_map(|key| self.reader.list(fields.get(key)))
            .map(|line| self.prose(line));
        let passed = self
            .reader
            .list(fields.get("triggers"))
            .iter()
            .flat_map(|trigger| self.reader.list(present(trigger, "passContext")));
        let passed = passed
            .filter_map(|name| self.reader.named(name))
            .filter(|name| self.namespace.contains(&name.name));
        prose
            .chain(passed.map(|Named { name, span }| Expr::new(ExprKind::Name(name), span)))
            .collect()
    }

    /// Decision branches, then transitions, then the default transition, and otherwise the end.
    fn route(&self, fields: &Fields<'_>, activity: &mut Activity) {
        let reader = self.reader;
        let is_default = |node: &Node| reader.boolean(present(node, "isDefault")) == Some(true);
        let condition =
            |node: &Node| present(node, "condition").map(|condition| self.condition(condition));
        let route = |to: Named, when| Route {
            span: to.span,
            when,
            to: if to.name == TERMINAL { Target::End } else { Target::Activity(to) },
        };
        for decision in reader.list(fields.get("decisions")) {
            for branch in reader.list(present(decision, "branches")) {
                match (reader.named(present(branch, "transitionTo")), condition(branch)) {
                    // With no condition, the agent judges whether the branch applies.
                    (Some(to), when) => activity
                        .routes
                        .push(route(to, when.or(Some(Expr::new(ExprKind::Invalid, branch.span))))),
                    (None, when) => activity.idle_tests.extend(when),
                }
            }
        }
        let mut last_resort = None;
        for node in reader.list(fields.get("transitions")) {
            let transition = reader.fields(node, "a transition", &["to", "condition", "isDefault"]);
            let Some(to) = reader.named(reader.require(&transition, "to")) else { continue };
            let when = condition(node);
            if is_default(node) {
                last_resort.get_or_insert_with(|| route(to.clone(), None));
            }
            activity.routes.extend((when.is_some() || !is_default(node)).then(|| route(to, when)));
        }
        let end = || {
            activity
                .routes
                .last()
                .filter(|last| last.when.is_some())
                .map(|_| route(Named::new(TERMINAL, activity.span), None))
        };
        let last_resort = last_resort.or_else(end);
        activity.routes.extend(last_resort);
    }

    pub(super) fn exit(&self, node: Option<&Node>) -> Option<Named> {
        self.reader
            .named(node)
            .map(|to| if to.name == TERMINAL { Named::new(Target::END, to.span) } else { to })
    }
}
