//! A workflow's activities and routes, as Mermaid and as SVG.

use std::fmt::Write;

use layout::{
    backends::svg::SVGWriter,
    core::{
        base::Orientation,
        style::{LineStyleKind, StyleAttr},
    },
    std_shapes::{
        render::get_shape_size,
        shapes::{Arrow, Element, ShapeKind},
    },
    topo::layout::VisualGraph,
};
use troth_plan::{Expr, Plan, Sources, Target, all_steps, value};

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
        plan.start.iter().for_each(|start| graph.connect(plan, 0, &start.name, "", false));
        for (from, activity) in (1..).zip(plan.activities.values()) {
            for route in &activity.routes {
                graph.connect(
                    plan,
                    from,
                    route.to.name(),
                    &route.when.as_ref().map(written).unwrap_or_default(),
                    false,
                );
            }
            if activity.routes.is_empty() && !plan.is_finally(&activity.name) {
                graph.connect(plan, from, Target::END, "", false);
            }
            for step in all_steps(&activity.steps) {
                let label = if step.effect().is_some() {
                    format!("{} fails", step.id)
                } else {
                    step.id.clone()
                };
                step.exits()
                    .iter()
                    .for_each(|to| graph.connect(plan, from, &to.name, &label, true));
            }
        }
        graph
    }

    fn connect(&mut self, plan: &Plan, from: usize, to: &str, label: &str, is_early: bool) {
        let known = plan
            .activities
            .get_index_of(to)
            .map(|index| index + 1)
            .or_else(|| self.nodes.iter().rposition(|(name, _)| name == to));
        let to = known.unwrap_or_else(|| {
            self.nodes.push((to.to_owned(), false));
            self.nodes.len() - 1
        });
        self.edges.push(Edge { from, to, label: value::clip(label, 48).into_owned(), is_early });
    }
}

pub(crate) fn mermaid(plan: &Plan, sources: &Sources) -> String {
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
    for Edge { from, to, label, is_early } in &edges {
        let label =
            if label.is_empty() { String::new() } else { format!("|\"{}\"|", quoted(label)) };
        _ = writeln!(text, "    n{from} {}{label} n{to}", if *is_early { "-.->" } else { "-->" });
    }
    text
}

pub(crate) fn svg(plan: &Plan, sources: &Sources) -> String {
    let Graph { nodes, edges } = Graph::new(plan, sources);
    let mut drawing = VisualGraph::new(Orientation::TopToBottom);
    let add = |(label, is_activity): &(String, bool)| {
        let shape = ShapeKind::new_box(label);
        let style = StyleAttr {
            rounded: if *is_activity { 4 } else { 15 },
            line_width: 1,
            ..StyleAttr::simple()
        };
        let size = get_shape_size(Orientation::LeftToRight, &shape, style.font_size, false);
        drawing.add_node(Element::create(shape, style, Orientation::LeftToRight, size))
    };
    let handles: Vec<_> = nodes.iter().map(add).collect();
    for edge in &edges {
        let line_style = if edge.is_early { LineStyleKind::Dashed } else { LineStyleKind::Normal };
        if let Some((from, to)) = handles.get(edge.from).zip(handles.get(edge.to)) {
            drawing.add_edge(Arrow { line_style, ..Arrow::simple(&edge.label) }, *from, *to);
        }
    }
    let mut writer = SVGWriter::new();
    drawing.do_it(false, false, false, &mut writer);
    writer.finalize()
}
