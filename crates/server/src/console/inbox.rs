//! The first page: what needs an answer, and what ran.

use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use troth_analysis::words::cost;
use troth_engine::{
    Reply,
    lists::{Inbox, RunFilter},
};
use troth_machine::{QuestionKind, Status};
use troth_plan::{Value, suggest::count};
use troth_runtime::report::QuestionReport;
use troth_service::Answered;

use super::{
    go_back, go_to,
    layout::{Page, Section},
    parts::{address, badge, block, diff, empty, form, run_link, time},
    runs,
};
use crate::http::{Outcome, Problem, Request};

const QUESTIONS_PER_PAGE: usize = 25;
const LATEST_RUNS: usize = 10;
const MOST_COUNTED: u32 = 500;

pub(super) fn page(request: &Request) -> Outcome {
    let Inbox { questions, unapplied } = troth_engine::lists::inbox(request.ledger())?;
    let from: usize = request.parsed("from")?.unwrap_or_default();
    let next = from.saturating_add(QUESTIONS_PER_PAGE);
    let body = html! {
        h1 #title { "Inbox" }
        @if questions.is_empty() { div #none { (empty("Nothing needs an answer.")) } }
        @for each in questions.iter().skip(from).take(QUESTIONS_PER_PAGE) { (question(request, each)) }
        @if next < questions.len() { p #more { a href={ "/?from=" (next) } { (count(questions.len() - next, "more question")) } } }
        @if unapplied > 0 {
            p.notice #unapplied { a href="/decisions" { (count(unapplied, "answered decision")) } " will be taken up before the next run." }
        }
        section #recent { (recent(request)?) }
    };
    let title = if questions.is_empty() {
        "Inbox".to_owned()
    } else {
        format!("({}) Inbox", questions.len())
    };
    Ok(Page::new(Section::Inbox, title).live(true).render(request, body))
}

fn recent(request: &Request) -> Outcome<Markup> {
    let all = troth_engine::lists::runs(
        request.ledger(),
        &RunFilter { limit: Some(MOST_COUNTED), ..RunFilter::default() },
    )?;
    let since = Timestamp::now() - SignedDuration::from_hours(24);
    let today: Vec<_> = all.iter().filter(|run| run.started_at >= since).collect();
    let with = |statuses: &[Status]| {
        today.iter().filter(|run| statuses.contains(&run.status)).count().to_string()
    };
    let figures = [
        ("Runs", today.len().to_string()),
        ("Completed", with(&[Status::Completed])),
        ("Failed or blocked", with(&[Status::Failed, Status::Blocked])),
        (
            "Cost",
            cost(
                today.iter().fold(0.0, |sum, run| sum + run.cost_usd),
                today.iter().all(|run| run.cost_known),
            ),
        ),
    ];
    let latest = all.get(..LATEST_RUNS).unwrap_or(&all);
    let verdicts =
        latest.iter().map(|run| request.service().verdict(run)).collect::<Result<Vec<_>, _>>()?;
    Ok(html! {
        h2 { @if today.len() == MOST_COUNTED as usize { "The last " (MOST_COUNTED) " runs" } @else { "The last 24 hours" } }
        dl.figures { @for (name, figure) in figures { div.card { dt { (name) } dd { (figure) } } } }
        h2 { "Latest runs" }
        @if latest.is_empty() {
            p.empty { "Nothing has run yet. Start a run from " a href="/workflows" { "Workflows" } "." }
        } @else {
            (runs::audited_list(latest, &verdicts))
        }
    })
}

pub(super) fn question(request: &Request, question: &QuestionReport) -> Markup {
    let QuestionReport { id, kind, options, .. } = question;
    let has_previews = options.iter().any(|option| option.preview.is_some());
    let fields = html! {
        @if let Some((capability, args)) = question.capability.as_ref().zip(question.args.as_ref()) {
            p.quiet { "The call is " code { (capability) } ", with exactly these arguments:" }
            (block(&format!("{:#}", Value::from(args.clone()))))
        }
        label for={ "note-" (id) } { "Note" }
        textarea id={ "note-" (id) } name="note" rows="1" {}
        @if *kind == QuestionKind::InDoubt {
            label for={ "set-" (id) } { "If it is done: what it wrote, as " code { "name=value" } " on each line" }
            textarea id={ "set-" (id) } name="set" rows="1" {}
        }
        div.options.stacked[has_previews] {
            @for option in options {
                div {
                    button name="option" value=(option.id) { (option.label) @if option.note_required { small { " (needs a note)" } } }
                    @match &option.preview {
                        Some(preview) if preview.starts_with("--- ") => (diff(preview)),
                        Some(preview) => p.quiet.text { (preview.trim_end()) },
                        None => {},
                    }
                }
            }
        }
    };
    html! {
        article.card.question id={ "question-" (id) } {
            p.origin {
                (badge(kind)) strong { (question.workflow) }
                @match &question.run { Some(run) => (run_link(run)), None => a.id href=(address("decisions", id)) { (id) }, }
                @if let Some(step) = &question.step { span.quiet { (step) } }
            }
            p.text.asked { (question.text.trim_end()) }
            @if !question.roles.is_empty() { p.quiet { "It needs one of the roles: " (question.roles.join(", ")) } }
            @if let Some(deadline) = &question.deadline {
                p.quiet { "With no answer by " (time(deadline.at)) ", it takes " code { (deadline.option) } "." }
            }
            (form(request, &(address("questions", id) + "/answer"), fields))
        }
    }
}

pub(super) fn answer(request: &Request) -> Outcome {
    let assignment = |line: &str| {
        let (name, value) = line
            .split_once('=')
            .ok_or_else(|| Problem::bad_request(format!("`{line}` is not `name=value`")))?;
        Ok((name.trim().to_owned(), value.to_owned()))
    };
    let reply = Reply {
        question: request.parameter("question").into(),
        option: request.field("option"),
        note: request.field("note"),
        set: request
            .field("set")
            .lines()
            .filter(|line| !line.trim().is_empty())
            .map(assignment)
            .collect::<Outcome<_>>()?,
        ..Reply::default()
    };
    Ok(match request.service().answer(request.user(), &reply)? {
        Answered::Run(_) => go_back(request),
        Answered::Decision(decision) => go_to(&address("decisions", &decision.id)),
    })
}
