//! Applies answered decisions.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use troth_analysis::files;
use troth_decisions::{
    Action, Files, Proof,
    change::{self, Scope},
};
use troth_load::{ReadError, snapshot::read_text};
use troth_plan::{
    Digest,
    digest::{sha256, short},
};
use troth_runtime::{Lock, path_text, stored::Stored};
use troth_sys::Bounds;

use super::{
    Applied, Case, Decision, State,
    draft::{Attempt, Draft},
    stored_case,
    version::Version,
};
use crate::{Error, Observer, Result, Runtime};

/// A fixer costs money, so runs stop trying one that keeps failing.
const FIXER_ATTEMPTS: u32 = 3;

/// Files that are about to be replaced.
#[derive(Serialize, Deserialize)]
pub(super) struct Swap {
    /// The digest of each file's old text, and its new text.
    files: BTreeMap<PathBuf, (Digest, String)>,
    applied: Applied,
}

/// What became of a workflow's answered decisions.
#[derive(Default, Serialize)]
pub struct Application {
    pub decisions: Vec<Decision>,
    /// Those whose change could not be made.
    pub failed: Vec<String>,
    #[serde(skip)]
    pub(crate) block: Option<String>,
    /// Keeps the files as they are until they have been pinned.
    #[serde(skip)]
    _lock: Option<Lock>,
}

/// By hand, fixers go first, and are tried however often they have failed.
pub fn apply(runtime: &Runtime, file: &Path, observer: &dyn Observer) -> Result<Application> {
    apply_answered(runtime, file, true, observer)
}

pub(crate) fn apply_answered(
    runtime: &Runtime,
    file: &Path,
    is_by_hand: bool,
    observer: &dyn Observer,
) -> Result<Application> {
    let file = path_text(&file.canonicalize().map_err(|cause| ReadError::io(file, cause))?);
    let answered = || -> Result<Vec<_>> {
        let all = Stored::<Case>::all(&runtime.ledger, Some(&State::Answered.to_string()))?;
        Ok(all.into_iter().filter(|case| case.value.decision.file == file).collect())
    };
    if answered()?.is_empty() {
        return Ok(Application::default());
    }
    let (ledger, name) = (&runtime.ledger, format!("decisions of {file}"));
    let lock = ledger.wait_for(&name, &Bounds::until(vec![runtime.interrupt.clone()]), || {
        ledger.try_lock(&name)
    })?;
    let mut application =
        Application { _lock: Some(lock.ok_or(Error::Interrupted)?), ..Application::default() };
    let mut cases = answered()?;
    cases.sort_by_key(|Stored { value: case, .. }| {
        let is_fixer = case
            .chosen()
            .is_some_and(|choice| matches!(choice.action, Action::TargetedFixer { .. }));
        (
            case.swap.is_none(),
            is_by_hand && !is_fixer,
            case.decision.answers.last().map(|answer| answer.at),
        )
    });
    for mut case in cases {
        // A person may answer again, or withdraw, while a change is being proved.
        while case.value.decision.state == State::Answered {
            match act_on(runtime, &mut case, is_by_hand, observer) {
                Err(error) if error.is_conflict() => {
                    case = stored_case(&runtime.ledger, &case.value.decision.id)?
                }
                result => {
                    result?;
                    break;
                }
            }
        }
        let proof = case.value.chosen().and_then(|choice| choice.action.proof());
        let Decision { id, state, outcome, .. } = &case.value.decision;
        if let Some(proof) = proof.filter(|_| *state == State::Answered) {
            application.failed.push(id.clone());
            let reason = || {
                format!(
                    "decision {id} must be applied first: {}",
                    outcome.as_deref().unwrap_or_default()
                )
            };
            application.block = application.block.or(proof.blocks_run.then(reason));
        }
        application.decisions.push(case.value.decision);
    }
    Ok(application)
}

fn act_on(
    runtime: &Runtime,
    case: &mut Stored<Case>,
    is_by_hand: bool,
    observer: &dyn Observer,
) -> Result<()> {
    if case.value.swap.as_ref().is_some_and(Swap::has_begun) {
        return finish_swap(runtime, case);
    }
    let was_swapping = case.value.swap.take().is_some();
    let Some(choice) = case.value.chosen().cloned() else { return Ok(()) };
    let (state, outcome) = match &choice.action {
        Action::NoChange => {
            (State::Closed, format!("`{}` was chosen, and nothing was changed", choice.id))
        }
        Action::Prose => (
            State::Answered,
            format!(
                "`{}` has no `apply`, so it edits nothing; act on it by hand, then withdraw it",
                choice.id
            ),
        ),
        Action::ExternalWait { reason } => (
            State::Answered,
            format!(
                "`{}` waits for {}; withdraw it once that is done",
                choice.id,
                reason.as_deref().unwrap_or("something outside")
            ),
        ),
        Action::TargetedFixer { .. }
            if case.value.fixer_attempts >= FIXER_ATTEMPTS && !is_by_hand =>
        {
            return Ok(());
        }
        Action::DirectApply { proof, .. } | Action::TargetedFixer { proof, .. } => {
            match prove(runtime, case, &choice.action, proof, observer)? {
                Ok(swap) => {
                    case.value.swap = Some(swap);
                    case.save(&runtime.ledger)?;
                    return finish_swap(runtime, case);
                }
                Err(reason) => (State::Answered, reason),
            }
        }
    };
    let decision = &mut case.value.decision;
    let is_news = decision.outcome.as_ref() != Some(&outcome);
    (decision.state, decision.outcome) = (state, Some(outcome));
    if is_news || was_swapping { case.save(&runtime.ledger) } else { Ok(()) }
}

/// Makes the change to a copy, and puts that copy to every test.
fn prove(
    runtime: &Runtime,
    case: &mut Stored<Case>,
    action: &Action,
    proof: &Proof,
    observer: &dyn Observer,
) -> Attempt<Swap> {
    let old = Version::open(Path::new(&case.value.decision.file))?;
    let (before, entry, base) = (old.files(), old.entry(), case.value.base.clone());
    let text = |files: &Files| files.get(entry).cloned().unwrap_or_default();
    let mut draft = Draft::new(runtime, case, &old, observer)?;
    let changed = match action {
        Action::DirectApply { patch, .. } => change::patched(&text(&base), &text(&before), patch)
            .map(|new| before.clone().into_iter().chain([(entry.to_owned(), new)]).collect()),
        Action::TargetedFixer { fixer, .. } => {
            let scope = Scope::new(fixer, entry);
            match scope.check_fresh(&base, &before) {
                Ok(()) => draft
                    .fix(&before, fixer, proof)?
                    .and_then(|after| scope.check_kept(&before, &after).map(|()| after)),
                Err(reason) => Err(reason),
            }
        }
        Action::Prose | Action::NoChange | Action::ExternalWait { .. } => {
            Err("it edits nothing".to_owned())
        }
    };
    let after = match changed {
        Ok(after) => after,
        Err(reason) => return Ok(Err(reason)),
    };
    let receipt = old.validate(&old.with(&after)?, proof);
    if !receipt.passed {
        return Ok(Err(format!("the changed workflow is unsound: {}", receipt.issues.join("; "))));
    }
    if let Err(reason) = draft.check(&after, &proof.checks)? {
        return Ok(Err(reason));
    }
    if Version::open(&old.workflow.file())?.files() != before {
        return Ok(Err("the files were edited while the change was being proved".to_owned()));
    }
    let diff = change::diff(&before, &after);
    let replaced = |(path, new): (String, String)| {
        Some((old.root().join(&path), (sha256(before.get(&path).filter(|old| **old != new)?), new)))
    };
    let applied = Applied {
        at: Timestamp::now(),
        old_digest: receipt.old_digest.clone(),
        new_digest: receipt.new_digest.clone(),
        diff,
        receipt: json!(receipt),
    };
    Ok(Ok(Swap { files: after.into_iter().filter_map(replaced).collect(), applied }))
}

fn finish_swap(runtime: &Runtime, case: &mut Stored<Case>) -> Result<()> {
    let Some(swap) = case.value.swap.take() else { return Ok(()) };
    let is_old = |(path, (old, _)): &(&PathBuf, &(Digest, String))| {
        read_text(path).is_ok_and(|text| sha256(text) == *old)
    };
    let written =
        swap.files.iter().filter(is_old).try_for_each(|(path, (_, new))| files::replace(path, new));
    let option = case.value.chosen().map(|choice| choice.id.clone()).unwrap_or_default();
    let decision = &mut case.value.decision;
    match written {
        Ok(()) if swap.has_begun() => {
            let Applied { old_digest, new_digest, .. } = &swap.applied;
            decision.outcome = Some(format!(
                "`{option}` changed the definition from {} to {}",
                short(old_digest),
                short(new_digest)
            ));
            (decision.state, decision.applied) = (State::Applied, Some(swap.applied));
        }
        Ok(()) => {
            decision.outcome =
                Some("the files were edited just before they could be replaced".to_owned())
        }
        // With some files new, no run may start until the rest are too.
        Err(error) if swap.has_begun() => return Err(error.into()),
        Err(error) => decision.outcome = Some(error.to_string()),
    }
    case.save(&runtime.ledger)
}

impl Swap {
    fn has_begun(&self) -> bool {
        self.files.iter().any(|(path, (_, new))| read_text(path).is_ok_and(|text| text == *new))
    }
}
