//! The JSON API. Its paths and keys are a promise, and its OpenAPI document is made from the types here.

mod upkeep;

use std::{path::PathBuf, sync::Arc};

use axum::http::{Method, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troth_analysis::{Workflow, findings};
use troth_engine::{
    Reply, audit,
    decisions::{self, Decision},
    evidence::{self, Dialogue, LaneEvidence},
    lists::{self, EventEntry, RunFilter, RunSummary, Search},
    retries,
    schedules::{self, ScheduleReport},
    timeline, work,
};
use troth_plan::{Activity, Declarations, Digest, Map, RunId, Type, Value, value};
use troth_runtime::report::{self, RunReport};
use troth_service::{self as service, Served, morning, triggers};

use super::{
    Outcome, Problem, Request,
    openapi::{self, Operation},
};
use crate::graph;

const PAGE: u32 = 50;
const LARGEST_PAGE: u32 = 1000;

pub(super) fn operations() -> Vec<Operation> {
    let mut all = vec![
        get("/api/v1/openapi.json", "This document", |_| Ok(openapi::document(&operations()))),
        get("/api/v1/inbox", "List the open questions", page_of_inbox)
            .with_query(&["offset", "limit"]),
        post("/api/v1/questions/{question}/answer", "Answer a question or a decision", answer)
            .taking::<Answer>(),
        get("/api/v1/runs", "List runs, newest first", page_of_runs)
            .with_query(&["status", "workflow", "since", "until", "text", "before", "limit"]),
        Operation::new(Method::POST, "/api/v1/runs", "Start a run", StatusCode::CREATED, start)
            .taking::<Start>(),
        get("/api/v1/runs/{run}", "Show a run", |request| show(request, &request.run())),
        post("/api/v1/runs/{run}/cancel", "Cancel a run", cancel).perhaps_taking::<Cancel>(),
        post("/api/v1/runs/{run}/resume", "Continue a run", |request| {
            request.service().resume(request.user(), &request.run())?;
            show(request, &request.run())
        }),
        post(
            "/api/v1/runs/{run}/retry",
            "Go on from a failed or cancelled run, in a new one",
            retry,
        )
        .perhaps_taking::<Retry>(),
        post("/api/v1/runs/{run}/signals/{signal}", "Send a run a signal", signal)
            .perhaps_taking::<Signal>(),
        post("/api/v1/runs/{run}/tell", "Send a run's agent a message", |request| {
            let Tell { message } = request.json()?;
            Ok(Told {
                agent_at_work: request.service().tell(request.user(), &request.run(), &message)?,
            })
        })
        .taking::<Tell>(),
        get("/api/v1/runs/{run}/changes", "Show a run's diff", |request| {
            Ok(work::diff(request.ledger(), &request.run())?)
        }),
        post(
            "/api/v1/runs/{run}/merge",
            "Merge a run's work into the checkout that it began from",
            |request| {
                let Merge { force } = request.json_or_default()?;
                Ok(request.service().merge(&request.run(), force)?)
            },
        )
        .perhaps_taking::<Merge>(),
        get(
            "/api/v1/report",
            "Say what needs a person, what has ended and what it cost",
            |request| {
                Ok(morning::since(
                    request.ledger(),
                    request.moment("since")?.unwrap_or_else(morning::last_night),
                )?)
            },
        )
        .with_query(&["since"]),
        get("/api/v1/triggers", "List triggers, and what has arrived", |request| {
            Ok(Triggers { workflows: request.service().triggers()? })
        }),
        get("/api/v1/runs/{run}/events", "List a run's events", page_of_events)
            .with_query(&["offset", "limit"]),
        get(
            "/api/v1/runs/{run}/timeline",
            "Show steps, changes, rulings, answers and transcripts",
            |request| Ok(timeline::with_whole_writes(request.ledger(), &request.run())?),
        ),
        get("/api/v1/runs/{run}/audit", "Audit a run", |request| {
            Ok(audit::audit_run(request.ledger(), &request.run(), &[])?)
        }),
        get("/api/v1/runs/{run}/lanes", "Show lane evidence and logs", |request| {
            Ok(Lanes { lanes: evidence::lanes(request.ledger(), &request.run())? })
        }),
        get("/api/v1/runs/{run}/transcripts/{number}", "Read a transcript", transcript)
            .with_query(&["from"]),
        get("/api/v1/workflows", "List the served workflows", |request| {
            Ok(Workflows {
                workflows: request
                    .service()
                    .workflows()
                    .into_iter()
                    .map(WorkflowSummary::from)
                    .collect(),
            })
        }),
        get("/api/v1/workflows/{workflow}", "Show a workflow, with its latest runs", workflow),
        get("/api/v1/decisions", "List decisions", |request| {
            Ok(Decisions { decisions: decisions::list(request.ledger(), None)? })
        }),
        get("/api/v1/decisions/{decision}", "Show a decision", |request| {
            Ok(decisions::find(request.ledger(), request.parameter("decision"))?)
        }),
        get(
            "/api/v1/decisions/{decision}/impact",
            "Compare the runs before and after",
            |request| Ok(decisions::impact(request.ledger(), request.parameter("decision"))?),
        ),
        post(
            "/api/v1/decisions/{decision}/apply",
            "Apply its workflow's answered decisions now",
            |request| Ok(request.service().apply(request.user(), request.parameter("decision"))?),
        ),
        post(
            "/api/v1/decisions/{decision}/withdraw",
            "Close a decision that has not been applied",
            |request| {
                Ok(decisions::withdraw(
                    request.ledger(),
                    request.user(),
                    request.parameter("decision"),
                    "",
                )?)
            },
        ),
        get("/api/v1/me", "Say whose the token is", |request| {
            Ok(Me { user: request.user().to_owned() })
        }),
    ];
    all.extend(upkeep::operations());
    all
}

fn get<T: Serialize + JsonSchema + 'static>(
    path: &'static str,
    summary: &'static str,
    handle: fn(&Request) -> Outcome<T>,
) -> Operation {
    Operation::new(Method::GET, path, summary, StatusCode::OK, handle)
}

fn post<T: Serialize + JsonSchema + 'static>(
    path: &'static str,
    summary: &'static str,
    handle: fn(&Request) -> Outcome<T>,
) -> Operation {
    Operation::new(Method::POST, path, summary, StatusCode::OK, handle)
}

#[derive(Serialize, JsonSchema)]
struct Events {
    events: Vec<EventEntry>,
}

#[derive(Serialize, JsonSchema)]
struct Lanes {
    lanes: Vec<LaneEvidence>,
}

#[derive(Serialize, JsonSchema)]
struct Decisions {
    decisions: Vec<Decision>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Tell {
    message: String,
}

#[derive(Serialize, JsonSchema)]
struct Told {
    /// Otherwise the message waits for the run's next agent step.
    agent_at_work: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Merge {
    /// Even if the run did not complete.
    force: bool,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "TriggerList")]
struct Triggers {
    workflows: Vec<triggers::Report>,
}

#[derive(Serialize, JsonSchema)]
struct Me {
    user: String,
}

#[derive(Default, Serialize, JsonSchema)]
#[schemars(rename = "Runs")]
pub(crate) struct PageOfRuns {
    pub runs: Vec<RunSummary>,
    /// The `before` of the next page.
    pub next: Option<RunId>,
}

#[derive(Serialize, JsonSchema)]
struct PageOfInbox {
    #[serde(flatten)]
    inbox: lists::Inbox,
    /// How many questions there are on all pages.
    total: usize,
}

/// With no `limit`, it is whole.
fn page<T>(request: &Request, all: impl Iterator<Item = T>) -> Outcome<impl Iterator<Item = T>> {
    let (offset, limit) = (request.parsed("offset")?, request.parsed("limit")?);
    Ok(all.skip(offset.unwrap_or(0)).take(limit.unwrap_or(usize::MAX)))
}

fn page_of_events(request: &Request) -> Outcome<Events> {
    let (run, mut fault) = (request.run(), None);
    // A fault before the page counts too, since each event is verified by those before it.
    let sound = lists::events(request.ledger(), &run)?
        .map_while(|event| event.map_err(|error| fault = Some(error)).ok());
    let events = page(request, sound)?.collect();
    fault.map_or(Ok(Events { events }), |fault| Err(fault.into()))
}

fn page_of_inbox(request: &Request) -> Outcome<PageOfInbox> {
    let mut inbox = lists::inbox(request.ledger())?;
    let total = inbox.questions.len();
    inbox.questions = page(request, inbox.questions.into_iter())?.collect();
    Ok(PageOfInbox { inbox, total })
}

pub(crate) fn page_of_runs(request: &Request) -> Outcome<PageOfRuns> {
    let limit = request.parsed("limit")?.unwrap_or(PAGE);
    if !(1..=LARGEST_PAGE).contains(&limit) {
        return Err(Problem::bad_request(format!("`limit` must be from 1 to {LARGEST_PAGE}")));
    }
    let filter = RunFilter {
        status: request.parsed("status")?,
        workflow: request.parsed("workflow")?,
        since: request.moment("since")?,
        before: request.parsed("before")?,
        limit: Some(limit),
        ..RunFilter::default()
    };
    let search = Search {
        started_until: request.moment("until")?,
        text: request.parameter("text").to_owned(),
    };
    let (runs, next) = lists::search(request.ledger(), &filter, &search)?;
    Ok(PageOfRuns { runs, next })
}

fn show(request: &Request, run: &RunId) -> Outcome<RunReport> {
    Ok(report::of(request.ledger(), &request.ledger().run(run)?)?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Answer {
    option: String,
    #[serde(default)]
    note: String,
    #[serde(default)]
    set: Map,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Answered {
    Run(Box<RunReport>),
    Decision(Box<Decision>),
}

fn answer(request: &Request) -> Outcome<Answered> {
    let Answer { option, note, set } = request.json()?;

    let given = Reply {
        question: request.parameter("question").into(),
        option,
        note,
        set: as_typed(&set),
        ..Reply::default()
    };
    Ok(match request.service().answer(request.user(), &given)? {
        service::Answered::Run(run) => Answered::Run(show(request, &run)?.into()),
        service::Answered::Decision(decision) => Answered::Decision(decision),
    })
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Start {
    workflow: String,
    #[serde(default)]
    inputs: Map,
}

fn start(request: &Request) -> Outcome<RunReport> {
    let (Start { workflow, inputs }, service) = (request.json()?, request.service());
    let run = match request.header("idempotency-key").filter(|key| !key.is_empty()) {
        Some(key) => service.start_once(key, request.user(), &workflow, inputs),
        None => service.start(request.user(), &workflow, |_| inputs),
    };
    show(request, &run?)
}

#[derive(Default, Deserialize, JsonSchema)]
struct Cancel {
    /// Do without `finally`, or cut it short.
    #[serde(default)]
    force: bool,
}

fn cancel(request: &Request) -> Outcome<RunReport> {
    // It takes any body, or none.
    let Cancel { force } = request.json().unwrap_or_default();
    request.service().cancel(request.user(), &request.run(), force)?;
    show(request, &request.run())
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Retry {
    /// The activity to go back to.
    from: Option<String>,
    set: Map,
    /// Only say what it would do.
    dry_run: bool,
}

#[derive(Serialize, JsonSchema)]
#[serde(untagged)]
enum Retried {
    Run(Box<RunReport>),
    Preview(Box<retries::Preview>),
}

fn retry(request: &Request) -> Outcome<Retried> {
    let Retry { from, set, dry_run } = request.json_or_default()?;
    let asked = retries::Request { run: request.run(), from, set: as_typed(&set) };
    Ok(match dry_run {
        true => Retried::Preview(request.service().preview_retry(&asked)?.into()),
        false => {
            Retried::Run(show(request, &request.service().retry(request.user(), &asked)?)?.into())
        }
    })
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Signal {
    value: Value,
}

fn signal(request: &Request) -> Outcome<RunReport> {
    let Signal { value } = request.json_or_default()?;
    request.service().signal(request.user(), &request.run(), request.parameter("signal"), value)?;
    show(request, &request.run())
}

fn as_typed(values: &Map) -> Vec<(String, String)> {
    values.iter().map(|(name, each)| (name.clone(), value::text(each).into_owned())).collect()
}

fn transcript(request: &Request) -> Outcome<Dialogue> {
    let (number, from) = (
        request.parsed("number")?.unwrap_or_default(),
        request.parsed("from")?.unwrap_or_default(),
    );
    Ok(evidence::dialogue(request.ledger(), &request.run(), number, from)?)
}

#[derive(Serialize, JsonSchema)]
struct Workflows {
    workflows: Vec<WorkflowSummary>,
}

#[derive(Serialize, JsonSchema)]
struct WorkflowSummary {
    id: String,
    file: PathBuf,
    description: Option<String>,
    error: Option<String>,
}

impl From<Served> for WorkflowSummary {
    fn from(Served { id, file, workflow }: Served) -> Self {
        let error =
            workflow.as_ref().map_or_else(ToString::to_string, |each| each.examined.first_error());
        let description = workflow.ok().and_then(|each| each.definition.plan.description.clone());
        Self { id, file, description, error: (!error.is_empty()).then_some(error) }
    }
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Workflow")]
struct WorkflowDetails {
    id: String,
    file: PathBuf,
    digest: Digest,
    description: Option<String>,
    /// As a JSON Schema.
    inputs: Map,
    activities: Vec<Contract>,
    mermaid: String,
    #[schemars(with = "Vec<findings::Entry<'static>>")]
    findings: Value,
    schedule: Option<ScheduleReport>,
    runs: Vec<RunSummary>,
}

#[derive(Serialize, JsonSchema)]
struct Contract {
    name: String,
    reads: Vec<String>,
    /// As a JSON Schema.
    writes: Map,
}

fn workflow(request: &Request) -> Outcome<WorkflowDetails> {
    let workflow = request.workflow()?;
    let Workflow { definition, examined, .. } = &workflow;
    let plan = &definition.plan;
    let schema =
        |declarations: &Declarations| Type::Object(Arc::new(declarations.clone())).json_schema();
    let contract = |Activity { name, contract, .. }: &Activity| Contract {
        name: name.clone(),
        reads: contract.reads.keys().cloned().collect(),
        writes: schema(&contract.writes),
    };
    Ok(WorkflowDetails {
        id: request.parameter("workflow").to_owned(),
        file: workflow.file(),
        digest: workflow.digest(),
        description: plan.description.clone(),
        inputs: schema(&plan.inputs),
        activities: plan.activities.values().map(contract).collect(),
        mermaid: graph::mermaid(plan, &examined.sources),
        findings: serde_json::json!(findings::entries(examined)),
        schedule: schedules::report(request.ledger(), &workflow)?,
        runs: request.service().history(&workflow, PAGE)?,
    })
}
