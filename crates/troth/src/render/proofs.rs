//! Bounds, and the verdict on a receipt.

use std::{collections::BTreeSet, fmt::Write, time::Duration};

use troth_engine::receipts::Verification;
use troth_plan::{duration, suggest};
use troth_proof::bounds::Bounds;

pub(crate) fn bounds(bounds: &Bounds) -> String {
    let or_why = |bound: &str, text: Option<String>| {
        let blamed =
            bounds.unbounded.iter().find(|each| each.bound == bound).map(|each| match &each.key {
                Some(key) => {
                    format!("no bound, because of `{}`; `{key}` would give it one", each.step)
                }
                None => {
                    format!("no bound, because of `{}`, and no limit binds a `finally`", each.step)
                }
            });
        text.or(blamed).unwrap_or_default()
    };
    let list = |names: &BTreeSet<String>| {
        if names.is_empty() {
            "none".to_owned()
        } else {
            Vec::from_iter(names.iter().map(String::as_str)).join(", ")
        }
    };
    let time =
        |seconds| duration::show(Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX));
    let mut text = format!("At worst, one run of `{}`:\n", bounds.workflow);
    let mut line = |label: &str, value: String| _ = writeln!(text, "  {label:<9}{value}");
    line("costs", or_why("cost_usd", bounds.cost_usd.map(|cost| format!("${cost:.2}"))));
    line(
        "takes",
        or_why(
            "duration_s",
            bounds
                .duration_s
                .map(|seconds| format!("{}, besides waiting for people", time(seconds))),
        ),
    );
    for (index, (name, most)) in bounds.calls.iter().enumerate() {
        let approval = match bounds.needs_approval.contains(name) {
            true if bounds.always_needs_approval.contains(name) => " (each needs approval)",
            true => " (some need approval)",
            false => "",
        };
        let count = or_why(
            &format!("calls.{name}"),
            most.map(|most| suggest::count(most as usize, "time")),
        );
        line(if index == 0 { "calls" } else { "" }, format!("{name}{approval}: {count}"));
    }
    bounds
        .always_denied
        .iter()
        .for_each(|name| line("never", format!("{name}, which the policy denies")));
    line("hosts", or_why("hosts", bounds.hosts.as_ref().map(list)));
    line("writes", or_why("writes", bounds.writes.as_ref().map(list)));
    (!bounds.reads.is_empty()).then(|| line("sees", list(&bounds.reads)));
    line("secrets", list(&bounds.secrets));
    (!bounds.commands.is_empty()).then(|| {
        line(
            "besides",
            format!("whatever the commands of {} reach and write", list(&bounds.commands)),
        )
    });
    text + &format!("Its fingerprint is {}.", bounds.fingerprint)
}

pub(crate) fn verification(found: &Verification) -> String {
    match found.receipt.as_ref().filter(|_| found.verified) {
        Some(receipt) => {
            let facts = BTreeSet::from_iter(receipt.facts.iter().map(|fact| &fact.name));
            let facts = if facts.is_empty() { "no fact".to_owned() } else { suggest::list(facts) };
            format!(
                "verified: run {} of `{}` left this tree, with {facts}",
                receipt.run, receipt.workflow.name
            )
        }
        None => found
            .problems
            .iter()
            .fold("not verified".to_owned(), |text, problem| format!("{text}\n  ✗ {problem}")),
    }
}
