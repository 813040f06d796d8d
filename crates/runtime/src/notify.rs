//! The project's `notify`. A notice is stored before its run comes to rest, and removed once
//! it has been sent, so whoever takes the run up after a crash finds it.

use std::{path::Path, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::json;
use troth_drivers::command;
use troth_gate::effect::Setting;
use troth_ledger::RunEntry;
use troth_machine::{Caller, Run, WaitKind, WaitingFor, after};
use troth_plan::{ExitCodes, Expr, Map, Means, Notify, RunId, value};
use troth_sys::Bounds;

use crate::{
    Ledger, Observer, Result, Runtime,
    errand::Errand,
    policy::secrets_of,
    report,
    stored::{Storable, Stored},
};

const BRIEF: Duration = Duration::from_mins(15);
const TIMEOUT: Duration = Duration::from_secs(60);

/// A stored format.
#[derive(Serialize, Deserialize)]
struct Notice {
    run: RunId,
    /// Of the run, once it rests.
    length: u64,
}

impl Storable for Notice {
    const KIND: &str = "notice";

    fn group(&self) -> String {
        self.run.to_string()
    }
}

/// What the project asks for when a run rests as this one does.
fn wanted(run: &Run) -> Option<&Notify> {
    let is_hidden = matches!(
        run.start.caller,
        Caller::Parent { .. } | Caller::Decision { .. } | Caller::Errand { .. }
    );
    let notify = run.definition.project.notify.as_ref().filter(|_| !is_hidden)?;
    notify.on.contains(&run.status().to_string()).then_some(notify)
}

/// Comes before the commit that brings the run to rest.
pub(crate) fn owe(ledger: &Ledger, run: &Run) -> Result<()> {
    if wanted(run).is_none() || is_brief_wait(ledger, run)? {
        return Ok(());
    }
    let key = format!("{}/{}", run.id, run.length);
    Stored::new(key, Notice { run: run.id.clone(), length: run.length }).save_once(ledger)
}

/// Nobody is to be woken for a wait that needs no one, and is soon over.
fn is_brief_wait(ledger: &Ledger, run: &Run) -> Result<bool> {
    let is_brief = |wait: WaitingFor| {
        wait.kind == WaitKind::Slot
            || (wait.kind != WaitKind::Signal && wait.is_over(after(run.updated_at, BRIEF)))
    };
    Ok(report::waiting_for(ledger, run)?.is_some_and(is_brief)
        && report::open_questions(ledger, run)?.is_empty())
}

/// The runs whose notices nobody is sending.
pub fn owed_notices(ledger: &Ledger) -> Result<Vec<RunEntry>> {
    let mut runs = Vec::new();
    for notice in Stored::<Notice>::all(ledger, None)? {
        if !ledger.store.is_locked(&notice.key)? {
            runs.extend(ledger.store.run(&notice.value.run)?);
        }
    }
    Ok(runs)
}

/// The run's own lock is not held here, since the command may well answer its question.
pub(crate) fn send(runtime: &Runtime, run: &Run, observer: &dyn Observer) -> Result<()> {
    let Runtime { ledger, interrupt, .. } = runtime;
    if run.definition.project.notify.is_none() {
        return Ok(());
    }
    for Stored { key, .. } in Stored::<Notice>::all(ledger, Some(&run.id))? {
        let Some(_lock) = ledger.try_lock(&key)? else { continue };
        let Some(notice) = Stored::<Notice>::find(ledger, &key)? else { continue };
        // Another driver may have moved the run on since, or be about to commit what it owes this for.
        let latest = if ledger.entry(&run.id)?.head.length == run.length {
            None
        } else {
            Some(ledger.run(&run.id)?)
        };
        let run = latest.as_ref().unwrap_or(run);
        if run.length < notice.value.length && ledger.store.is_locked(&run.id)? {
            continue;
        }
        if let Err(cause) = deliver(runtime, run, &key)? {
            observer.warn(&cause);
        }
        if !interrupt.is_requested() {
            notice.remove(ledger)?;
        }
    }
    Ok(())
}

/// One that fails changes nothing, and is not tried again.
fn deliver(runtime: &Runtime, run: &Run, key: &str) -> Result<Result<(), String>> {
    let Some(notify) = wanted(run) else { return Ok(Ok(())) };
    let (report, root) =
        (json!(report::of(&runtime.ledger, run)?), Path::new(&run.start.places.root));
    let facts =
        value::into_map(report.clone()).into_iter().chain([("id".to_owned(), json!(run.id))]);
    let scope = Map::from_iter([("run".to_owned(), facts.collect())]);
    let evaluate = |expr: &Expr| {
        expr.eval(&scope).map(|value| value.into_owned()).map_err(|error| error.to_string())
    };
    Ok(match &notify.means {
        Means::Call { capability, args } => {
            let called = match args
                .iter()
                .map(|each| Ok((each.name.clone(), evaluate(&each.value)?)))
                .collect()
            {
                Ok(args) => Errand {
                    purpose: "notify",
                    id: RunId::derived(key),
                    root,
                    capability: &capability.name,
                    args,
                }
                .run(&runtime.apart())?,
                Err(cause) => Err(cause),
            };
            called.map(drop).map_err(|cause| format!("the `notify` call failed: {cause}"))
        }
        Means::Command { argv, env } => {
            let (secrets, warnings) = (secrets_of(&run.definition.project), Default::default());
            let bounds = Bounds::new(TIMEOUT, vec![runtime.interrupt.clone()]);
            let setting = Setting {
                idempotency_key: key,
                ..Setting::plain(root, &secrets, &bounds, &warnings)
            };
            let send = |env| {
                let request = value::into_map(
                    json!({ "argv": argv, "env": env, "stdin": format!("{report}\n") }),
                );
                command::run(&request, &ExitCodes::default(), setting)
                    .map(drop)
                    .map_err(|failure| failure.message)
            };
            env.as_ref()
                .map(evaluate)
                .transpose()
                .and_then(send)
                .map_err(|cause| format!("the `notify` command failed: {cause}"))
        }
    })
}
