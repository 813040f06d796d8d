//! The tools' names and arguments. A corpus's prose calls them by these, so they never change.

use serde_json::json;
use troth_mcp::host::{Tool, ToolUse};
use troth_plan::{Declaration, Declarations, Map, Type, Value, bind_arguments, value};
use troth_runtime::{Error, Result};

/// Each tool's name, description and arguments. A `*` marks one that is required.
const TOOLS: [(&str, &str, &str); 18] = [
    ("discover", "Get the procedure for starting a session. Call this first.", ""),
    ("list_workflows", "List the workflows.", ""),
    ("health_check", "Get the server's status.", ""),
    (
        "start_session",
        "Start a session, or resume the one in a planning folder.",
        "workflow_id planning_folder repo user_request agent_id context_mode",
    ),
    (
        "dispatch_child",
        "Start a child session of another workflow.",
        "session_index* workflow_id* agent_id planning_slug repo context_mode",
    ),
    (
        "get_workflow",
        "Get the orchestrator's guidance, and the workflow's rules, variables and activities.",
        "session_index*",
    ),
    (
        "next_activity",
        "Finish the current activity, store its writes and enter the next. `__terminal__` ends the run.",
        "session_index* activity_id* variables_changed step_manifest activity_manifest artifacts_produced transition_condition agent_id context_tokens progress_published",
    ),
    (
        "get_activity",
        "Get the worker's guidance, and the current activity with its contract.",
        "session_index* context_tokens* agent_id bundle",
    ),
    (
        "get_technique",
        "Get the composed technique of a step of the current activity.",
        "session_index* step_id activity_id agent_id bundle full",
    ),
    (
        "get_resource",
        "Get a resource, or with `#anchor` one of its sections.",
        "session_index* resource_id* agent_id bundle full",
    ),
    (
        "yield_checkpoint",
        "Stop at a checkpoint until a person has answered. Pass in `variables_changed` any value that its text or effects need.",
        "session_index* checkpoint_id* message options variables_changed",
    ),
    (
        "present_checkpoint",
        "Get the active checkpoint, to show it to the person.",
        "session_index*",
    ),
    (
        "respond_checkpoint",
        "Resolve the active checkpoint, in exactly one of three ways.",
        "session_index* option_id auto_advance condition_not_met",
    ),
    ("resume_checkpoint", "Go on after a checkpoint, and learn its answer.", "session_index*"),
    ("get_workflow_status", "Get the session's status, position and variables.", "session_index*"),
    (
        "inspect_session",
        "Read one view of a session, or of one of its children.",
        "session_index* view variable child_index agent_id",
    ),
    (
        "record_usage",
        "Record what an activity used.",
        "session_index* activity* usage* basis* agent_id",
    ),
    ("get_trace", "Get the session's calls and events.", "session_index* trace_tokens agent_id"),
];

pub(super) fn waits_for_checkpoint(tool: &str) -> bool {
    matches!(
        tool,
        "get_workflow"
            | "next_activity"
            | "get_activity"
            | "get_technique"
            | "get_resource"
            | "yield_checkpoint"
            | "resume_checkpoint"
            | "get_trace"
    )
}

fn declarations(arguments: &str) -> Declarations {
    let one_of = |words: &[&str]| {
        Type::OneOf(Type::String.into(), words.iter().map(|word| Value::from(*word)).collect())
    };
    let declare = |argument: &str| {
        let name = argument.trim_end_matches('*');
        let ty = match name {
            "variables_changed" | "usage" => Type::object([]),
            "step_manifest" | "activity_manifest" | "artifacts_produced" | "options" => {
                Type::array(Type::object([]))
            }
            "trace_tokens" => Type::array(Type::String),
            "context_tokens" | "child_index" => Type::Integer,
            "full" | "auto_advance" | "condition_not_met" | "progress_published" => Type::Boolean,
            "context_mode" => one_of(&["fresh", "persistent"]),
            "bundle" => one_of(&["full", "reference"]),
            "basis" => one_of(&["delta", "cumulative"]),
            "view" => one_of(&[
                "summary",
                "identity",
                "variables",
                "checkpoints",
                "activities",
                "history",
                "children",
                "usage",
            ]),
            _ => Type::String,
        };
        (name.to_owned(), Declaration { is_optional: name == argument, ..ty.into() })
    };
    arguments.split_whitespace().map(declare).collect()
}

pub(super) fn list() -> Vec<Tool> {
    let tool = |(name, description, arguments)| Tool {
        name,
        description,
        input_schema: json!(Type::Object(declarations(arguments).into()).json_schema()),
    };
    TOOLS.map(tool).into()
}

/// Arguments that have their declared types.
pub(super) struct Args(pub Map);

impl Args {
    pub(super) fn of(ToolUse { name, args, .. }: &ToolUse) -> Result<Self> {
        let declared = declarations(
            TOOLS.iter().find(|(tool, ..)| tool == name).map_or("", |(.., arguments)| arguments),
        );
        let mut args = args.clone();
        // Prose passes some arguments to tools that have no use for them.
        args.retain(|key, _| {
            declared.contains_key(key)
                || name == "start_session"
                || !["agent_id", "session_index", "context_tokens", "activity_id"]
                    .contains(&key.as_str())
        });
        if let Some((name, _)) =
            args.iter().find(|(_, given)| given.as_f64().is_some_and(|number| number < 0.0))
        {
            return Err(Error::Usage(format!("the argument `{name}` cannot be negative")));
        }
        bind_arguments(&declared, args.clone(), "argument")
            .map(|_| Self(args))
            .map_err(Error::Usage)
    }

    pub(super) fn text(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.as_str()
    }

    pub(super) fn is_set(&self, name: &str) -> bool {
        self.0.get(name).is_some_and(|flag| *flag == true)
    }

    pub(super) fn count(&self, name: &str) -> Option<usize> {
        Some(self.0.get(name)?.as_f64()? as usize)
    }

    pub(super) fn map(&self, name: &str) -> Map {
        self.0.get(name).cloned().map(value::into_map).unwrap_or_default()
    }

    /// Those of `names` that were given.
    pub(super) fn only(&self, names: &[&str]) -> Map {
        self.0
            .iter()
            .filter(|(name, given)| names.contains(&name.as_str()) && !given.is_null())
            .map(|(name, given)| (name.clone(), given.clone()))
            .collect()
    }
}
