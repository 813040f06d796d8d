//! `prices` and `budget`.

use troth_plan::{Budget, Price, Prices, Value};

use crate::{Reader, yaml::Node};

/// Keeps every cost far inside what a float holds to the cent.
const HIGHEST_PRICE: f64 = 1e6;

pub(super) fn prices(reader: &Reader, node: Option<&Node>) -> Prices {
    let models = reader.entries(node).iter();
    Prices(
        models
            .filter_map(|(model, node)| Some((model.name.clone(), price(reader, node)?)))
            .collect(),
    )
}

fn price(reader: &Reader, node: &Node) -> Option<Price> {
    let fields = reader.fields(node, "a price", &["input", "output", "cache_read", "cache_write"]);
    let dollars = |node: Option<&Node>| {
        let node = node?;
        let given = node.scalar().and_then(Value::as_f64);
        given
            .filter(|dollars| (0.0..=HIGHEST_PRICE).contains(dollars))
            .or_else(|| reader.wrong(node, "the dollars for a million tokens, from 0 to 1000000"))
    };
    let [input, output] = ["input", "output"].map(|key| dollars(reader.require(&fields, key)));
    let [cache_read, cache_write] =
        ["cache_read", "cache_write"].map(|key| dollars(fields.get(key)).or(input));
    Some(Price {
        input: input?,
        output: output?,
        cache_read: cache_read?,
        cache_write: cache_write?,
    })
}

pub(super) fn budget(reader: &Reader, node: &Node) -> Option<Budget> {
    let fields = reader.fields(node, "`budget`", &["cost_usd", "per"]);
    let cost_usd = reader.amount(reader.require(&fields, "cost_usd"));
    let per = reader.timeout(reader.require(&fields, "per"));
    Some(Budget { cost_usd: cost_usd?, per: per? })
}
