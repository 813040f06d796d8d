//! Findings as SARIF 2.1.0, for code scanning.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use strum::VariantArray;
use troth_analysis::findings::{Entry, Place};
use troth_plan::{Rule, digest};

const IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_');

pub(crate) fn log(entries: &[Entry<'_>]) -> Value {
    let rule = |rule: &Rule| json!({ "id": rule, "shortDescription": { "text": rule.summary() }, "defaultConfiguration": { "level": rule.severity() } });
    let driver = json!({ "name": "troth", "version": env!("CARGO_PKG_VERSION"), "rules": Rule::VARIANTS.iter().map(rule).collect::<Vec<_>>() });
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{ "tool": { "driver": driver }, "columnKind": "unicodeCodePoints", "results": entries.iter().map(result).collect::<Vec<_>>() }],
    })
}

fn result(entry: &Entry<'_>) -> Value {
    let related = entry.related.iter().enumerate();
    let related = related.map(|(id, related)| json!({ "id": id, "physicalLocation": location(&related.place), "message": { "text": related.message } }));
    // The same finding keeps its identity when lines move.
    let identity =
        json!([entry.rule, entry.workflow, entry.activity, entry.variable, entry.message]);
    json!({
        "ruleId": entry.rule,
        "ruleIndex": entry.rule as usize,
        "level": entry.severity,
        "message": { "text": entry.help.map_or_else(|| entry.message.to_owned(), |help| format!("{}; {help}", entry.message)) },
        "locations": [{ "physicalLocation": location(&entry.place) }],
        "relatedLocations": related.collect::<Vec<_>>(),
        "partialFingerprints": { "troth/v1": digest::sha256(identity.to_string()) },
    })
}

fn location(Place { file, line, column, end_line, end_column }: &Place) -> Value {
    let scheme = if file.starts_with('/') { "file://" } else { "" };
    json!({
        "artifactLocation": { "uri": format!("{scheme}{}", utf8_percent_encode(file, IN_PATHS)) },
        "region": { "startLine": line, "startColumn": column, "endLine": end_line, "endColumn": end_column },
    })
}
