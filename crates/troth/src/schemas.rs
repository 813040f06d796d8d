//! JSON Schemas of the file formats, for editors. `troth check` is the judge, and knows more.

use serde_json::{Value, json};
use troth_plan::{Map, Type};

#[derive(
    Clone, Copy, Debug, strum::Display, strum::EnumString, strum::VariantArray, strum::VariantNames,
)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Format {
    Workflow,
    Project,
    Test,
    Lane,
    Decision,
}

impl Format {
    pub(crate) fn schema(self) -> Value {
        let (body, definitions) = match self {
            Self::Workflow => (workflow(), json!({ "declaration": declaration(), "step": step() })),
            Self::Project => (project(), json!({ "declaration": declaration() })),
            Self::Test => (test(), json!({})),
            Self::Lane => (lane(), json!({})),
            Self::Decision => (decision(), json!({})),
        };
        let head = json!({ "$schema": "http://json-schema.org/draft-07/schema#", "title": format!("Troth {self} file") });
        merge([head, body, json!({ "definitions": definitions })])
    }
}

fn merge<const N: usize>(objects: [Value; N]) -> Value {
    objects.into_iter().flat_map(troth_plan::value::into_map).collect::<Map>().into()
}

/// A map with fixed keys. A property may be given as a type's name.
fn object(required: &[&str], properties: Value) -> Value {
    let expand = |(name, schema): (String, Value)| {
        (name, if schema.is_string() { json!({ "type": schema }) } else { schema })
    };
    let properties: Map = troth_plan::value::into_map(properties).into_iter().map(expand).collect();
    json!({ "type": "object", "required": required, "properties": properties, "additionalProperties": false })
}

fn list(item: Value) -> Value {
    json!({ "type": "array", "items": item })
}

fn map(entry: Value) -> Value {
    json!({ "type": "object", "additionalProperties": entry })
}

fn either(a: Value, b: Value) -> Value {
    json!({ "anyOf": [a, b] })
}

fn words(words: &[&str]) -> Value {
    json!({ "enum": words })
}

fn text() -> Value {
    json!({ "type": ["string", "number", "boolean"] })
}

fn texts() -> Value {
    list(text())
}

fn count() -> Value {
    json!({ "type": "integer", "minimum": 1 })
}

fn duration() -> Value {
    json!({ "type": "string", "pattern": r"^([0-9.]+ ?(ms|s|m|h|d) ?)+$" })
}

fn defined(name: &str) -> Value {
    json!({ "$ref": format!("#/definitions/{name}") })
}

fn declaration() -> Value {
    let full = json!({
        "type": words(&Type::NAMES), "default": {}, "optional": "boolean", "description": text(), "enum": "array", "for_people": "boolean", "untrusted": "boolean",
        "items": defined("declaration"), "properties": map(defined("declaration")),
    });
    either(words(&Type::NAMES), object(&["type"], full))
}

fn command_keys() -> Value {
    json!({ "cwd": text(), "env": map(text()), "stdin": {}, "ok": { "type": ["array", "integer", "string"] } })
}

fn retry() -> Value {
    object(&["attempts"], json!({ "attempts": count(), "backoff": duration() }))
}

fn step() -> Value {
    let steps = || list(defined("step"));
    let option = object(
        &["id"],
        json!({ "id": text(), "label": text(), "set": "object", "note": words(&["required", "optional"]), "vouch": texts() }),
    );
    let keys = json!({
        "id": text(), "when": text(), "set": "object", "run": texts(), "call": "string", "with": "object",
        "agent": either(text(), object(&["file"], json!({ "file": "string" }))), "returns": texts(), "tools": texts(),
        "harness_tools": texts(), "using": text(), "model": text(), "conversation": text(),
        "limits": object(&[], json!({ "cost_usd": "number", "tokens": count(), "turns": count() })),
        "ask": text(), "options": list(either(text(), option)), "roles": texts(), "default": text(), "after": duration(),
        "lane": "string", "commit": text(), "guest": words(&["namespace", "vm"]), "assert": text(), "message": text(),
        "for_each": { "type": ["string", "array"] }, "as": "string", "steps": steps(), "concurrency": count(), "collect": "object",

        "while": text(), "max": count(), "on_max": words(&["fail", "continue"]), "parallel": list(steps()),
        "timeout": duration(), "retry": retry(),
        "idempotent": "boolean", "on_error": object(&[], json!({ "set": "object", "to": text() })),
    });
    let wait = object(&[], json!({ "until": text(), "signal": text(), "timeout": duration() }));
    let more = json!({ "requires": texts(), "sandbox": text(), "wait": either(text(), wait), "on_wait": words(&["hold", "continue"]) });
    object(&["id"], merge([keys, more, command_keys()]))
}

fn workflow() -> Value {
    let route =
        either(text(), object(&["to"], json!({ "when": text(), "to": text(), "message": text() })));
    let activity = json!({
        "description": text(), "reads": texts(), "writes": map(defined("declaration")), "steps": list(defined("step")),
        "next": either(route.clone(), list(route)), "include": "string", "allow": texts(),
    });
    let limits = json!({ "steps": count(), "cost_usd": "number", "tokens": count(), "duration": duration(), "wait": duration(), "calls": map(json!({ "type": "integer" })) });
    let schedule = json!({ "cron": "string", "timezone": "string", "inputs": "object", "overlap": words(&["skip", "queue", "allow"]), "catch_up": "boolean" });
    let workspace =
        json!({ "base": text(), "branch": text(), "copy": texts(), "setup": list(texts()) });
    let webhook = object(
        &["name", "secret"],
        json!({ "name": text(), "secret": text(), "scheme": words(&["github", "gitlab", "standard"]) }),
    );
    let poll = object(
        &["call", "every"],
        json!({ "call": "string", "with": "object", "every": duration() }),
    );
    let trigger = json!({ "webhook": webhook, "poll": poll, "when": text(), "key": text(), "inputs": "object" });
    let defaults = json!({ "timeout": duration(), "retry": retry() });
    let keys = json!({ "workflow": text(), "description": text(), "inputs": map(defined("declaration")), "outputs": texts(), "start": text(),
        "activities": map(object(&[], activity)), "finally": text(), "workspace": either(words(&["worktree"]), object(&[], workspace)),
        "limits": object(&[], limits), "schedule": object(&["cron"], schedule),
        "queue": text(), "sandbox": text(), "triggers": list(object(&[], trigger)), "concurrency": count(), "defaults": object(&[], defaults),
    });
    object(&["workflow", "activities"], keys)
}

fn project() -> Value {
    let class = || words(&["read", "write", "destructive"]);
    let http = object(
        &["url"],
        json!({ "method": "string", "url": "string", "headers": map(text()), "body": {}, "ok": either(count(), list(count())), "response": "boolean", "pages": count() }),
    );
    let own = json!({ "command": texts(), "http": http, "mcp": { "type": ["array", "string"] }, "tool": "string", "revision": "string", "headers": map(text()), "workflow": "string" });
    let driver = merge([own, command_keys()]);
    let traits = json!({
        "class": class(), "description": text(), "args": map(defined("declaration")), "fields": texts(), "timeout": duration(),
        "idempotent": "boolean", "rate_limit": object(&["calls", "per"], json!({ "calls": count(), "per": duration() })),
        "approvers": texts(), "untrusted": "boolean", "accepts_untrusted": "boolean", "fallback": list(object(&[], driver.clone())),
    });
    let tools = json!({ "tools": map(either(class(), object(&["class"], traits.clone()))) });
    let agent = json!({ "harness": words(&["claude-code", "codex"]), "command": texts(), "args": texts(), "model": text(), "confine": "boolean", "sandbox": text(), "stall": duration() });
    let sandbox = json!({ "network": texts(), "read": texts(), "write": texts(), "env": texts(), "protect": texts(), "memory": text() });
    let price = json!({ "input": "number", "output": "number", "cache_read": "number", "cache_write": "number" });
    let keys = json!({
        "agents": map(object(&[], agent)), "sandboxes": map(object(&[], sandbox)), "secrets": map(object(&["env"], json!({ "env": "string" }))),
        "capabilities": map(object(&[], merge([traits, driver, tools]))), "roles": map(texts()), "policy": "string",
        "prices": map(object(&["input", "output"], price)), "budget": object(&["cost_usd", "per"], json!({ "cost_usd": "number", "per": duration() })),
        "notify": object(&[], json!({ "env": map(text()), "call": "string", "with": "object", "on": list(words(&["waiting", "failed", "blocked", "completed", "cancelled"])), "command": texts() })),
    });
    object(&[], keys)
}

fn test() -> Value {
    let expect = json!({ "status": "string", "path": texts(), "outputs": "object", "variables": "object", "error": text() });
    let case = json!({ "name": text(), "inputs": "object", "stubs": "object", "answers": "object", "expect": object(&[], expect) });
    object(
        &["workflow", "cases"],
        json!({ "workflow": "string", "cases": list(object(&["name"], case)) }),
    )
}

fn lane() -> Value {
    let strings = || list(json!({ "type": "string" }));
    let phase = || {
        object(
            &["steps", "timeoutSeconds"],
            json!({ "steps": list(strings()), "timeoutSeconds": count() }),
        )
    };
    let probe = object(
        &["argv", "pattern", "expected"],
        json!({ "argv": strings(), "pattern": "string", "expected": "string" }),
    );
    let keys = json!({
        "schema": words(&["troth/lane@1", "projectbuddy/lane-workload@2"]), "commit": { "type": "string", "pattern": "^[0-9a-f]{40}([0-9a-f]{24})?$" },
        "workingDirectory": "string", "fetch": phase(), "build": phase(), "inputs": strings(), "outputs": strings(),
        "maxOutputBytes": count(), "maxMemoryBytes": count(), "maxDiskBytes": count(), "secrets": strings(), "toolchain": list(object(&["name", "probe"], json!({ "name": "string", "probe": probe }))),
    });
    object(&["schema", "build", "outputs"], keys)
}

fn decision() -> Value {
    let apply = json!({
        "mode": words(&["no_change", "direct_apply", "targeted_fixer", "external_wait"]), "patch": list(json!({ "type": "object" })),
        "instruction": text(), "scope": texts(), "using": text(), "reason": text(), "forbidden_references": texts(), "allowed_references": texts(),
        "expected_reads": map(texts()), "checks": list(texts()), "failure_policy": words(&["continue_unchanged", "block_run"]),
    });
    let impact = json!({ "metric": "string", "direction": words(&["increase", "decrease"]), "min_runs": count() });
    let option = json!({ "id": text(), "label": text(), "apply": object(&["mode"], apply), "impact": object(&["metric", "direction"], impact) });
    object(
        &["workflow", "question", "options"],
        json!({ "workflow": "string", "question": text(), "issue": text(), "options": list(object(&["id"], option)) }),
    )
}
