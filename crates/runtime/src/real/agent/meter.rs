//! Charges what a client spends to its run, the runs above that, and its project.

use std::cell::RefCell;

use troth_agent::{Ending, Step};
use troth_machine::{Spend, Spender};
use troth_sys::Bounds;

use super::{own_tools::OwnTools, step_tools::StepTools};
use crate::{Result, budget::ProjectBudget, drive::Empty};

pub(super) struct Meter<'a> {
    tools: &'a StepTools<'a>,
    own: Option<&'a OwnTools<'a>>,
    conversation: &'a str,
    limits: Vec<Empty>,
    budget: Option<ProjectBudget>,
    charged: RefCell<Spend>,
}

impl<'a> Meter<'a> {
    pub(super) fn new(
        tools: &'a StepTools<'a>,
        own: Option<&'a OwnTools<'a>>,
        conversation: &'a str,
    ) -> Self {
        let (limits, budget) = (tools.at.turn.limits(), tools.at.inspect(ProjectBudget::of));
        Self { tools, own, conversation, limits, budget, charged: RefCell::default() }
    }

    /// They also end when any agent passes a limit that this one shares.
    pub(super) fn bound(&self, bounds: &Bounds) -> Bounds {
        let stops = self.limits.iter().flat_map(|empty| [&empty.of_money, &empty.of_tokens]);
        stops.fold(bounds.clone(), |bounds, stop| bounds.with_stop(stop.clone()))
    }

    pub(super) fn passed_limit(&self) -> Option<Ending> {
        self.limits.iter().find_map(|empty| {
            let of_money = empty.of_money.is_requested().then_some(Ending::OutOfMoney);
            of_money.or(empty.of_tokens.is_requested().then_some(Ending::OutOfTokens))
        })
    }

    fn over_budget(&self) -> Result<Option<Ending>> {
        let turn = self.tools.at.turn;
        // Commits what it has spent, so that a crash loses one reply at most.
        turn.transact(|_| Ok(()))?;
        let setback =
            self.budget.as_ref().map(|budget| budget.setback(self.tools.ledger(), turn.now()));
        Ok(setback.transpose()?.flatten().map(Ending::SetBack))
    }
}

impl Step for Meter<'_> {
    fn spent(&self, session: Option<&str>, total: &Spend) {
        let (at, more) = (self.tools.at, total.since(&self.charged.replace(total.clone())));
        if more == Spend::default() {
            return;
        }
        // Until the model has replied, the client may have kept nothing to resume.
        let session = session.filter(|_| total.usage.tokens() > 0).map(str::to_owned);
        let cost = more.usage.cost_usd;
        at.turn.pay(
            at.site,
            Spender::Agent { conversation: self.conversation.to_owned(), session },
            more,
        );
        if let Some((budget, cost)) = self.budget.as_ref().zip(cost)
            && let Err(fault) = budget.charge(self.tools.ledger(), cost, at.turn.now())
        {
            self.tools.abort(fault);
        }
    }

    fn objection(&self) -> Option<Ending> {
        self.passed_limit().or_else(|| {
            self.over_budget().unwrap_or_else(|fault| {
                self.tools.abort(fault);
                Some(Ending::OutOfMoney)
            })
        })
    }

    fn news(&self) -> Option<Ending> {
        self.tools.news().map(Ending::SetBack)
    }

    fn is_calling(&self) -> bool {
        self.tools.is_calling()
    }

    fn has_submitted(&self) -> bool {
        self.tools.has_submitted()
    }

    fn is_asking(&self) -> bool {
        self.own.is_some_and(OwnTools::is_asking)
    }

    fn has_allowed(&self, id: Option<&str>, count: usize) -> bool {
        self.own.is_some_and(|own| own.has_allowed(id, count))
    }

    fn barred(&self, what: &str) {
        self.own.iter().for_each(|own| own.barred(what));
    }
}
