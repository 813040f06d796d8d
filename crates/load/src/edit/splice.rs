//! Where in the text one change goes. Each function offers its best guesses first.

use std::ops::Range;

use troth_plan::Value;

use super::spell;
use crate::yaml::{Node, Style};

/// Positions count the entries of a map, or the items of a list.
pub(super) enum Change {
    /// With a key, for a map.
    Insert(usize, Option<String>, Value),
    Remove(usize),
    Rename(usize, String),
    Whole,
}

pub(super) struct Splice {
    pub range: Range<usize>,
    pub with: String,
}

#[derive(Clone, Copy)]
pub(super) struct Text<'a>(pub &'a str);

impl Text<'_> {
    pub(super) fn splices(
        self,
        node: &Node,
        parent: Option<(&Node, usize)>,
        change: &Change,
        result: &Value,
    ) -> Vec<Splice> {
        let one = |splice: Option<(Range<usize>, String)>| splice.into_iter().collect();
        let splices: Vec<_> = match change {
            Change::Whole => self.replace(node, parent, result),
            Change::Rename(at, key) => one(node
                .entries()
                .get(*at)
                .map(|(old, _)| (old.span.range(), spell::scalar(&key.as_str().into(), true)))),
            Change::Insert(at, key, item) => one(self.insert(node, *at, key.as_deref(), item)),
            Change::Remove(at) => one(self.remove(node, *at).map(|range| (range, String::new()))),
        };
        let is_sound = |(range, _): &(Range<usize>, String)| self.0.get(range.clone()).is_some();
        splices.into_iter().filter(is_sound).map(|(range, with)| Splice { range, with }).collect()
    }

    fn replace(
        self,
        node: &Node,
        parent: Option<(&Node, usize)>,
        value: &Value,
    ) -> Vec<(Range<usize>, String)> {
        let Some((parent, at)) = parent else { return Vec::new() };
        let is_in_flow = parent.style == Style::Flow;
        let Some(member) = self.member(parent, at) else { return Vec::new() };
        let key_end = parent.entries().get(at).map(|(key, _)| key.span.range().end);
        let own = (node.style != Style::Block && node.span.start < node.span.end)
            .then(|| node.span.range());
        let inline = match self.0.get(node.span.range()).and_then(|written| written.chars().next())
        {
            Some('"') if value.is_string() => value.to_string(),
            _ => spell::flow(value, is_in_flow),
        };
        let mut splices = Vec::new();
        let wants_block =
            node.style == Style::Block || (node.style != Style::Flow && spell::wants_lines(value));
        if wants_block && !is_in_flow {
            let (start, lead) = key_end.map_or((member.start + 1, ""), |end| (end, ":"));
            splices.push((
                start..member.end,
                format!(
                    "{lead}{}",
                    spell::after_mark(value, self.column(member.start), key_end.is_some())
                ),
            ));
        }
        splices.extend(own.map(|range| (range, inline.clone())));
        splices.push(key_end.map_or(
            (member.start + usize::from(!is_in_flow)..member.end, format!(" {inline}")),
            |end| (end..member.end, format!(": {inline}")),
        ));
        splices
    }

    fn insert(
        self,
        node: &Node,
        at: usize,
        key: Option<&str>,
        item: &Value,
    ) -> Option<(Range<usize>, String)> {
        let (before, after) =
            (at.checked_sub(1).and_then(|at| self.member(node, at)), self.member(node, at));
        if node.style == Style::Flow {
            let member = spell::flow_member(key, item);
            return Some(match (before, after) {
                (Some(before), _) => (before.end..before.end, format!(", {member}")),
                (None, Some(after)) => (after.start..after.start, format!("{member}, ")),
                (None, None) => (
                    node.span.range(),
                    if key.is_some() { format!("{{ {member} }}") } else { format!("[{member}]") },
                ),
            });
        }
        let column = self.column(self.member(node, 0)?.start);
        let member = spell::block_member(key, item, column);
        match (before, after) {
            (Some(before), _) => Some((
                self.line_end(before.end)..self.line_end(before.end),
                format!("\n{:column$}{member}", ""),
            )),
            (None, after) => {
                after.map(|after| (after.start..after.start, format!("{member}\n{:column$}", "")))
            }
        }
    }

    fn remove(self, node: &Node, at: usize) -> Option<Range<usize>> {
        let member = self.member(node, at)?;
        let (line_start, line_end) = (self.line_start(member.start), self.line_end(member.end));
        let rest = self.0[member.end..line_end].trim_start_matches([' ', ',']);
        if self.0[line_start..member.start].trim().is_empty()
            && (rest.is_empty() || rest.starts_with('#'))
        {
            let newline = self.0[line_end..].find('\n').map_or(0, |at| at + 1);
            return Some(line_start..line_end + newline);
        }
        match (at.checked_sub(1).and_then(|at| self.member(node, at)), self.member(node, at + 1)) {
            (_, Some(after)) => Some(member.start..after.start),
            (before, None) => Some(before.map_or(member.start, |before| before.end)..member.end),
        }
    }

    /// From a member's key or dash to the end of its value.
    fn member(self, node: &Node, at: usize) -> Option<Range<usize>> {
        let (start, value) = match node.entries().get(at) {
            Some((key, value)) => (key.span.range().start, value),
            None if node.style == Style::Flow => {
                node.items().get(at).map(|item| (item.span.range().start, item))?
            }
            None => (self.dash(node.items().get(at)?)?, node.items().get(at)?),
        };
        let end = self.end(value).max(start);
        let has_no_value = value.span.start == value.span.end && self.0[end..].starts_with(':');
        Some(start..end + usize::from(has_no_value))
    }

    /// The last dash before an item that has only indentation and other dashes before it.
    fn dash(self, item: &Node) -> Option<usize> {
        let before = self.0.get(..item.span.range().start)?;
        let is_dash =
            |at: &usize| self.0[self.line_start(*at)..*at].chars().all(|c| c == ' ' || c == '-');
        before.rmatch_indices('-').map(|(at, _)| at).find(is_dash)
    }

    /// A block's span runs on over the blank lines after it.
    fn end(self, node: &Node) -> usize {
        self.0.get(..node.span.range().end).map_or(self.0.len(), |before| before.trim_end().len())
    }

    fn line_start(self, at: usize) -> usize {
        self.0[..at].rfind('\n').map_or(0, |newline| newline + 1)
    }

    fn line_end(self, at: usize) -> usize {
        self.0[at..].find(['\r', '\n']).map_or(self.0.len(), |length| at + length)
    }

    fn column(self, at: usize) -> usize {
        at - self.line_start(at)
    }
}
