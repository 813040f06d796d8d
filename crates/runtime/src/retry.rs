//! What a new run takes over from one that failed or was cancelled, and the proof that it may.

use std::path::Path;

use troth_analysis::Workflow;
use troth_machine::{Ground, Inheritance, Places, Provenance, Refusal, Remains, Site, Status};
use troth_plan::{Definition, Map, Project, RunId, Value, suggest};
use troth_proof::Inherited;

use crate::{Error, Ledger, Result, home, policy::secrets_of};

pub struct Takeover {
    pub inheritance: Inheritance,
    pub variables: Map,
    /// The old run's.
    pub places: Places,
    /// Those that it goes on with, each with the child runs that it has had.
    pub steps: Vec<(Site, Vec<RunId>)>,
    /// After which the old run's worktree was as this one needs it.
    last_effect: u64,
    provenance: Provenance,
    is_edited: bool,
    goes_back: bool,
}

impl Takeover {
    /// From where the old run stopped, or else from the latest start of an activity.
    pub fn new(
        ledger: &Ledger,
        old: &RunId,
        now: &Definition,
        from: Option<&str>,
        mut set: Map,
    ) -> Result<Self> {
        let status = ledger.entry(old)?.status;
        if !matches!(status, Status::Failed | Status::Cancelled) {
            let advice = match status {
                Status::Running | Status::Waiting => "`troth resume` continues it",
                _ => "`troth run` starts another",
            };
            return Err(refusal(format!(
                "run {old} is {status}, and only a failed or cancelled run can be retried; {advice}"
            )));
        }
        let remains = match from {
            Some(activity) => gone_back(ledger, old, now, activity)?,
            None => Remains::at_end(ledger.opening(old)?, &ledger.records(old)?),
        };
        let mut inheritance =
            remains.inheritance(old, now).map_err(|unfit| refusal(unfit.to_string()))?;
        let again = format!("use `--from {}`", inheritance.activity);
        if let Some(list) = remains.lists_in_use().find(|list| set.contains_key(*list)) {
            return Err(refusal(format!(
                "a `for_each` is part of the way through `{list}`, which cannot change under it; {again}"
            )));
        }
        match (remains.run.start.places.worktree.is_some(), now.plan.workspace.is_some()) {
    (true, false) => return Err(refusal("the run's work is in a worktree, and the workflow no longer has `workspace: worktree`".to_owned())),
    (false, true) if from.is_none() => return Err(refusal(format!("the run had no worktree, and a new one would lack its work; {again}"))),
    _ => {}
}
        inheritance.set = set.keys().cloned().collect();
        inheritance
            .places
            .iter_mut()
            .for_each(|place| place.labels.retain(|name, _| !set.contains_key(name)));
        // A branch's own value would hide the one that was asked for.
        for overlay in inheritance.places.iter_mut().filter_map(|place| place.overlay.as_mut()) {
            overlay.retain(|name, _| !set.contains_key(name));
        }
        secrets_of(&now.project).mask_map(&mut set);
        let variables = fitted(now, remains.run.variables.clone(), set)?;
        prove(now, &inheritance, &variables)?;
        let (was, mut provenance) = (&remains.run.definition, remains.run.provenance.clone());
        let is_edited = was.fingerprint() != now.fingerprint();
        // What an edited step once said is not what it would say now.
        let stands = |ground: &Ground| {
            let [old, new] = [was, now].map(|each| {
                let (activity, step) = ground.step.split_once('/')?;
                each.reachable_plans()
                    .into_iter()
                    .find_map(|plan| plan.activities.get(activity)?.step(step))
            });
            old.zip(new).is_some_and(|(old, new)| old.is_like(new))
        };
        for label in provenance
            .variables
            .values_mut()
            .filter(|label| is_edited && !label.grounds.iter().all(stands))
        {
            label.grounds.clear();
        }
        let (steps, last_effect) = (remains.steps(), remains.run.last_effect);
        Ok(Self {
            inheritance,
            variables,
            places: remains.run.start.places,
            provenance,
            is_edited,
            steps,
            last_effect,
            goes_back: from.is_some(),
        })
    }

    pub(crate) fn check_text(&self, workflow: &Workflow) -> Result<()> {
        let (known, places) =
            (self.provenance_with(Provenance::default()), &self.inheritance.places);
        let labels = places
            .iter()
            .flat_map(|place| place.labels.iter().chain(&place.gathered))
            .chain(&known.variables);
        let inherited = Inherited {
            activity: &self.inheritance.activity,
            position: places.first().map_or(0, |place| place.position),
            names: labels
                .filter(|(_, label)| label.untrusted)
                .map(|(name, _)| name.as_str())
                .collect(),
            workspace: known.workspace,
            conversations: known
                .conversations
                .iter()
                .filter_map(|context| context.split_once(": "))
                .collect(),
        };
        let has_text = inherited.workspace
            || !inherited.names.is_empty()
            || !inherited.conversations.is_empty();
        if self.is_edited && has_text {
            workflow.check_retry(&inherited)?;
        }
        Ok(())
    }

    /// A value that is set anew is no fact, and is only as untrusted as a parent says.
    pub(crate) fn provenance_with(&self, mut given: Provenance) -> Provenance {
        let mut known = self.provenance.clone();
        known.variables.retain(|name, _| !self.inheritance.set.contains(name));
        given.variables.retain(|name, _| self.inheritance.set.contains(name));
        known.variables.extend(given.variables);
        Provenance { workspace: known.workspace || given.workspace, ..known }
    }

    /// Paths into the old run's folders then lead into the new run's.
    pub(crate) fn follow(&mut self, places: &Places) {
        let worktrees = self
            .places
            .worktree
            .iter()
            .zip(&places.worktree)
            .map(|(old, new)| (&old.path, &new.path));
        for (old, new) in worktrees.chain([(&self.places.dir, &places.dir)]) {
            for (name, value) in &mut self.variables {
                if old != new && replace(value, old, new) {
                    self.inheritance.set.push(name.clone());
                }
            }
        }
    }

    /// A retry works on in the old worktree, which has what git ignores too. One that goes back gets its own.
    pub(crate) fn move_in(&self, places: &mut Places, project: &Project) -> Result<()> {
        let Some(mut worktree) = self.places.worktree.clone() else { return Ok(()) };
        let (old_path, source) = (worktree.path.clone(), &self.inheritance.source.0);
        let snapshot =
            troth_worktree::snapshots::find(&worktree, source, self.last_effect, project);
        if self.goes_back {
            if snapshot.is_none() && self.last_effect > 0 && Path::new(&old_path).exists() {
                return Err(refusal(format!(
                    "run {source} has no snapshot of its worktree at the start of `{}`",
                    self.inheritance.activity
                )));
            }
            worktree.path = home::path_text(&Path::new(&places.dir).with_file_name("worktree"));
        }
        places.workdir = self.places.workdir.replacen(&old_path, &worktree.path, 1);
        worktree.snapshot = snapshot.or(worktree.snapshot);
        places.worktree = Some(worktree);
        places.is_sandboxed |= self.places.is_sandboxed;
        Ok(())
    }
}

/// Says whether any text in the value held `old`.
fn replace(value: &mut Value, old: &str, new: &str) -> bool {
    let parts: Vec<_> = match value {
        Value::String(text) if text.contains(old) => {
            *text = text.replace(old, new);
            return true;
        }
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    parts.into_iter().map(|part| replace(part, old, new)).filter(|has_changed| *has_changed).count()
        > 0
}

fn refusal(message: String) -> Error {
    Refusal::Invalid(message).into()
}

/// The activity may have last begun in a run that this one was itself a retry of.
fn gone_back(ledger: &Ledger, old: &RunId, now: &Definition, activity: &str) -> Result<Remains> {
    if !now.plan.activities.contains_key(activity) {
        let known = suggest::list(now.plan.activities.keys());
        return Err(refusal(format!("the workflow has no activity `{activity}`; it has {known}")));
    }
    if now.plan.is_finally(activity) {
        return Err(refusal(format!(
            "`{activity}` is the workflow's `finally`, which runs at the end of every retry"
        )));
    }
    let mut place = Some((old.clone(), troth_ledger::ONWARD));
    while let Some((id, length)) = place {
        let opening = ledger.opening(&id)?;
        place = opening.start.retry.as_ref().map(|retry| retry.source.clone());
        if let Some(remains) =
            Remains::at_start_of(activity, opening, &ledger.records_in(&id, 0..length)?)
        {
            return Ok(remains);
        }
    }
    Err(refusal(format!("run {old} never began the activity `{activity}`")))
}

/// The variables as the workflow declares them now.
fn fitted(now: &Definition, mut inherited: Map, set: Map) -> Result<Map> {
    let declared = now.plan.variables();
    if let Some(name) = set.keys().find(|name| !declared.contains_key(name.as_str())) {
        let hint = suggest::instead(name, declared.keys());
        return Err(refusal(format!("the workflow has no variable `{name}`; {hint}")));
    }
    inherited.extend(set);
    let mut variables = Map::new();
    for (name, declaration) in declared {
        let Some(mut value) = inherited.swap_remove(name).or_else(|| declaration.default.clone())
        else {
            continue;
        };
        troth_plan::value::check_limits(&value)
            .map_err(|problem| refusal(format!("`{name}` {problem}")))?;
        declaration.ty.fit(&mut value).map_err(|wrong| {
            refusal(format!("{}; give it a value with `--set {name}=…`", wrong.describe(name)))
        })?;
        variables.insert(name.to_owned(), value);
    }
    Ok(variables)
}

fn prove(now: &Definition, inheritance: &Inheritance, variables: &Map) -> Result<()> {
    let position = inheritance.places.first().map_or(0, |place| place.position);
    let activity = now.plan.activities.get(&inheritance.activity);
    let unset = activity
        .map(|activity| troth_check::unset_from(now, activity, position, variables))
        .unwrap_or_default();
    let Some(first) = unset.first() else { return Ok(()) };
    Err(refusal(format!(
        "from there on the workflow reads {}, which the run has no value for; give one with `--set {first}=…`",
        suggest::list(&unset)
    )))
}
