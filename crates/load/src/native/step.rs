//! Steps, and the kinds of step that the machine runs by itself.

use troth_plan::{
    Block, Finding, ForEach, Named, Step, StepKind, While,
    limits::{CONCURRENCY, MAX_INTEGER, STEP_DEPTH},
    suggest,
};

use super::{Loader, ask, check_id, wait};
use crate::{Reader, reader::Fields, yaml::Node};

const COMMON: [&str; 4] = ["id", "when", "requires", "set"];
const EFFECT: [&str; 4] = ["timeout", "retry", "idempotent", "on_error"];

/// Each kind, whether it has an effect, and its own keys.
const KINDS: [(&str, bool, &[&str]); 10] = [
    ("run", true, &["cwd", "env", "stdin", "ok", "sandbox"]),
    ("call", true, &["with"]),
    (
        "agent",
        true,
        &[
            "returns",
            "tools",
            "harness_tools",
            "using",
            "model",
            "conversation",
            "cwd",
            "env",
            "limits",
            "sandbox",
        ],
    ),
    ("lane", true, &["commit", "guest"]),
    ("ask", false, &["options", "roles", "default", "after"]),
    ("wait", false, &[]),
    ("assert", false, &["message"]),
    ("for_each", false, &["as", "steps", "concurrency", "on_wait", "collect"]),
    ("while", false, &["max", "on_max", "steps"]),
    ("parallel", false, &[]),
];

#[derive(Clone, Copy, Default)]
pub(super) struct Nesting {
    depth: usize,
    pub(super) is_concurrent: bool,
}

impl Nesting {
    fn inner(self, is_concurrent: bool) -> Self {
        Self { depth: self.depth + 1, is_concurrent: self.is_concurrent || is_concurrent }
    }
}

impl Loader<'_> {
    pub(super) fn block(
        &mut self,
        reader: &Reader,
        node: Option<&Node>,
        nesting: Nesting,
    ) -> Block {
        if let Some(node) = node.filter(|_| nesting.depth > STEP_DEPTH) {
            reader.report(Finding::invalid(
                node.span,
                format!("steps nest past the limit of {STEP_DEPTH} levels"),
            ));
            return Block::default();
        }
        reader.list(node).iter().filter_map(|node| self.step(reader, node, nesting)).collect()
    }

    fn step(&mut self, reader: &Reader, node: &Node, nesting: Nesting) -> Option<Step> {
        if !self.admit_step(reader, node.span) {
            return None;
        }
        let (kind, keys) = kind_and_keys(reader, node)?;
        let what =
            kind.map_or_else(|| "a step".to_owned(), |kind| format!("a step of kind `{kind}`"));
        let fields = reader.fields(node, &what, &keys);
        let id = reader.named(reader.require(&fields, "id")).inspect(|id| check_id(reader, id));
        let kind = match kind {
            Some(kind) => self.work(reader, kind, &fields, nesting),
            None if fields.get("set").is_some() => None,
            None => reader.lacks(
                &fields,
                &format!("`set` or one of {}", suggest::list(KINDS.map(|(kind, ..)| kind))),
            ),
        };
        Some(Step {
            when: fields.get("when").map(|node| reader.expression(node)),
            requires: reader.names(fields.get("requires")),
            set: reader.assignments(fields.get("set")),
            ..Step::new(id.unwrap_or(Named::new("", fields.span)), kind.unwrap_or(StepKind::Set))
        })
    }

    fn work(
        &mut self,
        reader: &Reader,
        kind: &str,
        fields: &Fields<'_>,
        nesting: Nesting,
    ) -> Option<StepKind> {
        let node = reader.require(fields, kind)?;
        Some(match kind {
            "ask" => StepKind::Ask(ask::read(reader, node, fields)),
            "wait" => StepKind::Wait(wait::read(reader, node)?),
            "assert" => StepKind::Assert {
                condition: reader.expression(node),
                message: fields.get("message").map(|node| reader.template(node)),
            },
            "for_each" => StepKind::ForEach(Box::new(self.for_each(reader, node, fields, nesting))),
            "while" => StepKind::While(While {
                condition: reader.expression(node),
                tests_last: false,
                max: reader.count(reader.require(fields, "max"), MAX_INTEGER as u64).unwrap_or(1),
                fails_at_max: reader.word(fields.get("on_max"), &["fail", "continue"])
                    != Some("continue"),
                body: self.block(reader, reader.require(fields, "steps"), nesting.inner(false)),
            }),
            "parallel" => {
                if reader.list(node).len() > CONCURRENCY {
                    return reader
                        .invalid(node.span, format!("past the limit of {CONCURRENCY} branches"));
                }
                let branches = node.items().iter();
                StepKind::Parallel(
                    branches
                        .map(|branch| self.block(reader, Some(branch), nesting.inner(true)))
                        .collect(),
                )
            }
            _ => StepKind::Effect(Box::new(self.effect(reader, kind, node, fields, nesting)?)),
        })
    }

    fn for_each(
        &mut self,
        reader: &Reader,
        node: &Node,
        fields: &Fields<'_>,
        nesting: Nesting,
    ) -> ForEach {
        let continues_on_wait =
            reader.word(fields.get("on_wait"), &["hold", "continue"]) == Some("continue");
        // Elements that overlap must keep their writes to themselves.
        let concurrency = reader
            .count(fields.get("concurrency"), CONCURRENCY as u64)
            .map(|count| count as usize)
            .or(continues_on_wait.then_some(1));
        let item = reader.named(fields.get("as")).inspect(|item| reader.check_variable_name(item));
        ForEach {
            over: if node.is_list() { reader.data(node) } else { reader.expression(node) },
            item: Some(item.unwrap_or_else(|| Named::new("item", node.span))),
            body: self.block(reader, fields.get("steps"), nesting.inner(concurrency.is_some())),
            concurrency,
            continues_on_wait,
            collect: reader.assignments(fields.get("collect")),
        }
    }
}

/// The step's kind, if it has one besides `set`, and the keys that it may have.
fn kind_and_keys(
    reader: &Reader,
    node: &Node,
) -> Option<(Option<&'static str>, Vec<&'static str>)> {
    let keys = || node.entries().iter().map(|(key, _)| key);
    let named = |name: &str| KINDS.iter().find(|(kind, ..)| *kind == name);
    let mut kinds = keys().filter_map(|key| Some((key, named(&key.name)?)));
    let kind = match (kinds.next(), kinds.next()) {
        (Some((first, _)), Some((second, _))) => {
            return reader.invalid(
                second.span,
                format!("a step has one kind, and this one is already `{}`", first.name),
            );
        }
        (Some((_, kind)), None) => Some(kind),
        (None, _) => {
            keys().find_map(|key| named(suggest::closest(&key.name, KINDS.map(|(kind, ..)| kind))?))
        }
    };
    let mut keys = COMMON.to_vec();
    match kind {
        Some((kind, has_effect, own)) => {
            keys.push(kind);
            keys.extend(*own);
            keys.extend(EFFECT.iter().filter(|_| *has_effect));
        }
        None => keys.extend(KINDS.map(|(kind, ..)| kind)),
    }
    Some((kind.map(|(kind, ..)| *kind), keys))
}
