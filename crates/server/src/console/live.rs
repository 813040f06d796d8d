//! What a run says and does as it goes, and holding a page's request until there is more.

use std::time::{Duration, Instant};

use maud::{Markup, html};
use troth_engine::{follow::Moment, lists};
use troth_plan::{RunId, value};

use super::parts::{badge, block, plain};
use crate::http::{Outcome, Request};

/// Less than any proxy's patience.
const LONGEST_HOLD: Duration = Duration::from_secs(10);
const LOOK_EVERY: Duration = Duration::from_millis(100);
pub(super) const MOST_WATCHED: usize = 20;
const LONGEST_TEXT: usize = 4000;

/// It names the runs that the page shows, so that nothing has to be read to tell whether one has moved.
pub(super) fn tag<'a>(
    request: &Request,
    runs: impl IntoIterator<Item = &'a str>,
) -> Outcome<String> {
    let part =
        |run: &str| Ok(format!("{run}:{}", lists::revision(request.ledger(), &RunId::from(run))?));
    Ok(format!(
        "\"{}\"",
        runs.into_iter().take(MOST_WATCHED).map(part).collect::<Outcome<Vec<_>>>()?.join("+")
    ))
}

pub(super) fn joined(first: &str, second: &str) -> String {
    let parts = [first, second].map(|tag| tag.trim_matches('"'));
    format!("\"{}\"", parts.join("+").trim_end_matches('+'))
}

/// With `Prefer: wait`, it says so only after a while.
pub(super) fn is_unchanged(request: &Request) -> Outcome<bool> {
    // A proxy that compresses makes a tag weak.
    let Some(seen) = request.header("if-none-match").map(|seen| seen.trim_start_matches("W/"))
    else {
        return Ok(false);
    };
    let runs =
        || seen.trim_matches('"').split('+').filter_map(|part| Some(part.split_once(':')?.0));
    let (began, interrupt) = (Instant::now(), &request.service().engine.runtime.interrupt);
    while tag(request, runs())? == seen {
        if request.header("prefer").is_none()
            || began.elapsed() > LONGEST_HOLD
            || interrupt.is_requested()
        {
            return Ok(true);
        }
        std::thread::sleep(LOOK_EVERY);
    }
    Ok(false)
}

/// The last few, with a command's lines put together.
pub(super) fn moments(all: &[Moment], most: usize) -> Markup {
    let groups: Vec<_> = all
        .chunk_by(|a, b| a.voice == "output" && b.voice == "output" && a.step == b.step)
        .collect();
    let shown = groups.get(groups.len().saturating_sub(most)..).unwrap_or_default();
    let text = |group: &[Moment]| {
        let whole =
            Vec::from_iter(group.iter().map(|each| each.text.trim_end_matches('\n'))).join("\n");
        match group {
            [Moment { voice, .. }, ..] if voice == "output" => whole
                .get(whole.ceil_char_boundary(whole.len().saturating_sub(LONGEST_TEXT))..)
                .unwrap_or_default()
                .to_owned(),
            _ => value::clip(&whole, LONGEST_TEXT).into_owned(),
        }
    };
    html! {
        div.card.feed tabindex="0" {
            ol.dialogue {
                @for (first, text) in shown.iter().filter_map(|group| Some((group.first()?, text(group)))) {
                    @let is_ruling = ["allowed", "approved", "denied", "failed"].contains(&first.voice.as_str());
                    li {
                        span.voice title=(first.step) { @if is_ruling { (badge(&first.voice)) } @else { (first.voice) } }
                        div {
                            @if let Some(tool) = &first.tool { strong { (tool) } " " }
                            @match first.voice.as_str() {
                                "agent" | "prompt" | "thinking" => p.text { (plain(&text)) },
                                _ if is_ruling => code.text { (plain(&text)) },
                                _ => { small.quiet { (first.step) } (block(&text)) },
                            }
                        }
                    }
                }
            }
        }
    }
}
