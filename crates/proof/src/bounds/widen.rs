//! What a new version of a workflow may do that the old one could not.

use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use troth_plan::{Value, suggest};

use super::{Bounds, guards::APPROVAL, words::time};

/// The JSON keys here are a promise.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Widening {
    /// A key of the bounds, such as `hosts` or `calls.git.push`, or else `guards`.
    pub bound: String,
    pub before: Value,
    pub after: Value,
    pub message: String,
}

impl Bounds {
    pub fn widened_from(&self, old: &Self) -> Vec<Widening> {
        let mut found = Vec::new();
        let mut note = |bound: &str, before, after, message| {
            found.push(Widening { bound: bound.to_owned(), before, after, message })
        };

        let mut amount = |bound: &str,
                          what: &str,
                          [before, after]: [Option<f64>; 2],
                          show: &dyn Fn(f64) -> String| {
            if let Some(was) = before.filter(|was| after.is_none_or(|now| now > *was)) {
                note(
                    bound,
                    json!(before),
                    json!(after),
                    format!(
                        "{what}: {} → {}",
                        show(was),
                        after.map_or("no bound".to_owned(), show)
                    ),
                );
            }
        };
        amount("cost_usd", "cost", [old.cost_usd, self.cost_usd], &|dollars| format!("${dollars}"));
        amount("duration_s", "time", [old.duration_s, self.duration_s], &time);
        for (name, most) in &self.calls {
            let counts = [old.calls.get(name).copied().unwrap_or(Some(0)), *most]
                .map(|count| count.map(|count| count as f64));
            amount(&format!("calls.{name}"), &format!("calls of `{name}`"), counts, &|count| {
                count.to_string()
            });
        }

        let ([old_hosts, old_writes], [hosts, writes]) = (&old.named, &self.named);
        let sets: [(_, _, [&BTreeSet<String>; 2]); 4] = [
            ("hosts", "reach", [&old_hosts.known, &hosts.known]),
            ("writes", "write", [&old_writes.known, &writes.known]),
            ("reads", "read", [&old.reads, &self.reads]),
            ("secrets", "use the secret", [&old.secrets, &self.secrets]),
        ];
        // A sandbox that is put around a step names what the step could already do.
        let is_walled = |bound| match bound {
            "hosts" => hosts.open.len() < old_hosts.open.len(),
            "writes" | "reads" => writes.open.len() < old_writes.open.len(),
            _ => false,
        };
        for (bound, verb, [before, after]) in sets
            .into_iter()
            .filter(|(bound, _, [before, after])| !after.is_subset(before) && !is_walled(bound))
        {
            note(
                bound,
                json!(before),
                json!(after),
                format!("it may {verb} {}", suggest::list(after.difference(before))),
            );
        }
        for (bound, what, before, after) in [
            ("hosts", "reach any host", old_hosts, hosts),
            ("writes", "write anywhere", old_writes, writes),
        ] {
            if after.open.len() > before.open.len() {
                let steps = suggest::list(
                    after.open.keys().filter(|step| !before.open.contains_key(*step)),
                );
                note(
                    bound,
                    json!(before.open.is_empty().then_some(&before.known)),
                    Value::Null,
                    format!("{steps} may {what}"),
                );
            }
        }

        for message in self.guards.lost_since(&old.guards) {
            note(
                if message.contains(APPROVAL) { "needs_approval" } else { "guards" },
                Value::Null,
                Value::Null,
                message,
            );
        }
        found
    }
}
