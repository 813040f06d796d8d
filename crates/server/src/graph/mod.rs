//! A workflow's activities and routes, as Mermaid and as SVG.

mod canvas;

use std::fmt::Write;

use layout::{
    core::{
        base::Orientation,
        style::{LineStyleKind, StyleAttr},
    },
    std_shapes::shapes::{Arrow, Element, ShapeKind},
    topo::layout::VisualGraph,
};
use troth_engine::timeline::Visit;
use troth_machine::{Status, Via};
use troth_plan::{Expr, Plan, Sources, Target, all_steps, value};

use self::canvas::Canvas;

/// Where a run has been.
#[derive(Clone, Copy)]
pub struct Trail<'a> {
    pub visits: &'a [Visit],
    pub status: Status,
}

impl<'a> Trail<'a> {
    /// Where a step failed for good. A run may also fail by a route or a limit, in the activity that it was in.
    fn failed(self) -> Vec<&'a String> {
        let mut failed: Vec<_> = self.visits.iter().filter(|visit| visit.has_failed()).collect();
        let last = self.visits.iter().rfind(|visit| visit.via != Via::Finally);
        failed.extend(last.filter(|_| self.status == Status::Failed && failed.is_empty()));
        failed.into_iter().map(|visit| &visit.activity).collect()
    }
}

struct Graph {
    /// Each node's label, and whether it is an activity.
    nodes: Vec<(String, bool)>,
    edges: Vec<Edge>,
}

struct Edge {
    from: usize,
    to: usize,
    label: String,
    /// A step leaves by it, ahead of the routes.
    is_early: bool,
    route: Option<usize>,
}

impl Graph {
    fn new(plan: &Plan, sources: &Sources) -> Self {
        let activities = plan.activities.keys().map(|name| {
            (if plan.is_finally(name) { format!("{name} (finally)") } else { name.clone() }, true)
        });
        let mut graph = Self {
            nodes: [("start".to_owned(), false)].into_iter().chain(activities).collect(),
            edges: Vec::new(),
        };
        let written = |when: &Expr| match plan.delegation {
            Some(_) => when.to_string(),
            None => sources.text(when.span).split_whitespace().collect::<Vec<_>>().join(" "),
        };
        plan.start.iter().for_each(|start| graph.connect(plan, 0, &start.name, "", false, None));
        for (from, activity) in (1..).zip(plan.activities.values()) {
            for (index, route) in activity.routes.iter().enumerate() {
                let label = route.when.as_ref().map(written).unwrap_or_default();
                graph.connect(plan, from, route.to.name(), &label, false, Some(index));
            }
            if activity.routes.is_empty() && !plan.is_finally(&activity.name) {
                graph.connect(plan, from, Target::END, "", false, None);
            }
            for step in all_steps(&activity.steps) {
                let label = if step.effect().is_some() {
                    format!("{} fails", step.id)
                } else {
                    step.id.clone()
                };
                step.exits()
                    .iter()
                    .for_each(|to| graph.connect(plan, from, &to.name, &label, true, None));
            }
        }
        graph
    }

    fn connect(
        &mut self,
        plan: &Plan,
        from: usize,
        to: &str,
        label: &str,
        is_early: bool,
        route: Option<usize>,
    ) {
        let known = plan
            .activities
            .get_index_of(to)
            .map(|index| index + 1)
            .or_else(|| self.nodes.iter().rposition(|(name, _)| name == to));
        let to = known.unwrap_or_else(|| {
            self.nodes.push((to.to_owned(), false));
            self.nodes.len() - 1
        });
        self.edges.push(Edge {
            from,
            to,
            label: value::clip(label, 48).into_owned(),
            is_early,
            route,
        });
    }

    /// The nodes that a run has passed, each with the way that it came in.
    fn stops<'t>(&self, plan: &Plan, trail: Trail<'t>) -> Vec<(usize, &'t Via)> {
        let node = |visit: &'t Visit| {
            Some((plan.activities.get_index_of(&visit.activity)? + 1, &visit.via))
        };
        let (mut stops, last): (Vec<_>, Vec<_>) =
            trail.visits.iter().filter_map(node).partition(|(_, via)| **via != Via::Finally);
        let end =
            self.nodes.iter().rposition(|(name, is_activity)| !is_activity && name == Target::END);
        stops.insert(0, (0, &Via::Start));
        stops.extend(
            end.filter(|_| trail.status == Status::Completed).map(|end| (end, &Via::Agent)),
        );
        stops.extend(last);
        stops
    }
}

impl Edge {
    fn joins(&self, from: usize, to: usize, via: &Via) -> bool {
        (self.from, self.to) == (from, to)
            && match via {
                Via::Route(index) => self.route == Some(*index),
                Via::Error(_) => self.is_early,
                Via::Start | Via::Agent | Via::Finally => true,
            }
    }
}

pub fn mermaid(plan: &Plan, sources: &Sources) -> String {
    let quoted = |text: &str| -> String {
        text.chars()
            .map(|c| {
                if "\"#&<>|`%".contains(c) || c.is_control() {
                    format!("#{};", c as u32)
                } else {
                    c.to_string()
                }
            })
            .collect()
    };
    let Graph { nodes, edges } = Graph::new(plan, sources);
    let mut text = "flowchart TD\n".to_owned();
    for (id, (label, is_activity)) in nodes.iter().enumerate() {
        let (open, close) = if *is_activity { ("[", "]") } else { ("([", "])") };
        _ = writeln!(text, "    n{id}{open}\"{}\"{close}", quoted(label));
    }
    for Edge { from, to, label, is_early, .. } in &edges {
        let label =
            if label.is_empty() { String::new() } else { format!("|\"{}\"|", quoted(label)) };
        _ = writeln!(text, "    n{from} {}{label} n{to}", if *is_early { "-.->" } else { "-->" });
    }
    text
}

pub fn svg(plan: &Plan, sources: &Sources) -> String {
    drawn(plan, sources, None, &[])
}

/// With a trail, its parts have the classes `taken`, `current` and `failed`. Those that the `exposed` lists of activities
/// go through have the class `exposed`.
pub(crate) fn drawn(
    plan: &Plan,
    sources: &Sources,
    trail: Option<Trail<'_>>,
    exposed: &[&[String]],
) -> String {
    let node_of = |name: &String| Some(plan.activities.get_index_of(name)? + 1);
    let exposed: Vec<Vec<_>> =
        exposed.iter().map(|path| path.iter().filter_map(node_of).collect()).collect();
    let failed = trail
        .map(Trail::failed)
        .unwrap_or_default()
        .into_iter()
        .filter_map(node_of)
        .collect::<Vec<_>>();
    let graph = Graph::new(plan, sources);
    let stops = trail.map(|trail| graph.stops(plan, trail)).unwrap_or_default();
    let current = stops.last().filter(|_| trail.is_some_and(|trail| !trail.status.is_final()));
    let look = StyleAttr { font_size: 13, ..StyleAttr::simple() };
    let mut drawing = VisualGraph::new(Orientation::TopToBottom);
    let add = |(node, (label, is_activity)): (usize, &(String, bool))| {
        let shape = ShapeKind::new_box(label);
        let size = canvas::box_around(label);
        let style = StyleAttr { rounded: if *is_activity { 6 } else { 16 }, ..look.clone() };
        let class = match current {
            Some((stop, _)) if *stop == node => "current",
            _ if failed.contains(&node) => "failed",
            _ if stops.iter().any(|(stop, _)| *stop == node) => "taken",
            _ if exposed.iter().any(|path| path.contains(&node)) => "exposed",
            _ => "",
        };
        drawing.add_node(Element {
            properties: Some(class.to_owned()),
            ..Element::create(shape, style, Orientation::LeftToRight, size)
        })
    };
    let handles: Vec<_> = graph.nodes.iter().enumerate().map(add).collect();
    for edge in &graph.edges {
        let line_style = if edge.is_early { LineStyleKind::Dashed } else { LineStyleKind::Normal };
        let is_taken =
            stops.array_windows().any(|[(from, _), (to, via)]| edge.joins(*from, *to, via));
        let is_exposed =
            exposed.iter().any(|path| path.array_windows().any(|hop| *hop == [edge.from, edge.to]));
        let arrow = Arrow {
            line_style,
            properties: is_taken
                .then_some("taken")
                .or(is_exposed.then_some("exposed"))
                .map(str::to_owned),
            ..Arrow::simple(&canvas::wrapped(&edge.label))
        };
        if let Some((from, to)) = handles.get(edge.from).zip(handles.get(edge.to)) {
            drawing.add_edge(arrow, *from, *to);
        }
    }
    let mut canvas = Canvas::default();
    drawing.do_it(false, false, false, &mut canvas);
    canvas.finish(&plan.name)
}
