//! What runs leave behind: their changes, and the morning's report of them.

use std::fmt::Write;

use troth_engine::work::{Changes, Cleaned, FileChange, Leftover};
use troth_plan::{Map, RunId, suggest::count, value};
use troth_service::{
    morning::{Entry, Morning},
    triggers::{Delivery, Outcome},
};

use super::{cost, indent, millis, time};

const FILES_SHOWN: usize = 20;

#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Format {
    Text,
    Markdown,
    Json,
}

pub(crate) fn changes(run: &RunId, changes: &Changes) -> String {
    let mut text = format!("It changed {}:\n", size(changes));
    for FileChange { path, added, removed } in changes.files.iter().take(FILES_SHOWN) {
        let lines = added
            .zip(*removed)
            .map_or("binary".to_owned(), |(added, removed)| format!("+{added} -{removed}"));
        _ = writeln!(text, "  {path}  {lines}");
    }
    if let more @ 1.. = changes.files.len().saturating_sub(FILES_SHOWN) {
        _ = writeln!(text, "  and {more} more");
    }
    changes
        .edited_submodules
        .iter()
        .for_each(|path| _ = writeln!(text, "  {path}  inside the submodule"));
    if changes.merged {
        text + "That is merged.\n"
    } else {
        format!("{text}See it with: troth changes {run}\nTake it with: troth merge {run}\n")
    }
}

fn size(changes: &Changes) -> String {
    let sum =
        |part: fn(&FileChange) -> Option<u64>| changes.files.iter().filter_map(part).sum::<u64>();
    format!(
        "{} (+{} -{})",
        count(changes.files.len(), "file"),
        sum(|file| file.added),
        sum(|file| file.removed)
    )
}

pub(crate) fn cleaned(Cleaned { removed, kept }: &Cleaned, is_dry_run: bool) -> String {
    let line = |verb: &str, Leftover { run, branch, reason, is_retried }: &Leftover| {
        let what = if *is_retried { "the spare branch" } else { "the work" };
        let more = branch
            .iter()
            .map(|name| format!(" ({name})"))
            .chain(reason.iter().map(|why| format!(": {why}")));
        format!("{verb} {what} of run {run}{}\n", String::from_iter(more))
    };
    let gone =
        removed.iter().map(|each| line(if is_dry_run { "would remove" } else { "removed" }, each));
    let text = String::from_iter(gone.chain(kept.iter().map(|each| line("kept", each))));
    if text.is_empty() { "There is nothing to remove.".to_owned() } else { text }
}

pub(crate) fn fate(Delivery { outcome, run, reason, .. }: &Delivery) -> String {
    match (outcome, run, reason) {
        (Outcome::Started, Some(run), _) => format!("started run {run}"),
        (Outcome::Accepted, _, Some(reason)) => format!("not started yet: {reason}"),
        (.., Some(reason)) => format!("{outcome}: {reason}"),
        _ => outcome.to_string(),
    }
}

/// A heading, and under it items: each a line, and lines below that.
type Section = (&'static str, Vec<(String, Vec<String>)>);

pub(crate) fn morning(morning: &Morning, format: Format) -> String {
    let mut text = match format {
        Format::Markdown => format!("# Since {}\n", time(morning.since)),
        _ => format!("Since {}\n", time(morning.since)),
    };
    let sections =
        Vec::from_iter(sections(morning).into_iter().filter(|(_, items)| !items.is_empty()));
    for (heading, items) in &sections {
        _ = writeln!(
            text,
            "\n{}{heading} ({})",
            if format == Format::Markdown { "## " } else { "" },
            items.len()
        );
        for (line, details) in items {
            text += &match format {
                Format::Markdown => format!(
                    "\n- {}\n{}",
                    literal(line),
                    String::from_iter(
                        details.iter().map(|each| format!("  - {}\n", literal(each)))
                    )
                ),
                _ => indent(line, 2) + &indent(&details.join("\n"), 4),
            };
        }
    }
    if sections.is_empty() { text + "\nNothing has run, and nothing needs you.\n" } else { text }
}

/// Markdown that shows this text, on one line, and does nothing else.
pub(crate) fn literal(text: &str) -> String {
    let escape = |c: char| match c {
        '\n' | '\r' => " ".to_owned(),
        '<' | '>' | '&' | '@' => format!("&#{};", u32::from(c)),
        _ if "\\`*_[]#|~!$".contains(c) => format!("\\{c}"),
        _ => c.to_string(),
    };
    text.trim().chars().map(escape).collect()
}

fn sections(morning: &Morning) -> [Section; 6] {
    let needs = &morning.needs_you;
    let questions = needs.questions.iter().map(|question| {
        let options =
            Vec::from_iter(question.options.iter().map(|option| option.id.as_str())).join("|");
        (
            format!("{} asks: {}", question.workflow, value::clip(question.text.trim(), 500)),
            vec![format!("troth answer {} {options}", question.id)],
        )
    });
    let interrupted = needs.interrupted.iter().map(|each| {
        (
            format!("{}, which nothing drives", title(each)),
            vec![format!("troth resume {}", each.summary.run)],
        )
    });
    let deliveries = needs.deliveries.iter().map(|each| {
        (
            format!("{}: a delivery to {} at {}", each.workflow, each.trigger, time(each.at)),
            vec![fate(each)],
        )
    });
    let unapplied = (needs.unapplied_decisions > 0).then(|| {
        (
            format!("{} not applied", count(needs.unapplied_decisions, "answered decision")),
            vec!["troth decision list".to_owned()],
        )
    });
    let runs =
        |entries: &[Entry]| entries.iter().map(|each| (title(each), details(each))).collect();
    let skipped = morning.skipped_slots.iter().map(|each| {
        (format!("{} at {}", each.file, time(each.slot)), Vec::from_iter(each.skipped.clone()))
    });
    let costs = morning.cost.iter().map(|each| {
        (
            format!(
                "{}: {} for {}",
                each.workflow,
                cost(each.cost_usd, each.cost_known),
                count(each.runs, "run")
            ),
            Vec::new(),
        )
    });
    [
        ("Needs you", questions.chain(interrupted).chain(deliveries).chain(unapplied).collect()),
        ("Finished", runs(&morning.finished)),
        ("Failed", runs(&morning.failed)),
        ("In progress", runs(&morning.in_progress)),
        ("Schedules that skipped their latest slot", skipped.collect()),
        ("Cost by workflow", costs.collect()),
    ]
}

fn title(Entry { summary, key, .. }: &Entry) -> String {
    let key = String::from_iter(key.iter().map(|key| format!(" {key}")));
    format!(
        "{}{key}: run {}, {}, {}, {}",
        summary.workflow,
        summary.run,
        summary.status,
        millis(summary.duration_ms),
        cost(summary.cost_usd, summary.cost_known)
    )
}

fn details(entry: &Entry) -> Vec<String> {
    let values = |values: &Map, longest| {
        let line = |(name, each): (&String, _)| {
            format!("{name}: {}", value::clip(value::text(each).trim(), longest))
        };
        Vec::from_iter(values.iter().map(line))
    };
    let changes = entry.changes.iter().map(|changes| match (&changes.branch, changes.merged) {
        (_, true) => format!("changed {}, which is merged", size(changes)),
        (branch, _) => format!(
            "changed {} on {}; see: troth changes {}",
            size(changes),
            branch.as_deref().unwrap_or("no branch"),
            entry.summary.run
        ),
    });
    entry
        .title
        .iter()
        .cloned()
        .chain(entry.error.iter().map(|error| value::clip(error.trim(), 1000).into_owned()))
        .chain(entry.waiting_for.iter().map(|wait| format!("it {}", super::run::waiting(wait))))
        .chain(values(&entry.outputs, 300))
        .chain(values(&entry.notes, 500))
        .chain(
            entry.reply.iter().map(|reply| format!("the agent said: {}", value::clip(reply, 500))),
        )
        .chain(changes)
        .chain(entry.retried_as.iter().map(|run| format!("retried as run {run}")))
        .chain(entry.continue_with.clone())
        .collect()
}
