//! The `wait` step.

use troth_plan::{Expr, Wait, duration, value};

use crate::{Reader, yaml::Node};

pub(super) fn read(reader: &Reader, node: &Node) -> Option<Wait> {
    if !node.is_map() {
        return Some(Wait::For(parsable(reader, node, duration::parse)));
    }
    let fields = reader.fields(node, "`wait`", &["until", "signal", "timeout"]);
    match (fields.get("signal"), fields.get("until")) {
        (Some(name), _) => {
            reader.forbid(&fields, ["until"], "does not go with `signal`; give it a `timeout`");
            let timeout = reader.timeout(fields.get("timeout"));
            Some(Wait::Signal { name: reader.template(name), timeout })
        }
        (None, Some(time)) => {
            reader.forbid(&fields, ["timeout"], "goes only with `signal`");
            Some(Wait::Until(parsable(reader, time, duration::parse_time)))
        }
        (None, None) => reader.lacks(&fields, "`until` or `signal`"),
    }
}

/// What is written out is tried now, and what is computed when the step begins.
fn parsable<T>(reader: &Reader, node: &Node, parse: fn(&str) -> Result<T, String>) -> Expr {
    let template = reader.template(node);
    if let Some(constant) = template.constant() {
        reader.accept(node.span, parse(&value::text(&constant)));
    }
    template
}
