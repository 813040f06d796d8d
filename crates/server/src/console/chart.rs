//! Column charts, a column for each run. The labels are HTML, so they keep their size on a phone.

use maud::{Markup, html};
use troth_analysis::words::millis;

use super::parts::address;

/// A few runs would otherwise make very wide columns.
const FEWEST_SLOTS: usize = 16;

pub(super) struct Column<'a> {
    pub run: &'a str,
    pub value: f64,
    pub tone: &'static str,
}

pub(super) fn seconds(value: f64) -> String {
    millis((value * 1000.0) as u64)
}

/// Each group has a line at its mean. `ends` label the left and the right.
pub(super) fn columns(
    title: &str,
    groups: &[&[Column<'_>]],
    show: fn(f64) -> String,
    ends: &[Markup; 2],
) -> Markup {
    let all = || groups.iter().flat_map(|group| group.iter().map(|column| column.value));
    let (low, high) = (all().fold(0.0, f64::min), all().fold(0.0, f64::max));
    let height = |value: f64| 99.0 - 98.0 * (value - low) / (high - low).max(f64::MIN_POSITIVE);
    // One slot stays empty between two groups.
    let slots = (all().count() + groups.len()).saturating_sub(1).max(1);
    let width = 0.8 * slots as f64 / slots.max(FEWEST_SLOTS) as f64;
    let starts =
        groups.iter().scan(0, |next, group| Some(std::mem::replace(next, *next + group.len() + 1)));
    html! {
        figure.card.chart {
            figcaption { strong { (title) } span.quiet { (show(low)) " to " (show(high)) "; the line is the mean" } }
            svg viewBox=(format!("0 0 {slots} 100")) preserveAspectRatio="none" role="img" aria-label={ (title) " of each run" } {
                @for (group, start) in groups.iter().zip(starts).filter(|(group, _)| !group.is_empty()) {
                    @for (slot, column) in (start..).zip(*group) {
                        a href=(address("runs", column.run)) tabindex="-1" {
                            rect class=(column.tone) x=(slot as f64 + 0.5 - width / 2.0) width=(width) y=(height(column.value.max(0.0)))
                                height=((height(0.0) - height(column.value)).abs().max(1.0)) { title { (column.run) ": " (show(column.value)) } }
                        }
                    }
                    @let mean = height(group.iter().map(|column| column.value).sum::<f64>() / group.len() as f64);
                    line x1=(start) x2=(start + group.len()) y1=(mean) y2=(mean) {}
                }
            }
            div.ends.quiet { @for end in ends { span { (end) } } }
        }
    }
}
