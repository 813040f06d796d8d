//! Bounds, and the verdict on a receipt.

use std::collections::BTreeSet;

use troth_engine::receipts::Verification;
use troth_plan::suggest;
use troth_proof::bounds::Bounds;

pub(crate) fn bounds(bounds: &Bounds) -> String {
    let lines = bounds.in_words().into_iter().map(|(label, text)| format!("  {label:<9}{text}\n"));
    format!(
        "At worst, one run of `{}`:\n{}Its fingerprint is {}.",
        bounds.workflow,
        String::from_iter(lines),
        bounds.fingerprint
    )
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
