//! All that decides what a definition does, and nothing of how it is written. `troth diff` compares these, and impact
//! tells by them whether two runs had the same plan.

use serde_json::json;

use crate::{
    Activity, Capability, Declarations, Definition, Digest, DriverSpec, Effect, EffectKind, Expr,
    Feed, Map, Named, Plan, Step, StepKind, Target, Trigger, Value, Wait, digest::sha256, duration,
    expr::Entry, value,
};

impl Step {
    /// By the keys of the file format. Inner steps are only named.
    pub fn facts(&self) -> Map {
        let ids = |block: &[Step]| Value::from_iter(block.iter().map(|step| step.id.as_str()));
        let own = match &self.kind {
            StepKind::Set
            | StepKind::Group(_)
            | StepKind::Instruction(_)
            | StepKind::Parallel(_) => json!({}),
            StepKind::Effect(effect) => effect.facts().into(),
            StepKind::Ask(ask) => {
                let options = ask.options.iter().map(|each| {
                    json!([
                        each.id,
                        each.label.to_string(),
                        each.needs_note,
                        entries(&each.set),
                        names(&each.vouch)
                    ])
                });
                let default = ask
                    .default
                    .as_ref()
                    .map(|(option, after)| format!("{option} after {}", duration::show(*after)));
                json!({ "ask": ask.question.to_string(), "options": Value::from_iter(options), "roles": names(&ask.roles), "default": default })
            }
            StepKind::Wait(wait @ (Wait::For(_) | Wait::Until(_))) => {
                json!({ "wait": wait.subject().to_string() })
            }
            StepKind::Wait(Wait::Signal { name, timeout }) => {
                json!({ "signal": name.to_string(), "timeout": timeout.map(duration::show) })
            }
            StepKind::Assert { condition, message } => {
                json!({ "assert": condition.to_string(), "message": written(message) })
            }
            StepKind::ForEach(each) => json!({
                "for_each": each.over.to_string(), "as": each.item.as_ref().map(|item| &item.name), "concurrency": each.concurrency,
                "on_wait": each.continues_on_wait.then_some("continue"), "collect": entries(&each.collect),
            }),
            StepKind::While(repeat) => json!({
                "while": repeat.condition.to_string(), "max": repeat.max, "on_max": if repeat.fails_at_max { "fail" } else { "continue" },
            }),
        };
        let inner = Value::from_iter(self.blocks().iter().map(|block| ids(block)));
        present([
            own,
            json!({ "when": written(&self.when), "requires": names(&self.requires), "set": entries(&self.set), "steps": inner }),
        ])
    }
}

impl Effect {
    fn facts(&self) -> Map {
        let own = match &self.kind {
            EffectKind::Run { ok } => json!({ "ok": format!("{ok:?}") }),
            EffectKind::Call => json!({ "call": self.capability.name }),
            EffectKind::Lane { .. } => json!({}),
            EffectKind::Agent(task) => json!({
                "returns": names(&task.returns), "tools": names(&task.tools), "harness_tools": task.own_tools(),
                "conversation": task.conversation,
                "limits": present([json!({ "cost_usd": task.max_cost_usd, "tokens": task.max_tokens, "turns": task.max_turns })]),
            }),
        };
        let arguments = if matches!(self.kind, EffectKind::Call) {
            json!({ "with": entries(&self.args) })
        } else {
            entries(&self.args)
        };
        let retry = (self.retry.attempts > 1).then(|| json!({ "attempts": self.retry.attempts, "backoff": duration::show(self.retry.backoff) }));
        let on_error = self.on_error.as_ref().map(
            |each| json!({ "set": entries(&each.set), "to": each.to.as_ref().map(|to| &to.name) }),
        );
        let common = json!({
            "timeout": self.timeout.map(duration::show), "retry": retry, "idempotent": self.is_idempotent.then_some(true),
            "on_error": on_error, "sandbox": self.sandbox.as_ref().map(|sandbox| &sandbox.name),
        });
        present([arguments, own, common])
    }
}

impl Plan {
    pub fn workspace_facts(&self) -> Option<Map> {
        let each = self.workspace.as_ref()?;
        Some(present([
            json!({ "base": written(&each.base), "branch": written(&each.branch), "copy": each.copy, "setup": each.setup }),
        ]))
    }

    pub fn trigger_facts(&self) -> Vec<Map> {
        let facts = |trigger: &Trigger| {
            let source = match &trigger.source {
                Feed::Webhook { name, secret, scheme } => {
                    json!({ "webhook": name, "secret": secret.name, "scheme": scheme.to_string() })
                }
                Feed::Poll { capability, args, every } => {
                    json!({ "poll": capability.name, "with": entries(args), "every": duration::show(*every) })
                }
            };
            present([
                source,
                json!({ "when": written(&trigger.when), "key": written(&trigger.key), "inputs": entries(&trigger.inputs) }),
            ])
        };
        self.triggers.iter().map(facts).collect()
    }

    pub fn limit_facts(&self) -> Map {
        let limits = &self.limits;
        let calls: Map =
            limits.calls.iter().map(|(name, most)| (name.name.clone(), (*most).into())).collect();
        present([json!({
            "steps": limits.steps, "cost_usd": limits.cost_usd, "tokens": limits.tokens, "calls": calls,
            "duration": limits.duration.map(duration::show), "wait": limits.wait.map(duration::show),
        })])
    }
}

impl Definition {
    /// The same for two definitions that differ only in comments, descriptions, roles, or what this workflow never uses.
    pub fn fingerprint(&self) -> Digest {
        let mut all =
            Value::from_iter(self.reachable_plans().into_iter().map(|plan| self.facts_of(plan)));
        all.sort_all_objects();
        sha256(all.to_string())
    }

    fn facts_of(&self, plan: &Plan) -> Value {
        let project = &self.project;
        let used = |effect: &Effect| {
            let agent = effect.agent().and_then(|task| project.agents.get(task.agent_name()));
            let agent = agent
                .map(|each| json!([each.harness.to_string(), each.command, each.args, each.model]));
            let lane = match &effect.kind {
                EffectKind::Lane { declaration } => self
                    .sources
                    .iter()
                    .find(|file| file.path == declaration.name)
                    .map(|file| &file.text),
                _ => None,
            };
            let called =
                effect.capabilities().filter_map(|named| project.capabilities.get(&named.name));
            let sandbox = project.sandbox_of(plan, effect).map(|sandbox| format!("{sandbox:?}"));
            json!([agent, lane, sandbox, Value::from_iter(called.map(|each| capability(each)))])
        };
        let activity = |activity: &Activity| {
            let steps = crate::all_steps(&activity.steps)
                .map(|step| json!([step.id, step.facts(), step.effect().map(used)]));
            let routes = activity.routes.iter().map(|route| {
                let message =
                    if let Target::Fail(message) = &route.to { written(message) } else { None };
                json!([written(&route.when), route.to.name(), message])
            });
            let reads: std::collections::BTreeSet<_> = activity.contract.reads.keys().collect();
            json!([
                reads,
                declared(&activity.contract.writes),
                Value::from_iter(steps),
                Value::from_iter(routes)
            ])
        };
        json!({
            "inputs": declared(&plan.inputs),
            "ends": [names(plan.start.as_slice()), names(plan.finally.as_slice()), names(&plan.outputs)],
            "activities": Map::from_iter(plan.activities.iter().map(|(name, each)| (name.clone(), activity(each)))),
            "limits": plan.limit_facts(),
            "worktree": plan.workspace_facts(),
            "schedule": plan.schedule.as_ref().map(|each| json!([each.cron, each.timezone, each.inputs])),
        })
    }
}

fn capability(capability: &Capability) -> Value {
    let driver = |driver: &DriverSpec| {
        let tool = if let DriverSpec::Mcp { tool, .. } = driver { Some(tool) } else { None };
        json!([driver.name(), entries(driver.request()), tool])
    };
    json!([
        capability.name,
        capability.timeout,
        capability.is_untrusted,
        capability.accepts_untrusted,
        Value::from_iter(capability.drivers.iter().map(driver))
    ])
}

fn declared(declarations: &Declarations) -> Value {
    declarations
        .iter()
        .map(|(name, each)| {
            (
                name.clone(),
                json!([each.ty.to_string(), each.default, each.is_optional, each.is_untrusted]),
            )
        })
        .collect()
}

fn present<const N: usize>(parts: [Value; N]) -> Map {
    let is_empty = |fact: &Value| fact.is_null() || *fact == json!([]) || *fact == json!({});
    parts.into_iter().flat_map(value::into_map).filter(|(_, fact)| !is_empty(fact)).collect()
}

pub(crate) fn entries(entries: &[Entry]) -> Value {
    entries.iter().map(|entry| (entry.name.clone(), entry.value.to_string())).collect()
}

pub(crate) fn names(names: &[Named]) -> Value {
    names.iter().map(|named| named.name.as_str()).collect()
}

pub(crate) fn written(expr: &Option<Expr>) -> Option<String> {
    expr.as_ref().map(Expr::to_string)
}
