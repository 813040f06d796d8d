//! What models cost.

use indexmap::IndexMap;

/// List prices, in the order of [`Price`]'s fields: Anthropic's as Claude Code 2.1.358 has them, and OpenAI's of
/// 5 November 2026.
const BUILT_IN: [(&str, [f64; 4]); 31] = [
    ("claude-fable-5", [10.0, 50.0, 1.0, 12.5]),
    ("claude-fable-5-1", [10.0, 50.0, 0.25, 12.5]),
    ("claude-fable-5-2", [8.0, 40.0, 0.2, 10.0]),
    ("claude-haiku-4-5", [1.0, 5.0, 0.1, 1.25]),
    ("claude-opus-4", [15.0, 75.0, 1.5, 18.75]),
    ("claude-opus-4-5", [5.0, 25.0, 0.5, 6.25]),
    ("claude-opus-4-6", [5.0, 25.0, 0.5, 6.25]),
    ("claude-opus-4-7", [5.0, 25.0, 0.5, 6.25]),
    ("claude-opus-4-8", [5.0, 25.0, 0.5, 6.25]),
    ("claude-opus-5", [5.0, 25.0, 0.5, 6.25]),
    ("claude-opus-5-5", [4.0, 20.0, 0.2, 5.0]),
    ("claude-opus-5-6", [4.0, 20.0, 0.2, 5.0]),
    ("claude-sonnet-4", [3.0, 15.0, 0.3, 3.75]),
    ("claude-sonnet-4-5", [3.0, 15.0, 0.3, 3.75]),
    ("claude-sonnet-4-6", [3.0, 15.0, 0.3, 3.75]),
    ("claude-sonnet-5", [2.0, 10.0, 0.2, 2.5]),
    ("gpt-5", [1.25, 10.0, 0.125, 1.25]),
    ("gpt-5-codex", [1.25, 10.0, 0.125, 1.25]),
    ("gpt-5-mini", [0.25, 2.0, 0.025, 0.25]),
    ("gpt-5-nano", [0.05, 0.4, 0.005, 0.05]),
    ("gpt-5.2", [1.75, 14.0, 0.175, 1.75]),
    ("gpt-5.2-codex", [1.75, 14.0, 0.175, 1.75]),
    ("gpt-5.3-codex", [1.75, 14.0, 0.175, 1.75]),
    ("gpt-5.4", [2.5, 15.0, 0.25, 2.5]),
    ("gpt-5.4-mini", [0.75, 4.5, 0.075, 0.75]),
    ("gpt-5.5", [5.0, 30.0, 0.5, 5.0]),
    ("gpt-5.6-sol", [4.0, 20.0, 0.4, 4.0]),
    ("gpt-6-astra", [10.0, 50.0, 1.0, 10.0]),
    ("gpt-6-luna", [0.1, 0.5, 0.01, 0.1]),
    ("gpt-6.1-sol", [2.0, 10.0, 0.1, 2.0]),
    ("gpt-6.1-terra", [1.0, 5.0, 0.05, 1.0]),
];

/// A project's own, by model. They override the built-in ones.
#[derive(Clone, Debug, Default)]
pub struct Prices(pub IndexMap<String, Price>);

/// Dollars for a million tokens.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    pub cache_read: f64,
    pub cache_write: f64,
}

/// No token is in two of these.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Tokens {
    pub input: u64,
    pub output: u64,
    pub cache_read: u64,
    pub cache_write: u64,
}

impl Prices {
    pub fn of(&self, model: &str) -> Option<Price> {
        let built_in = || {
            let (_, [input, output, cache_read, cache_write]) =
                BUILT_IN.into_iter().find(|(name, _)| is_named(model, name))?;
            Some(Price { input, output, cache_read, cache_write })
        };
        self.own(model).or_else(built_in)
    }

    pub fn own(&self, model: &str) -> Option<Price> {
        let dated =
            || self.0.iter().find(|(name, _)| is_named(model, name)).map(|(_, price)| price);
        self.0.get(model).or_else(dated).copied()
    }
}

/// A provider adds a date to a model's name: `-20250929`, or `-2025-08-07`.
fn is_named(model: &str, name: &str) -> bool {
    model.strip_prefix(name).is_some_and(|rest| {
        let digits = rest.replace('-', "");
        rest.is_empty()
            || (rest.starts_with("-20") && digits.len() == 8 && digits.parse::<u32>().is_ok())
    })
}

impl Price {
    pub fn cost(&self, tokens: Tokens) -> f64 {
        let parts = [
            (self.input, tokens.input),
            (self.output, tokens.output),
            (self.cache_read, tokens.cache_read),
            (self.cache_write, tokens.cache_write),
        ];
        parts.into_iter().map(|(price, count)| price * count as f64).sum::<f64>() / 1e6
    }
}

impl Tokens {
    pub fn all_input(&self) -> u64 {
        self.input + self.cache_read + self.cache_write
    }

    /// Raises these running totals to `later`, and gives what that added.
    pub fn raise_to(&mut self, later: Self) -> Self {
        let raise = |total: &mut u64, later: u64| {
            let added = later.saturating_sub(*total);
            *total += added;
            added
        };
        Self {
            input: raise(&mut self.input, later.input),
            output: raise(&mut self.output, later.output),
            cache_read: raise(&mut self.cache_read, later.cache_read),
            cache_write: raise(&mut self.cache_write, later.cache_write),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_dated_name_has_its_model_s_price_and_a_later_model_has_none() {
        let input = |model| Prices::default().of(model).map(|price| price.input);
        let models =
            ["claude-sonnet-4-5-20250929", "gpt-5-2025-08-07", "claude-opus-4-99", "gpt-5-pro"];
        assert_eq!(models.map(input), [Some(3.0), Some(1.25), None, None]);
    }
}
