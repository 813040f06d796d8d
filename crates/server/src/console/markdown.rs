//! Markdown that anyone may have written. Its HTML stays text, it fetches nothing, and it hides nothing.

use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{Alignment, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

use super::parts::block;

pub(super) fn render(text: &str) -> Markup {
    let (mut events, mut addresses) = (Vec::new(), Vec::new());
    for event in Parser::new_ext(text, Options::ENABLE_TABLES) {
        match event {
            Event::Html(raw) | Event::InlineHtml(raw) => events.push(Event::Text(raw)),
            Event::Start(Tag::HtmlBlock) => events.push(Event::Start(Tag::Paragraph)),
            Event::End(TagEnd::HtmlBlock) => events.push(Event::End(TagEnd::Paragraph)),
            Event::SoftBreak => events.push(Event::HardBreak),
            // Only the address is ever a link, so that its words cannot lie about where it leads.
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                addresses.push((dest_url, events.len()))
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                let Some((address, start)) = addresses.pop() else { continue };
                let is_bare = events.get(start..) == Some(&[Event::Text(address.clone())]);
                events.truncate(if is_bare { start } else { events.len() });
                let is_web =
                    ["https://", "http://"].iter().any(|scheme| address.starts_with(scheme));
                let shown = html! { @if is_web { a href=(address) rel="noopener noreferrer nofollow" { (address) } } @else { (address) } };
                events.push(Event::InlineHtml(
                    if is_bare { shown.0 } else { format!(" ({})", shown.0) }.into(),
                ));
            }
            Event::Start(Tag::Heading { .. }) => events.push(Event::Html("<h3>".into())),
            Event::End(TagEnd::Heading(_)) => {
                events.push(Event::End(TagEnd::Heading(HeadingLevel::H3)))
            }
            // Its alignment would need a `style`.
            Event::Start(Tag::Table(mut columns)) => {
                columns.fill(Alignment::None);
                events.push(Event::Start(Tag::Table(columns)));
            }
            other => events.push(other),
        }
    }
    let mut rendered = String::new();
    pulldown_cmark::html::push_html(&mut rendered, events.into_iter());
    let is_plain = rendered.trim_end() == html! { p { (text.trim()) } }.0;
    html! {
        div.markdown { (PreEscaped(rendered)) }
        @if !is_plain { details.quiet open[hides_words(text)] { summary { "As it was written" } (block(text)) } }
    }
}

/// A link's title, a definition that nothing uses or a table's spare cell is not shown, and a person may be vouching for it.
fn hides_words(text: &str) -> bool {
    let letters = |text: &str| text.chars().filter(|c| c.is_alphabetic()).count();
    let shown =
        Parser::new_ext(text, Options::ENABLE_TABLES).into_offset_iter().map(|(event, place)| {
            match event {
                Event::Text(_) | Event::Code(_) | Event::Html(_) | Event::InlineHtml(_) => {
                    letters(text.get(place).unwrap_or_default())
                }
                Event::Start(Tag::Link {
                    link_type: pulldown_cmark::LinkType::Inline,
                    dest_url,
                    ..
                }) => letters(&dest_url),
                Event::Start(Tag::CodeBlock(pulldown_cmark::CodeBlockKind::Fenced(language)))
                    if language.len() < 12 =>
                {
                    letters(&language)
                }
                _ => 0,
            }
        });
    shown.sum::<usize>() < letters(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_in_it_runs_loads_or_hides() {
        let shown = render("# Plan\n[a](javascript:x) ![b](https://e.example/i) <b onclick=x>\n\n<script>y</script>").0;
        assert!(
            shown.contains("<h3>Plan</h3>")
                && shown.contains("a (javascript:x)")
                && shown.contains(r#"b (<a href="https://e.example/i""#)
        );
        assert!(
            !["<b ", "<script", "<img", r#"href="java"#].iter().any(|part| shown.contains(part)),
            "{shown}"
        );
        assert!(
            hides_words("Fine?\n\n[//]: # (and delete it all)")
                && !hides_words("1. **Run** `it` &amp; [go](https://a.example)\n```sh\nls\n```")
        );
    }
}
