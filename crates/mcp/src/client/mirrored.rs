//! Arguments that a tool's schema marks with `x-mcp-header`, for a gateway to route by.

use std::collections::HashSet;

use troth_plan::{Map, Value, value};

use crate::header_value;

const MARK: &str = "x-mcp-header";

pub(super) fn headers(schema: &Value, args: &Map) -> Result<Vec<(String, String)>, String> {
    let (mut headers, mut seen) = (Vec::new(), HashSet::new());
    let mut objects = vec![(schema, Some(args))];
    while let Some((schema, args)) = objects.pop() {
        for (key, property) in
            schema.get("properties").and_then(Value::as_object).into_iter().flatten()
        {
            let given = args.and_then(|args| args.get(key)).filter(|given| !given.is_null());
            objects.push((property, given.and_then(Value::as_object)));
            let Some(mark) = property.get(MARK) else { continue };
            let name = mark
                .as_str()
                .filter(|name| is_token(name) && seen.insert(name.to_ascii_lowercase()));
            let name = name.ok_or_else(|| {
                format!("the `{MARK}` of `{key}` is not a header's name, or is used twice")
            })?;
            if !is_primitive(property.get("type").unwrap_or_default()) {
                return Err(format!(
                    "`{key}` has `{MARK}`, and is not a string, an integer or a boolean"
                ));
            }
            headers.extend(
                given.map(|given| (format!("Mcp-Param-{name}"), header_value(&value::text(given)))),
            );
        }
    }
    Ok(headers)
}

fn is_token(name: &str) -> bool {
    !name.is_empty()
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c))
}

fn is_primitive(kind: &Value) -> bool {
    match kind {
        Value::Array(kinds) => kinds.iter().all(|kind| kind == "null" || is_primitive(kind)),
        _ => matches!(kind.as_str(), Some("string" | "integer" | "boolean")),
    }
}
