//! `troth call`, `expand` and `explain`. A direct call is a run of one step, so it needs no
//! second way through the gate.

use serde::Serialize;
use troth_analysis::{Workflow, current_project};
use troth_gate::firewall;
pub use troth_gate::firewall::{Query, View};
use troth_machine::{Call, Caller, Event, Principal, Record, Run, Site, Status, Trace, Verdict};
use troth_plan::{Class, Digest, EffectId, Map, RunId, Value};
use troth_runtime::{
    Origin,
    report::{self, QuestionReport},
    results::{self, call_in, permitted_fields},
    token,
};

use crate::{Error, Ledger, Observer, Result, Runtime, tokens};

pub struct DirectCall {
    pub capability: String,
    pub args: Map,
    pub view: View,
    pub token: Option<String>,
    pub is_dry_run: bool,
}

/// One call, as `call` and `explain` give it. The JSON keys here are a promise.
#[derive(Clone, Debug, Serialize)]
pub struct Action {
    /// `None` for a dry run, which records nothing.
    pub action: Option<EffectId>,
    pub allowed: bool,
    pub needs_approval: bool,
    pub result: Value,
    pub handle: Option<EffectId>,
    pub error: Option<String>,
    pub capability: String,
    pub class: Class,
    pub principal: String,
    pub args: Value,
    pub driver: Option<String>,
    pub fell_through: Vec<String>,
    pub policies: Vec<String>,
    pub policy_digest: Digest,
    pub approved: bool,
    pub duration_ms: Option<u64>,
    pub summary: Option<String>,
    pub warnings: Vec<String>,
    pub run: Option<RunId>,
    pub step: String,
    pub questions: Vec<QuestionReport>,
    pub children: Vec<Action>,
    /// The workflow that the call ran, and its run.
    pub workflow: Option<String>,
    pub child_run: Option<RunId>,
    /// Inside a sandbox: the tool, the shell line, and the line of `troth.yaml` that would allow it.
    pub tool: Option<String>,
    pub line: Option<String>,
    pub remedy: Option<String>,
}

pub fn call(runtime: &Runtime, request: DirectCall, observer: &dyn Observer) -> Result<Action> {
    let (ledger, (workflow, inputs)) = (
        &runtime.ledger,
        Workflow::of_call(&current_project()?, &request.capability, request.args.clone())?,
    );
    let bearer = request.token.as_deref().map(|text| tokens::bearer(ledger, text)).transpose()?;
    let (principal, token) = bearer.unzip();
    let origin = Origin { caller: Caller::Direct { token }, principal, ..Origin::default() };
    let started = runtime.start(&workflow, inputs, origin)?;
    if request.is_dry_run {
        return dry_run(runtime, started.run(), Call::new(request.capability, request.args));
    }
    let run = runtime.drive(started, observer)?;
    outcome_of_call(ledger, &run, request.view)
}

/// The latest call of a run that `troth call` made.
pub fn outcome_of_call(ledger: &Ledger, run: &Run, view: View) -> Result<Action> {
    let records = ledger.records(&run.id)?;
    let latest = records
        .iter()
        .rposition(|record| call_in(&record.event).is_some())
        .ok_or(Error::Interrupted)?;
    let mut action = describe(ledger, run, &records, latest as u64, view)?;
    action.questions = report::open_questions(ledger, run)?;
    action.needs_approval &= run.status() == Status::Waiting;
    if run.status().is_final() && action.error.is_none() {
        action.error = run.error.as_deref().map(firewall::error);
    }
    Ok(action)
}

fn dry_run(runtime: &Runtime, run: &Run, mut call: Call) -> Result<Action> {
    let site = Site {
        activity: Workflow::DIRECT.to_owned(),
        visit: 1,
        step: "call".to_owned(),
        iteration: Vec::new(),
    };
    let verdict = runtime.dry_run(run, &site, &mut call)?;
    let capability = run.definition.project.capabilities.get(&call.capability);
    let driver =
        capability.and_then(|each| each.drivers.first()).map_or("builtin", |driver| driver.name());
    Ok(Action { driver: Some(driver.to_owned()), ..Action::new(run, &site, &call, verdict) })
}

pub fn explain(ledger: &Ledger, user: &str, id: &EffectId) -> Result<Action> {
    let (run, seq) = stored_parts(ledger, id, "action")?;
    let (run, records) = (ledger.run(&run)?, ledger.records(&run)?);
    let mut action = describe(ledger, &run, &records, seq, View::Auto)?;
    // A result is for its caller; everyone else gets the summary.
    if action.principal != Principal::User(user.to_owned()).to_string() {
        action.result = Value::Null;
    }
    Ok(action)
}

fn describe(
    ledger: &Ledger,
    run: &Run,
    records: &[Record],
    seq: u64,
    view: View,
) -> Result<Action> {
    let id = EffectId::new(&run.id, seq);
    let found = records.get(seq as usize).and_then(|record| call_in(&record.event));
    let (site, call, verdict) = found.ok_or_else(|| Error::not_found("action", &id))?;
    let mut action = Action {
        action: Some(id.clone()),
        run: Some(run.id.clone()),
        ..Action::new(run, site, call, verdict)
    };
    let later = || {
        (0..)
            .zip(records)
            .skip(seq as usize + 1)
            .filter(|(_, record)| record.event.site() == Some(site))
    };
    // A call that waited for a person ends under the event that took it up again.
    let takes_up = |event: &Event| matches!(event, Event::CallStarted { call: again, .. } if again.continues && again.is_same_request(call));
    let is_end = |trace: &&Trace| {
        trace.call == seq
            || records
                .get(trace.call as usize)
                .is_some_and(|record| trace.call > seq && takes_up(&record.event))
    };
    let end = later()
        .find_map(|(at, record)| Some((at, record.event.trace().filter(is_end)?)))
        .filter(|_| action.allowed);
    if let Some((_, trace)) = end {
        let fields = permitted_fields(run, call);
        action.result = trace
            .value
            .as_ref()
            .map(|value| firewall::view(value, fields, view))
            .unwrap_or_default();
        action.handle = trace.value.as_ref().map(|_| EffectId::new(&run.id, trace.call));
        action.warnings.clone_from(&trace.warnings);
        action.error = trace.error.as_deref().map(firewall::error);
        let is_in_doubt = |(_, record): (_, &Record)| matches!(&record.event, Event::StepFailed { failure, trace: Some(own), .. } if failure.in_doubt && own.call == trace.call);
        if let Some(error) =
            action.error.as_mut().filter(|_| !call.repeatable && later().any(is_in_doubt))
        {
            *error += "; it may have taken effect";
        }
        action.fell_through =
            trace.fell_through.iter().map(|cause| firewall::error(cause)).collect();
        (action.driver, action.duration_ms, action.summary) =
            (Some(trace.driver.clone()), Some(trace.millis), Some(trace.summary.clone()));
    }
    let is_inner = |record: &Record| {
        call.is_own() && call_in(&record.event).is_some_and(|(_, inner, _)| !inner.is_own())
    };
    for (inner, _) in later()
        .take_while(|(at, _)| end.is_none_or(|(end, _)| *at < end))
        .filter(|(_, record)| is_inner(record))
    {
        action.children.push(describe(ledger, run, records, inner, View::Handle)?);
    }
    if let Some(child) = call.child.as_ref().filter(|_| action.allowed)
        && ledger.store.run(child)?.is_some()
    {
        let (child, records) = (ledger.run(child)?, ledger.records(child)?);
        (action.workflow, action.child_run) =
            (Some(child.start.workflow.clone()), Some(child.id.clone()));
        let is_own = |record: &Record| {
            call_in(&record.event).is_some_and(|(_, call, verdict)| {
                call.is_own() && !call.continues && verdict != Verdict::NeedsApproval
            })
        };
        for (seq, _) in (0..).zip(&records).filter(|(_, record)| is_own(record)) {
            action.children.push(describe(ledger, &child, &records, seq, View::Handle)?);
        }
    }
    Ok(action)
}

/// A page of a direct call's result, for the one who made the call.
pub fn expand(
    ledger: &Ledger,
    user: &str,
    handle: &EffectId,
    token: Option<&str>,
    query: &Query,
) -> Result<Value> {
    let run = ledger.opening(&stored_parts(ledger, handle, "handle")?.0)?;
    let (principal, token) = token.map(|text| tokens::bearer(ledger, text)).transpose()?.unzip();
    let principal = principal.unwrap_or_else(|| Principal::User(user.to_owned()));
    results::page(ledger, &run, handle, query, |_, call| {
        if call.agent.is_some() || principal != run.start.principal || token != call.token {
            return Ok(Some("it belongs to another caller".to_owned()));
        }
        token::refusal(ledger, &run, &call.capability)
    })
}

/// The run and the event of an id that the caller knows as a `what`.
fn stored_parts(ledger: &Ledger, id: &EffectId, what: &'static str) -> Result<(RunId, u64)> {
    match id.parts() {
        Some((run, seq)) if ledger.has(&run)? => Ok((run, seq)),
        _ => Err(Error::not_found(what, id)),
    }
}

impl Action {
    fn new(run: &Run, site: &Site, call: &Call, verdict: Verdict) -> Self {
        let args = firewall::view(&call.args.clone().into(), None, View::Auto);
        Self {
            action: None,
            allowed: verdict == Verdict::Allow,
            needs_approval: verdict == Verdict::NeedsApproval,
            result: Value::Null,
            handle: None,
            error: match verdict {
                Verdict::Allow | Verdict::NeedsApproval => None,
                Verdict::Deny(reason) => Some(firewall::error(&reason)),
            },
            capability: call.capability.clone(),
            class: call.class,
            principal: call.principal(&run.start.principal).to_string(),
            args,
            driver: None,
            fell_through: Vec::new(),
            policies: call.ruling.policies.clone(),
            policy_digest: call.ruling.digest.clone(),
            approved: call.ruling.approved,
            duration_ms: None,
            summary: None,
            warnings: Vec::new(),
            run: None,
            step: site.label(),
            questions: Vec::new(),
            children: Vec::new(),
            workflow: None,
            child_run: None,
            tool: call.inner.as_ref().map(|inner| inner.tool.clone()),
            line: call.inner.as_ref().and_then(|inner| inner.line.as_deref().map(firewall::error)),
            remedy: call.inner.as_ref().and_then(|inner| inner.remedy.clone()),
        }
    }
}
