//! The project's `notify` command.

use std::{path::Path, time::Duration};

use serde_json::json;
use troth_drivers::{Bounds, Setting, command};
use troth_machine::{Caller, Run};
use troth_plan::{ExitCodes, value};

use crate::{Attendant, Engine, Result, secrets_of};

const TIMEOUT: Duration = Duration::from_secs(60);

impl Engine {
    /// Tells of a run that has just come to rest. A command that fails changes nothing.
    pub(crate) fn notify(&self, run: &Run, attendant: &dyn Attendant) -> Result<()> {
        let project = &run.definition.project;
        let is_wanted = |on: &[String]| {
            on.contains(&run.status().to_string())
                && !matches!(run.start.caller, Caller::Parent { .. } | Caller::Decision { .. })
        };
        let Some(notify) =
            project.notify.as_ref().filter(|notify| is_wanted(&notify.on) && !self.is_rehearsal())
        else {
            return Ok(());
        };
        let request = json!({ "argv": notify.command, "stdin": format!("{}\n", json!(self.report_on(run)?)) });
        let setting = Setting {
            workdir: Path::new(&run.start.places.root),
            secrets: &secrets_of(project),
            bounds: &Bounds::new(TIMEOUT, vec![self.interrupt.clone()]),
            idempotency_key: &format!("{}/{}", run.id, run.length),
        };
        if let Err(failure) =
            command::run(&value::into_map(request), &ExitCodes::default(), setting)
        {
            attendant.warn(&format!("the `notify` command failed: {}", failure.message));
        }
        Ok(())
    }
}
