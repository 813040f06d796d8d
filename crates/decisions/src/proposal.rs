//! Decision files. These types are a stored format: add to them, and never change one.

use std::collections::{BTreeMap, HashSet};

use json_patch::Patch;
use serde::{Deserialize, Serialize};
use troth_load::{Reader, reader::Fields, yaml::Node};
use troth_plan::{Finding, Span};

use crate::impact::Goal;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proposal {
    pub workflow: String,
    pub question: String,
    pub options: Vec<Choice>,
    /// The finding behind it, such as an issue's address.
    #[serde(default)]
    pub issue: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choice {
    pub id: String,
    pub label: String,
    pub action: Action,
    pub impact: Option<Goal>,
    #[serde(skip)]
    pub span: Span,
}

/// Each option has exactly one, so no answer is left without a route.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "mode", rename_all = "snake_case")]
pub enum Action {
    Prose,
    NoChange,
    ExternalWait {
        reason: Option<String>,
    },
    DirectApply {
        patch: Patch,
        #[serde(default)]
        files: Vec<FileEdit>,
        proof: Proof,
    },
    TargetedFixer {
        fixer: Fixer,
        proof: Proof,
    },
    /// Undoes the decision of this id.
    Revert {
        of: String,
        proof: Proof,
    },
}

/// An operation of a patch that names a `file`, from the workflow's folder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FileEdit {
    pub file: String,
    pub edit: Edit,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    Patch(Patch),
    Write(String),
    Substitute { old: String, new: String },
    Remove,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fixer {
    pub instruction: String,
    /// JSON Pointers into the workflow, and files from its folder, whole or as `file#/pointer`.
    pub scope: Vec<String>,
    pub using: Option<String>,
}

/// What a changed copy must pass.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Proof {
    pub forbidden_references: Vec<String>,
    /// Removed names that may still be mentioned, as ordinary words are.
    pub allowed_references: Vec<String>,
    pub expected_reads: BTreeMap<String, Vec<String>>,
    pub checks: Vec<Vec<String>>,
    pub blocks_run: bool,
}

impl Action {
    /// `None` for an action that edits nothing.
    pub fn proof(&self) -> Option<&Proof> {
        match self {
            Self::DirectApply { proof, .. }
            | Self::TargetedFixer { proof, .. }
            | Self::Revert { proof, .. } => Some(proof),
            Self::Prose | Self::NoChange | Self::ExternalWait { .. } => None,
        }
    }
}

const MODES: [&str; 4] = ["no_change", "direct_apply", "targeted_fixer", "external_wait"];
const OWN_KEYS: [(&str, &str); 5] = [
    ("patch", "direct_apply"),
    ("instruction", "targeted_fixer"),
    ("scope", "targeted_fixer"),
    ("using", "targeted_fixer"),
    ("reason", "external_wait"),
];
const PROOF_KEYS: [&str; 5] =
    ["forbidden_references", "allowed_references", "expected_reads", "checks", "failure_policy"];

impl Proposal {
    pub fn read(reader: &Reader, root: &Node) -> Option<Self> {
        let fields =
            reader.fields(root, "a decision", &["workflow", "question", "options", "issue"]);
        let (workflow, question) = (
            reader.text(reader.require(&fields, "workflow")),
            reader.text(reader.require(&fields, "question")),
        );
        let options: Vec<_> = filled(reader, &fields, "options")
            .iter()
            .filter_map(|node| choice(reader, node))
            .collect();
        let mut ids = HashSet::new();
        for repeated in options.iter().filter(|option| !ids.insert(&option.id)) {
            reader.report(Finding::invalid(
                repeated.span,
                format!("two options have the id `{}`", repeated.id),
            ));
        }
        Some(Self {
            workflow: workflow?,
            question: question?,
            options,
            issue: reader.text(fields.get("issue")),
        })
    }

    pub fn option(&self, id: &str) -> Option<&Choice> {
        self.options.iter().find(|option| option.id == id)
    }
}

/// A list that must be there, and must not be empty.
fn filled<'a>(reader: &Reader, fields: &Fields<'a>, key: &str) -> &'a [Node] {
    let node = reader.require(fields, key);
    if let Some(empty) = node.filter(|node| node.is_list() && node.items().is_empty()) {
        reader.report(Finding::invalid(empty.span, format!("`{key}` is empty")));
    }
    reader.list(node)
}

fn choice(reader: &Reader, node: &Node) -> Option<Choice> {
    let fields = reader.fields(node, "an option", &["id", "label", "apply", "impact"]);
    let id = reader.named(reader.require(&fields, "id"));
    let action = fields.get("apply").map_or(Some(Action::Prose), |node| action(reader, node))?;
    if action.proof().is_none() {
        reader.forbid(&fields, ["impact"], "measures a change, and this option makes none");
    }
    let impact = fields.get("impact").and_then(|node| goal(reader, node));
    let id = id?;
    Some(Choice {
        label: reader.text(fields.get("label")).unwrap_or_else(|| id.name.clone()),
        id: id.name,
        action,
        impact,
        span: id.span,
    })
}

fn action(reader: &Reader, node: &Node) -> Option<Action> {
    let keys = [&["mode"][..], &OWN_KEYS.map(|(key, _)| key), &PROOF_KEYS].concat();
    let fields = reader.fields(node, "`apply`", &keys);
    let mode = reader.word(reader.require(&fields, "mode"), &MODES)?;
    for (key, owner) in OWN_KEYS.into_iter().filter(|(_, owner)| *owner != mode) {
        reader.forbid(&fields, [key], &format!("belongs to the mode `{owner}`"));
    }
    let action = match mode {
        "direct_apply" => {
            let (mut patch, mut files) = (Patch::default(), Vec::<FileEdit>::new());
            for node in filled(reader, &fields, "patch") {
                match (
                    node.get("file").and_then(|file| reader.text(file)),
                    reader.accept(node.span, edit(node)),
                ) {
                    (None, Some(Edit::Patch(operation))) => patch.0.extend(operation.0),
                    (Some(file), Some(edit)) => {
                        match (files.iter_mut().find(|earlier| earlier.file == file), edit) {
                            (
                                Some(FileEdit { edit: Edit::Patch(earlier), .. }),
                                Edit::Patch(more),
                            ) => earlier.0.extend(more.0),
                            (_, edit) => files.push(FileEdit { file, edit }),
                        }
                    }
                    _ => {}
                }
            }
            Action::DirectApply { patch, files, proof: proof(reader, &fields) }
        }
        "targeted_fixer" => {
            let scope = filled(reader, &fields, "scope")
                .iter()
                .filter_map(|node| reader.text(node))
                .collect();
            let instruction = reader.text(reader.require(&fields, "instruction"))?;
            Action::TargetedFixer {
                fixer: Fixer { instruction, scope, using: reader.text(fields.get("using")) },
                proof: proof(reader, &fields),
            }
        }
        "external_wait" => Action::ExternalWait { reason: reader.text(fields.get("reason")) },
        _ => Action::NoChange,
    };
    if action.proof().is_none() {
        reader.forbid(&fields, PROOF_KEYS, "applies only to a mode that edits the files");
    }
    Some(action)
}

/// With a `file` and no `path`, an operation is on that file's text.
fn edit(node: &Node) -> Result<Edit, String> {
    let text = |key| node.get(key).and_then(Node::as_str).map(str::to_owned);
    if node.get("file").is_none() || text("path").is_some_and(|path| !path.is_empty()) {
        let operation = serde_json::from_value(node.to_value());
        return operation
            .map(|operation| Edit::Patch(Patch(vec![operation])))
            .map_err(|error| format!("this is no JSON Patch operation: {error}"));
    }
    match (text("op").as_deref(), text("old"), text("value")) {
        (Some("remove"), None, None) => Ok(Edit::Remove),
        (Some("add" | "replace"), None, Some(whole)) => Ok(Edit::Write(whole)),
        (Some("replace"), Some(old), Some(new)) if !old.is_empty() => Ok(Edit::Substitute { old, new }),
        _ => Err("a file with no `path` takes `remove`, `add` with a text as its `value`, or `replace` with that and perhaps `old`".to_owned()),
    }
}

fn proof(reader: &Reader, fields: &Fields<'_>) -> Proof {
    let command = |node: &Node| match reader.texts(Some(node)) {
        argv if argv.is_empty() && node.is_list() => {
            reader.invalid(node.span, "a check needs a program")
        }
        argv => Some(argv),
    };
    let reads = reader.entries(fields.get("expected_reads")).iter();
    Proof {
        forbidden_references: reader.texts(fields.get("forbidden_references")),
        allowed_references: reader.texts(fields.get("allowed_references")),
        expected_reads: reads
            .map(|(activity, names)| (activity.name.clone(), reader.texts(Some(names))))
            .collect(),
        checks: reader.list(fields.get("checks")).iter().filter_map(command).collect(),
        blocks_run: reader.word(fields.get("failure_policy"), &["continue_unchanged", "block_run"])
            == Some("block_run"),
    }
}

fn goal(reader: &Reader, node: &Node) -> Option<Goal> {
    let fields = reader.fields(node, "`impact`", &["metric", "direction", "min_runs"]);
    let direction = reader.choice(reader.require(&fields, "direction"));
    let min_runs =
        reader.count(fields.get("min_runs"), 1000).map_or(Goal::USUAL_RUNS, |count| count as usize);
    Some(Goal {
        metric: reader.text(reader.require(&fields, "metric"))?,
        direction: direction?,
        min_runs,
    })
}
