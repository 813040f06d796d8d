//! Activities: their contracts, their routes, and borrowing them with `include`.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use strum::VariantArray;
use troth_plan::{
    Activity, Contract, Finding, Named, Route, Rule, Severity, SourceFile, Target, all_steps,
    limits::WORKFLOW_DEPTH, suggest,
};

use super::{Loader, check_id, step::Nesting};
use crate::{Reader, reader::Fields, yaml::Node};

const KEYS: [&str; 7] = ["description", "reads", "writes", "steps", "next", "include", "allow"];

impl Loader<'_> {
    pub(super) fn activity(
        &mut self,
        file: &Arc<SourceFile>,
        name: &Named,
        node: &Node,
    ) -> Activity {
        let earlier = self.findings.len();
        let reader = Reader::new(file.clone());
        check_id(&reader, name);
        if [Target::END, Target::FAIL].contains(&name.name.as_str()) {
            reader.report(Finding::invalid(
                name.span,
                format!("`{}` ends a run, so no activity can have that name", name.name),
            ));
        }
        let fields = reader.fields(node, "an activity", &KEYS);
        let mut activity = self.body(&reader, &fields, 0);
        activity.routes = fields.get("next").map(|node| routes(&reader, node)).unwrap_or_default();
        self.findings.extend(reader.take_findings());
        for finding in self.findings.iter_mut().skip(earlier) {
            finding.activity = Some(name.name.clone());
        }
        // The YAML parser reports a dropped tag before any activity is read.
        let holds = |finding: &Finding| {
            finding.span.file == node.span.file
                && (name.span.start..=node.span.end).contains(&finding.span.start)
        };
        let is_partial = self.findings.len() > earlier || self.findings.iter().take(64).any(holds);
        Activity { name: name.name.clone(), span: name.span, is_partial, ..activity }
    }

    /// Everything but the name and the routes, which belong to the workflow that runs it.
    fn body(&mut self, reader: &Reader, fields: &Fields<'_>, depth: usize) -> Activity {
        let mut activity = match reader.named(fields.get("include")) {
            Some(reference) => {
                reader.forbid(
                    fields,
                    ["reads", "writes", "steps"],
                    "comes from the included activity",
                );
                let included = self.include(reader, &reference, depth).unwrap_or_default();
                Activity { is_borrowed: true, ..included }
            }
            None => {
                let reads = reader.names(fields.get("reads"));
                let contract = Contract {
                    home: fields.whole,
                    reads: reads.into_iter().map(|read| (read.name, read.span)).collect(),
                    writes: reader.declarations(fields.get("writes")),
                    is_inferred: false,
                };
                let steps = self.block(reader, fields.get("steps"), Nesting::default());
                let activity = Activity { contract, steps, ..Activity::default() };
                check_step_ids(reader, &activity);
                activity
            }
        };
        activity.description = reader.text(fields.get("description")).or(activity.description);
        activity.allow.extend(allowed_rules(reader, fields.get("allow")));
        activity
    }

    fn include(&mut self, reader: &Reader, reference: &Named, depth: usize) -> Option<Activity> {
        let span = reference.span;
        let Some((path, name)) = reference.name.rsplit_once('#') else {
            return reader.invalid(span, "an include is written `file.troth.yaml#activity`");
        };
        if depth >= WORKFLOW_DEPTH {
            return reader.invalid(
                span,
                format!("includes form a cycle, or nest past the limit of {WORKFLOW_DEPTH}"),
            );
        }
        let file = if path.is_empty() {
            reader.file.clone()
        } else {
            self.open(reader, &Named::new(path, span))?
        };
        let root = self.tree(&file);
        let Some(node) = root.get("activities").and_then(|activities| activities.get(name)) else {
            let names = root
                .get("activities")
                .into_iter()
                .flat_map(Node::entries)
                .map(|(key, _)| &key.name);
            let finding = Finding::new(
                Rule::UnknownName,
                span,
                format!("`{}` has no activity `{name}`", file.path),
            );
            reader.report(finding.help(suggest::instead(name, names)));
            return None;
        };
        let home = Reader::new(file);
        let activity = self.body(&home, &home.fields(node, "an activity", &KEYS), depth + 1);
        self.findings.extend(home.take_findings());
        Some(activity)
    }
}

fn check_step_ids(reader: &Reader, activity: &Activity) {
    let mut first = FxHashMap::default();
    for step in all_steps(&activity.steps).filter(|step| !step.id.is_empty()) {
        if let Some(earlier) = first.insert(&step.id, step.span) {
            let finding = Finding::invalid(
                step.span,
                format!("two steps of one activity have the id `{}`", step.id),
            );
            reader.report(finding.related(earlier, "the other one"));
        }
    }
}

fn allowed_rules(reader: &Reader, node: Option<&Node>) -> Vec<Rule> {
    let mild = Rule::VARIANTS.iter().filter(|rule| rule.severity() < Severity::Error);
    let warnings: Vec<&str> = mild.chain([&Rule::StaleRoute]).map(Into::into).collect();
    reader
        .list(node)
        .iter()
        .filter_map(|item| reader.word(Some(item), &warnings)?.parse().ok())
        .collect()
}

fn routes(reader: &Reader, node: &Node) -> Vec<Route> {
    let nodes = if node.is_list() { node.items() } else { std::slice::from_ref(node) };
    nodes.iter().filter_map(|node| route(reader, node)).collect()
}

fn route(reader: &Reader, node: &Node) -> Option<Route> {
    let fields = node.is_map().then(|| reader.fields(node, "a route", &["when", "to", "message"]));
    let field = |key| fields.as_ref()?.get(key);
    let when = field("when").map(|node| reader.expression(node));
    let to =
        reader.named(fields.as_ref().map_or(Some(node), |fields| reader.require(fields, "to")))?;
    let span = when.as_ref().map_or(to.span, |when| when.span);
    let to = match to.name.as_str() {
        Target::END => Target::End,
        Target::FAIL => Target::Fail(field("message").map(|node| reader.template(node))),
        _ => Target::Activity(to),
    };
    if let Some(fields) = fields.filter(|_| !matches!(to, Target::Fail(_))) {
        reader.forbid(&fields, ["message"], "goes only with `to: fail`");
    }
    Some(Route { span, when, to })
}
