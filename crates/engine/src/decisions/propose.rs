//! Takes a proposal in, if every patch in it would apply and leave a sound workflow.

use std::path::Path;

use jiff::Timestamp;
use serde_json::json;
use troth_analysis::Examined;
use troth_decisions::{
    Action, Choice, Files, Proof, Proposal,
    change::{self, Scope},
    impact::Metric,
};
use troth_load::{Reader, Snapshot};
use troth_machine::{FailureKind, Outcome, Places, Principal};
use troth_plan::{Finding, Map, Plan, Project, RunId, Type, suggest};
use troth_runtime::{path_text, random_id, report::OptionReport, stored::Stored};

use super::{Case, Decision, PREFIX, State, version::Version};
use crate::{Error, Ledger, Result};

/// Where a proposal comes from.
struct Source<'a> {
    snapshot: Snapshot,
    name: &'a str,
    /// Its `workflow` is a path from here.
    folder: &'a Path,
    by: &'a Principal,
    id: String,
}

pub fn propose(ledger: &Ledger, user: &str, file: &Path) -> Result<Decision> {
    let (name, by) = (&path_text(file), &Principal::User(user.to_owned()));
    take_in(
        ledger,
        Source {
            snapshot: Snapshot::live(""),
            name,
            folder: file.parent().unwrap_or(file),
            by,
            id: random_id(RunId::LENGTH)?,
        },
    )
}

/// `core.propose`. A call that is repeated with the same `key` proposes once.
pub(crate) fn propose_by_call(
    ledger: &Ledger,
    from: &Places,
    by: &Principal,
    mut args: Map,
    key: &str,
) -> Result<Outcome> {
    let (root, name) = (Path::new(&from.root), "the proposal");
    let named = args.entry("workflow").or_insert_with(|| from.file.as_str().into());
    if !root
        .join(named.as_str().unwrap_or_default())
        .canonicalize()
        .is_ok_and(|file| file.starts_with(root))
    {
        return Ok(FailureKind::Evaluation
            .failure("`workflow` must be the path of a workflow file in this project")
            .into());
    }
    let snapshot = Snapshot::default().with([(name.to_owned(), format!("{:#}", json!(args)))]);
    match take_in(
        ledger,
        Source { snapshot, name, folder: root, by, id: RunId::derived(key).to_string() },
    ) {
        Ok(Decision { id, state, .. }) => Ok(json!({ "id": id, "state": state }).into()),
        Err(error @ (Error::Unchecked(_) | Error::Read(_))) => {
            Ok(FailureKind::Evaluation.failure(error.to_string()).into())
        }
        Err(error) => Err(error),
    }
}

fn take_in(
    ledger: &Ledger,
    Source { mut snapshot, name, folder, by, id }: Source<'_>,
) -> Result<Decision> {
    let id = format!("{PREFIX}{id}");
    let (reader, root) = Reader::open(snapshot.read(name)?);
    let refuse = |findings| Error::from(Examined::new(&snapshot, findings));
    let (proposal, mut findings) = (Proposal::read(&reader, &root), reader.take_findings());
    let Some(proposal) = proposal.filter(|_| findings.is_empty()) else {
        return Err(refuse(findings));
    };

    let version = Version::open(&folder.join(&proposal.workflow))?;
    let (mut options, mut base) = (Vec::new(), version.files());
    for choice in &proposal.options {
        match preview(&version, &base, choice) {
            Ok(preview) => options.push(OptionReport {
                id: choice.id.clone(),
                label: choice.label.clone(),
                note_required: false,
                preview: Some(preview),
            }),
            Err(fault) => findings.push(Finding::invalid(
                choice.span,
                format!("option `{}` cannot be offered: {fault}", choice.id),
            )),
        }
    }
    if !findings.is_empty() {
        return Err(refuse(findings));
    }
    let is_scoped = |path: &String| {
        proposal.options.iter().any(|choice| matches!(&choice.action, Action::TargetedFixer { fixer, .. } if Scope::new(fixer, version.entry()).files.contains(path)))
    };
    base.retain(|path, _| path == version.entry() || is_scoped(path));
    let decision = Decision {
        id: id.clone(),
        state: State::Pending,
        outcome: None,
        workflow: version.workflow.definition.plan.name.clone(),
        file: path_text(&version.workflow.file()),
        question: proposal.question.clone(),
        options,
        proposed_by: by.to_string(),
        proposed_at: Timestamp::now(),
        answers: Vec::new(),
        applied: None,
        runs: Vec::new(),
    };
    Stored::new(id.clone(), Case { decision, proposal, base, fixer_attempts: 0, swap: None })
        .save_once(ledger)?;
    super::find(ledger, &id)
}

/// What a person is shown before choosing.
fn preview(version: &Version, files: &Files, choice: &Choice) -> Result<String, String> {
    let (entry, definition) = (version.entry(), &version.workflow.definition);
    match &choice.action {
        Action::Prose => Ok("Edits nothing: someone has to act on it by hand.".to_owned()),
        Action::NoChange => Ok("Changes nothing.".to_owned()),
        Action::ExternalWait { reason } => Ok(format!(
            "Edits nothing, and waits for {}.",
            reason.as_deref().unwrap_or("something outside")
        )),
        Action::DirectApply { patch, proof } => {
            let text = files.get(entry).map_or("", String::as_str);
            let changed = Files::from([(entry.to_owned(), change::patched(text, text, patch)?)]);
            let new = version.with(&changed).map_err(|error| error.to_string())?;
            if let Some(issue) = version.validate(&new, proof).issues.first() {
                return Err(format!("the patched workflow would be unsound: {issue}"));
            }
            check_metric(choice, &new.workflow.definition.plan)?;
            Ok(change::diff(files, &changed) + &conditions(proof))
        }
        Action::TargetedFixer { fixer, proof } => {
            let (agent, agents) = (
                fixer.using.as_deref().unwrap_or(Project::DEFAULT_AGENT),
                &definition.project.agents,
            );
            if !agents.contains_key(agent) {
                return Err(format!(
                    "there is no agent `{agent}` ({})",
                    suggest::instead(agent, agents.keys())
                ));
            }
            if let Some(file) = Scope::new(fixer, entry)
                .files
                .iter()
                .find(|file| !files.contains_key(*file) || *file == troth_load::PROJECT_FILE)
            {
                return Err(format!(
                    "its scope names `{file}`, which is no prompt, include or test of the workflow; a JSON Pointer starts with `/`"
                ));
            }
            check_metric(choice, &definition.plan)?;
            Ok(format!(
                "Agent `{agent}` is told: {}\nIt may change only: {}\n{}",
                fixer.instruction.trim(),
                fixer.scope.join(", "),
                conditions(proof)
            ))
        }
    }
}

fn conditions(proof: &Proof) -> String {
    let checks = proof.checks.iter().map(|argv| format!("Runs as a check: {}\n", json!(argv)));
    checks
        .chain(proof.blocks_run.then(|| "If it cannot be applied, runs are blocked.\n".to_owned()))
        .collect()
}

fn check_metric(choice: &Choice, plan: &Plan) -> Result<(), String> {
    let Some(Metric::Output(name)) = choice.impact.as_ref().map(|goal| goal.metric()) else {
        return Ok(());
    };
    let variables = plan.variables();
    let is_number = |name: &&str| {
        variables
            .get(name)
            .is_some_and(|declared| matches!(declared.ty.base(), Type::Integer | Type::Number))
    };
    let numbers = plan.outputs.iter().map(|output| output.name.as_str()).filter(is_number);
    let metrics: Vec<_> = ["cost", "duration", "failure_rate"].into_iter().chain(numbers).collect();
    if metrics.contains(&name) {
        Ok(())
    } else {
        Err(format!("there is no metric `{name}` ({})", suggest::instead(name, metrics)))
    }
}
