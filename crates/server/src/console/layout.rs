//! What surrounds every page.

use std::sync::LazyLock;

use axum::{
    http::{HeaderValue, header},
    response::{Html, IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};
use strum::VariantArray;

use super::parts::form;
use crate::http::Request;

const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = include_str!("script.js");

/// Only these two may run, so markup that slipped into a page could still do nothing.
pub(crate) static CONTENT_POLICY: LazyLock<String> = LazyLock::new(|| {
    let [style, script] = [STYLE, SCRIPT].map(|text| BASE64_STANDARD.encode(Sha256::digest(text)));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src 'self'; \
         img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )
});

#[derive(Clone, Copy, PartialEq, strum::Display, VariantArray)]
pub(super) enum Section {
    Morning,
    Inbox,
    Runs,
    Workflows,
    Decisions,
}

pub(super) struct Page {
    section: Option<Section>,
    title: String,
    is_live: bool,
    /// Lets the server hold the script's next look until something has changed.
    pub tag: Option<String>,
}

impl Section {
    fn address(self) -> &'static str {
        match self {
            Self::Morning => "/",
            Self::Inbox => "/inbox",
            Self::Runs => "/runs",
            Self::Workflows => "/workflows",
            Self::Decisions => "/decisions",
        }
    }
}

impl Page {
    pub(super) fn new(section: impl Into<Option<Section>>, title: impl Into<String>) -> Self {
        Self { section: section.into(), title: title.into(), is_live: false, tag: None }
    }

    /// The script then replaces each child of `main` that changes, so each needs an id.
    pub(super) fn live(self) -> Self {
        Self { is_live: true, ..self }
    }

    pub(super) fn render(self, request: &Request, body: Markup) -> Response {
        let document = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    link rel="icon" href="data:,";
                    title { (self.title) " · Troth" }
                    style { (PreEscaped(STYLE)) }
                }
                body {
                    a.skip href="#main" { "Skip to the content" }
                    header { div.bar { a.brand href="/" { "Troth" } (self.navigation(request)) } }
                    p #offline role="status" hidden { "The server does not answer, so this page is out of date." }
                    main #main tabindex="-1" data-live[self.is_live] data-tag=[&self.tag] { (body) }
                    script { (PreEscaped(SCRIPT)) }
                }
            }
        };
        let mut response = Html(document.into_string()).into_response();
        response.headers_mut().extend(
            self.tag.and_then(|tag| Some((header::ETAG, HeaderValue::try_from(tag).ok()?))),
        );
        response
    }

    fn navigation(&self, request: &Request) -> Markup {
        html! {
            @if !request.user().is_empty() {
                nav aria-label="Sections" {
                    @for section in Section::VARIANTS {
                        a href=(section.address()) aria-current=[(self.section == Some(*section)).then_some("page")] { (section) }
                    }
                }
                div.user { span { (request.user()) } (form(request, "/logout", html! { button.plain { "Sign out" } })) }
            }
        }
    }
}
