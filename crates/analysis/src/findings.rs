//! Findings as the outside sees them. The JSON keys here are a promise.

use schemars::JsonSchema;
use serde::Serialize;
use troth_plan::{Rule, Severity, Span};

use crate::{Examined, words};

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Finding")]
pub struct Entry<'a> {
    pub rule: Rule,
    pub severity: Severity,
    pub workflow: Option<&'a str>,
    pub activity: Option<&'a str>,
    pub variable: Option<&'a str>,
    #[serde(flatten)]
    pub place: Place,
    pub message: &'a str,
    pub help: Option<&'a str>,
    pub path: &'a [String],
    pub related: Vec<Related<'a>>,
}

#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Place {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub end_line: usize,
    pub end_column: usize,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Related<'a> {
    #[serde(flatten)]
    pub place: Place,
    pub message: &'a str,
}

pub fn entries(examined: &Examined) -> Vec<Entry<'_>> {
    let paths: Vec<_> =
        examined.sources.iter().map(|file| words::path(&examined.root.join(&file.path))).collect();
    let place = |span: Span| {
        examined.sources.get(span.file).map_or_else(Place::default, |file| {
            let ((line, column), (end_line, end_column)) =
                (file.position(span.start), file.position(span.end));
            Place {
                file: paths.get(file.id.0 as usize).cloned().unwrap_or_default(),
                line,
                column,
                end_line,
                end_column,
            }
        })
    };
    let findings = examined.findings.iter().map(|finding| Entry {
        rule: finding.rule,
        severity: finding.severity,
        workflow: finding.workflow.as_deref(),
        activity: finding.activity.as_deref(),
        variable: finding.variable.as_deref(),
        place: place(finding.span),
        message: &finding.message,
        help: finding.help.as_deref(),
        path: &finding.path,
        related: finding
            .related
            .iter()
            .map(|(span, message)| Related { place: place(*span), message })
            .collect(),
    });
    findings.collect()
}
