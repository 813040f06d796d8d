//! A case's stubs and answers, handed out as the run asks for them.

use std::{collections::HashMap, time::Duration};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use troth_drivers::command;
use troth_gate::effect::last_words;
use troth_load::cases::Case;
use troth_machine::{
    Call, Failure, FailureKind, Outcome, Question, Run, Setback, SetbackKind, Site, after,
};
use troth_plan::{
    Capability, DriverSpec, EffectKind, ExitCodes, Value, builtin, duration, suggest, value,
};
use troth_runtime::{
    Drivers, Effects, Performing, driver,
    real::{self, agent::tools::GIVE_UP},
};
use troth_sys::wake::Waiter;

use crate::{Reply, Result};

/// A case that answers a question so often is in a loop that it will never leave.
const MOST_ANSWERS: usize = 1000;

pub(super) struct Script {
    case: Case,
    skipped_to: Mutex<Timestamp>,
    /// How often each stub and each answer has been used.
    uses: Mutex<HashMap<(bool, String), usize>>,
    /// Faults of the case itself, which `on_error` must not hide.
    faults: Mutex<Vec<String>>,
}

impl Script {
    pub(super) fn new(case: Case) -> Self {
        Self {
            case,
            skipped_to: Mutex::default(),
            uses: Mutex::default(),
            faults: Mutex::default(),
        }
    }

    pub(super) fn skip_to(&self, time: Timestamp) {
        *self.skipped_to.lock() = time;
    }

    pub(super) fn faults(&self) -> Vec<String> {
        let mut faults = self.faults.lock().clone();
        faults.dedup();
        faults
    }

    /// The stubs and answers that the run never asked for.
    pub(super) fn unused(&self) -> Vec<String> {
        let uses = self.uses.lock();
        let given = self
            .case
            .stubs
            .keys()
            .map(|step| (false, step))
            .chain(self.case.answers.keys().map(|step| (true, step)));
        let unused =
            given.filter(|(is_answer, step)| !uses.contains_key(&(*is_answer, (*step).clone())));
        unused
            .map(|(is_answer, step)| {
                format!("the {} for `{step}`", if is_answer { "answer" } else { "stub" })
            })
            .collect()
    }

    pub(super) fn reply(&self, question: &Question) -> Option<Reply> {
        let step = question.site.path();
        let (answer, count) = self.take(true, &step, &self.case.answers.get(&step)?.1, true)?;
        let text = |part: Option<&Value>| part.map(value::text).unwrap_or_default().into_owned();
        let reply = Reply {
            question: question.id.clone(),
            option: text(answer.get("option").or(Some(answer))),
            note: text(answer.get("note")),
            ..Reply::default()
        };
        (count < MOST_ANSWERS).then_some(reply)
    }

    /// The signal that a waiting step's stub sends it. One that is to time out gets none.
    pub(super) fn signal(&self, site: &Site) -> Option<Value> {
        let step = site.path();
        let (stub, count) = self.take(false, &step, &self.case.stubs.get(&step)?.1, true)?;
        let value = only(stub, "value");
        if value.is_none() && only(stub, "timed_out") != Some(&Value::Bool(true)) {
            self.faults.lock().push(format!(
                "the stub for `{step}` must be `{{ value: … }}` or `{{ timed_out: true }}`"
            ));
        }
        value.filter(|_| count < MOST_ANSWERS).cloned()
    }

    /// `{ trouble: usage_limit, for: 5h }`
    fn setback(&self, stub: &Value) -> Result<Outcome, String> {
        const KINDS: [(&str, SetbackKind); 3] = [
            ("usage_limit", SetbackKind::UsageLimit),
            ("overload", SetbackKind::Overload),
            ("stall", SetbackKind::Stall),
        ];
        let (name, kind) = KINDS
            .into_iter()
            .find(|(name, _)| stub.get("trouble").is_some_and(|given| given == name))
            .ok_or_else(|| {
                format!(
                    "must have a `trouble` that is one of {}",
                    suggest::list(KINDS.map(|(name, _)| name))
                )
            })?;
        let lasts = stub
            .get("for")
            .map(|lasts| duration::parse(&value::text(lasts)))
            .transpose()
            .map_err(|fault| format!("has a wrong `for`: {fault}"))?;
        Ok(Outcome::SetBack(Setback {
            kind,
            reason: format!("the agent met scripted trouble: {name}"),
            until: lasts.map(|lasts| after(self.now(), lasts)),
        }))
    }

    /// The next of a sequence, whose last item repeats, and how many came before.
    fn take<'v>(
        &self,
        is_answer: bool,
        step: &str,
        given: &'v Value,
        list_is_sequence: bool,
    ) -> Option<(&'v Value, usize)> {
        let mut uses = self.uses.lock();
        let count = uses.entry((is_answer, step.to_owned())).or_default();
        let earlier = std::mem::replace(count, *count + 1);
        match only(given, "each")
            .or(Some(given).filter(|_| list_is_sequence))
            .and_then(Value::as_array)
        {
            Some(sequence) => Some((sequence.get(earlier).or(sequence.last())?, earlier)),
            None => Some((given, earlier)),
        }
    }

    fn outcome(&self, run: &Run, site: &Site) -> Result<Outcome, String> {
        let step = site.path();
        let missing = || format!("`stubs` has nothing for `{step}`");
        let effect = run.step(site).and_then(|step| step.effect()).ok_or_else(missing)?;
        let driver = run
            .definition
            .project
            .capabilities
            .get(&effect.capability.name)
            .and_then(|capability| capability.drivers.first());
        let ok = match (&effect.kind, driver) {
            (EffectKind::Run { ok }, _) | (_, Some(DriverSpec::Command { ok, .. })) => Some(ok),
            _ => None,
        };
        if effect.agent().is_some()
            && !self.case.stubs.contains_key(&step)
            && !run.returns(site).values().any(|each| each.is_required())
        {
            return Ok(json!({}).into());
        }
        let gives_any_value = ok.is_none() && matches!(effect.kind, EffectKind::Call);
        let (stub, _) = self
            .case
            .stubs
            .get(&step)
            .and_then(|(_, given)| self.take(false, &step, given, !gives_any_value))
            .ok_or_else(missing)?;
        Ok(match (only(stub, "error"), ok, &effect.kind) {
            (Some(message), ..) => FailureKind::Unknown.failure(value::text(message)).into(),
            (.., EffectKind::Agent(_))
                if let Some(reason) =
                    only(stub, GIVE_UP).filter(|_| !run.returns(site).contains_key(GIVE_UP)) =>
            {
                FailureKind::Agent
                    .failure(format!("the agent gave up: {}", value::text(reason)))
                    .into()
            }
            (.., EffectKind::Agent(_))
                if stub.get("trouble").is_some() && !run.returns(site).contains_key("trouble") =>
            {
                self.setback(stub).map_err(|fault| format!("the stub for `{step}` {fault}"))?
            }
            (None, Some(ok), _) => command_outcome(stub, ok)
                .map_err(|fault| format!("the stub for `{step}` {fault}"))?,
            (.., EffectKind::Lane { .. }) => {
                let mut result = value::into_map(
                    json!({ "status": "succeeded", "outputs": [], "evidence_dir": run.start.places.dir }),
                );
                result.extend(value::into_map(stub.clone()));
                real::lane_outcome(run.step(site), result, "")
            }
            _ => stub.clone().into(),
        })
    }
}

impl Effects for Script {
    fn now(&self) -> Timestamp {
        Timestamp::now().max(*self.skipped_to.lock())
    }

    /// Nothing waits for the clock, which is moved on instead.
    fn wait(&self, waiter: &Waiter, due: Option<Timestamp>) {
        due.map_or_else(|| waiter.wait(Duration::MAX), |due| self.skip_to(due));
    }

    fn drivers<'a>(
        &'a self,
        capability: &'a Capability,
        at: Performing<'a>,
    ) -> Result<Drivers<'a>> {
        if capability.name == builtin::ECHO && !self.case.stubs.contains_key(&at.site.path()) {
            return Ok(vec![driver("builtin", real::echo)]);
        }
        let outcome = at.inspect(|run| self.outcome(run, at.site)).unwrap_or_else(|fault| {
            self.faults.lock().push(fault.clone());
            FailureKind::Setup.failure(fault).into()
        });
        Ok(vec![driver("stub", move |_| Ok(outcome.clone()))])
    }

    fn is_instant(&self, _: &Call) -> bool {
        true
    }
}

/// The value under `key`, in a map that has no other.
fn only<'v>(given: &'v Value, key: &str) -> Option<&'v Value> {
    given.as_object().filter(|map| map.len() == 1)?.get(key)
}

fn command_outcome(stub: &Value, ok: &ExitCodes) -> Result<Outcome, String> {
    const KEYS: [&str; 5] = ["stdout", "stderr", "exit_code", "lines", "json"];
    let keys = stub
        .as_object()
        .map(|map| map.keys().collect::<Vec<_>>())
        .or(stub.is_null().then(Vec::new));
    if keys.is_none_or(|keys| keys.iter().any(|key| !KEYS.contains(&key.as_str()))) {
        return Err(format!("must be a map of {}, or of `error` alone", suggest::list(KEYS)));
    }
    let text = |key| stub.get(key).map(|part| value::text(part).into_owned());
    let lines = || {
        Some(
            stub.get("lines")?
                .as_array()?
                .iter()
                .map(|line| format!("{}\n", value::text(line)))
                .collect(),
        )
    };
    let stdout = text("stdout")
        .or_else(lines)
        .or_else(|| stub.get("json").map(Value::to_string))
        .unwrap_or_default();
    let (stderr, code) = (
        text("stderr").unwrap_or_default(),
        stub.get("exit_code").and_then(Value::as_i64).unwrap_or_default(),
    );
    if ok.accepts(code) {
        return Ok(Outcome::Done(command::output(
            code as i32,
            &stdout.into(),
            &stderr.into(),
            true,
        )));
    }
    let message = format!("the command exited with code {code}{}", last_words(&stderr));
    Ok(Failure {
        details: value::into_map(json!({ "stdout": stdout, "stderr": stderr, "exit_code": code })),
        ..FailureKind::Exit.failure(message)
    }
    .into())
}
