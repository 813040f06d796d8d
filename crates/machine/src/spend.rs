//! What agents use, and what a run may still use. Like events, these are a stored format.

use std::{collections::BTreeMap, time::Duration};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troth_plan::RunId;

use crate::is_default;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Usage {
    /// `None` where it is not known.
    pub cost_usd: Option<f64>,
    pub turns: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl std::ops::AddAssign for Usage {
    fn add_assign(&mut self, more: Self) {
        self.cost_usd = self.cost_usd.into_iter().chain(more.cost_usd).reduce(add_dollars);
        self.turns += more.turns;
        self.input_tokens += more.input_tokens;
        self.output_tokens += more.output_tokens;
    }
}

impl Usage {
    pub fn tokens(&self) -> u64 {
        self.input_tokens + self.output_tokens
    }
}

/// To a billionth of a dollar, so that many small sums leave no dust.
pub fn add_dollars(a: f64, b: f64) -> f64 {
    ((a + b) * 1e9).round() / 1e9
}

/// One addition to what a run has spent. A client's final figure may take some cost back.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    #[serde(flatten)]
    pub usage: Usage,
    /// The change in the number of sessions whose cost is not known.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unpriced: i64,
}

impl Spend {
    pub fn add(&mut self, more: &Self) {
        self.usage += more.usage;
        self.unpriced += more.unpriced;
    }

    /// What must be added to `earlier` to make this.
    pub fn since(&self, earlier: &Self) -> Self {
        let (now, then) = (self.usage, earlier.usage);
        let cost = now.cost_usd.map(|cost| add_dollars(cost, -then.cost_usd.unwrap_or_default()));
        let usage = Usage {
            cost_usd: cost.filter(|cost| *cost != 0.0 || then.cost_usd.is_none()),
            turns: now.turns.saturating_sub(then.turns),
            input_tokens: now.input_tokens.saturating_sub(then.input_tokens),
            output_tokens: now.output_tokens.saturating_sub(then.output_tokens),
        };
        Self { usage, unpriced: self.unpriced - earlier.unpriced }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Spender {
    /// The context that the work belongs to, and the harness's id for it.
    Agent {
        conversation: String,
        session: Option<String>,
    },
    Child(RunId),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Used {
    pub cost_usd: f64,
    pub calls: BTreeMap<String, u64>,
}

/// What is left of the limits of the runs above a child run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Allowance {
    pub cost_usd: Option<f64>,
    pub calls: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub tokens: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait: Option<Duration>,
}
