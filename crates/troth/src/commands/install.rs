//! `troth doctor` and `troth completions`: what follows an install.

use std::fmt::Write;

use clap::CommandFactory;
use serde_json::json;
use troth_engine::{Result, doctor, doctor::Program};

use crate::{
    Cli,
    console::{Console, Exit},
};

#[derive(clap::Args)]
pub(crate) struct Completions {
    shell: clap_complete::Shell,
}

impl Completions {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "troth", &mut script);
        let script = String::from_utf8_lossy(&script);
        console.answer(&json!({ "script": script }), |_| script.to_string())?;
        Ok(Exit::Success)
    }
}

/// Only a ledger that cannot be used makes the answer no.
pub(super) fn doctor(console: Console) -> Result<Exit> {
    let (programs, has_cluster) = (doctor::programs(), cfg!(feature = "cluster"));
    let sandbox = doctor::sandbox();
    let ledger = super::engine()
        .and_then(|engine| engine.ledger().check())
        .map_err(|error| error.to_string());
    let document = json!({ "ledger": ledger.as_ref().ok(), "error": ledger.as_ref().err(), "cluster": has_cluster, "programs": programs, "sandbox": sandbox });
    console.answer(&document, |_| {
        let mut text = match &ledger {
            Ok(place) => format!("✓ the ledger is at {place}\n"),
            Err(error) => format!("✗ {error}\n"),
        };
        for Program { name, purpose, remedy, .. } in &programs {
            _ = match remedy {
                None => writeln!(text, "✓ {name}, for {purpose}"),
                Some(remedy) => writeln!(
                    text,
                    "- {name} is missing, and is needed only for {purpose}\n    {remedy}"
                ),
            };
        }
        _ = match (&sandbox.remedy, &sandbox.memory_remedy) {
            (Some(remedy), _) => writeln!(text, "- a sandbox cannot start, so a step that has one would stop\n    {remedy}"),
            (None, Some(remedy)) => writeln!(text, "✓ a sandbox starts\n- one with `memory` would not\n    {remedy}"),
            (None, None) => writeln!(text, "✓ a sandbox starts, and its `memory` can be enforced"),
        };
        for client in &sandbox.logins_inside {
            _ = writeln!(text, "- {client} has no API key, so its login would go inside a sandbox, and its traffic would not be read");
        }
        text + if has_cluster {
            "✓ this build has `troth worker`"
        } else {
            "- this build has no `troth worker`, which needs `--features cluster`"
        }
    })?;
    Ok(Exit::yes_if(ledger.is_ok()))
}
