//! Runs and their questions.

use std::fmt::Write;

use troth_engine::{
    lists::{Inbox, RunSummary},
    retries::{Preview, Repeat},
    work::Changes,
};
use troth_machine::{Call, Status, WaitKind, WaitingFor};
use troth_plan::{Map, RunId, suggest, value};
use troth_runtime::report::{QuestionReport, RunReport};

use super::{cost, dollars, indent, millis, table, time};

/// How a run stands, and what to do next.
pub(crate) fn outcome(report: &RunReport, changes: Option<&Changes>) -> String {
    let RunReport { run, workflow, .. } = report;
    let cost = if report.cost_usd > 0.0 || !report.cost_known {
        format!(", {}", cost(report.cost_usd, report.cost_known))
    } else {
        String::new()
    };
    let mut text = format!(
        "{workflow} {} (run {run}, {}{cost})\n",
        status(report.status, report.interrupted),
        millis(report.duration_ms)
    );
    if let Some(error) = report.error.as_ref().filter(|_| report.status != Status::Waiting) {
        text += &indent(error, 2);
    }
    text += &values(&report.outputs, usize::MAX);
    report.reply.iter().for_each(|reply| _ = write!(text, "The agent said:\n{}", indent(reply, 2)));
    report.warnings.iter().for_each(|warning| _ = writeln!(text, "warning: {warning}"));
    if report.refused.iter().any(|refusal| refusal.call.inner.is_some()) {
        let refused = suggest::count(report.refused_count as usize, "thing");
        _ = writeln!(text, "It was refused {refused}; see: troth show {run}");
    }
    if let Some(worktree) = report.worktree.as_ref().filter(|_| report.status.is_final()) {
        _ = writeln!(
            text,
            "Its changes are in the worktree {worktree}, whose branch is {}",
            report.branch.as_deref().unwrap_or("gone")
        );
    }
    changes.into_iter().for_each(|changes| text += &super::work::changes(run, changes));
    for each in &report.questions {
        _ = write!(text, "\n{}Answer with: troth answer {} OPTION\n", question(each), each.id);
    }
    if let Some(wait) = &report.waiting_for {
        _ = writeln!(text, "It {}", waiting(wait));
        _ = match &wait.signal {
            Some(name) => writeln!(text, "Send it with: troth signal {run} {name}"),
            None if wait.kind == WaitKind::Slot => {
                writeln!(text, "A `troth serve` continues it, and so does: troth resume {run}")
            }
            None => {
                writeln!(text, "A `troth serve` continues it then, and so does: troth resume {run}")
            }
        };
    }
    if let Some(command) = &report.continue_with {
        _ = writeln!(text, "Continue it with: {command}");
    }
    match report.status {
        Status::Running if report.caller == troth_machine::Caller::Attached => {
            text += "Its agent takes it up with the `next` tool.\n"
        }
        Status::Running if matches!(report.caller, troth_machine::Caller::Session(_)) => {
            text += "Its agent moves it on.\n"
        }
        Status::Running if report.interrupted => {
            _ = writeln!(text, "Continue it with: troth resume {run}")
        }
        Status::Running if report.path.is_empty() => {
            text += "It waits for a worker, or for a `troth serve` that serves its workflow.\n"
        }
        Status::Running => text += "Another process drives it.\n",
        _ => {}
    }
    if report.in_finally {
        _ = writeln!(
            text,
            "It is in its `finally`, which only this cuts short: troth cancel {run} --force"
        );
    }
    text
}

pub(crate) fn details(
    report: &RunReport,
    changes: Option<&Changes>,
    heir: Option<&RunId>,
) -> String {
    let mut text = outcome(report, changes);
    _ = writeln!(text, "\nStarted     {} by {}", time(report.started_at), report.started_by);
    _ = writeln!(text, "Definition  {}", troth_plan::digest::short(&report.digest));
    _ = writeln!(text, "Path        {}", value::clip(&report.path.join(" → "), 2000));
    report.retry_of.iter().for_each(|old| _ = writeln!(text, "Retry of    {old}"));
    heir.iter().for_each(|heir| _ = writeln!(text, "Retried as  {heir}"));
    if let troth_machine::Caller::Trigger { name, key } = &report.caller {
        _ = writeln!(text, "Trigger     {name} {}", key.as_deref().unwrap_or_default());
    }
    for child in &report.children {
        _ = writeln!(text, "Child run   {} of {}, {}", child.run, child.workflow, child.status);
    }
    for note in &report.decisions {
        _ = writeln!(text, "Decision    {} is {}: {}", note.id, note.state, note.outcome);
    }
    if !report.variables.is_empty() {
        _ = write!(text, "\nVariables\n{}", values(&report.variables, 300));
    }
    text += &refusals(report);
    if !report.spending.is_empty() {
        let rows = report.spending.iter().map(|spent| {
            let usage = spent.usage;
            let cost = usage.cost_usd.map_or_else(|| "not reported".to_owned(), dollars);
            [
                spent.step.clone(),
                cost,
                spent.sessions.to_string(),
                usage.turns.to_string(),
                usage.input_tokens.to_string(),
                usage.output_tokens.to_string(),
            ]
        });
        _ = writeln!(
            text,
            "\n{}",
            table(["STEP", "COST", "SESSIONS", "TURNS", "TOKENS IN", "TOKENS OUT"], rows)
        );
    }
    text
}

/// Each once.
fn refusals(report: &RunReport) -> String {
    let (mut text, mut seen) = (String::new(), std::collections::HashSet::new());
    for each in
        report.refused.iter().filter(|each| seen.insert((&each.step, &each.args, &each.reason)))
    {
        let heading = if text.is_empty() { "\nRefused\n" } else { "" };
        _ = writeln!(
            text,
            "{heading}  {}  {}  (action {})\n    {}",
            each.step,
            super::events::call(&each.call),
            each.action,
            each.reason
        );
        each.remedy
            .iter()
            .for_each(|line| _ = writeln!(text, "    To allow it, in troth.yaml: {line}"));
    }
    if let more @ 1.. = report.refused_count - report.refused.len() as u64 {
        _ = writeln!(text, "  and {more} more, in: troth log {}", report.run);
    }
    text
}

/// What follows a subject, such as "it".
pub(crate) fn waiting(WaitingFor { kind, until, reason, .. }: &WaitingFor) -> String {
    let until = until.map(|until| format!(" until {}", time(until))).unwrap_or_default();
    match kind {
        WaitKind::Timer => format!("waits{until}"),
        WaitKind::Slot => format!("waits for a slot, since {reason}"),
        WaitKind::Signal => format!("waits{until} for {reason}"),
        WaitKind::Provider | WaitKind::Budget => format!("waits{until}, since {reason}"),
    }
}

pub(crate) fn retry(preview: &Preview) -> String {
    let place = match preview.steps.as_slice() {
        [] => format!("the routes of `{}`", preview.activity),
        steps => suggest::list(steps),
    };
    let mut text = format!("A retry of run {} goes on at {place}.\n", preview.retry_of);
    if !preview.repeats.is_empty() {
        text += "These effects will be repeated, and only what they did to a worktree is undone:\n";
    }
    for Repeat { step, capability, args } in &preview.repeats {
        _ = writeln!(
            text,
            "  {step}  {}",
            super::events::call(&Call::new(capability.clone(), args.clone()))
        );
    }
    preview.warnings.iter().for_each(|warning| _ = writeln!(text, "warning: {warning}"));
    if !preview.in_doubt.is_empty() {
        _ = writeln!(
            text,
            "It asks first about what may have taken effect: {}",
            suggest::list(&preview.in_doubt)
        );
    }
    text
}

pub(crate) fn list(runs: &[RunSummary]) -> String {
    if runs.is_empty() {
        return "There are no runs.".to_owned();
    }
    let row = |each: &RunSummary| {
        [
            each.run.to_string(),
            each.workflow.clone(),
            status(each.status, each.interrupted),
            time(each.started_at),
            millis(each.duration_ms),
            cost(each.cost_usd, each.cost_known),
        ]
    };
    table(["RUN", "WORKFLOW", "STATUS", "STARTED", "TOOK", "COST"], runs.iter().map(row))
}

pub(crate) fn inbox(Inbox { questions, unapplied }: &Inbox) -> String {
    let mut text = match questions.as_slice() {
        [] => "No question is waiting.\n".to_owned(),
        _ => format!(
            "{}\nAnswer with: troth answer QUESTION OPTION\n",
            questions.iter().map(question).collect::<Vec<_>>().join("\n")
        ),
    };
    if *unapplied > 0 {
        _ = writeln!(
            text,
            "{} not applied yet; see `troth decision list`.",
            troth_plan::suggest::count(*unapplied, "answered decision")
        );
    }
    text
}

pub(crate) fn question(question: &QuestionReport) -> String {
    question_with(question, |_| "-".to_owned())
}

/// `marker` is given each option's number.
pub(crate) fn question_with(question: &QuestionReport, marker: fn(u32) -> String) -> String {
    let step = question.step.as_ref().map(|step| format!(" at {step}")).unwrap_or_default();
    let mut text = format!(
        "? {} ({}, {}{step})\n{}",
        question.id,
        question.kind,
        question.workflow,
        indent(&question.text, 2)
    );
    if let Some(argv) = question
        .args
        .as_ref()
        .and_then(|args| args.get("argv"))
        .filter(|_| question.kind == troth_machine::QuestionKind::InDoubt)
    {
        _ = writeln!(text, "  The command was {argv}");
    }
    for (number, option) in (1..).zip(&question.options) {
        let label =
            if option.label == option.id { String::new() } else { format!(": {}", option.label) };
        _ = writeln!(
            text,
            "    {} {}{label}{}",
            marker(number),
            option.id,
            if option.note_required { " (needs a note)" } else { "" }
        );
        text += &indent(option.preview.as_deref().unwrap_or_default(), 9);
    }
    if !question.roles.is_empty() {
        _ = writeln!(text, "  It needs one of the roles: {}", question.roles.join(", "));
    }
    if let Some(deadline) = &question.deadline {
        _ = writeln!(
            text,
            "  With no answer by {}, it takes `{}`.",
            time(deadline.at),
            deadline.option
        );
    }
    text
}

fn status(status: Status, is_interrupted: bool) -> String {
    if is_interrupted { "interrupted".to_owned() } else { status.to_string() }
}

fn values(values: &Map, longest: usize) -> String {
    let line = |(name, each)| match value::clip(value::text(each).trim_end(), longest) {
        text if text.contains('\n') => format!("  {name}:\n{}", indent(&text, 4)),
        text => format!("  {name}: {text}\n"),
    };
    values.iter().map(line).collect()
}
