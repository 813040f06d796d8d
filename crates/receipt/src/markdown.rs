//! A receipt for a pull request's text. It carries its envelope, so that the text itself can be verified.

use std::fmt::Write;

use troth_machine::Witness;
use troth_seal::Envelope;

use crate::Receipt;

const FENCE: &str = "```troth-receipt\n";

pub(crate) fn write(receipt: &Receipt, envelope: &Envelope) -> String {
    let Receipt { tree, run, status, workflow, .. } = receipt;
    let mut text = format!(
        "### Troth receipt\n\nRun {} of {} ({}) is {status}, and left the tree {}.\n\n",
        code(run),
        code(&workflow.name),
        code(&workflow.fingerprint),
        code(tree)
    );
    if !workflow.earlier.is_empty() {
        _ = writeln!(
            text,
            "- It began under another version of the workflow: {}",
            list(&workflow.earlier)
        );
    }
    for fact in &receipt.facts {
        let by = match &fact.by {
            Witness::Command(argv) => format!("the command {}", code(&argv.join(" "))),
            Witness::Capability(name) => format!("the capability {}", code(name)),
            Witness::Lane(file) => format!("the lane {}", code(file)),
            Witness::Person(name) => format!("the person {}", code(name)),
        };
        _ = writeln!(text, "- Fact: {}, by {by} at {}", code(&fact.name), code(&fact.step));
    }
    text += if receipt.facts.is_empty() { "- No fact is known of that tree.\n" } else { "" };
    for sandbox in &receipt.sandboxes {
        _ = writeln!(
            text,
            "- Sandbox {}: hosts {}; protected {}",
            code(&sandbox.name),
            list(&sandbox.network),
            list(&sandbox.protect)
        );
    }
    if !receipt.unsandboxed.is_empty() {
        _ = writeln!(text, "- With no sandbox: {}", list(&receipt.unsandboxed));
    }
    for each in &receipt.refused {
        _ = writeln!(
            text,
            "- Refused: {} × {} at {}",
            each.times,
            code(&each.capability),
            code(&each.step)
        );
    }
    _ = writeln!(text, "- Policy: {}", list(&receipt.policies));
    _ = writeln!(
        text,
        "- Cost: {}",
        receipt.cost_usd.map_or("not known".to_owned(), |cost| format!("${cost:.2}"))
    );
    _ = writeln!(text, "- Audit: {}", receipt.audit.verdict);
    let envelope = serde_json::to_string(envelope).unwrap_or_default();
    format!(
        "{text}\n<details><summary>Signed statement</summary>\n\n{FENCE}{envelope}\n```\n\n</details>"
    )
}

/// Each that the text holds.
pub(crate) fn envelopes(text: &str) -> impl Iterator<Item = &str> {
    text.split(FENCE).skip(1).filter_map(|rest| rest.lines().next())
}

fn list(names: &[impl ToString]) -> String {
    if names.is_empty() {
        "none".to_owned()
    } else {
        names.iter().map(|name| code(&name.to_string())).collect::<Vec<_>>().join(", ")
    }
}

/// On one line, inside more backticks than it has in a row.
fn code(text: &str) -> String {
    let fence = "`".repeat(text.split(|c| c != '`').map(str::len).max().unwrap_or_default() + 1);
    let space = if text.contains('`') { " " } else { "" };
    format!("{fence}{space}{}{space}{fence}", text.replace(char::is_control, " "))
}
