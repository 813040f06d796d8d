//! An operation of the API, which is both a route and its entry in the OpenAPI document. The schemas
//! come from the types that its handler takes and gives, so the two cannot differ.

use std::sync::Arc;

use axum::http::{Method, StatusCode};
use schemars::{JsonSchema, Schema, SchemaGenerator, generate::SchemaSettings};
use serde::Serialize;
use serde_json::json;
use troth_machine::Status;
use troth_plan::{Map, Value, value};

use super::{Access, Outcome, Request, Route, exchange, with_status};

type Describe = fn(&mut SchemaGenerator) -> Schema;

pub(super) struct Operation {
    pub route: Route,
    summary: &'static str,
    status: StatusCode,
    query: &'static [&'static str],
    /// And whether it is required.
    takes: Option<(Describe, bool)>,
    gives: Describe,
}

#[derive(JsonSchema, Serialize)]
#[schemars(rename = "Error")]
pub(super) struct Refusal<'a> {
    pub error: &'a str,
}

impl Operation {
    pub(super) fn new<T: Serialize + JsonSchema + 'static>(
        method: Method,
        path: &'static str,
        summary: &'static str,
        status: StatusCode,
        handle: fn(&Request) -> Outcome<T>,
    ) -> Self {
        let handle = Arc::new(move |request: &Request| {
            Ok(with_status(exchange::json(&handle(request)?), status))
        });
        let route = Route { method, path, access: Access::Api, handle };
        Self {
            route,
            summary,
            status,
            query: &[],
            takes: None,
            gives: SchemaGenerator::subschema_for::<T>,
        }
    }

    pub(super) fn with_query(self, query: &'static [&'static str]) -> Self {
        Self { query, ..self }
    }

    pub(super) fn taking<T: JsonSchema>(self) -> Self {
        Self { takes: Some((SchemaGenerator::subschema_for::<T>, true)), ..self }
    }

    pub(super) fn perhaps_taking<T: JsonSchema>(self) -> Self {
        Self { takes: Some((SchemaGenerator::subschema_for::<T>, false)), ..self }
    }

    fn describe(&self, requests: &mut SchemaGenerator, replies: &mut SchemaGenerator) -> Value {
        let content = |schema: Schema| json!({ "application/json": { "schema": schema } });
        let in_path =
            self.route.path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}'));
        let parameter = |(name, place): (&str, &str)| {
            let schema = match name {
                "limit" | "offset" | "from" | "number" => replies.subschema_for::<u32>(),
                "status" => replies.subschema_for::<Status>(),
                _ => replies.subschema_for::<String>(),
            };
            json!({ "name": name, "in": place, "required": place == "path", "schema": schema })
        };
        let places = in_path
            .map(|name| (name, "path"))
            .chain(self.query.iter().map(|name| (*name, "query")));
        let parameters: Value = places.map(parameter).collect();
        let mut fields = value::into_map(json!({
            "summary": self.summary,
            "parameters": parameters,
            "responses": {
                self.status.as_str(): { "description": "Done", "content": content((self.gives)(replies)) },
                "default": { "description": "Refused", "content": content(replies.subschema_for::<Refusal<'_>>()) },
            },
        }));
        if let Some((takes, is_required)) = self.takes {
            fields.insert(
                "requestBody".into(),
                json!({ "required": is_required, "content": content(takes(requests)) }),
            );
        }
        fields.into()
    }
}

pub(super) fn document(operations: &[Operation]) -> Map {
    let settings = SchemaSettings::draft2020_12()
        .with(|settings| settings.definitions_path = "/components/schemas".into());
    let (mut requests, mut replies) = (
        settings.clone().for_deserialize().into_generator(),
        settings.for_serialize().into_generator(),
    );
    let mut paths = Map::new();
    for operation in operations {
        if let Value::Object(methods) = paths.entry(operation.route.path).or_insert(json!({})) {
            methods.insert(
                operation.route.method.as_str().to_lowercase(),
                operation.describe(&mut requests, &mut replies),
            );
        }
    }
    let mut schemas: Map =
        [requests, replies].iter_mut().flat_map(|each| each.take_definitions(true)).collect();
    // A type's own comment is for whoever reads the source.
    schemas
        .values_mut()
        .filter_map(Value::as_object_mut)
        .for_each(|schema| _ = schema.shift_remove("description"));
    value::into_map(json!({
        "openapi": "3.1.0",
        "info": { "title": "Troth", "version": env!("CARGO_PKG_VERSION") },
        "security": [{ "token": [] }],
        "paths": paths,
        "components": { "securitySchemes": { "token": { "type": "http", "scheme": "bearer" } }, "schemas": schemas },
    }))
}
