//! One question's card, and answering it.

use axum::http::StatusCode;
use maud::{Markup, html};
use troth_engine::{
    Error, Reply,
    decisions::{self, Decision, State},
    follow, lists, timeline,
};
use troth_machine::{QuestionKind, Refusal, option};
use troth_plan::{QuestionId, Value};
use troth_runtime::report::QuestionReport;
use troth_service::Answered;

use super::{
    evidence, go_back, go_to,
    layout::{Page, Section},
    live, markdown,
    parts::{address, badge, block, diff, field, form, job, message, run_link, time},
};
use crate::http::{Outcome, Problem, Request};

const LAST_WORDS: usize = 12;

/// `replaces` names the answer to a decision that the person has seen, and may overrule.
pub(super) fn card(request: &Request, question: &QuestionReport, replaces: &str) -> Markup {
    let QuestionReport { id, kind, options, .. } = question;
    let has_previews = options.iter().any(|option| option.preview.is_some());
    let fields = html! {
        input type="hidden" name="replaces" value=(replaces);
        @if let Some((capability, args)) = question.capability.as_ref().zip(question.args.as_ref()) {
            p.quiet { "The call is " code { (capability) } ", with exactly these arguments:" }
            (block(&format!("{:#}", Value::from(args.clone()))))
        }
        @if *kind == QuestionKind::InDoubt { (doubt(request, question).unwrap_or_default()) }
        label for={ "note-" (id) } { "Note" }
        textarea id={ "note-" (id) } name="note" rows="1" {}
        div.options.stacked[has_previews] {
            @for option in options {
                div {
                    button name="option" value=(option.id) { (option.label) @if option.note_required { small { " (needs a note)" } } }
                    @if let Some(text) = &option.preview { (preview(text)) }
                }
            }
        }
    };
    html! {
        article.card.question id={ "question-" (id) } data-address=(address("questions", id)) {
            p.origin {
                (badge(kind)) strong { (question.workflow) }
                @if let Some(run) = &question.run { (job(&lists::job(request.ledger(), run))) }
                @match &question.run { Some(run) => (run_link(run)), None => a.id href=(address("decisions", id)) { (id) }, }
                @if let Some(step) = &question.step { span.quiet { (step) } }
            }
            @match kind {
                QuestionKind::Ask | QuestionKind::Decision => div.asked { (markdown::render(&question.text)) },
                QuestionKind::Approval | QuestionKind::InDoubt => p.text.asked { (question.text.trim_end()) },
            }
            @if !question.roles.is_empty() { p.quiet { "It needs one of the roles: " (question.roles.join(", ")) } }
            @if let Some(deadline) = &question.deadline {
                p.quiet { "With no answer by " (time(deadline.at)) ", it takes " code { (deadline.option) } "." }
            }
            (form(request, &(address("questions", id) + "/answer"), fields))
        }
    }
}

/// Its warnings come before its diff.
fn preview(text: &str) -> Markup {
    let start =
        if text.starts_with("--- ") { Some(0) } else { text.find("\n--- ").map(|at| at + 1) };
    let (words, patch) = text.split_at(start.unwrap_or(text.len()));
    html! {
        @if !words.is_empty() { p.text.quiet[patch.is_empty()].notice[!patch.is_empty()] { (message(words.trim_end())) } }
        @if !patch.is_empty() { (diff(patch)) }
    }
}

/// What the step had got to, and a field for each thing that it writes.
fn doubt(request: &Request, question: &QuestionReport) -> Option<Markup> {
    let (ledger, id) = (request.ledger(), question.run.as_ref()?);
    let (run, story) = (ledger.run(id).ok()?, timeline::of(ledger, id).ok()?);
    let asked = run.questions.iter().find(|each| each.id == question.id)?;
    let mut said = follow::moments(ledger, id, &story);
    said.retain(|moment| Some(&moment.step) == question.step.as_ref());
    let writes =
        if asked.is_of_agent() { Default::default() } else { run.writes_in_doubt(&asked.site) };
    Some(html! {
        @if !said.is_empty() { p.quiet { "The last that it said and did:" } (live::moments(&said, LAST_WORDS)) }
        @for (number, _) in story.transcripts.iter().enumerate().filter(|(_, kept)| kept.site == asked.site) {
            p { a href=(evidence::transcript_address(id, number)) { "Its transcript" } }
        }
        @if !writes.is_empty() {
            fieldset {
                legend { "If it is done, what it wrote" }
                @for (name, declared) in &writes { (field(&format!("{}-{name}", question.id), "set", name, declared, false)) }
            }
        }
    })
}

/// The script asks here what became of a question that has left its page.
pub(super) fn page(request: &Request) -> Outcome {
    let id = QuestionId::from(request.parameter("question"));
    let body = match lists::fate(request.ledger(), &id)? {
        Some(fate) => html! { p.notice #fate role="status" { (message(&fate)) } },
        None => {
            html! { @for each in lists::inbox(request.ledger())?.questions.iter().filter(|each| each.id == id) { (card(request, each, "")) } }
        }
    };
    Ok(Page::new(Section::Inbox, "Question")
        .live()
        .render(request, html! { h1 #title { "Question" } (body) }))
}

pub(super) fn answer(request: &Request) -> Outcome {
    let (question, chosen) =
        (QuestionId::from(request.parameter("question")), request.field("option"));
    let too_late = || -> Outcome {
        let fate = lists::fate(request.ledger(), &question)?.unwrap_or_default();
        Err(Problem::new(StatusCode::CONFLICT, format!("{fate} Your answer was not taken.")))
    };
    if Decision::is_id(&question) {
        let decision = decisions::find(request.ledger(), &question)?;
        if decision.state == State::Answered
            && standing_answer(&decision) != request.field("replaces")
        {
            return too_late();
        }
    }
    let set = if chosen == option::DONE { values(request)? } else { Vec::new() };
    let reply = Reply {
        question: question.clone(),
        option: chosen,
        note: request.field("note"),
        set,
        ..Reply::default()
    };
    match request.service().answer(request.user(), &reply) {
        Ok(Answered::Run(_)) => Ok(go_back(request)),
        Ok(Answered::Decision(decision)) => Ok(go_to(&address("decisions", &decision.id))),
        Err(Error::Refused(Refusal::NotOpen(_))) => too_late(),
        Err(error) => Err(error.into()),
    }
}

pub(super) fn standing_answer(decision: &Decision) -> String {
    decision.answers.last().map(|answer| answer.at.to_string()).unwrap_or_default()
}

/// From a field for each, or from lines of `name=value`.
fn values(request: &Request) -> Outcome<Vec<(String, String)>> {
    let line = |line: &str| {
        let (name, value) = line
            .split_once('=')
            .ok_or_else(|| Problem::bad_request(format!("`{line}` is not `name=value`")))?;
        Ok((name.trim().to_owned(), value.trim().to_owned()))
    };
    let fields = request.form().filter_map(|(field, text)| {
        Some((field.strip_prefix("set.")?.to_owned(), text.trim().to_owned()))
    });
    let lines = request.field("set");
    lines
        .lines()
        .filter(|line| !line.trim().is_empty())
        .map(line)
        .chain(fields.filter(|(_, text)| !text.is_empty()).map(Ok))
        .collect()
}
