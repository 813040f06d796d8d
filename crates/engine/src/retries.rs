//! `troth retry`: a new run that goes on from one that failed or was cancelled.

use std::{ops::Range, path::Path, sync::Arc};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troth_analysis::Workflow;
use troth_ledger::ONWARD;
use troth_machine::{Call, Event, Refusal, Run, Status};
use troth_plan::{Class, Definition, Map, RunId, Type, Value, builtin};
use troth_runtime::{
    Origin, Started, providers, random_id,
    retry::Takeover,
    stored::{Storable, Stored},
};

use crate::{Error, Ledger, Observer, Result, Runtime, starts};

#[derive(Clone, Debug, Default)]
pub struct Request {
    pub run: RunId,
    pub from: Option<String>,
    /// Values as they were typed, by variable.
    pub set: Vec<(String, String)>,
}

/// What a retry would do. The JSON keys here are a promise.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "RetryPreview")]
pub struct Preview {
    pub retry_of: RunId,
    pub activity: String,
    /// Where it goes on. With none, only the activity's routes are left.
    pub steps: Vec<String>,
    pub variables: Map,
    /// Effects that have happened since that point, and will happen again if the run takes the same path.
    pub repeats: Vec<Repeat>,
    /// Calls that may have taken effect, which a person is asked about first.
    pub in_doubt: Vec<String>,
    pub warnings: Vec<String>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Repeat {
    pub step: String,
    pub capability: String,
    pub args: Map,
}

/// A stored format, by the run that was retried.
#[derive(Default, Serialize, Deserialize)]
struct Successors {
    /// The one that went on from where it stopped, and has its worktree.
    heir: Option<RunId>,
    is_heir_pruned: bool,
    all: Vec<RunId>,
}

impl Storable for Successors {
    const KIND: &str = "retries";
}

struct Retry {
    old: Run,
    workflow: Workflow,
    takeover: Takeover,
    preview: Preview,
}

pub fn preview(ledger: &Ledger, request: &Request) -> Result<Preview> {
    Retry::new(ledger, request).map(|retry| retry.preview)
}

/// A decision that blocks the workflow refuses the retry, which can then still be made later.
pub fn prepare(
    runtime: &Runtime,
    request: &Request,
    observer: &dyn Observer,
) -> Result<(Started, Preview)> {
    let ledger = &runtime.ledger;
    let file = ledger.entry(&ledger.topmost(&request.run)?)?.file;
    let application = if is_one_off(&file) {
        Default::default()
    } else {
        starts::decide(runtime, file.as_ref(), observer)?
    };
    if let Some(reason) = &application.block {
        return Err(Error::Denied(format!("the retry is blocked: {reason}")));
    }
    let Retry { old, workflow, takeover, preview } = Retry::new(ledger, request)?;
    let id = RunId::from(random_id(RunId::LENGTH)?);
    let workdir = Some(old.start.places.workdir.clone().into());
    let origin = Origin {
        id: Some(id.clone()),
        workdir,
        root: is_one_off(&file).then(|| old.start.places.root.clone().into()),
        takeover: Some(takeover),
        decisions: application.notes(),
        ..Origin::default()
    };
    let started = runtime.start(&workflow, Map::new(), origin)?;
    Stored::update(ledger, &old.id, |successors: &mut Successors| {
        if request.from.is_none() {
            refuse_second_heir(ledger, &old.id, successors)?;
            successors.heir = Some(id.clone());
        }
        successors.all.push(id.clone());
        Ok(())
    })?;
    providers::forget(ledger, &old.start.places.root)?;
    Ok((started, preview))
}

/// The runs that were started as retries of this one.
pub(crate) fn successors(ledger: &Ledger, run: &RunId) -> Result<Vec<RunId>> {
    Ok(Stored::<Successors>::find(ledger, run)?.map(|found| found.value.all).unwrap_or_default())
}

/// The retry that has its worktree.
pub fn heir(ledger: &Ledger, run: &RunId) -> Result<Option<RunId>> {
    Ok(Stored::<Successors>::find(ledger, run)?.and_then(|found| found.value.heir))
}

pub(crate) fn forget(ledger: &Ledger, run: &Run) -> Result<()> {
    let retried =
        run.start.retry.as_ref().map(|retry| Stored::<Successors>::find(ledger, &retry.of));
    if let Some(mut retried) = retried.transpose()?.flatten() {
        retried.value.is_heir_pruned |= retried.value.heir.as_ref() == Some(&run.id);
        retried.save(ledger)?;
    }
    Stored::<Successors>::find(ledger, &run.id)?.map_or(Ok(()), |found| found.remove(ledger))
}

impl Retry {
    fn new(ledger: &Ledger, request: &Request) -> Result<Self> {
        let old = ledger.opening(&ledger.topmost(&request.run)?)?;
        if !old.start.caller.is_retriable() {
            return Err(Refusal::Invalid(format!(
                "run {} served a call, a decision or a session, and cannot be retried by itself",
                old.id
            ))
            .into());
        }
        if let Some(found) =
            Stored::<Successors>::find(ledger, &old.id)?.filter(|_| request.from.is_none())
        {
            refuse_second_heir(ledger, &old.id, &found.value)?;
        }
        let workflow = match &old.start.places.file {
            file if is_one_off(file) => Workflow::pinned(ledger.pinned(&old.start)?)?,
            file => Workflow::open(file.as_ref())?,
        };
        let now = workflow.checked()?.definition();
        let declared = now.plan.variables();
        let typed = |(name, text): &(String, String)| {
            (
                name.clone(),
                declared.get(name.as_str()).map_or(&Type::Any, |each| &each.ty).parse(text),
            )
        };
        let set = request.set.iter().map(typed).collect();
        let takeover = Takeover::new(ledger, &old.id, now, request.from.as_deref(), set)?;
        let mut preview = Preview {
            retry_of: old.id.clone(),
            activity: takeover.inheritance.activity.clone(),
            steps: takeover.steps.iter().map(|(site, _)| site.label()).collect(),
            variables: takeover.variables.clone(),
            repeats: Vec::new(),
            in_doubt: Vec::new(),
            warnings: Vec::new(),
        };
        if request.from.is_some() {
            preview.repeats = effects_since(ledger, &old.id, &takeover.inheritance.source)?;
        } else if takeover
            .places
            .worktree
            .as_ref()
            .is_some_and(|worktree| !Path::new(&worktree.path).exists())
        {
            preview.warnings.push("the worktree is gone, and is made again as the run left it, but for files that git ignores; if steps made those, use `--from`".to_owned());
        }
        look_below(ledger, now, &takeover, &mut preview)?;
        Ok(Self { old, workflow, takeover, preview })
    }
}

/// A run of `troth do` has no file that could have been edited.
fn is_one_off(file: &str) -> bool {
    Path::new(file).ends_with(troth_analysis::one_off::FILE)
}

/// A second would do again what the first has done.
fn refuse_second_heir(ledger: &Ledger, old: &RunId, successors: &Successors) -> Result<()> {
    match &successors.heir {
        Some(heir)
            if successors.is_heir_pruned
                || ledger.has(heir)?
                || ledger.store.is_locked(heir)? =>
        {
            Err(Error::Denied(format!(
                "run {old} has been retried already, as run {heir}; retry that one, or go back with `--from`"
            )))
        }
        _ => Ok(()),
    }
}

/// Gathers the calls in doubt, and refuses now what a child run would refuse later.
fn look_below(
    ledger: &Ledger,
    now: &Definition,
    takeover: &Takeover,
    preview: &mut Preview,
) -> Result<()> {
    for place in &takeover.inheritance.places {
        let own = place.doubt.iter().map(|(call, _)| call).filter(|call| !call.repeatable);
        let name = |call: &Call| {
            call.args
                .get("command")
                .and_then(Value::as_str)
                .filter(|_| call.capability == builtin::HOST_RUN)
                .unwrap_or(&call.capability)
                .to_owned()
        };
        preview.in_doubt.extend(own.chain(&place.cut_calls).map(name));
    }
    for (site, children) in &takeover.steps {
        let Some(child) =
            ledger.first_of(children)?.filter(|child| child.status() != Status::Completed)
        else {
            continue;
        };
        let plan = now.project.workflows.get(&ledger.pinned(&child.start)?.entry);
        // A new input gets its value only when the call is made.
        let has_inputs = |plan: &&Arc<troth_plan::Plan>| {
            plan.inputs.keys().all(|name| child.definition.plan.inputs.contains_key(name))
        };
        let Some(plan) = plan.filter(has_inputs) else { continue };
        let inner = Definition { plan: plan.clone(), ..now.clone() };
        let below =
            Takeover::new(ledger, &child.id, &inner, None, Map::new()).map_err(|error| {
                match error {
            Error::Refused(refusal) => Refusal::Invalid(format!(
                "the child run at `{}` cannot go on ({refusal}); only `--from {}` starts it anew",
                site.label(), preview.activity
            )).into(),
            other => other,
        }
            })?;
        look_below(ledger, &inner, &below, preview)?;
    }
    Ok(())
}

/// From a point in this run, or in one that it retried, to this run's end.
fn effects_since(
    ledger: &Ledger,
    run: &RunId,
    (source, length): &(RunId, u64),
) -> Result<Vec<Repeat>> {
    let mut stretches: Vec<(RunId, Range<u64>)> = Vec::new();
    let mut place = Some((run.clone(), ONWARD));
    while let Some((id, end)) = place.take() {
        if id != *source {
            place = ledger.opening(&id)?.start.retry.map(|retry| retry.source);
        }
        stretches.push((id.clone(), if id == *source { *length..end } else { 0..end }));
    }
    let mut repeats = Vec::new();
    for (id, range) in stretches.into_iter().rev() {
        for record in ledger.records_in(&id, range)? {
            if let Event::CallStarted { site, call } = record.event
                && call.class != Class::Read
                && !call.continues
                && call.inner.is_none()
            {
                repeats.push(Repeat {
                    step: site.label(),
                    capability: call.capability,
                    args: call.args,
                });
            }
        }
    }
    Ok(repeats)
}
