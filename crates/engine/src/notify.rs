//! The project's `notify` command. A notice is stored before its run comes to rest, and removed once
//! the command has run, so whoever takes the run up after a crash finds it.

use std::{path::Path, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::json;
use troth_drivers::{Setting, command};
use troth_ledger::RunEntry;
use troth_machine::{Caller, Run};
use troth_plan::{ExitCodes, Notify, value};
use troth_sys::Bounds;

use crate::{
    Attendant, Engine, Result, secrets_of,
    stored::{Kept, Stored},
};

const TIMEOUT: Duration = Duration::from_secs(60);

/// A stored format.
#[derive(Serialize, Deserialize)]
struct Notice {
    run: String,
    /// Of the run, once it rests.
    length: u64,
}

impl Kept for Notice {
    const KIND: &str = "notice";

    fn group(&self) -> String {
        self.run.clone()
    }
}

/// What the project asks for when a run rests as this one does.
fn wanted(run: &Run) -> Option<&Notify> {
    let is_hidden = matches!(run.start.caller, Caller::Parent { .. } | Caller::Decision { .. });
    let notify = run.definition.project.notify.as_ref().filter(|_| !is_hidden)?;
    notify.on.contains(&run.status().to_string()).then_some(notify)
}

impl Engine {
    /// Comes before the commit that brings the run to rest.
    pub(crate) fn owe_notice(&self, run: &Run) -> Result<()> {
        if wanted(run).is_none() || self.is_rehearsal() {
            return Ok(());
        }
        let key = format!("{}/{}", run.id, run.length);
        Stored::new(key, Notice { run: run.id.clone(), length: run.length }).save_once(self)
    }

    /// The runs whose notices nobody is sending.
    pub(crate) fn owed_notices(&self) -> Result<Vec<RunEntry>> {
        let mut runs = Vec::new();
        for notice in Stored::<Notice>::all(self, None)? {
            if !self.store.is_locked(&notice.key)? {
                runs.extend(self.store.run(&notice.value.run)?);
            }
        }
        Ok(runs)
    }

    /// The run's own lock is not held here, since the command may well answer its question.
    pub(crate) fn send_notices(&self, run: &Run, attendant: &dyn Attendant) -> Result<()> {
        if run.definition.project.notify.is_none() {
            return Ok(());
        }
        for Stored { key, .. } in Stored::<Notice>::all(self, Some(&run.id))? {
            let Some(_lock) = self.store.try_lock(&key)? else { continue };
            let Some(notice) = Stored::<Notice>::find(self, &key)? else { continue };
            // Another driver may have moved the run on since, or be about to commit what it owes this for.
            let latest = if self.entry(&run.id)?.head.length == run.length {
                None
            } else {
                Some(self.run(&run.id)?)
            };
            let run = latest.as_ref().unwrap_or(run);
            if run.length < notice.value.length && self.store.is_locked(&run.id)? {
                continue;
            }
            self.run_notify(run, &key, attendant)?;
            if !self.interrupt.is_requested() {
                notice.remove(self)?;
            }
        }
        Ok(())
    }

    /// A command that fails changes nothing, and is not tried again.
    fn run_notify(&self, run: &Run, key: &str, attendant: &dyn Attendant) -> Result<()> {
        let Some(notify) = wanted(run) else { return Ok(()) };
        let request = json!({ "argv": notify.command, "stdin": format!("{}\n", json!(self.report_on(run)?)) });
        let setting = Setting {
            workdir: Path::new(&run.start.places.root),
            is_in_worktree: false,
            run_folder: None,
            secrets: &secrets_of(&run.definition.project),
            bounds: &Bounds::new(TIMEOUT, vec![self.interrupt.clone()]),
            idempotency_key: key,
            warnings: &Default::default(),
        };
        if let Err(failure) =
            command::run(&value::into_map(request), &ExitCodes::default(), setting)
        {
            attendant.warn(&format!("the `notify` command failed: {}", failure.message));
        }
        Ok(())
    }
}
