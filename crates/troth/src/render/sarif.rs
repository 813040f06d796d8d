//! Findings as SARIF 2.1.0, for code scanning.

use std::collections::HashMap;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};
use strum::VariantArray;
use troth_analysis::findings::{Entry, Place};
use troth_plan::{Digest, Rule, digest};

const IN_PATHS: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_');

pub(crate) fn log(entries: &[Entry<'_>]) -> Value {
    let rule = |rule: &Rule| json!({ "id": rule, "shortDescription": { "text": rule.summary() }, "defaultConfiguration": { "level": rule.severity() } });
    let mut seen = HashMap::new();
    let driver = json!({ "name": "troth", "version": env!("CARGO_PKG_VERSION"), "rules": Rule::VARIANTS.iter().map(rule).collect::<Vec<_>>() });
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{ "tool": { "driver": driver }, "columnKind": "unicodeCodePoints", "results": entries.iter().map(|entry| result(entry, &mut seen)).collect::<Vec<_>>() }],
    })
}

fn result(entry: &Entry<'_>, seen: &mut HashMap<Digest, usize>) -> Value {
    let related = entry.related.iter().enumerate();
    let related = related.map(|(id, related)| json!({ "id": id, "physicalLocation": location(&related.place), "message": { "text": related.message } }));
    // The same finding keeps its identity when lines move.
    let identity =
        json!([entry.rule, entry.workflow, entry.activity, entry.variable, entry.message]);
    // GitHub reads only this one, and takes two results that share it for one.
    let in_file = digest::sha256(format!("{identity}{}", entry.place.file));
    let count = seen.entry(in_file.clone()).and_modify(|count| *count += 1).or_insert(1);
    let line_hash = format!("{:.16}:{count}", in_file.as_str());
    json!({
        "ruleId": entry.rule,
        "ruleIndex": entry.rule as usize,
        "level": entry.severity,
        "message": { "text": entry.help.map_or_else(|| entry.message.to_owned(), |help| format!("{}; {help}", entry.message)) },
        "locations": [{ "physicalLocation": location(&entry.place) }],
        "relatedLocations": related.collect::<Vec<_>>(),
        "partialFingerprints": { "troth/v1": digest::sha256(identity.to_string()), "primaryLocationLineHash": line_hash },
    })
}

fn location(Place { file, line, column, end_line, end_column }: &Place) -> Value {
    let scheme = if file.starts_with('/') { "file://" } else { "" };
    json!({
        "artifactLocation": { "uri": format!("{scheme}{}", utf8_percent_encode(file, IN_PATHS)) },
        "region": { "startLine": line, "startColumn": column, "endLine": end_line, "endColumn": end_column },
    })
}
