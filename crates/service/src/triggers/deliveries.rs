//! What has arrived, and what became of it. These types are a stored format, and their JSON keys a promise.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troth_engine::{Error, Ledger, Result};
use troth_plan::{Map, RunId, digest::sha256};
use troth_runtime::{
    random_id,
    stored::{Storable, Stored, Which},
};

const PENDING: &str = "pending";
/// For each workflow.
const MISSES_KEPT: usize = 200;
const REMEMBERED_FOR: jiff::SignedDuration = jiff::SignedDuration::from_hours(7 * 24);

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Delivery {
    pub workflow: String,
    pub file: String,
    pub trigger: String,
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub key: Option<String>,
    pub outcome: Outcome,
    /// The one that it starts, or that its key has started.
    pub run: Option<RunId>,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
#[schemars(rename = "DeliveryOutcome")]
pub enum Outcome {
    /// Its run is yet to start.
    Accepted,
    Started,
    /// By `when`.
    Ignored,
    Duplicate,
    Refused,
}

/// A key that has been taken. It outlives its run.
#[derive(Serialize, Deserialize)]
pub(super) struct Claim {
    pub owner: String,
    pub delivery: Delivery,
    /// Until the run has started.
    pub inputs: Map,
    pub attempts: u32,
    pub not_before: Timestamp,
}

/// A delivery that starts no run.
#[derive(Serialize, Deserialize)]
struct Miss {
    owner: String,
    delivery: Delivery,
}

impl Storable for Claim {
    const KIND: &str = "trigger key";

    fn group(&self) -> String {
        if self.delivery.outcome == Outcome::Accepted {
            PENDING.to_owned()
        } else {
            self.owner.clone()
        }
    }
}

impl Storable for Miss {
    const KIND: &str = "delivery";

    fn group(&self) -> String {
        self.owner.clone()
    }
}

fn claim_key(owner: &str, key: &str) -> String {
    sha256(format!("{owner}\n{key}")).to_string()
}

/// The run that a key has started, or will.
pub(super) fn claimed(ledger: &Ledger, owner: &str, key: &str) -> Result<Option<RunId>> {
    Ok(Stored::<Claim>::find(ledger, &claim_key(owner, key))?
        .and_then(|claim| claim.value.delivery.run))
}

/// Takes its key, or else `identity`. One write does that and stores the inputs, so no crash can lose the run.
pub(super) fn claim(
    ledger: &Ledger,
    owner: &str,
    identity: &str,
    delivery: Delivery,
    inputs: Map,
) -> Result<Delivery> {
    let key = delivery.key.clone().unwrap_or_else(|| format!("\n{identity}"));
    loop {
        if let Some(run) = claimed(ledger, owner, &key)? {
            return Ok(delivery.repeating(run));
        }
        let accepted = Delivery { run: Some(random_id(RunId::LENGTH)?.into()), ..delivery.clone() };
        let claim = Claim {
            owner: owner.to_owned(),
            delivery: accepted.clone(),
            inputs: inputs.clone(),
            attempts: 0,
            not_before: delivery.at,
        };
        match Stored::new(claim_key(owner, &key), claim).save(ledger) {
            Err(error) if error.is_conflict() => {}
            saved => return saved.map(|()| accepted),
        }
    }
}

/// One with the `identity` of an earlier one is not noted again.
pub(super) fn note_miss(
    ledger: &Ledger,
    owner: &str,
    identity: &str,
    delivery: &Delivery,
) -> Result<()> {
    let miss = Miss { owner: owner.to_owned(), delivery: delivery.clone() };
    Stored::new(claim_key(owner, identity), miss).save_once(ledger)?;
    let mut all = Stored::<Miss>::all(ledger, Some(owner))?;
    // A flood of other events must not push out what was refused.
    all.sort_by_key(|miss| miss.value.delivery.outcome == Outcome::Refused);
    let surplus = all.len().saturating_sub(MISSES_KEPT);
    all.into_iter().take(surplus).try_for_each(|miss| miss.remove(ledger))
}

/// Oldest first.
pub(super) fn pending(ledger: &Ledger) -> Result<Vec<Stored<Claim>>> {
    Stored::all(ledger, Some(PENDING))
}

/// Newest first.
pub(super) fn of(ledger: &Ledger, owner: &str, most: u32) -> Result<Vec<Delivery>> {
    let claims = Stored::<Claim>::some(ledger, Which::Newest { group: owner, most })?
        .into_iter()
        .chain(pending(ledger)?)
        .filter(|claim| claim.value.owner == owner);
    let misses =
        Stored::<Miss>::all(ledger, Some(owner))?.into_iter().map(|miss| miss.value.delivery);
    let mut all = Vec::from_iter(claims.map(|claim| claim.value.delivery).chain(misses));
    all.sort_by_key(|delivery| std::cmp::Reverse(delivery.at));
    all.truncate(most as usize);
    Ok(all)
}

/// Those that should have started a run, and have not.
pub(crate) fn in_trouble(ledger: &Ledger, since: Timestamp) -> Result<Vec<Delivery>> {
    let misses = Stored::<Miss>::all(ledger, None)?.into_iter().map(|miss| miss.value.delivery);
    let held = pending(ledger)?
        .into_iter()
        .map(|claim| claim.value.delivery)
        .filter(|each| each.reason.is_some());
    Ok(misses
        .filter(|each| each.outcome == Outcome::Refused && each.at >= since)
        .chain(held)
        .collect())
}

/// A key is kept for ever. A delivery with none is remembered only for as long as its sender might repeat it.
pub(crate) fn forget_old(ledger: &Ledger, now: Timestamp) -> Result<()> {
    let is_old = |Delivery { key, outcome, at, .. }: &Delivery| {
        key.is_none() && *outcome != Outcome::Accepted && now.duration_since(*at) > REMEMBERED_FOR
    };
    Stored::<Claim>::each(ledger, |claim| {
        if is_old(&claim.value.delivery) { claim.remove(ledger) } else { Ok(()) }
    })
}

/// Gives the delivery that had the key.
pub(super) fn forget(ledger: &Ledger, owner: &str, key: &str) -> Result<Delivery> {
    let claim = Stored::<Claim>::find(ledger, &claim_key(owner, key))?
        .ok_or_else(|| Error::not_found("trigger key", key))?;
    let delivery = claim.value.delivery.clone();
    claim.remove(ledger).map(|()| delivery)
}

impl Delivery {
    pub(super) fn repeating(self, run: RunId) -> Self {
        Self {
            outcome: Outcome::Duplicate,
            reason: Some(format!("it has had run {run}")),
            run: Some(run),
            ..self
        }
    }
}
