//! A workflow-server corpus, read in place. Its activities lower to delegated ones.

mod activity;
mod condition;
mod guidance;
mod handbook;
mod library;
mod names;
mod pin;
mod step;
mod technique;
mod when;

use std::{collections::BTreeSet, path::Path, sync::Arc};

use troth_plan::{Declaration, Declarations, Delegation, Finding, Named, Plan, Span};

use self::{activity::Source, library::Document, names::Namespace};
pub use self::{
    guidance::{Layer, Technique},
    handbook::Chapter,
    library::Corpus,
    names::tokens,
};
use crate::{Reader, yaml::Node};

pub const WORKFLOW_FILE: &str = "workflow.yaml";

/// Both a workflow, and the library that every other one falls back on.
pub const META: &str = "meta";
const AMBIENT: [&str; 3] = ["target_symbol", "impact_report", "model_id"];

/// The corpus that a path is or lies in, and the one workflow that the path names, if it does.
pub fn locate(path: &Path) -> Option<(std::path::PathBuf, Option<String>)> {
    let path = path.canonicalize().ok()?;
    let is_workflow =
        |folder: &Path| folder.join(WORKFLOW_FILE).is_file() && folder.join("activities").is_dir();
    let folder = if path.ends_with(WORKFLOW_FILE) { path.parent()? } else { &path };
    let is_native = || {
        crate::snapshot::read_text(&path)
            .is_ok_and(|text| text.lines().any(|line| line.starts_with("workflow:")))
    };
    if folder.join(WORKFLOW_FILE).is_file()
        && (is_workflow(folder) || (path.is_file() && !is_native()))
    {
        return Some((folder.parent()?.to_owned(), Some(folder.file_name()?.to_str()?.to_owned())));
    }
    path.read_dir().ok()?.flatten().any(|entry| is_workflow(&entry.path())).then_some((path, None))
}

impl Corpus {
    /// The plan of the workflow in the folder `id`. One that fails to load is partial.
    pub fn workflow(&self, id: &str) -> (Plan, Vec<Finding>) {
        let mut plan = Plan {
            name: id.to_owned(),
            delegation: Some(Delegation::default()),
            ..Plan::default()
        };
        let mut findings = Vec::new();
        match self.document(&format!("{id}/{WORKFLOW_FILE}")) {
            _ if let Some(refusal) = self.later_dialect(id) => findings.push(refusal),
            Ok(document) => self.lower(&document, &mut plan, &mut findings),
            Err(finding) => findings.push(*finding),
        }
        plan.is_partial = findings.iter().any(Finding::is_error);
        findings.iter_mut().for_each(|finding| finding.workflow = Some(id.to_owned()));
        (plan, findings)
    }

    /// The refusal of a workflow that routes by `graph` and `exits`.
    pub fn later_dialect(&self, id: &str) -> Option<Finding> {
        let graph = self
            .document(&format!("{id}/{WORKFLOW_FILE}"))
            .ok()?
            .root
            .get("graph")
            .map(|graph| graph.span);
        let exits = || {
            self.activity_files(id)
                .iter()
                .find_map(|path| Some(self.document(path).ok()?.root.get("exits")?.span))
        };
        let message = "this corpus is in workflow-server's later dialect, with `exits` and `graph`, which is not supported";
        let help = "Troth reads the dialect in which each activity has `transitions`";
        Some(Finding::invalid(graph.or_else(exits)?, message).help(help.to_owned()))
    }

    fn lower(&self, document: &Document, plan: &mut Plan, findings: &mut Vec<Finding>) {
        let (reader, root) = (document.reader(), &document.root);
        reader.entries(root);
        for key in ["id", "title", "version"]
            .into_iter()
            .filter(|key| root.is_map() && root.get(key).is_none())
        {
            reader.report(Finding::invalid(
                Span::top_of(root.span.file),
                format!("a workflow needs `{key}`"),
            ));
        }
        check_version(&reader, root.get("version"));
        plan.span = root.get("id").map_or(root.span, |id| id.span);
        plan.description = reader.text(root.get("title"));
        plan.start = reader.named(present(root, "initialActivity"));
        plan.inputs = declarations(&reader, present(root, "variables"));
        let buckets = root
            .get("rules")
            .into_iter()
            .flat_map(Node::entries)
            .flat_map(|(_, bucket)| bucket.items());
        for reference in buckets.filter_map(|rule| reader.named(rule.get("ref"))) {
            if self.fragment(&plan.name, "rules", &reference.name, |_, _| ()).is_none() {
                reader.report(Finding::invalid(
                    reference.span,
                    format!("there is no rule fragment `{}`", reference.name),
                ));
            }
        }
        let sources =
            self.activity_sources(&plan.name, &reader, present(root, "activities"), findings);
        findings.extend(reader.take_findings());
        self.lower_activities(plan, sources, findings);

        let own_tokens = names::tokens(&document.file.text).map(|(name, _)| name.to_owned());
        let consumed: BTreeSet<_> =
            own_tokens.chain(self.orchestrator_reads().iter().cloned()).collect();
        plan.delegation = Some(Delegation { ambient: AMBIENT.map(str::to_owned).into(), consumed });
    }

    /// Every local file in order, then the listed ones.
    fn activity_sources(
        &self,
        id: &str,
        reader: &Reader,
        listed: Option<&Node>,
        findings: &mut Vec<Finding>,
    ) -> Vec<Source> {
        let locate = |Named { name, span }: Named| {
            let (home, file) = name.split_once('/').unwrap_or((id, &name));
            (
                format!("{home}/activities/{}", file.trim_start_matches("activities/")),
                home.to_owned(),
                span,
            )
        };
        let listed: Vec<_> =
            reader.list(listed).iter().filter_map(|item| reader.named(item)).map(locate).collect();
        let local = self.activity_files(id).into_iter().map(|path| (path, id.to_owned()));
        let mut sources: Vec<Source> = Vec::new();
        for (path, home) in
            local.chain(listed.iter().map(|(path, home, _)| (path.clone(), home.clone())))
        {
            let listing = listed.iter().find(|(each, ..)| *each == path).map(|(.., span)| *span);
            match self.document(&path) {
                Ok(document)
                    if sources.iter().any(|source| Arc::ptr_eq(&source.document, &document)) => {}
                Ok(document) => sources.push(Source {
                    document,
                    is_borrowed: home != id,
                    home,
                    is_listed: listing.is_some(),
                }),
                Err(finding) => findings.push(match listing {
                    Some(span) => Finding { span, ..*finding },
                    None => finding.warning(),
                }),
            }
        }
        sources
    }

    fn lower_activities(
        &self,
        plan: &mut Plan,
        mut sources: Vec<Source>,
        findings: &mut Vec<Finding>,
    ) {
        let mut ids = BTreeSet::new();
        sources.retain(|source| source.id().is_none_or(|id| ids.insert(id.to_owned())));
        // The namespace comes from the activities that load, so dropping one means lowering again.
        loop {
            let namespace = Namespace::new(&plan.inputs, sources.iter().map(Source::contract));
            let lowered: Vec<_> =
                sources.iter().map(|source| source.lower(self, &namespace)).collect();
            let is_broken = |(_, faults): &(_, Vec<Finding>)| faults.iter().any(Finding::is_error);
            if !lowered.iter().any(is_broken) {
                for (activity, faults) in lowered {
                    findings.extend(faults);
                    plan.activities.insert(activity.name.clone(), activity);
                }
                return findings.extend(namespace.strays());
            }
            let mut lowered = lowered.into_iter();
            sources.retain(|source| {
                let Some((_, faults)) = lowered.next().filter(is_broken) else { return true };
                let dropped = |fault: Finding| {
                    fault.warning().help("the activity is left out of the workflow".to_owned())
                };
                findings.extend(
                    faults
                        .into_iter()
                        .filter(Finding::is_error)
                        .map(|fault| if source.is_listed { fault } else { dropped(fault) }),
                );
                false
            });
        }
    }
}

/// A key's value, unless it is absent or empty.
fn present<'a>(node: &'a Node, key: &str) -> Option<&'a Node> {
    node.get(key).filter(|value| !value.is_null())
}

fn check_version(reader: &Reader, node: Option<&Node>) {
    if let Some(Named { name, span }) =
        reader.named(node).filter(|version| !is_version(&version.name))
    {
        reader.report(Finding::invalid(span, format!("`{name}` is not a version such as `1.0.0`")));
    }
}

fn is_version(text: &str) -> bool {
    text.split('.').count() == 3 && text.split('.').all(|part| part.parse::<u64>().is_ok())
}

fn declarations(reader: &Reader, node: Option<&Node>) -> Declarations {
    let mut declarations = Declarations::new();
    for node in reader.list(node) {
        let fields = reader.fields(
            node,
            "a declaration",
            &["name", "type", "description", "defaultValue", "required"],
        );
        let Some(name) = reader.named(reader.require(&fields, "name")) else { continue };
        let declaration = Declaration {
            is_untrusted: false,
            span: name.span,
            ty: reader.type_name(reader.require(&fields, "type")),
            default: fields.get("defaultValue").map(Node::to_value),
            is_optional: false,
            is_for_people: false,
            description: reader.text(fields.get("description")),
        };
        let first = declarations.entry(name.name.clone()).or_insert_with(|| declaration.clone());
        if let Some(aspect) = first.difference(&declaration) {
            let message =
                format!("two declarations of `{}` disagree about its {aspect}", name.name);
            let finding =
                Finding::new(troth_plan::Rule::ConflictingDeclaration, name.span, message);
            reader.report(finding.variable(&name.name).related(first.span, "first declared here"));
        }
    }
    declarations
}
