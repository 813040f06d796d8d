//! The API's OpenAPI document. Its paths come from the routes themselves.

use serde_json::json;
use strum::VariantNames;
use troth_machine::Status;
use troth_plan::{Map, Value, value};

use super::api::{Operation, operations};

pub(super) fn document() -> Value {
    let mut paths = Map::new();
    for operation in &operations() {
        if let Value::Object(methods) = paths.entry(operation.path).or_insert(json!({})) {
            methods.insert(operation.method.as_str().to_lowercase(), describe(operation));
        }
    }
    json!({
        "openapi": "3.1.0",
        "info": { "title": "Troth", "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": { "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } }, "schemas": schemas() },
    })
}

fn describe(operation: &Operation) -> Value {
    let content = |schema| json!({ "application/json": { "schema": named(schema) } });
    let in_path =
        operation.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
    let parameter = |name: &str, place: &str| {
        let schema = match name {
            "limit" | "from" | "number" => json!({ "type": "integer", "minimum": 0 }),
            "status" => named("Status"),
            _ => of("string"),
        };
        json!({ "name": name, "in": place, "required": place == "path", "schema": schema })
    };
    let parameters = in_path
        .map(|name| parameter(name, "path"))
        .chain(operation.query.iter().map(|name| parameter(name, "query")));
    let mut fields = value::into_map(json!({
        "summary": operation.summary,
        "parameters": parameters.collect::<Value>(),
        "responses": {
            operation.status.as_str(): { "description": "Done", "content": content(operation.gives) },
            "default": { "description": "Refused", "content": content("Error") },
        },
    }));
    fields.extend(operation.takes.map(|schema| {
        ("requestBody".to_owned(), json!({ "required": true, "content": content(schema) }))
    }));
    fields.into()
}

fn of(kind: &str) -> Value {
    json!({ "type": kind })
}

fn or_null(kind: &str) -> Value {
    json!({ "type": [kind, "null"] })
}

fn named(schema: &str) -> Value {
    json!({ "$ref": format!("#/components/schemas/{schema}") })
}

fn list(items: Value) -> Value {
    json!({ "type": "array", "items": items })
}

/// All of these keys are always there, and there may be more.
fn object(properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().into_iter().flat_map(Map::keys).collect();
    json!({ "type": "object", "required": required, "properties": properties })
}

fn schemas() -> Map {
    let (text, map, flag, number) = (of("string"), of("object"), of("boolean"), of("number"));
    let (maps, texts, option) = (
        list(of("object")),
        list(of("string")),
        object(json!({ "id": text, "label": text, "note_required": flag })),
    );
    let request = |required: &str, properties: Value| json!({ "type": "object", "required": [required], "properties": properties, "additionalProperties": false });
    let summary = object(json!({
        "run": text, "workflow": text, "digest": text, "status": named("Status"), "interrupted": flag,
        "started_at": text, "duration_ms": number, "cost_usd": number,
    }));
    let details = object(json!({
        "variables": map, "outputs": map, "error": or_null("string"), "questions": list(named("Question")),
        "path": texts, "started_by": text, "spending": maps,
    }));
    let schemas = [
        ("Object", map.clone()),
        ("Error", object(json!({ "error": text }))),
        ("Me", object(json!({ "user": text }))),
        ("Status", json!({ "enum": Status::VARIANTS })),
        ("Start", request("workflow", json!({ "workflow": text, "inputs": map }))),
        ("Answer", request("option", json!({ "option": text, "note": text, "set": map }))),
        ("Answered", json!({ "oneOf": [named("Run"), named("Decision")] })),
        (
            "Question",
            object(
                json!({ "id": text, "kind": text, "text": text, "options": list(option), "workflow": text, "run": or_null("string"), "roles": texts, "args": or_null("object") }),
            ),
        ),
        ("Inbox", object(json!({ "questions": list(named("Question")), "unapplied": number }))),
        ("RunSummary", summary),
        ("Run", json!({ "allOf": [named("RunSummary"), details] })),
        ("Runs", object(json!({ "runs": list(named("RunSummary")), "next": or_null("string") }))),
        (
            "Events",
            object(
                json!({ "events": list(object(json!({ "seq": number, "at": text, "type": text }))) }),
            ),
        ),
        (
            "Timeline",
            object(
                json!({ "activities": maps, "changes": maps, "rulings": maps, "answers": maps, "transcripts": maps }),
            ),
        ),
        (
            "Audit",
            object(
                json!({ "verdict": { "enum": ["pass", "fail", "indeterminate"] }, "violations": maps, "evidence_gaps": texts, "stats": map }),
            ),
        ),
        (
            "Lanes",
            object(
                json!({ "lanes": list(object(json!({ "evidence_dir": text, "evidence": map, "verification": map, "logs": texts }))) }),
            ),
        ),
        (
            "Dialogue",
            object(
                json!({ "step": text, "next": or_null("integer"), "lines": list(object(json!({ "voice": text, "tool": or_null("string"), "text": text }))) }),
            ),
        ),
        (
            "Workflows",
            object(
                json!({ "workflows": list(object(json!({ "id": text, "file": text, "error": or_null("string") }))) }),
            ),
        ),
        (
            "Workflow",
            object(
                json!({ "id": text, "digest": text, "inputs": map, "activities": maps, "mermaid": text, "findings": maps, "schedule": or_null("object"), "runs": list(named("RunSummary")) }),
            ),
        ),
        (
            "Decision",
            object(
                json!({ "id": text, "state": text, "outcome": or_null("string"), "question": text, "answers": maps, "applied": or_null("object") }),
            ),
        ),
        ("Decisions", object(json!({ "decisions": list(named("Decision")) }))),
        (
            "Impact",
            object(
                json!({ "verdict": or_null("string"), "metric": or_null("string"), "before": or_null("object"), "after": or_null("object") }),
            ),
        ),
    ];
    schemas.into_iter().map(|(name, schema)| (name.to_owned(), schema)).collect()
}
