//! `troth policy replay`: the past rulings that another policy would change.

use std::{convert::Infallible, path::Path};

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use troth_gate::{Circumstances, Policy};
use troth_ledger::RunFilter;
use troth_machine::{Call, Run, Site, Verdict};
use troth_plan::{EffectId, Map, RunId};
use troth_runtime::results::call_in;

use crate::{Ledger, Result};

/// The JSON keys here are a promise.
#[derive(Default, Serialize, JsonSchema)]
pub struct Replay {
    pub replayed: u64,
    pub changed: Vec<Change>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ChangedRuling")]
pub struct Change {
    pub action: EffectId,
    pub run: RunId,
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub step: String,
    pub principal: String,
    pub capability: String,
    pub args: Map,
    pub was: Ruling,
    pub now: Ruling,
    pub reason: Option<String>,
    #[serde(skip)]
    pub call: Call,
}

#[derive(Clone, Copy, PartialEq, Serialize, strum::Display, JsonSchema)]
#[schemars(rename = "ReplayedRuling")]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Ruling {
    Allowed,
    NeedsApproval,
    Denied,
}

/// Of the project at `root`, oldest first, with its roles as they are now. The policy is a name and a text.
pub fn replay(
    ledger: &Ledger,
    root: &Path,
    (name, text): (&str, String),
    since: Timestamp,
) -> Result<Replay> {
    let (policy, mut replay) =
        (troth_analysis::policy::candidate(root, name, text)?, Replay::default());
    let entries =
        ledger.store.runs(&RunFilter { includes_unlisted: true, ..RunFilter::default() })?;
    for entry in entries.iter().rev().filter(|entry| entry.updated_at >= since) {
        let run = ledger.opening(&entry.id)?;
        if Path::new(&run.start.places.root) != root {
            continue;
        }
        for (seq, record) in
            (0..).zip(ledger.records(&run.id)?).filter(|(_, record)| record.at >= since)
        {
            let Some((site, call, verdict)) =
                call_in(&record.event).filter(|(_, call, verdict)| was_for_policy(call, verdict))
            else {
                continue;
            };
            let (was, (now, reason)) =
                (ruling(verdict).0, ruling(rule(&policy, &run, site, call.clone())));
            replay.replayed += 1;
            replay.changed.extend((was != now).then(|| Change {
                action: EffectId::new(&run.id, seq),
                run: run.id.clone(),
                at: record.at,
                step: site.label(),
                principal: call.principal(&run.start.principal).to_string(),
                capability: call.capability.clone(),
                args: call.args.clone(),
                was,
                now,
                reason,
                call: call.clone(),
            }));
        }
    }
    Ok(replay)
}

/// An approved call is counted at its question. No policy lifts what a list, a limit or a person refused.
fn was_for_policy(call: &Call, verdict: &Verdict) -> bool {
    match verdict {
        // Release 0.1.0 recorded only the words.
        Verdict::Deny(reason) => {
            call.ruling.denies
                || (call.inner.is_none() && reason.contains("`: denied by policy, as "))
        }
        Verdict::Allow => !call.ruling.approved && !call.continues,
        Verdict::NeedsApproval => true,
    }
}

fn rule(policy: &Policy, run: &Run, site: &Site, mut call: Call) -> Verdict {
    let project = &run.definition.project;
    let capability = match call.inner {
        Some(_) => project.inner_action(&call.capability),
        None => project.capabilities.get(&call.capability),
    };
    let circumstances = Circumstances {
        principal: call.principal(&run.start.principal),
        workflow: &run.start.workflow,
        activity: &site.activity,
        out_of_scope: None,
        calls_left: None,
        is_approved: false,
        is_untrusted: call.untrusted,
    };
    let Ok(admission) = troth_gate::admit(policy, capability, &mut call, &circumstances, |_| {
        Ok::<_, Infallible>(true)
    });
    admission.verdict()
}

fn ruling(verdict: Verdict) -> (Ruling, Option<String>) {
    match verdict {
        Verdict::Allow => (Ruling::Allowed, None),
        Verdict::NeedsApproval => (Ruling::NeedsApproval, None),
        Verdict::Deny(reason) => (Ruling::Denied, Some(reason)),
    }
}
