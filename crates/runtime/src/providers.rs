//! The usage limits that a project's agents have met, so that its other runs wait without knocking.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use troth_machine::{Setback, SetbackKind};

use crate::{
    Ledger, Result,
    stored::{Storable, Stored},
};

/// A stored format, by the project's folder: for each agent and model, until when and why.
#[derive(Default, Serialize, Deserialize)]
struct KnownLimits {
    agents: BTreeMap<String, (Timestamp, String)>,
}

impl Storable for KnownLimits {
    const KIND: &str = "usage-limits";
}

pub(crate) fn remember(ledger: &Ledger, root: &str, agent: &str, setback: &Setback) -> Result<()> {
    let Some(until) = setback.until.filter(|_| setback.kind == SetbackKind::UsageLimit) else {
        return Ok(());
    };
    Stored::update(ledger, root, |KnownLimits { agents }| {
        agents.insert(agent.to_owned(), (until, setback.reason.clone()));
        Ok(())
    })
}

pub(crate) fn known_limit(
    ledger: &Ledger,
    root: &str,
    agent: &str,
    now: Timestamp,
) -> Result<Option<Setback>> {
    let known = Stored::<KnownLimits>::find(ledger, root)?
        .and_then(|mut known| known.value.agents.remove(agent));
    Ok(known.filter(|(until, _)| *until > now).map(|(until, reason)| Setback {
        kind: SetbackKind::UsageLimit,
        reason,
        until: Some(until),
    }))
}

/// A person may have changed the key, or the plan.
pub fn forget(ledger: &Ledger, root: &str) -> Result<()> {
    Stored::new(root.to_owned(), KnownLimits::default()).remove(ledger)
}
