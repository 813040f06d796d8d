//! Applies answered decisions.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use troth_decisions::{Action, Choice, Files, Proof, Scope, Undo, change};
use troth_load::ReadError;
use troth_machine::{DecisionNote, Run};
use troth_plan::digest::short;
use troth_runtime::{Lock, path_text, real::Decided, stored::Stored};
use troth_sys::Bounds;

use super::{
    Applied, Case, Decision, State,
    draft::{Attempt, Draft},
    proof, revert,
    standing::Place,
    stored_case,
    swap::Swap,
    version::Version,
};
use crate::{Error, Ledger, Observer, Result, Runtime};

/// A fixer costs money, so runs stop trying one that keeps failing.
pub(super) const FIXER_ATTEMPTS: u32 = 3;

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
    lock: Option<Lock>,
}

#[derive(Clone, Copy, PartialEq)]
enum Occasion<'a> {
    Start,
    /// Fixers go first, and are tried however often they have failed.
    ByHand,
    /// As by hand, for this decision alone.
    Only(&'a str),
}

impl Application {
    pub(crate) fn notes(&self) -> Vec<DecisionNote> {
        let note = |each: &Decision| DecisionNote {
            id: each.id.clone(),
            state: each.state.to_string(),
            outcome: each.outcome.clone().unwrap_or_default(),
        };
        self.decisions.iter().map(note).collect()
    }
}

pub fn apply(runtime: &Runtime, file: &Path, observer: &dyn Observer) -> Result<Application> {
    apply_due(runtime, file, Occasion::ByHand, observer)
}

pub fn apply_one(runtime: &Runtime, id: &str, observer: &dyn Observer) -> Result<Decision> {
    let file = super::find(&runtime.ledger, id)?.file;
    apply_due(runtime, file.as_ref(), Occasion::Only(id), observer)?;
    super::find(&runtime.ledger, id)
}

pub(crate) fn apply_answered(
    runtime: &Runtime,
    file: &Path,
    observer: &dyn Observer,
) -> Result<Application> {
    apply_due(runtime, file, Occasion::Start, observer)
}

/// A child's files were pinned at `pinned_at`, with those of the topmost run.
pub(crate) fn before_child(
    runtime: &Runtime,
    file: &Path,
    pinned_at: Timestamp,
    observer: &dyn Observer,
) -> Result<Decided> {
    let application = if file.exists() {
        apply_answered(runtime, file, observer)?
    } else {
        Application::default()
    };
    let is_outdated = !applied_since(&runtime.ledger, file, pinned_at)?.is_empty();
    Ok(Decided {
        notes: application.notes(),
        is_outdated,
        block: application.block,
        lock: application.lock,
    })
}

/// A run that has waited for its first step cannot take up new files. So it must not begin, if a decision forbids the old.
pub(crate) fn block_of_queued(
    runtime: &Runtime,
    run: &Run,
    observer: &dyn Observer,
) -> Result<Option<String>> {
    let file = Path::new(&run.start.places.file);
    if !file.exists() {
        return Ok(None);
    }
    let block = apply_answered(runtime, file, observer)?.block;
    let applied =
        applied_since(&runtime.ledger, file, run.started_at)?.into_iter().find(Case::blocks_run);
    let outdated = |case: Case| {
        format!(
            "decision {} changed the workflow while this run was queued; start it again",
            case.decision.id
        )
    };
    Ok(block.or(applied.map(outdated)))
}

/// The answered decisions that may change a schedule and have not been tried: each one's id, and the files that it is for.
pub fn for_schedules(ledger: &Ledger) -> Result<Vec<(String, BTreeSet<PathBuf>)>> {
    let due = |Stored { value: mut case, .. }: Stored<Case>| {
        case.follow(None);
        let place = case.place();
        let is_due = case.decision.outcome.is_none()
            && case.chosen()?.action.may_change_schedule(case.names(&place));
        (is_due && Path::new(&case.decision.file).exists())
            .then(|| (case.decision.id.clone(), case.files()))
    };
    Ok(answered(ledger)?.into_iter().filter_map(due).collect())
}

/// With those that were answered before it.
pub fn apply_to_schedule(runtime: &Runtime, id: &str, observer: &dyn Observer) -> Result<()> {
    apply_answered(runtime, super::find(&runtime.ledger, id)?.file.as_ref(), observer).map(drop)
}

fn answered(ledger: &Ledger) -> Result<Vec<Stored<Case>>> {
    Stored::all(ledger, Some(&State::Answered.to_string()))
}

fn applied_since(ledger: &Ledger, file: &Path, time: Timestamp) -> Result<Vec<Case>> {
    let cases = Stored::<Case>::all(ledger, Some(&State::Applied.to_string()))?
        .into_iter()
        .map(|case| case.value);
    let is_later =
        |case: &Case| case.decision.applied.as_ref().is_some_and(|applied| applied.at > time);
    Ok(cases.filter(|case| is_later(case) && case.files().contains(file)).collect())
}

impl Case {
    /// Its workflow's, and those that the chosen option may change.
    fn files(&self) -> BTreeSet<PathBuf> {
        let place = self.place();
        let named =
            self.chosen().map(|choice| choice.action.files(self.names(&place))).unwrap_or_default();
        let paths =
            named.iter().chain(self.undo.iter().flat_map(Undo::paths)).chain([&place.entry]);
        paths.map(|path| troth_sys::files::normalise(&place.root.join(path))).collect()
    }

    fn blocks_run(&self) -> bool {
        self.chosen().and_then(|choice| choice.action.proof()).is_some_and(|proof| proof.blocks_run)
    }
}

/// The decisions that bear on a workflow: its own, those that change a file which it uses, and any that is half done.
fn due(ledger: &Ledger, file: &Path, occasion: Occasion<'_>) -> Result<Vec<Stored<Case>>> {
    let (mut cases, root) = (answered(ledger)?, Place::of(file).root);
    for case in &mut cases {
        case.value.follow(Some(file));
    }
    cases.retain(|case| case.value.place().root == root || case.value.files().contains(file));
    let used = std::cell::LazyCell::new(|| {
        Version::open(file).map(|version| version.uses()).unwrap_or_default()
    });
    cases.retain(|Stored { value: case, .. }| match occasion {
        _ if case.swap.is_some() => true,
        Occasion::Only(id) => case.decision.id == id,
        _ => case.files().contains(file) || !case.files().is_disjoint(&used),
    });
    Ok(cases)
}

fn apply_due(
    runtime: &Runtime,
    file: &Path,
    occasion: Occasion<'_>,
    observer: &dyn Observer,
) -> Result<Application> {
    let (ledger, file) =
        (&runtime.ledger, &file.canonicalize().map_err(|cause| ReadError::io(file, cause))?);
    if due(ledger, file, occasion)?.is_empty() {
        return Ok(Application::default());
    }
    let name = format!("decisions of {}", path_text(&Place::of(file).root));
    let lock = ledger.wait_for(&name, &Bounds::until(vec![runtime.interrupt.clone()]), || {
        ledger.try_lock(&name)
    })?;
    let mut application =
        Application { lock: Some(lock.ok_or(Error::Interrupted)?), ..Application::default() };
    let (mut cases, is_by_hand) = (due(ledger, file, occasion)?, occasion != Occasion::Start);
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
                    case = stored_case(ledger, &case.value.decision.id)?;
                    case.value.follow(Some(file));
                }
                result => {
                    result?;
                    break;
                }
            }
        }
        let Decision { id, state, outcome, .. } = &case.value.decision;
        if *state == State::Answered
            && case.value.chosen().is_some_and(|choice| choice.action.proof().is_some())
        {
            application.failed.push(id.clone());
            let reason = || {
                format!(
                    "decision {id} must be applied first: {}",
                    outcome.as_deref().unwrap_or_default()
                )
            };
            application.block = application.block.or(case.value.blocks_run().then(reason));
        }
        application.decisions.push(case.value.shown());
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
        return finish_swap(&runtime.ledger, case);
    }
    let was_swapping = case.value.swap.take().is_some();
    let Some(choice) = case.value.chosen().cloned() else { return Ok(()) };
    let (state, outcome) = match (
        choice.action.proof(),
        case.value.obstacle_to(&choice),
        case.value.why_stuck(&choice),
    ) {
        (None, _, None) => {
            (State::Closed, format!("`{}` was chosen, and nothing was changed", choice.id))
        }
        (None, _, Some(reason)) | (_, Some(reason), _) => (State::Answered, reason),
        (Some(_), None, Some(_)) if !is_by_hand => return Ok(()),
        (Some(proof), None, _) => match prove(runtime, case, &choice, proof, observer)? {
            Ok(swap) => {
                case.value.swap = Some(swap);
                case.save(&runtime.ledger)?;
                return finish_swap(&runtime.ledger, case);
            }
            Err(reason) => (State::Answered, reason),
        },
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
    choice: &Choice,
    proof: &Proof,
    observer: &dyn Observer,
) -> Attempt<Swap> {
    let (old, place) = (Version::open(Path::new(&case.value.decision.file))?, case.value.place());
    let origin = case.value.names(&place).origin.to_owned();
    let names = change::Names { entry: &place.entry, origin: &origin };
    let undo = case.value.undo.clone().filter(|_| matches!(choice.action, Action::Revert { .. }));
    let named: Vec<_> = choice
        .action
        .files(names)
        .into_iter()
        .chain(undo.iter().flat_map(Undo::paths).cloned())
        .collect();
    if let Some(fault) = named.iter().find_map(|name| old.why_untouchable(name)) {
        return Ok(Err(fault));
    }
    let read = |version: &Version| {
        version.files().into_iter().chain(place.read(&named)).collect::<Files>()
    };
    let (before, base) = (read(&old), case.value.base.clone());
    let mut draft = Draft::new(runtime, case, &old, observer)?;
    let changed = match &choice.action {
        Action::DirectApply { patch, files, .. } => {
            change::edited(patch, files, names, &base, &before)
        }
        Action::TargetedFixer { fixer, .. } => {
            draft.fix(&before, fixer, &Scope::new(fixer, names), proof)?
        }
        _ => undo
            .as_ref()
            .map_or_else(|| Err("it edits nothing".to_owned()), |undo| undo.apply(&before)),
    };
    let proved = match changed {
        Ok(after) => proof::examine(&old, &before, &after, proof)?.map(|proved| (after, proved)),
        Err(reason) => Err(reason),
    };
    let (after, proved) = match proved {
        Ok(proved) => proved,
        Err(reason) => return Ok(Err(reason)),
    };
    // What has run before need only check.
    let issues = if undo.is_some() {
        proved.new.errors().chain(proved.broken).collect()
    } else {
        proved.receipt.issues.clone()
    };
    if !issues.is_empty() {
        return Ok(Err(format!("the changed workflow is unsound: {}", issues.join("; "))));
    }
    if let Err(reason) = draft.check(&before, &after, &proof.checks)? {
        return Ok(Err(reason));
    }
    drop(draft);
    if read(&Version::open(&old.workflow.file())?) != before {
        return Ok(Err("the files were edited while the change was being proved".to_owned()));
    }
    let applied = Applied {
        at: Timestamp::now(),
        old_digest: proved.receipt.old_digest.clone(),
        new_digest: proved.receipt.new_digest.clone(),
        diff: change::diff(&before, &after),
        receipt: json!(proved.receipt),
        plans: Some((
            old.workflow.definition.fingerprint(),
            proved.new.workflow.definition.fingerprint(),
        )),
    };
    let change = Undo::of(&before, &after);
    let swap = Swap::new(&place.root, &change, &mut case.value.forms, applied);
    // A revert needs the one that it has until it is done.
    case.value.undo = undo.or(Some(change));
    Ok(Ok(swap))
}

fn finish_swap(ledger: &Ledger, case: &mut Stored<Case>) -> Result<()> {
    let Some((swap, choice)) = case.value.swap.take().zip(case.value.chosen().cloned()) else {
        return Ok(());
    };
    let (written, decision) = (swap.finish(), &mut case.value.decision);
    match written {
        Ok(()) if swap.has_begun() => {
            let (id, Applied { old_digest, new_digest, .. }) = (&choice.id, &swap.applied);
            let what = match old_digest == new_digest {
                true => "the project's files".to_owned(),
                false => {
                    format!("the definition from {} to {}", short(old_digest), short(new_digest))
                }
            };
            decision.outcome =
                Some(format!("`{id}` changed {what}; see `troth decision show {}`", decision.id));
            (decision.state, decision.applied) = (State::Applied, Some(swap.applied));
            revert::note_applied(ledger, decision, &choice)?;
        }
        Ok(()) => {
            decision.outcome =
                Some("the files were edited just before they could be replaced".to_owned())
        }
        // With some files new, no run may start until the rest are too.
        Err(error) if swap.has_begun() => return Err(error),
        Err(error) => decision.outcome = Some(error.to_string()),
    }
    case.save(ledger)
}
