//! What a run's agents spend, counted at once for the run and for every run above it.

use std::sync::Arc;

use parking_lot::Mutex;
use troth_machine::{Allowance, Command, Site, Spend, Spender, Usage};
use troth_plan::RunId;
use troth_sys::{Stop, wake::Bell};

use super::Turn;

/// An agent must not wait for a commit to be counted, or those beside it would spend on meanwhile.
pub(crate) struct Purse {
    allowance: Allowance,
    spent: Mutex<Usage>,
    empty: Empty,
    /// For the driver to record, when the bell wakes it.
    unrecorded: Mutex<Vec<Command>>,
    pub bell: Bell,
}

/// Each is requested once its limit has been passed.
#[derive(Clone, Default)]
pub(crate) struct Empty {
    pub of_money: Stop,
    pub of_tokens: Stop,
}

/// The runs above a child run.
#[derive(Clone, Default)]
pub(crate) struct Payers {
    /// Each with the step at which it waits, and its own child.
    purses: Vec<(Arc<Purse>, Site, RunId)>,
    limits: Vec<Empty>,
}

impl Purse {
    pub(super) fn new(allowance: Allowance) -> Self {
        let (spent, empty, unrecorded, bell) = Default::default();
        Self { allowance, spent, empty, unrecorded, bell }
    }

    pub(super) fn take_unrecorded(&self) -> Vec<Command> {
        std::mem::take(&mut self.unrecorded.lock())
    }

    pub(super) fn pay(&self, site: &Site, by: Spender, spend: Spend) {
        let mut spent = self.spent.lock();
        *spent += spend.usage;
        self.unrecorded.lock().push(Command::Spend { site: site.clone(), by, spend });
        if spent.cost_usd.zip(self.allowance.cost_usd).is_some_and(|(cost, most)| cost > most) {
            self.empty.of_money.request();
        }
        if self.allowance.tokens.is_some_and(|most| spent.tokens() > most) {
            self.empty.of_tokens.request();
        }
        self.bell.ring();
    }
}

impl Turn<'_> {
    pub(crate) fn pay(&self, site: &Site, by: Spender, spend: Spend) {
        for (purse, site, child) in &self.runtime.payers.purses {
            purse.pay(site, Spender::Child(child.clone()), spend.clone());
        }
        self.purse.pay(site, by, spend);
    }

    /// Those that bind an agent which starts now. In `finally` none does.
    pub(crate) fn limits(&self) -> Vec<Empty> {
        let all = self.runtime.payers.limits.iter().chain([&self.purse.empty]);
        if self.inspect(|run| run.is_in_finally) { Vec::new() } else { all.cloned().collect() }
    }

    pub(crate) fn payers_of(&self, site: &Site, child: &RunId) -> Payers {
        let mut purses = self.runtime.payers.purses.clone();
        purses.push((self.purse.clone(), site.clone(), child.clone()));
        Payers { purses, limits: self.limits() }
    }
}
