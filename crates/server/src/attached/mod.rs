//! `troth mcp`: an agent in an editor takes the agent steps of runs that this process drives.

mod followed;
mod progress;
mod remote;
mod requests;

use std::{
    collections::{HashMap, HashSet},
    io::{BufRead, Write},
    path::{Path, PathBuf},
    sync::{
        Arc,
        mpsc::{self, Receiver, Sender},
    },
    thread::{self, Scope},
};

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
        Editor, Offer,
        tools::{self, tool},
    },
};

use self::followed::Followed;
pub use self::remote::{Attachment, attach};

const INSTRUCTIONS: &str = "Troth runs workflows, and gives you their agent steps as tasks. Call `start`, do each task that you \
    are given, and `submit` it; the reply says what comes next. Troth chooses the route. Only a person can answer a question.";

enum News {
    Offered(Offer),
    /// The thread that drove this run has ended.
    Rested(RunId, Result<()>),
}

struct Offers(Sender<News>);

impl Editor for Offers {
    fn offer(&self, offer: Offer) {
        _ = self.0.send(News::Offered(offer));
    }
}

struct EditorTools<'s, 'e> {
    /// For everything but driving, so that no decision's fixer is offered here.
    runtime: &'e Runtime,
    driver: &'e Runtime,
    paths: &'e [PathBuf],
    scope: &'s Scope<'s, 'e>,
    sender: Sender<News>,
    news: Receiver<News>,
    driving: HashSet<RunId>,
    /// Each with the topmost run above its own.
    offers: Vec<(RunId, Offer)>,
    followed: HashMap<RunId, Followed>,
    /// Questions whose form the person has closed, and is not shown again.
    dismissed: HashSet<String>,
}

/// Serves the workflows under `path` until the client goes. Its runs stay resumable.
pub fn serve(engine: &Engine, path: &Path, input: impl BufRead, output: impl Write) -> Result<()> {
    discover::files(path, discover::WORKFLOW)?;
    with_tools(engine, &[path.to_owned()], |tools| {
        let served = host::serve(input, output, tools);
        engine.runtime.interrupt.request();
        served.map_err(Error::io("serve", Path::new("standard input")))
    })
}

/// Returns once the runs that the session drives have let go.
fn with_tools<T>(engine: &Engine, paths: &[PathBuf], work: impl FnOnce(&mut dyn Tools) -> T) -> T {
    let (sender, news) = mpsc::channel();
    let driver = &engine.for_editor(Arc::new(Offers(sender.clone())));
    thread::scope(|scope| {
        let (driving, offers, followed, dismissed) = Default::default();
        work(&mut EditorTools {
            runtime: &engine.runtime,
            driver,
            paths,
            scope,
            sender,
            news,
            driving,
            offers,
            followed,
            dismissed,
        })
    })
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

impl Tools for EditorTools<'_, '_> {
    fn instructions(&self) -> &str {
        INSTRUCTIONS
    }

    fn list(&self) -> Vec<Tool> {
        all_tools()
    }

    fn call(&mut self, tool_use: &ToolUse) -> ToolResult {
        self.dispatch(tool_use).unwrap_or_else(|error| ToolResult::Refused(error.to_string()))
    }
}

impl EditorTools<'_, '_> {
    fn dispatch(&mut self, tool_use: &ToolUse) -> Result<ToolResult> {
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

    fn start(&mut self, name: &str, tool_use: &ToolUse) -> Result<RunId> {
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
        if let Some((request_id, id)) = request_id.zip(id.as_ref())
            && let Some(earlier) = requests::claim(self.runtime, workflow, request_id, id, &inputs)?
        {
            return Ok(earlier);
        }
        if let Some(id) = &id
            && (self.driving.contains(id) || self.ledger().store.run(id)?.is_some())
        {
            return Ok(id.clone());
        }
        let origin = Origin { caller: Caller::Attached, id, ..Origin::default() };
        self.runtime
            .record(starts::prepare(self.runtime, &workflow.file(), |_| inputs, origin, &())?, &())
    }

    fn on_task(&mut self, task: &str, tool_use: &ToolUse) -> Result<ToolResult> {
        let run = self.own_run(&task.split('/').next().unwrap_or_default().into())?;
        self.settle(&run)?;
        let offer = self.offer_among(|_, offer| offer.id == task);
        let result = offer.and_then(|offer| offer.send(tool_use));
        let is_over = !offer.is_some_and(Offer::is_open);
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
