//! Takes a proposal in, if every patch in it would apply and leave a sound workflow.

use std::{collections::BTreeSet, path::Path};

use jiff::Timestamp;
use serde_json::json;
use troth_analysis::Examined;
use troth_decisions::{
    Action, Choice, Files, Proof, Proposal, Scope,
    change::{self, Names},
    impact::Metric,
    permissions,
};
use troth_load::{Reader, Snapshot};
use troth_machine::{FailureKind, Outcome, Places, Principal};
use troth_plan::{Finding, Map, Plan, Project, RunId, Type, suggest};
use troth_runtime::{path_text, random_id, report::OptionReport, stored::Stored};

use super::{
    Case, Decision, PREFIX, State, draft::Attempt, proof, standing::Place, version::Version,
};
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
    let (file, place) = (path_text(&version.workflow.file()), Place::of(&version.workflow.file()));
    let (twins, outdated): (Vec<_>, Vec<_>) =
        open_twins(ledger, &file, &proposal)?.into_iter().partition(|twin| {
            twin.value
                .proposal
                .options
                .iter()
                .all(|choice| twin.value.obstacle_to(choice).is_none())
        });
    if let Some(twin) = twins.first() {
        let is_resent = twin.key == id;
        return super::amend(ledger, &twin.key, |case| {
            case.decision.repeats += u32::from(!is_resent);
            Ok(())
        });
    }

    let names = Names { entry: version.entry(), origin: version.entry() };
    let named: Vec<_> = proposal
        .options
        .iter()
        .flat_map(|choice| choice.action.files(names))
        .chain([place.entry.clone()])
        .collect();
    let (mut options, base) = (Vec::new(), place.read(&named));
    for choice in &proposal.options {
        match preview(&version, &base, choice, names)? {
            Ok(option) => options.push(option),
            Err(fault) => findings.push(Finding::invalid(
                choice.span,
                format!("option `{}` cannot be offered: {fault}", choice.id),
            )),
        }
    }
    if !findings.is_empty() {
        return Err(refuse(findings));
    }
    let decision = Decision {
        id: id.clone(),
        state: State::Pending,
        outcome: None,
        workflow: version.workflow.definition.plan.name.clone(),
        file,
        question: proposal.question.clone(),
        options,
        proposed_by: by.to_string(),
        proposed_at: Timestamp::now(),
        answers: Vec::new(),
        applied: None,
        runs: Vec::new(),
        issue: proposal.issue.clone(),
        repeats: 0,
        obstacle: None,
    };
    Stored::new(id.clone(), Case::new(decision, proposal, base, version.entry()))
        .save_once(ledger)?;
    for stale in
        outdated.iter().filter(|twin| twin.value.decision.state == State::Pending && twin.key != id)
    {
        super::withdraw(
            ledger,
            by.name(),
            &stale.key,
            &format!("it was stale, and {id} takes its place"),
        )?;
    }
    super::find(ledger, &id)
}

/// The open decisions for the same workflow that are about the same issue, or that offer the same changes.
fn open_twins(ledger: &Ledger, file: &str, proposal: &Proposal) -> Result<Vec<Stored<Case>>> {
    let substance = |proposal: &Proposal| {
        let edits = proposal.options.iter().any(|choice| choice.action.proof().is_some());
        let options =
            proposal.options.iter().map(|choice| json!([choice.id, choice.action, choice.impact]));
        json!([(!edits).then_some(&proposal.question), Vec::from_iter(options)])
    };
    let is_twin = |Stored { value: case, .. }: &Stored<Case>| {
        let is_same = match (&case.proposal.issue, &proposal.issue) {
            (Some(its), Some(ours)) => its == ours,
            _ => substance(&case.proposal) == substance(proposal),
        };
        let is_declined =
            case.chosen().is_some_and(|choice| matches!(choice.action, Action::NoChange));
        is_same && case.decision.file == file && case.swap.is_none() && !is_declined
    };
    let open = [State::Pending, State::Answered]
        .map(|state| Stored::<Case>::all(ledger, Some(&state.to_string())));
    Ok(open
        .into_iter()
        .collect::<Result<Vec<_>>>()?
        .into_iter()
        .flatten()
        .filter(is_twin)
        .collect())
}

/// What a person is shown before choosing.
fn preview(
    version: &Version,
    files: &Files,
    choice: &Choice,
    names: Names<'_>,
) -> Attempt<OptionReport> {
    let definition = &version.workflow.definition;
    let plain = |text: &str| Ok(Ok(card(choice, text.to_owned(), BTreeSet::new())));
    if let Some(fault) =
        choice.action.files(names).iter().find_map(|name| version.why_untouchable(name))
    {
        return Ok(Err(fault));
    }
    match &choice.action {
        Action::Prose => plain("Edits nothing: someone has to act on it by hand."),
        Action::NoChange | Action::Revert { .. } => plain("Changes nothing."),
        Action::ExternalWait { reason } => plain(&format!(
            "Edits nothing, and waits for {}.",
            reason.as_deref().unwrap_or("something outside")
        )),
        Action::DirectApply { patch, files: edits, proof } => {
            let after = match change::edited(patch, edits, names, files, files) {
                Ok(after) => after,
                Err(fault) => return Ok(Err(fault)),
            };
            Ok(proof::examine(version, files, &after, proof)?.and_then(|proved| {
                proved.receipt.issues.first().map_or(Ok(()), |issue| {
                    Err(format!("the patched workflow would be unsound: {issue}"))
                })?;
                check_metric(choice, &proved.new.workflow.definition.plan)?;
                let text = change::diff(files, &after) + &conditions(proof);
                let lines = proved
                    .receipt
                    .widens
                    .iter()
                    .map(|each| format!("It widens: {}\n", each.message));
                let card = card(
                    choice,
                    String::from_iter(lines) + &text,
                    permissions::changed_by(definition, files, &after),
                );
                Ok(OptionReport { widens: proved.receipt.widens, ..card })
            }))
        }
        Action::TargetedFixer { fixer, proof } => {
            let (agent, agents) = (
                fixer.using.as_deref().unwrap_or(Project::DEFAULT_AGENT),
                &definition.project.agents,
            );
            if !agents.contains_key(agent) {
                return Ok(Err(format!(
                    "there is no agent `{agent}` ({})",
                    suggest::instead(agent, agents.keys())
                )));
            }
            let scope = Scope::new(fixer, names);
            let absent = scope
                .files()
                .into_iter()
                .filter(|file| !files.contains_key(file))
                .map(|file| format!("It may add the file: {file}\n"));
            let text = format!(
                "Agent `{agent}` is told: {}\nIt may change only: {}\n",
                fixer.instruction.trim(),
                scope.describe()
            );
            let text = text + &String::from_iter(absent) + &conditions(proof);
            Ok(check_metric(choice, &definition.plan)
                .map(|()| card(choice, text, permissions::open_to(definition, &scope, files))))
        }
    }
}

pub(super) fn card(choice: &Choice, text: String, permissions: BTreeSet<&str>) -> OptionReport {
    let verb = if matches!(choice.action, Action::TargetedFixer { .. }) {
        "may change"
    } else {
        "changes"
    };
    let mark = (!permissions.is_empty()).then(|| {
        format!(
            "Take care: it {verb} permissions ({}).\n",
            Vec::from_iter(permissions.iter().copied()).join(", ")
        )
    });
    OptionReport {
        id: choice.id.clone(),
        label: choice.label.clone(),
        note_required: false,
        widens: Vec::new(),
        preview: Some(mark.unwrap_or_default() + &text),
        permissions: permissions.into_iter().map(str::to_owned).collect(),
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
