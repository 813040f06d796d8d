//! `troth triggers`

use std::{fmt::Write, path::PathBuf};

use serde_json::json;
use troth_analysis::Workflow;
use troth_engine::{Error, Ledger, Result};
use troth_load::{discover, snapshot::read_text};
use troth_plan::{Value, suggest};
use troth_service::triggers::{self, Listener, Outcome, Report, Trial};

use super::{acting_engine, engine};
use crate::{
    console::{Console, Exit},
    render,
};

const SHOWN: usize = 20;

#[derive(clap::Args)]
pub(crate) struct Triggers {
    /// Workflow files, or folders to search
    #[arg(default_value = ".")]
    paths: Vec<PathBuf>,
    /// Let this key start another run
    #[arg(long, value_name = "KEY", conflicts_with = "payload")]
    forget: Option<String>,
    /// Say what a saved payload would start, and start nothing
    #[arg(long = "try", value_name = "FILE")]
    payload: Option<PathBuf>,
    /// With --try: the `event_type` that its sender would name
    #[arg(
        long,
        value_name = "NAME",
        default_value = "",
        hide_default_value = true,
        requires = "payload"
    )]
    event_type: String,
}

impl Triggers {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let mut listeners = Vec::new();
        for path in &self.paths {
            for file in discover::files(path, discover::WORKFLOW)? {
                let workflow = Workflow::open(&file)?;
                if let Err(error) = workflow.checked() {
                    console.note(&format!("warning: {} cannot run: {error}", file.display()));
                }
                listeners.extend(Listener::of(&workflow));
            }
        }
        if let Some(key) = &self.forget {
            return forget(console, acting_engine()?.ledger(), &listeners, key);
        }
        let ledger = &engine()?.runtime.ledger;
        if let Some(file) = &self.payload {
            let payload = triggers::parse(read_text(file)?.as_bytes())
                .map_err(|fault| Error::Usage(format!("in `{}`, {fault}", file.display())))?;
            return try_out(console, ledger, &listeners, &payload, &self.event_type);
        }
        let reports = listeners
            .iter()
            .map(|listener| listener.report(ledger, u32::MAX))
            .collect::<Result<Vec<_>>>()?;
        console.answer(&json!({ "workflows": reports }), |_| {
            or_none(reports.iter().map(describe).collect())
        })?;
        Ok(Exit::Success)
    }
}

fn or_none(text: String) -> String {
    if text.is_empty() { "No workflow there has a trigger.".to_owned() } else { text }
}

fn forget(console: Console, ledger: &Ledger, listeners: &[Listener], key: &str) -> Result<Exit> {
    let mut holders = Vec::new();
    for listener in listeners {
        holders.extend(listener.has_key(ledger, key)?.then_some(listener));
    }
    let forgotten = match holders.as_slice() {
        [] => return Err(Error::not_found("trigger key", key)),
        [only] => only.forget(ledger, key)?,
        _ => {
            return Err(Error::Usage(format!(
                "several workflows have had the key `{key}`; name the file of one"
            )));
        }
    };
    console.answer(&json!({ "forgotten": forgotten }), |_| {
        format!("`{key}` may start another run of {}.", forgotten.workflow)
    })?;
    Ok(Exit::Success)
}

fn try_out(
    console: Console,
    ledger: &Ledger,
    listeners: &[Listener],
    payload: &Value,
    event_type: &str,
) -> Result<Exit> {
    let mut trials = Vec::new();
    for listener in listeners {
        trials.extend(listener.try_out(ledger, payload, event_type)?);
    }
    let line = |Trial { delivery, inputs }: &Trial| {
        let fate = if delivery.outcome == Outcome::Accepted {
            format!("would start a run with {}", json!(inputs))
        } else {
            render::work::fate(delivery)
        };
        format!(
            "{}, trigger {}{}: {fate}\n",
            delivery.workflow,
            delivery.trigger,
            delivery.key.iter().map(|key| format!(", key {key}")).collect::<String>()
        )
    };
    console
        .answer(&json!({ "deliveries": trials }), |_| or_none(trials.iter().map(line).collect()))?;
    Ok(Exit::yes_if(trials.iter().any(|trial| trial.delivery.outcome == Outcome::Accepted)))
}

fn describe(Report { workflow, triggers, deliveries }: &Report) -> String {
    let mut text = String::new();
    for trigger in triggers {
        let polled = trigger.last_poll.iter().map(|last| {
            let found = last.error.as_ref().map_or_else(
                || format!("found {}", suggest::count(last.events, "event")),
                |error| format!("failed: {error}"),
            );
            format!("; at {} it {found}", render::time(last.at))
        });
        _ = writeln!(text, "{workflow}: {}{}", trigger.source, String::from_iter(polled));
    }
    for each in deliveries.iter().take(SHOWN) {
        _ = writeln!(
            text,
            "  {}  {}  {}  {}",
            render::time(each.at),
            each.trigger,
            each.key.as_deref().unwrap_or("-"),
            render::work::fate(each)
        );
    }
    match deliveries.len() {
        0 => text + "  Nothing has arrived.\n",
        1..=SHOWN => text,
        all => format!("{text}  and {} earlier, which --json lists\n", all - SHOWN),
    }
}
