//! Changes a YAML text so that it has a new value, leaving all that did not change byte for byte.
//!
//! It makes one edit at a time and parses the result, so a layout that an edit does not suit
//! costs a coarser edit, and never a wrong file.

mod spell;
mod splice;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use similar::{Algorithm, DiffOp, capture_diff_slices};
use troth_plan::{FileId, Span, Value, digest::sha256, value};

use self::splice::{Change, Splice, Text};
use crate::yaml::{self, Kind, Node, Style};

const MOST_EDITS: usize = 20_000;

/// `None` where the text is not valid YAML, or no edit gives the value.
pub fn reshape(text: &str, wanted: &Value) -> Option<String> {
    let (mut text, mut root) = (text.to_owned(), parse(text)?);
    let mut seen = HashSet::new();
    // Through anchors and merges, one edit can undo another.
    while seen.len() < MOST_EDITS && seen.insert(sha256(root.to_value().to_string())) {
        let mut path = Vec::new();
        let Some(change) = first_change(&root, wanted, &mut path) else { return Some(text) };
        (text, root) = apply(&text, &root, wanted, path, change)?;
    }
    None
}

/// The JSON Pointer of the map at `span`.
pub fn pointer_to(root: &Node, span: Span) -> Option<String> {
    if root.span == span {
        return Some(String::new());
    }
    let below = |(key, node): &(troth_plan::Named, Node)| {
        pointer_to(node, span).map(|rest| value::below("", &key.name) + &rest)
    };
    root.entries().iter().find_map(below)
}

fn parse(text: &str) -> Option<Node> {
    let (root, faults) = yaml::parse_text(FileId::default(), text);
    faults.is_empty().then_some(root)
}

/// The first difference. `path` gets the position of each node on the way to its collection.
fn first_change(node: &Node, wanted: &Value, path: &mut Vec<usize>) -> Option<(Change, Value)> {
    let mut value = node.to_value();
    if value == *wanted {
        return None;
    }
    let (position, inner) = match (&node.kind, &mut value, wanted) {
        _ if node.style == Style::Alias => return Some((Change::Whole, wanted.clone())),
        (Kind::Map(entries), Value::Object(old), Value::Object(new)) => {
            let added = new.iter().enumerate().find(|(_, (key, _))| !old.contains_key(*key));
            let removed = old.keys().position(|key| !new.contains_key(key));
            if let Some((index, (key, item))) = added {
                let renamed = old.iter().position(|(name, each)| {
                    !new.contains_key(name)
                        && (each == item || (each.is_object() && Some(index) == removed))
                });
                let after = new
                    .keys()
                    .take(index)
                    .filter_map(|earlier| old.keys().position(|name| name == earlier))
                    .max();
                let (change, item) = match renamed
                    .and_then(|at| Some((at, old.shift_remove(&entries.get(at)?.0.name)?)))
                {
                    Some((at, kept)) => (Change::Rename(at, key.clone()), kept),
                    None => (
                        Change::Insert(
                            after.map_or(0, |at| at + 1),
                            Some(key.clone()),
                            item.clone(),
                        ),
                        item.clone(),
                    ),
                };
                let (Change::Rename(at, _) | Change::Insert(at, ..)) = change else { return None };
                old.shift_insert(at, key.clone(), item);
                return Some((change, value));
            }
            if let Some(at) = removed {
                old.shift_remove(&entries.get(at)?.0.name);
                return Some((Change::Remove(at), value));
            }
            old.iter().enumerate().find_map(|(at, (key, each))| {
                Some((at, new.get(key).filter(|item| *item != each)?))
            })?
        }
        (Kind::List(_), Value::Array(old), Value::Array(new)) => {
            let [these, those] =
                [&*old, new].map(|items| items.iter().map(canonical).collect::<Vec<_>>());
            match capture_diff_slices(Algorithm::Myers, &these, &those)
                .into_iter()
                .find(|op| !matches!(op, DiffOp::Equal { .. }))?
            {
                DiffOp::Replace { old_index, new_index, .. } => (old_index, new.get(new_index)?),
                DiffOp::Insert { old_index, new_index, .. } => {
                    old.insert(old_index, new.get(new_index)?.clone());
                    return Some((
                        Change::Insert(old_index, None, new.get(new_index)?.clone()),
                        value,
                    ));
                }
                other => {
                    old.remove(other.old_range().start);
                    return Some((Change::Remove(other.old_range().start), value));
                }
            }
        }
        _ => return Some((Change::Whole, wanted.clone())),
    };
    path.push(position);
    first_change(child(node, position)?, inner, path)
}

fn canonical(value: &Value) -> String {
    let mut sorted = value.clone();
    sorted.sort_all_objects();
    sorted.to_string()
}

fn child(node: &Node, position: usize) -> Option<&Node> {
    node.items().get(position).or_else(|| Some(&node.entries().get(position)?.1))
}

/// Tries the change itself, then writing anew each collection around it, from the inside out.
fn apply(
    text: &str,
    root: &Node,
    wanted: &Value,
    mut path: Vec<usize>,
    (mut change, mut expected): (Change, Value),
) -> Option<(String, Node)> {
    loop {
        let pointer = pointer(root, &path)?;
        let node = path.iter().try_fold(root, |node, position| child(node, *position))?;
        let parent = path.split_last().and_then(|(last, above)| {
            Some((above.iter().try_fold(root, |node, position| child(node, *position))?, *last))
        });
        let spliced = Text(text).splices(node, parent, &change, &expected).into_iter().map(
            |Splice { range, with }| {
                let with = if text.contains("\r\n") { with.replace('\n', "\r\n") } else { with };
                [&text[..range.start], &with, &text[range.end..]].concat()
            },
        );
        let is_right =
            |(_, root): &(String, Node)| root.to_value().pointer(&pointer) == Some(&expected);
        if let Some(done) =
            spliced.filter_map(|text| parse(&text).map(|root| (text, root))).find(is_right)
        {
            return Some(done);
        }
        if matches!(change, Change::Whole) {
            path.pop()?;
            // Writing the whole document anew would drop every comment.
            expected =
                wanted.pointer(&self::pointer(root, &path)?).filter(|_| !path.is_empty())?.clone();
        }
        change = Change::Whole;
    }
}

fn pointer(root: &Node, path: &[usize]) -> Option<String> {
    let mut node = root;
    let step = |position: &usize| {
        let name = node
            .entries()
            .get(*position)
            .map_or_else(|| position.to_string(), |(key, _)| key.name.clone());
        node = child(node, *position)?;
        Some(value::below("", &name))
    };
    path.iter().map(step).collect()
}
