//! The JSON API. Its paths and keys are a promise.

use axum::http::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;
use troth_engine::{
    Reply, Workflow, findings,
    report::{self, RunFilter, RunSummary},
    service::{Answered, Served},
};
use troth_plan::{Activity, Map, Type, Value, value};

use super::{
    Access, Outcome, Problem, Request, Route, exchange::json as reply, openapi, with_status,
};
use crate::graph;

const PAGE: u32 = 50;
const LARGEST_PAGE: u32 = 1000;

pub(super) struct Operation {
    pub method: Method,
    pub path: &'static str,
    pub summary: &'static str,
    pub query: &'static [&'static str],
    /// The names of schemas in the OpenAPI document.
    pub takes: Option<&'static str>,
    pub gives: &'static str,
    pub status: StatusCode,
    handle: fn(&Request) -> Outcome,
}

pub(super) fn operations() -> Vec<Operation> {
    vec![
        get("/api/v1/openapi.json", "This document", "Object", |_| Ok(reply(&openapi::document()))),
        get("/api/v1/inbox", "List the open questions", "Inbox", |request| {
            Ok(reply(&request.engine().inbox()?))
        }),
        Operation {
            takes: Some("Answer"),
            ..post(
                "/api/v1/questions/{question}/answer",
                "Answer a question or a decision",
                "Answered",
                answer,
            )
        },
        Operation {
            query: &["status", "workflow", "before", "limit"],
            ..get("/api/v1/runs", "List runs, newest first", "Runs", |request| {
                Ok(reply(&page_of_runs(request)?))
            })
        },
        Operation {
            takes: Some("Start"),
            status: StatusCode::CREATED,
            ..post("/api/v1/runs", "Start a run", "Run", start)
        },
        get("/api/v1/runs/{run}", "Show a run", "Run", show),
        post("/api/v1/runs/{run}/cancel", "Cancel a run", "Run", cancel),
        post("/api/v1/runs/{run}/resume", "Continue a run", "Run", resume),
        get("/api/v1/runs/{run}/events", "List a run's events", "Events", events),
        get(
            "/api/v1/runs/{run}/timeline",
            "Show steps, changes, rulings, answers and transcripts",
            "Timeline",
            timeline,
        ),
        get("/api/v1/runs/{run}/audit", "Audit a run", "Audit", |request| {
            Ok(reply(&request.engine().audit(request.parameter("run"), &[])?))
        }),
        get("/api/v1/runs/{run}/lanes", "Show lane evidence and logs", "Lanes", lanes),
        Operation {
            query: &["from"],
            ..get(
                "/api/v1/runs/{run}/transcripts/{number}",
                "Read a transcript",
                "Dialogue",
                transcript,
            )
        },
        get("/api/v1/workflows", "List the served workflows", "Workflows", workflows),
        get(
            "/api/v1/workflows/{workflow}",
            "Show a workflow, with its latest runs",
            "Workflow",
            workflow,
        ),
        get("/api/v1/decisions", "List decisions", "Decisions", |request| {
            Ok(reply(&json!({ "decisions": request.engine().decisions(None)? })))
        }),
        get("/api/v1/decisions/{decision}", "Show a decision", "Decision", |request| {
            Ok(reply(&request.engine().decision(request.parameter("decision"))?))
        }),
        get(
            "/api/v1/decisions/{decision}/impact",
            "Compare the runs before and after",
            "Impact",
            impact,
        ),
        post(
            "/api/v1/decisions/{decision}/apply",
            "Apply its workflow's answered decisions now",
            "Decision",
            apply,
        ),
        post(
            "/api/v1/decisions/{decision}/withdraw",
            "Close a decision that has not been applied",
            "Decision",
            withdraw,
        ),
        get("/api/v1/me", "Say whose the token is", "Me", |request| {
            Ok(reply(&json!({ "user": request.user() })))
        }),
    ]
}

fn get(
    path: &'static str,
    summary: &'static str,
    gives: &'static str,
    handle: fn(&Request) -> Outcome,
) -> Operation {
    Operation {
        method: Method::GET,
        path,
        summary,
        query: &[],
        takes: None,
        gives,
        status: StatusCode::OK,
        handle,
    }
}

fn post(
    path: &'static str,
    summary: &'static str,
    gives: &'static str,
    handle: fn(&Request) -> Outcome,
) -> Operation {
    Operation { method: Method::POST, ..get(path, summary, gives, handle) }
}

impl Operation {
    pub(super) fn route(self) -> Route {
        Route { method: self.method, path: self.path, access: Access::Api, handle: self.handle }
    }
}

#[derive(Serialize)]
pub(crate) struct PageOfRuns {
    pub runs: Vec<RunSummary>,
    /// The `before` of the next page.
    pub next: Option<String>,
}

pub(crate) fn page_of_runs(request: &Request) -> Outcome<PageOfRuns> {
    let limit = request.parsed("limit")?.unwrap_or(PAGE);
    if !(1..=LARGEST_PAGE).contains(&limit) {
        return Err(Problem::bad_request(format!("`limit` must be from 1 to {LARGEST_PAGE}")));
    }
    let filter = RunFilter {
        status: request.parsed("status")?,
        workflow: request.parsed("workflow")?,
        before: request.parsed("before")?,
        limit: Some(limit + 1),
        ..RunFilter::default()
    };
    let mut runs = request.engine().runs(&filter)?;
    let has_more = runs.len() > limit as usize;
    runs.truncate(limit as usize);
    Ok(PageOfRuns { next: runs.last().filter(|_| has_more).map(|last| last.run.clone()), runs })
}

fn answer(request: &Request) -> Outcome {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        option: String,
        #[serde(default)]
        note: String,
        #[serde(default)]
        set: Map,
    }
    let Body { option, note, set } = request.json()?;
    let set =
        set.iter().map(|(name, each)| (name.clone(), value::text(each).into_owned())).collect();
    let given = Reply {
        question: request.parameter("question").to_owned(),
        option,
        note,
        set,
        ..Reply::default()
    };
    Ok(match request.service().answer(request.user(), &given)? {
        Answered::Run(run) => reply(&request.engine().report(&run)?),
        Answered::Decision(decision) => reply(&decision),
    })
}

fn start(request: &Request) -> Outcome {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Body {
        workflow: String,
        #[serde(default)]
        inputs: Map,
    }
    let Body { workflow, inputs } = request.json()?;
    let run = request.service().start(request.user(), &workflow, |_| inputs)?;
    Ok(with_status(reply(&request.engine().report(&run)?), StatusCode::CREATED))
}

fn show(request: &Request) -> Outcome {
    Ok(reply(&request.engine().report(request.parameter("run"))?))
}

fn cancel(request: &Request) -> Outcome {
    // Any body was accepted before there was `force`.
    let is_forced =
        request.json::<Value>().is_ok_and(|body| body.get("force") == Some(&Value::Bool(true)));
    request.service().cancel(request.user(), request.parameter("run"), is_forced)?;
    show(request)
}

fn resume(request: &Request) -> Outcome {
    request.service().resume(request.user(), request.parameter("run"))?;
    show(request)
}

fn events(request: &Request) -> Outcome {
    Ok(reply(
        &json!({ "events": report::events(&request.engine().records(request.parameter("run"))?) }),
    ))
}

fn timeline(request: &Request) -> Outcome {
    Ok(reply(&request.engine().timeline(request.parameter("run"))?))
}

fn lanes(request: &Request) -> Outcome {
    Ok(reply(&json!({ "lanes": request.engine().lane_exhibits(request.parameter("run"))? })))
}

fn transcript(request: &Request) -> Outcome {
    let (number, from) = (
        request.parsed("number")?.unwrap_or_default(),
        request.parsed("from")?.unwrap_or_default(),
    );
    Ok(reply(&request.engine().dialogue(request.parameter("run"), number, from)?))
}

fn workflows(request: &Request) -> Outcome {
    let describe = |Served { id, file, workflow }: Served| {
        let error =
            workflow.as_ref().map_or_else(ToString::to_string, |each| each.examined.first_error());
        let description = workflow.ok().and_then(|each| each.definition.plan.description.clone());
        json!({ "id": id, "file": file, "description": description, "error": (!error.is_empty()).then_some(error) })
    };
    Ok(reply(
        &json!({ "workflows": request.service().workflows().into_iter().map(describe).collect::<Vec<_>>() }),
    ))
}

fn workflow(request: &Request) -> Outcome {
    let workflow = request.service().workflow(request.parameter("workflow"))?;
    let Workflow { definition, examined, .. } = &workflow;
    let plan = &definition.plan;
    let schema = |declarations| Type::Object(std::sync::Arc::new(declarations)).json_schema();
    let contract = |Activity { name, contract, .. }: &Activity| json!({ "name": name, "reads": contract.reads.keys().collect::<Vec<_>>(), "writes": schema(contract.writes.clone()) });
    Ok(reply(&json!({
        "id": request.parameter("workflow"),
        "file": workflow.file(),
        "digest": workflow.digest(),
        "description": plan.description,
        "inputs": schema(plan.inputs.clone()),
        "activities": plan.activities.values().map(contract).collect::<Value>(),
        "mermaid": graph::mermaid(plan, &examined.sources),
        "findings": findings::entries(examined),
        "schedule": request.engine().schedule(&workflow)?,
        "runs": request.service().history(&workflow, PAGE)?,
    })))
}

fn impact(request: &Request) -> Outcome {
    Ok(reply(&request.engine().impact(request.parameter("decision"))?))
}

fn apply(request: &Request) -> Outcome {
    Ok(reply(&request.service().apply(request.user(), request.parameter("decision"))?))
}

fn withdraw(request: &Request) -> Outcome {
    Ok(reply(
        &request
            .engine()
            .as_user(request.user())
            .withdraw_decision(request.parameter("decision"), "")?,
    ))
}
