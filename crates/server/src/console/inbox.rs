//! The open questions.

use maud::{Markup, html};
use troth_plan::suggest::count;
use troth_runtime::report::QuestionReport;

use super::{
    layout::{Page, Section},
    parts::empty,
    question,
};
use crate::http::{Outcome, Request};

const PER_PAGE: usize = 25;

pub(super) fn page(request: &Request) -> Outcome {
    let questions = troth_engine::lists::inbox(request.ledger())?.questions;
    let body = html! { h1 #title { "Inbox" } (list(request, &questions)?) };
    Ok(Page::new(Section::Inbox, counted("Inbox", &questions)).live().render(request, body))
}

pub(super) fn counted(title: &str, questions: &[QuestionReport]) -> String {
    if questions.is_empty() { title.to_owned() } else { format!("({}) {title}", questions.len()) }
}

/// A page that others have emptied meanwhile gives way to the last.
pub(super) fn list(request: &Request, questions: &[QuestionReport]) -> Outcome<Markup> {
    let last = questions.len().saturating_sub(1) / PER_PAGE * PER_PAGE;
    let from = request
        .parsed("from")?
        .filter(|from| *from < questions.len())
        .unwrap_or(if request.parameter("from").is_empty() { 0 } else { last });
    let next = from + PER_PAGE;
    Ok(html! {
        @for each in questions.iter().skip(from).take(PER_PAGE) { (question::card(request, each, "")) }
        div #more {
            @if questions.is_empty() { (empty("Nothing needs an answer.")) }
            nav.paging aria-label="Pages of questions" {
                @if from > 0 { a href={ "/inbox?from=" (from.saturating_sub(PER_PAGE)) } { "Earlier questions" } }
                @if next < questions.len() { a href={ "/inbox?from=" (next) } { (count(questions.len() - next, "more question")) } }
            }
        }
    })
}
