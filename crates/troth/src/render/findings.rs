//! Findings as underlined source, and as JSON.

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use serde::Serialize;
use troth_analysis::Examined;
pub(crate) use troth_analysis::findings::{Entry, entries};
use troth_plan::{Finding, Severity, Span, suggest::count};

/// In bytes.
const CLOSE: u32 = 4000;
const WIDEST: usize = 500;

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
    // A snippet costs as much as its whole source, so only marks that are close share one.
    let is_close = |(a, ..): &(Span, _, _), (b, ..): &(Span, _, _)| {
        a.file == b.file && a.start.abs_diff(b.start) < CLOSE
    };
    for marks in marks.chunk_by(is_close) {
        let Some(((first, ..), file)) =
            marks.first().and_then(|mark| Some((mark, examined.sources.get(mark.0.file)?)))
        else {
            continue;
        };
        let (text, path) = (&file.text, super::path(&examined.root.join(&file.path)));
        let ranges = marks.iter().map(|(span, kind, label)| {
            let start = text.floor_char_boundary(span.range().start);
            let end = span.range().end.min(file.line_around(start).end).min(start + WIDEST);
            (start..text.ceil_char_boundary(end).max(start), *kind, label)
        });
        let start = ranges.clone().map(|(range, ..)| range.start).min().unwrap_or_default();
        let end = ranges.clone().map(|(range, ..)| range.end).max().unwrap_or_default();
        let line_start = file.line_around(start).start;
        let from = if start - line_start > WIDEST {
            text.floor_char_boundary(start - 40)
        } else {
            line_start
        };
        let to = text.ceil_char_boundary(file.line_around(end).end.clamp(end, end + WIDEST));
        let annotations = ranges.map(|(range, kind, label)| {
            kind.span(range.start - from..range.end - from).label(label.map(String::as_str))
        });
        let snippet = Snippet::source(&text[from..to])
            .line_start(file.position(from as u32).0)
            .annotations(annotations);
        let (line, column) = file.position(first.start);
        group = match from == line_start {
            true => group.element(snippet.path(path)),
            false => {
                group.element(Origin::path(path).line(line).char_column(column)).element(snippet)
            }
        };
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
