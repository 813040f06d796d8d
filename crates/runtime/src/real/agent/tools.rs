//! The tools of an agent that is at work on a step.

use serde_json::json;
use troth_mcp::host::Tool;
use troth_plan::{Map, Value, value};

pub const CALL: &str = "call";
pub const EXPAND: &str = "expand";
pub const ASK: &str = "ask";
pub const SUBMIT: &str = "submit";
pub const GIVE_UP: &str = "give_up";

pub fn tool(
    name: &'static str,
    description: &'static str,
    required: &[&str],
    properties: Value,
) -> Tool {
    Tool {
        name,
        description,
        input_schema: json!({ "type": "object", "properties": properties, "required": required }),
    }
}

/// An attached agent may have several tasks, so it `names_task` in each call.
pub fn of_step(returns: &Map, names_task: bool) -> Vec<Tool> {
    let with_task = |name, description, required: &[&str], properties: Value| {
        let mut all = value::into_map(if names_task {
            json!({ "task": { "type": "string" } })
        } else {
            json!({})
        });
        let required: Vec<_> = all
            .keys()
            .map(String::as_str)
            .chain(required.iter().copied())
            .map(str::to_owned)
            .collect();
        all.extend(value::into_map(properties));
        Tool {
            name,
            description,
            input_schema: json!({ "type": "object", "properties": all, "required": required }),
        }
    };
    let (text, count, texts) = (
        json!({ "type": "string" }),
        json!({ "type": "integer" }),
        json!({ "type": "array", "items": { "type": "string" } }),
    );
    let request_id = json!({ "type": "string", "description": "Optional. A request sent again with the same id does not act twice." });
    vec![
        with_task(
            CALL,
            "Call one of the task's capabilities. Policy may deny the call, or hold it for a person's approval.",
            &["capability"],
            json!({ "capability": text, "args": { "type": "object" }, "view": { "enum": ["auto", "summary", "table", "handle"] }, "request_id": request_id }),
        ),
        with_task(
            EXPAND,
            "Read rows or lines of a call's result, by its handle.",
            &["handle"],
            json!({ "handle": text, "offset": count, "limit": count, "fields": texts, "filter": { "type": "object" } }),
        ),
        with_task(
            ASK,
            "Ask a person a question. With no options they reply in words.",
            &["question"],
            json!({ "question": text, "options": texts }),
        ),
        with_task(
            SUBMIT,
            "Hand back the task's return values, which ends the task.",
            &["values"],
            json!({ "values": returns }),
        ),
        with_task(
            GIVE_UP,
            "Say that you cannot do the task, and why. This fails the step.",
            &["reason"],
            json!({ "reason": text }),
        ),
    ]
}
