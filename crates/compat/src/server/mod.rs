//! workflow-server's 18 tools, under their own names, over delegated runs.

mod checkpoints;
mod delivery;
mod inspect;
mod sessions;
mod tools;

use std::{
    collections::{HashMap, hash_map::Entry},
    io::{BufRead, Write},
    path::{Path, PathBuf},
    time::Instant,
};

use parking_lot::Mutex;
use serde_json::json;
use troth_mcp::host::{self, Tool, ToolResult, ToolUse, Tools};
use troth_plan::Value;
use troth_runtime::{Error, Result, Runtime};

use self::{delivery::Holdings, tools::Args};
use crate::{
    library::Library,
    session::{self, Session},
};

pub struct Settings {
    /// Planning folders lie below it.
    pub workspace: PathBuf,
    pub needs_inbox: bool,
}

struct Server<'e> {
    runtime: &'e Runtime,
    library: Library,
    settings: Settings,
    started: Instant,
    open: HashMap<String, Open<'e>>,
}

/// A session, and what this process has delivered in it. After a restart all is delivered anew.
struct Open<'e> {
    session: Session<'e>,
    holdings: HashMap<String, Holdings>,
    calls: Vec<Value>,
}

#[derive(Default)]
struct Reply {
    text: String,
    warnings: Vec<String>,
    meta: troth_plan::Map,
}

impl From<Value> for Reply {
    fn from(value: Value) -> Self {
        Self { text: value.to_string(), ..Self::default() }
    }
}

impl Reply {
    /// Guidance, and then a definition. JSON is also YAML, which agents' prose speaks of.
    fn in_two_parts(guidance: Value, definition: Value) -> Self {
        Self { text: format!("{guidance}\n\n---\n\n{definition}"), ..Self::default() }
    }
}

pub fn serve(
    runtime: &Runtime,
    corpus: &Path,
    settings: Settings,
    input: impl BufRead,
    output: impl Write + Send,
) -> Result<()> {
    let server = Server {
        runtime,
        library: Library::at(corpus)?,
        settings,
        started: Instant::now(),
        open: HashMap::new(),
    };
    host::serve(input, output, &OneAtATime(Mutex::new(server)))
        .map_err(Error::io("serve", Path::new("standard input")))
}

/// Each call builds on the last, and none is slow.
struct OneAtATime<'e>(Mutex<Server<'e>>);

impl Tools for OneAtATime<'_> {
    fn instructions(&self) -> &str {
        "Call `discover` first, and follow the procedure that it returns."
    }

    fn list(&self) -> Vec<Tool> {
        tools::list()
    }

    fn waits_its_turn(&self, _: &str) -> bool {
        true
    }

    fn call(&self, tool_use: &ToolUse) -> ToolResult {
        match Args::of(tool_use).and_then(|args| self.0.lock().dispatch(&tool_use.name, &args)) {
            Ok(Reply { text, warnings, mut meta }) => {
                meta.insert("validation".into(), json!({ "status": if warnings.is_empty() { "valid" } else { "warning" }, "warnings": warnings }));
                ToolResult::Text(text, meta.into())
            }
            Err(error) => ToolResult::Refused(error.to_string()),
        }
    }
}

impl<'e> Server<'e> {
    fn dispatch(&mut self, tool: &str, args: &Args) -> Result<Reply> {
        match tool {
            "discover" => return Ok(self.discover()),
            "list_workflows" => return Ok(self.list_workflows()),
            "health_check" => return Ok(self.health()),
            "start_session" => return self.start_session(args),
            _ => {}
        }
        let index = args.text("session_index").unwrap_or_default();
        let needs_inbox = self.settings.needs_inbox;
        let open = self.open(index)?;
        if let Some(question) =
            open.session.run().questions.first().filter(|_| tools::waits_for_checkpoint(tool))
        {
            return Err(Error::Denied(format!(
                "the checkpoint is still active: `{}`; call `present_checkpoint` and `respond_checkpoint`, or have a person run `troth answer {} OPTION`",
                question.site.step, question.id
            )));
        }
        open.calls.push(json!({ "timestamp": jiff::Timestamp::now(), "name": tool, "activity": open.session.run().path.last(), "agent_id": open.agent(args) }));
        match tool {
            "dispatch_child" => self.dispatch_child(index, args),
            "inspect_session" => self.inspect(index, args),
            "get_resource" => {
                let live = self.library.live();
                self.open(index)?.get_resource(args, &live)
            }
            "get_workflow" => Ok(open.get_workflow()?),
            "next_activity" => open.next_activity(args),
            "get_activity" => open.get_activity(args),
            "get_technique" => open.get_technique(args),
            "yield_checkpoint" => open.yield_checkpoint(args),
            "present_checkpoint" => open.present_checkpoint(needs_inbox),
            "respond_checkpoint" => open.respond_checkpoint(args, needs_inbox),
            "resume_checkpoint" => open.resume_checkpoint(),
            "get_workflow_status" => Ok(open.status().into()),
            "record_usage" => open.record_usage(args),
            _ => open.trace(args),
        }
    }

    fn open(&mut self, index: &str) -> Result<&mut Open<'e>> {
        let open = match self.open.entry(index.to_uppercase()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unknown) => {
                unknown.insert(session::open(self.runtime, &self.library, index)?.into())
            }
        };
        open.session.refresh().map(|()| open)
    }
}

impl<'e> From<Session<'e>> for Open<'e> {
    fn from(session: Session<'e>) -> Self {
        Self { session, holdings: HashMap::new(), calls: Vec::new() }
    }
}

impl Open<'_> {
    fn agent(&self, args: &Args) -> String {
        args.text("agent_id").unwrap_or(&self.session.settings.agent).to_owned()
    }

    /// The current activity's file.
    fn chapter(&self) -> Result<troth_load::corpus::Chapter> {
        let (run, edition) = (self.session.run(), &self.session.edition);
        let chapter = run.path.last().and_then(|name| {
            edition
                .corpus
                .chapter(&edition.definition, edition.definition.plan.activities.get(name)?)
        });
        chapter.ok_or_else(|| {
            Error::Denied(format!(
                "there is no current activity; call `next_activity` with {}",
                troth_plan::suggest::list(run.definition.plan.moves_from(None))
            ))
        })
    }
}

fn text<'a>(object: &'a Value, key: &str) -> Option<&'a str> {
    object.get(key)?.as_str()
}

fn items(list: Option<&Value>) -> &[Value] {
    list.and_then(Value::as_array).map_or(&[], Vec::as_slice)
}
