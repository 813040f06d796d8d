//! `troth bounds`: the worst case over all paths, and what a change makes worse.

mod count;
mod guards;
mod reach;
mod widen;
mod words;
mod worst;

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::Serialize;
use troth_gate::Policy;
use troth_plan::{Definition, Digest, limits::MAX_INTEGER};

pub use self::widen::Widening;
use self::{
    count::Counter,
    reach::Names,
    worst::{Amount, Measure},
};

/// The JSON keys here, and in the type below, are a promise. What has no bound is `null`.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Bounds {
    pub workflow: String,
    /// As a receipt names the workflow.
    pub fingerprint: Digest,
    pub cost_usd: Option<f64>,
    pub duration_s: Option<f64>,
    pub calls: BTreeMap<String, Option<u64>>,
    /// For some calls, or for all.
    pub needs_approval: BTreeSet<String>,
    pub always_needs_approval: BTreeSet<String>,
    pub always_denied: BTreeSet<String>,
    pub hosts: Option<BTreeSet<String>>,
    pub writes: Option<BTreeSet<String>>,
    /// What its sandboxes are shown besides: paths, and `$VARIABLES`.
    pub reads: BTreeSet<String>,
    pub secrets: BTreeSet<String>,
    /// The capabilities that run a command outside every sandbox. What that reaches is in none of the above.
    pub commands: BTreeSet<String>,
    pub unbounded: Vec<Unbounded>,
    #[serde(skip)]
    named: [Names; 2],
    #[serde(skip)]
    guards: guards::Guards,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Unbounded {
    /// Such as `cost_usd` or `calls.git.push`.
    pub bound: String,
    pub step: String,
    /// The key that would bound it. No limit binds a `finally`.
    pub key: Option<String>,
}

impl Bounds {
    /// Of a definition that checks.
    pub fn of(definition: &Definition, policy: &Policy) -> Self {
        let (reach, known) = Default::default();
        let has_untrusted_text = definition.has_untrusted_text();
        let mut counter = Counter {
            project: &definition.project,
            forecast: policy.forecast(),
            has_untrusted_text,
            reach,
            known,
        };
        let (worst, mut reach) = (counter.plan(&definition.plan, None, false), counter.reach);

        for name in &reach.secrets {
            reach.guards.circle(
                format!("the variable behind the secret `{name}`"),
                Some(definition.project.secrets.get(name).cloned()),
            );
        }

        let mut unbounded = Vec::new();
        let mut total = |bound: &str, measures: &[(Measure<'_>, &str)]| {
            let parts = measures.iter().flat_map(|(measure, key)| {
                [false, true].map(|is_free| (worst.0.get(&(*measure, is_free)), *key, is_free))
            });
            parts.filter_map(|(amount, key, is_free)| Some((amount?, key, is_free))).try_fold(
                0.0,
                |sum, (amount, key, is_free)| match amount {
                    Amount::AtMost(more) => Some(sum + more),
                    Amount::Endless(blame) => {
                        let key = blame.key.unwrap_or(key);
                        // An agent has a `limits.cost_usd` of its own.
                        let binds =
                            !is_free || !key.starts_with("limits.") || key == "limits.cost_usd";
                        unbounded.push(Unbounded {
                            bound: bound.to_owned(),
                            step: blame.step.clone(),
                            key: binds.then(|| key.to_owned()),
                        });
                        None
                    }
                },
            )
        };
        let rounded = |amount: f64| (amount * 1e6).round() / 1e6;
        let cost_usd = total("cost_usd", &[(Measure::Cost, "limits.cost_usd")]).map(rounded);
        let duration_s = total(
            "duration_s",
            &[(Measure::Work, "limits.duration"), (Measure::Wait, "limits.steps")],
        )
        .map(rounded);
        let count = |name: &str| {
            let most = total(&format!("calls.{name}"), &[(Measure::Calls(name), "limits.calls")]);
            (name.to_owned(), most.map(|most| most.min(MAX_INTEGER as f64) as u64))
        };
        let calls: BTreeMap<_, _> = worst.called().into_iter().map(count).collect();
        let [hosts, writes] =
            [("hosts", &reach.hosts), ("writes", &reach.writes)].map(|(bound, names)| {
                let first = names.open.first_key_value();
                unbounded.extend(first.map(|(step, key)| Unbounded {
                    bound: bound.to_owned(),
                    step: step.clone(),
                    key: Some((*key).to_owned()),
                }));
                first.is_none().then(|| names.known.clone())
            });
        Self {
            workflow: definition.plan.name.clone(),
            fingerprint: definition.fingerprint(),
            cost_usd,
            duration_s,
            always_needs_approval: &reach.asked_about - &reach.unasked,
            always_denied: reach
                .denied
                .into_iter()
                .filter(|name| !calls.contains_key(name))
                .collect(),
            calls,
            needs_approval: reach.asked_about,
            hosts,
            writes,
            reads: reach.reads,
            secrets: reach.secrets,
            commands: reach.commands,
            unbounded,
            named: [reach.hosts, reach.writes],
            guards: reach.guards,
        }
    }
}
