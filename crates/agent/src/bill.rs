//! What one process of a client has spent: each reply at its price, and at the end the client's own figures.

use troth_machine::{Spend, Usage, add_dollars};
use troth_plan::Tokens;

use crate::{Reply, Task};

pub(crate) struct Bill<'a> {
    task: &'a Task<'a>,
    usage: Usage,
    /// Of the latest reply that named one.
    model: Option<String>,
    has_unpriced_tokens: bool,
    has_own_price: bool,
}

impl<'a> Bill<'a> {
    pub(crate) fn new(task: &'a Task<'a>) -> Self {
        let model = task.model.map(str::to_owned);
        Self {
            task,
            usage: Usage::default(),
            model,
            has_unpriced_tokens: false,
            has_own_price: false,
        }
    }

    pub(crate) fn total(&self) -> Spend {
        Spend { usage: self.usage, unpriced: self.has_unpriced_tokens.into() }
    }

    pub(crate) fn add_turn(&mut self) {
        self.usage.turns += 1;
    }

    pub(crate) fn add(&mut self, Reply { model, asked, tokens }: Reply) {
        self.model = model.or(self.model.take());
        // A gateway may reply under another name than it was asked by.
        let prices = self.task.prices;
        let own = self.model.iter().chain(&asked).find_map(|name| prices.own(name));
        let names = || self.model.iter().chain(&asked).map(String::as_str).chain(self.task.model);
        let price = own.or_else(|| names().find_map(|name| prices.of(name)));
        self.has_own_price |= price.is_some() && names().any(|name| prices.own(name) == price);
        self.has_unpriced_tokens |= price.is_none();
        self.usage += Usage {
            cost_usd: price.map(|price| add_dollars(price.cost(tokens), 0.0)),
            turns: 0,
            input_tokens: tokens.all_input(),
            output_tokens: tokens.output,
        };
    }

    /// The client's totals for a resumed conversation fall short where they leave out a process that was killed.
    pub(crate) fn settle(&mut self, totals: Usage, saw_every_reply: bool) {
        self.usage.turns = self.usage.turns.max(totals.turns);
        let missed = Tokens {
            input: totals.input_tokens.saturating_sub(self.usage.input_tokens),
            output: totals.output_tokens.saturating_sub(self.usage.output_tokens),
            ..Tokens::default()
        };
        let falls_short = (1..self.usage.tokens()).contains(&totals.tokens());
        let is_whole = saw_every_reply || (self.task.conversation.is_some() && falls_short);
        if !is_whole && missed != Tokens::default() {
            self.add(Reply { tokens: missed, ..Reply::default() });
        }
        let is_better = self.has_unpriced_tokens || !(is_whole || self.has_own_price);
        if let Some(cost) = totals.cost_usd.filter(|_| is_better) {
            (self.usage.cost_usd, self.has_unpriced_tokens) = (Some(add_dollars(cost, 0.0)), false);
        }
    }
}
