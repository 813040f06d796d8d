//! The kinds of step that pass through the gate.

use std::{sync::Arc, time::Duration};

use troth_plan::{
    AgentTask, Effect, EffectKind, Expr, Named, OnError, Retry, Span, builtin,
    expr::Entry,
    limits::{DEFINITION_BYTES, MAX_INTEGER, MIB},
};

use super::{Loader, step::Nesting};
use crate::{Reader, reader::Fields, yaml::Node};

const MOST_ATTEMPTS: u64 = 100;

/// For each step that does not say.
#[derive(Default)]
pub(super) struct Defaults {
    timeout: Option<Duration>,
    retry: Retry,
}

pub(super) fn defaults(reader: &Reader, node: &Node) -> Defaults {
    let fields = reader.fields(node, "`defaults`", &["timeout", "retry"]);
    Defaults {
        timeout: reader.timeout(fields.get("timeout")),
        retry: fields.get("retry").map(|node| retry(reader, node)).unwrap_or_default(),
    }
}

impl Loader<'_> {
    pub(super) fn effect(
        &mut self,
        reader: &Reader,
        kind: &str,
        node: &Node,
        fields: &Fields<'_>,
        nesting: Nesting,
    ) -> Option<Effect> {
        let span = fields.entry(kind)?.0.span;
        let effect = match kind {
            "run" => {
                let (args, ok) = reader.command(node, fields);
                Effect::new(Named::new(builtin::HOST_RUN, span), args, EffectKind::Run { ok })
            }
            "agent" => self.agent(reader, node, fields, span)?,
            "lane" => {
                let declaration =
                    Named::new(&self.open(reader, &reader.named(node)?)?.path, node.span);
                reader.word(fields.get("guest"), &["namespace", "vm"]);
                let mut args =
                    vec![argument("lane", Expr::literal(declaration.name.as_str(), node.span))];
                args.extend(reader.request(fields, &["commit", "guest"]));
                Effect::new(
                    Named::new(builtin::LANE_RUN, span),
                    args,
                    EffectKind::Lane { declaration },
                )
            }
            _ => Effect::new(
                reader.named(node)?,
                reader.assignments(fields.get("with")),
                EffectKind::Call,
            ),
        };
        Some(Effect {
            timeout: reader.timeout(fields.get("timeout")).or(self.defaults.timeout),
            retry: fields.get("retry").map_or(self.defaults.retry, |node| retry(reader, node)),
            is_idempotent: reader.boolean(fields.get("idempotent")).unwrap_or_default(),
            on_error: fields.get("on_error").map(|node| on_error(reader, node, nesting)),
            sandbox: reader.named(fields.get("sandbox")),
            ..effect
        })
    }

    fn agent(
        &mut self,
        reader: &Reader,
        node: &Node,
        fields: &Fields<'_>,
        span: Span,
    ) -> Option<Effect> {
        let limits = fields.get("limits").map(|node| {
            reader.fields(node, "an agent's `limits`", &["cost_usd", "tokens", "turns"])
        });
        let limit = |key| limits.as_ref()?.get(key);
        let task = AgentTask {
            using: reader.named(fields.get("using")),
            returns: reader.names(fields.get("returns")),
            tools: reader.names(fields.get("tools")),
            harness_tools: fields.get("harness_tools").map(|node| {
                reader.list(node).iter().filter_map(|tool| reader.named(tool)).collect()
            }),
            conversation: reader.text(fields.get("conversation")),
            max_cost_usd: reader.amount(limit("cost_usd")),
            max_tokens: reader.count(limit("tokens"), MAX_INTEGER as u64),
            max_turns: reader.count(limit("turns"), u32::MAX.into()),
        };

        let mut args = vec![
            argument("agent", Expr::literal(task.agent_name(), span)),
            argument("prompt", self.prompt(reader, node)?),
        ];
        args.extend(reader.request(fields, &["model", "cwd", "env"]));
        Some(Effect::new(
            Named::new(builtin::AGENT_RUN, span),
            args,
            EffectKind::Agent(Arc::new(task)),
        ))
    }

    fn prompt(&mut self, reader: &Reader, node: &Node) -> Option<Expr> {
        if !node.is_map() {
            return Some(reader.template(node));
        }
        let path =
            reader.named(reader.require(&reader.fields(node, "a prompt", &["file"]), "file"))?;
        if self.prompt_bytes > DEFINITION_BYTES {
            return None;
        }
        let file = self.open(reader, &path)?;
        self.prompt_bytes += file.text.len();
        if self.prompt_bytes > DEFINITION_BYTES {
            return reader.invalid(
                path.span,
                format!(
                    "the steps' prompts are together past the limit of {} MiB",
                    DEFINITION_BYTES / MIB
                ),
            );
        }
        let prompt_reader = Reader::new(file);
        let prompt = prompt_reader.file_template();
        self.findings.extend(prompt_reader.take_findings());
        Some(prompt)
    }
}

fn argument(name: &str, value: Expr) -> Entry {
    Entry { name: name.to_owned(), span: value.span, value }
}

fn retry(reader: &Reader, node: &Node) -> Retry {
    let fields = reader.fields(node, "`retry`", &["attempts", "backoff"]);
    Retry {
        attempts: reader.count(reader.require(&fields, "attempts"), MOST_ATTEMPTS).unwrap_or(1)
            as u32,
        backoff: reader.duration(fields.get("backoff")).unwrap_or_default(),
    }
}

fn on_error(reader: &Reader, node: &Node, nesting: Nesting) -> OnError {
    let fields = reader.fields(node, "`on_error`", &["set", "to"]);
    if nesting.is_concurrent {
        reader.forbid(&fields, ["to"], "cannot leave the activity from inside concurrent steps");
    }
    OnError { set: reader.assignments(fields.get("set")), to: reader.named(fields.get("to")) }
}
