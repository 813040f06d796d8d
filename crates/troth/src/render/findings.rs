//! Findings as underlined source, and as JSON.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use serde::Serialize;
use troth_analysis::Examined;
pub(crate) use troth_analysis::findings::{Entry, entries};
use troth_plan::{Finding, Severity, suggest::count};

/// The JSON keys here are a promise.
#[derive(Debug, Serialize)]
pub(crate) struct Document<'a> {
    pub workflows: usize,
    pub activities: usize,
    pub findings: Vec<Entry<'a>>,
    pub fixed: Vec<String>,
}

/// With colour, which the stream takes out where it does not belong.
pub(crate) fn text(examined: &Examined) -> String {
    let renderer = Renderer::styled();
    examined
        .findings
        .iter()
        .map(|finding| renderer.render(&[group(examined, finding)]) + "\n\n")
        .collect()
}

fn group<'a>(examined: &'a Examined, finding: &'a Finding) -> Group<'a> {
    let level = match finding.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
        Severity::Note => Level::NOTE,
    };
    let mut group =
        Group::with_title(level.primary_title(&finding.message).id(<&str>::from(finding.rule)));
    let related =
        finding.related.iter().map(|(span, label)| (*span, AnnotationKind::Context, Some(label)));
    let marks: Vec<_> =
        [(finding.span, AnnotationKind::Primary, None)].into_iter().chain(related).collect();
    let mut files: Vec<_> = marks.iter().map(|(span, ..)| span.file).collect();
    files.dedup();
    for file in files.into_iter().filter_map(|file| examined.sources.get(file)) {
        let text = &file.text;
        let in_file = || marks.iter().filter(|(span, ..)| span.file == file.id);
        // Only the lines concerned, since a snippet costs as much as its whole source.
        let first = text.floor_char_boundary(
            in_file().map(|(span, ..)| span.range().start).min().unwrap_or_default(),
        );
        let from = text[..first].rfind('\n').map_or(0, |newline| newline + 1);
        let line_end =
            |at: usize| text[at..].find(['\r', '\n']).map_or(text.len(), |length| at + length);
        let ranges = in_file().map(|(span, kind, label)| {
            let start = text.floor_char_boundary(span.range().start);
            (
                start..text.ceil_char_boundary(span.range().end).clamp(start, line_end(start)),
                kind,
                label,
            )
        });
        let to = ranges.clone().map(|(range, ..)| line_end(range.start)).max().unwrap_or(from);
        let annotations = ranges.map(|(range, kind, label)| {
            kind.span(range.start - from..range.end - from).label(label.map(String::as_str))
        });
        let snippet = Snippet::source(&text[from..to]).line_start(file.position(from as u32).0);
        group = group.element(
            snippet.path(super::path(&examined.root.join(&file.path))).annotations(annotations),
        );
    }
    // A borrowed activity is judged once for each workflow that runs it.
    let home = examined.sources.get(finding.span.file).map_or("", |file| &file.path);
    let borrower = finding
        .workflow
        .iter()
        .filter(|workflow| finding.activity.is_some() && !home.contains(workflow.as_str()));
    let notes = borrower.map(|workflow| {
        Level::NOTE.message(format!("in the workflow `{}`", crate::console::harmless(workflow)))
    });
    group.elements(notes).elements(
        finding.help.iter().map(|help| Level::HELP.message(crate::console::harmless(help))),
    )
}

/// `2 errors, 1 warning`
pub(crate) fn tally(findings: &[&Finding]) -> String {
    let tally = |severity: Severity| {
        let found = findings.iter().filter(|finding| finding.severity == severity).count();
        (found > 0).then(|| count(found, &severity.to_string()))
    };
    let parts: Vec<_> = [Severity::Error, Severity::Warning, Severity::Note]
        .into_iter()
        .filter_map(tally)
        .collect();
    if parts.is_empty() { "no findings".to_owned() } else { parts.join(", ") }
}
