//! Writes a laid-out graph as SVG that takes its colours from the page around it.

use std::fmt::Write;

use layout::core::{
    format::{ClipHandle, RenderBackend},
    geometry::Point,
    style::StyleAttr,
};
use maud::{PreEscaped, html};

const CHARACTER_WIDTH: f64 = 7.4;
const LINE_HEIGHT: f64 = 15.0;
const MARGIN: f64 = 12.0;

#[derive(Default)]
pub(super) struct Canvas {
    shapes: String,
    /// Drawn last, so that no edge crosses one out.
    labels: String,
    points: Vec<Point>,
    /// The middle of each.
    boxes: Vec<Point>,
}

pub(super) fn box_around(label: &str) -> Point {
    Point::new(width(label) + 32.0, 34.0)
}

pub(super) fn wrapped(label: &str) -> String {
    let mut lines: Vec<String> = Vec::new();
    for word in label.split(' ') {
        match lines.last_mut().filter(|line| line.len() + word.len() < 18) {
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(word.to_owned()),
        }
    }
    lines.join("\n")
}

/// Characters past the alphabets are about twice as wide.
fn width(text: &str) -> f64 {
    let line_width =
        |line: &str| line.chars().map(|c| if c < '\u{2e80}' { 1 } else { 2 }).sum::<u32>();
    f64::from(text.lines().map(line_width).max().unwrap_or_default()) * CHARACTER_WIDTH
}

impl Canvas {
    pub(super) fn finish(self, name: &str) -> String {
        let range = |of: fn(&Point) -> f64| {
            let [low, high] = [f64::min, f64::max]
                .map(|pick| self.points.iter().map(of).reduce(pick).unwrap_or_default());
            ((low - MARGIN).floor(), (high - low + 2.0 * MARGIN).ceil())
        };
        let ((left, width), (top, height)) = (range(|point| point.x), range(|point| point.y));
        let svg = html! {
            svg.graph xmlns="http://www.w3.org/2000/svg" role="img" aria-label={ "The graph of " (name) } width=(width) height=(height)
                viewBox=(format!("{left} {top} {width} {height}")) font-family="sans-serif" font-size="13" text-anchor="middle" {
                marker #arrow markerWidth="9" markerHeight="8" refX="9" refY="4" orient="auto-start-reverse" markerUnits="userSpaceOnUse" {
                    path d="M0 0 9 4 0 8z" fill="currentColor" {}
                }
                g fill="none" stroke="currentColor" { (PreEscaped(self.shapes)) }
                g fill="currentColor" { (PreEscaped(self.labels)) }
            }
        };
        svg.into_string()
    }
}

impl RenderBackend for Canvas {
    fn draw_rect(
        &mut self,
        corner: Point,
        size: Point,
        look: &StyleAttr,
        class: Option<String>,
        _: Option<ClipHandle>,
    ) {
        self.points.extend([corner, corner.add(size)]);
        self.boxes.push(corner.add(size.scale(0.5)));
        self.shapes += &html! { rect class=[class] x=(corner.x) y=(corner.y) width=(size.x) height=(size.y) rx=(look.rounded) {} }.0;
    }

    fn draw_text(&mut self, centre: Point, text: &str, _: &StyleAttr) {
        let half = Point::new(width(text) / 2.0, text.lines().count() as f64 * LINE_HEIGHT / 2.0);
        self.points.extend([centre.sub(half), centre.add(half)]);
        // A box is drawn before its name, and a route's label has none.
        let is_route = !self.boxes.iter().any(|middle| middle.distance_to(centre) < 1.0);
        for (row, line) in (0_u32..).zip(text.lines()) {
            let (baseline, line) = (
                centre.y - half.y + f64::from(row + 1) * LINE_HEIGHT - 3.0,
                line.replace(char::is_control, " "),
            );
            self.labels += &html! { text class=[is_route.then_some("route")] x=(centre.x) y=(baseline) { (line) } }.0;
        }
    }

    fn draw_arrow(
        &mut self,
        path: &[(Point, Point)],
        is_dashed: bool,
        (has_tail, has_head): (bool, bool),
        _: &StyleAttr,
        class: Option<String>,
        _: &str,
    ) {
        let mut data = String::new();
        for (index, (a, b)) in path.iter().enumerate() {
            self.points.extend([*a, *b]);
            let (first, second) = match index {
                0 => ("M", "C"),
                1 => (" ", " "),
                _ => ("S", " "),
            };
            _ = write!(data, "{first}{:.0} {:.0}{second}{:.0} {:.0}", a.x, a.y, b.x, b.y);
        }
        let marker = |is_wanted: bool| is_wanted.then_some("url(#arrow)");
        self.shapes += &html! {
            path class=[class] d=(data) stroke-dasharray=[is_dashed.then_some("5 4")] marker-start=[marker(has_tail)] marker-end=[marker(has_head)] {}
        }.0;
    }

    // Boxes and arrows need none of these.
    fn draw_line(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>) {}

    fn draw_circle(&mut self, _: Point, _: Point, _: &StyleAttr, _: Option<String>) {}

    fn create_clip(&mut self, _: Point, _: Point, _: usize) -> ClipHandle {
        0
    }
}
