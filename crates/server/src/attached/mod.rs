//! `troth mcp`: an agent in an editor takes the agent steps of runs that this process drives.

mod desk;
mod followed;
mod progress;

mod requests;

use std::{
    collections::{HashMap, HashSet},
    io::{BufRead, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::json;
use troth_analysis::Workflow;
use troth_engine::{Engine, Error, Ledger, Result, Runtime, lists::RunFilter, starts};
use troth_load::discover;
use troth_machine::{Caller, Event, Status};
use troth_mcp::host::{self, Tool, ToolResult, ToolUse, Tools};
use troth_plan::{RunId, Type, Value, suggest, value};
use troth_runtime::{
    Origin,
    real::agent::{
        Offer,
        tools::{self, tool},
    },
};

use self::{desk::Desk, followed::Followed};

const INSTRUCTIONS: &str = "Troth runs workflows, and gives you their agent steps as tasks. Call `start`, do each task that you \
    are given, and `submit` it; the reply says what comes next. Troth chooses the route. Only a person can answer a question.";

struct EditorTools {
    /// For everything but driving, so that no decision's fixer is offered here.
    runtime: Runtime,
    driver: Runtime,
    paths: Vec<PathBuf>,
    desk: Arc<Desk>,
    /// Held while a run is recorded, so that a request that is sent twice at once starts one.
    starting: Mutex<()>,
    followed: Mutex<HashMap<RunId, Followed>>,
    /// Questions whose form the person has closed, and is not shown again.
    dismissed: Mutex<HashSet<String>>,
}

/// One user's tasks, which all of that user's calls share.
#[derive(Clone)]
pub struct Attachment {
    tools: Arc<EditorTools>,
    /// Whether a form that the client says was filled in counts as the person's answer.
    pub may_answer: bool,
}

/// Serves the workflows under `path` until the client goes. Its runs stay resumable.
pub fn serve(
    engine: &Engine,
    path: &Path,
    input: impl BufRead,
    output: impl Write + Send,
) -> Result<()> {
    discover::files(path, discover::WORKFLOW)?;
    let attachment =
        Attachment { may_answer: true, ..Attachment::new(engine, vec![path.to_owned()]) };
    let served = host::serve(input, output, &attachment);
    engine.runtime.interrupt.request();
    attachment.close();
    served.map_err(Error::io("serve", Path::new("standard input")))
}

impl Attachment {
    pub fn new(engine: &Engine, paths: Vec<PathBuf>) -> Self {
        let desk = Arc::new(Desk::default());
        let (runtime, driver) = (engine.runtime.clone(), engine.for_editor(desk.clone()));
        let (starting, followed, dismissed) = Default::default();
        Self {
            tools: Arc::new(EditorTools {
                runtime,
                driver,
                paths,
                desk,
                starting,
                followed,
                dismissed,
            }),
            may_answer: false,
        }
    }

    /// Returns once its runs have let go, which they do when the engine is interrupted.
    pub fn close(&self) {
        self.tools.desk.close();
    }
}

fn all_tools() -> Vec<Tool> {
    let text = json!({ "type": "string" });
    let request_id = json!({ "type": "string", "description": "Optional. A request sent again with the same id starts no second run." });
    let own = [
        tool(
            "list_workflows",
            "List the workflows with their inputs, and the runs that have not ended.",
            &[],
            json!({}),
        ),
        tool(
            "start",
            "Start a run, and get its first task.",
            &["workflow"],
            json!({ "workflow": text, "inputs": { "type": "object" }, "request_id": request_id }),
        ),
        tool(
            "next",
            "Resume a run: get its current task, or learn why there is none.",
            &["run"],
            json!({ "run": text }),
        ),
    ];
    own.into_iter().chain(tools::of_step(&Type::object([]).json_schema(), true)).collect()
}

impl Tools for Attachment {
    fn instructions(&self) -> &str {
        INSTRUCTIONS
    }

    fn list(&self) -> Vec<Tool> {
        all_tools()
    }

    fn waits_its_turn(&self, _: &str) -> bool {
        false
    }

    fn call(&self, tool_use: &ToolUse) -> ToolResult {
        let mut tool_use = tool_use.clone();
        if !self.may_answer {
            (tool_use.can_elicit, tool_use.elicited) = (false, None);
        }
        self.tools
            .dispatch(&tool_use)
            .unwrap_or_else(|error| ToolResult::Refused(error.to_string()))
    }
}

impl EditorTools {
    fn dispatch(&self, tool_use: &ToolUse) -> Result<ToolResult> {
        // The call that raised the form has been made already.
        if let Some((question, form)) = &tool_use.elicited {
            let run = self.take_form(question, form)?;
            return self.next(&run, tool_use);
        }
        let needed = |key| {
            tool_use.args.get(key).and_then(Value::as_str).ok_or_else(|| {
                Error::Usage(format!("`{}` needs the argument `{key}`, a string", tool_use.name))
            })
        };
        match tool_use.name.as_str() {
            "list_workflows" => self.catalogue().map(ToolResult::Done),
            "start" => {
                let run = self.start(needed("workflow")?, tool_use)?;
                self.next(&run, tool_use)
            }
            "next" => self.next(&self.own_run(&needed("run")?.into())?, tool_use),
            _ => self.on_task(needed("task")?, tool_use),
        }
    }

    fn workflows(&self) -> Result<Vec<(PathBuf, Workflow)>> {
        let found = self.paths.iter().map(|path| discover::files(path, discover::WORKFLOW));
        Ok(found
            .collect::<Result<Vec<_>, _>>()?
            .into_iter()
            .flatten()
            .filter_map(|file| Workflow::open(&file).ok().map(|workflow| (file, workflow)))
            .collect())
    }

    fn catalogue(&self) -> Result<Value> {
        let describe = |(file, workflow): &(PathBuf, Workflow)| {
            let plan = &workflow.definition.plan;
            let error = Some(workflow.examined.first_error()).filter(|error| !error.is_empty());
            json!({ "workflow": plan.name, "file": file, "description": plan.description, "inputs": Type::Object(Arc::new(plan.inputs.clone())).json_schema(), "error": error })
        };
        let mut runs = Vec::new();
        for status in [Status::Waiting, Status::Running] {
            let entries = self
                .ledger()
                .store
                .runs(&RunFilter { status: Some(status), ..RunFilter::default() })?;
            runs.extend(entries.iter().filter(|entry| self.is_served(&entry.file)).map(
                |entry| json!({ "run": entry.id, "workflow": entry.workflow, "status": status }),
            ));
        }
        Ok(
            json!({ "workflows": self.workflows()?.iter().map(describe).collect::<Vec<_>>(), "runs": runs }),
        )
    }

    fn ledger(&self) -> &Ledger {
        &self.runtime.ledger
    }

    fn is_served(&self, file: &str) -> bool {
        self.paths
            .iter()
            .flat_map(|path| path.canonicalize())
            .any(|served| Path::new(file).starts_with(served))
    }

    /// The topmost run above `run`, if it is of a workflow that is served here.
    fn own_run(&self, run: &RunId) -> Result<RunId> {
        let top = self.ledger().topmost(run)?;
        let entry = self.ledger().entry(&top)?;
        if entry.is_listed && self.is_served(&entry.file) {
            Ok(top)
        } else {
            Err(Error::not_found("run", run))
        }
    }

    fn start(&self, name: &str, tool_use: &ToolUse) -> Result<RunId> {
        let workflows = self.workflows()?;
        let is_named = |(file, workflow): &&(PathBuf, Workflow)| {
            workflow.definition.plan.name == name || file.ends_with(name)
        };
        let (_, workflow) = workflows.iter().find(is_named).ok_or_else(|| {
            let names = workflows.iter().map(|(_, workflow)| &workflow.definition.plan.name);
            Error::Usage(format!(
                "there is no workflow `{name}` ({})",
                suggest::instead(name, names)
            ))
        })?;
        let inputs = tool_use.args.get("inputs").cloned().map(value::into_map).unwrap_or_default();
        let request_id = tool_use.args.get("request_id").and_then(Value::as_str);
        let id = request_id
            .or(tool_use.harness_id.as_deref())
            .map(|request| RunId::derived(&json!([workflow.file(), request, inputs]).to_string()));
        let _starting = id.as_ref().map(|_| self.starting.lock());
        if let Some((request_id, id)) = request_id.zip(id.as_ref())
            && let Some(earlier) =
                requests::claim(&self.runtime, workflow, request_id, id, &inputs)?
        {
            return Ok(earlier);
        }
        if let Some(id) = &id
            && self.ledger().store.run(id)?.is_some()
        {
            return Ok(id.clone());
        }
        let origin = Origin { caller: Caller::Attached, id, ..Origin::default() };
        self.runtime
            .record(starts::prepare(&self.runtime, &workflow.file(), |_| inputs, origin, &())?, &())
    }

    fn on_task(&self, task: &str, tool_use: &ToolUse) -> Result<ToolResult> {
        let run = self.own_run(&task.split('/').next().unwrap_or_default().into())?;
        self.desk.settle(&self.driver, &run)?;
        let offer = self.desk.task(task);
        let result = offer.as_ref().and_then(|offer| offer.send(tool_use));
        let is_over = !offer.as_ref().is_some_and(Offer::is_open);
        match result {
            Some(ToolResult::Done(_)) if is_over => self.next(&run, tool_use),
            Some(ToolResult::Refused(_)) if is_over && tool_use.name != tools::SUBMIT => {
                self.next(&run, tool_use)
            }
            Some(result) => Ok(result),
            // A submission that is sent again gets the answer that the first one got.
            None if tool_use.name == tools::SUBMIT && self.was_accepted(task, tool_use)? => {
                self.next(&run, tool_use)
            }
            None => Err(Error::Usage(format!(
                "the task `{task}` is not open; call `next` for run {run}"
            ))),
        }
    }

    fn was_accepted(&self, task: &str, tool_use: &ToolUse) -> Result<bool> {
        let (run, at) = task.split_once('/').unwrap_or_default();
        let sent = tool_use.args.get("values").cloned().map(value::into_map).unwrap_or_default();
        Ok(self.ledger().records(&run.into())?.iter().any(|record| match &record.event {
            Event::ReturnsSubmitted { site, values, refusal: None, .. } => {
                site.to_string() == at && value::equal_maps(values, &sent)
            }
            _ => false,
        }))
    }
}
