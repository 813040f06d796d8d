//! The routes for proofs, schedules, triggers, policy and worktrees.

use axum::http::{Method, StatusCode};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troth_analysis::one_off::OneOff;
use troth_engine::{
    Error, decisions,
    follow::{self, Moment},
    receipts::{self, Demands, Verification},
    replay::{self, Replay},
    schedules, timeline,
    work::{Cleaned, Cleaning},
};
use troth_plan::{RunId, Value, duration};
use troth_runtime::report::RunReport;
use troth_service::{
    morning,
    triggers::{Listener, Trial},
};

use super::{Operation, Outcome, Problem, Request, get, post, show};

pub(super) fn operations() -> Vec<Operation> {
    vec![
        Operation::new(
            Method::POST,
            "/api/v1/do",
            "Have an agent do one task, if the server allows that",
            StatusCode::CREATED,
            task,
        )
        .taking::<Task>(),
        get(
            "/api/v1/runs/{run}/moments",
            "List what a run's agents and commands have said and done",
            |request| {
                let (ledger, run) = (request.ledger(), &request.run());
                let all = follow::moments(ledger, run, &timeline::of(ledger, run)?);
                Ok(Moments {
                    moments: all
                        .into_iter()
                        .skip(request.parsed("from")?.unwrap_or_default())
                        .collect(),
                })
            },
        )
        .with_query(&["from"]),
        get("/api/v1/runs/{run}/receipt", "Sign a finished run's receipt", |request| {
            Ok(receipts::create(request.ledger(), &request.run())?)
        }),
        post(
            "/api/v1/receipts/verify",
            "Check one of this server's receipts against a commit of its project",
            verify,
        )
        .taking::<Verify>(),
        post("/api/v1/clean", "Remove the worktrees and branches that are merged or empty", clean)
            .perhaps_taking::<Clean>(),
        post("/api/v1/policy/replay", "Try a policy on past rulings", try_policy)
            .taking::<Candidate>(),
        get(
            "/api/v1/workflows/{workflow}/bounds",
            "Say what a workflow may do at worst",
            |request| Ok(request.workflow()?.bounds().map_err(Error::from)?),
        ),
        get(
            "/api/v1/workflows/{workflow}/diff",
            "Compare a workflow to a git revision of it, by default `HEAD`",
            |request| {
                let revision = request.parsed("against")?.unwrap_or_else(|| "HEAD".to_owned());
                Ok(decisions::diff_with_revision(
                    &revision,
                    &request.workflow()?.file(),
                    &Default::default(),
                    false,
                )?)
            },
        )
        .with_query(&["against"]),
        post("/api/v1/workflows/{workflow}/pause", "Pause a workflow's schedule", |request| {
            Ok(schedules::set_pause(request.ledger(), &request.workflow()?, Some(request.user()))?)
        }),
        post("/api/v1/workflows/{workflow}/resume", "Resume a workflow's schedule", |request| {
            Ok(schedules::set_pause(request.ledger(), &request.workflow()?, None)?)
        }),
        post(
            "/api/v1/workflows/{workflow}/triggers/try",
            "Say what a payload would start",
            |request| {
                let Payload { event, event_type } = request.json()?;
                Ok(Trials {
                    trials: listener(request)?.try_out(request.ledger(), &event, &event_type)?,
                })
            },
        )
        .taking::<Payload>(),
        post(
            "/api/v1/workflows/{workflow}/triggers/forget",
            "Let a key start another run",
            |request| Ok(listener(request)?.forget(request.ledger(), &request.json::<Key>()?.key)?),
        )
        .taking::<Key>(),
        post(
            "/api/v1/decisions/{decision}/revert",
            "Undo a decision that has been applied",
            |request| {
                let Note { note } = request.json_or_default()?;
                Ok(request.service().revert(
                    request.user(),
                    request.parameter("decision"),
                    &note,
                )?)
            },
        )
        .perhaps_taking::<Note>(),
    ]
}

#[derive(Serialize, JsonSchema)]
struct Moments {
    moments: Vec<Moment>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Task {
    prompt: String,
    check: Option<String>,
    budget: Option<f64>,
    using: Option<String>,
}

/// It always has a sandbox, and no host but those of the agent's own.
fn task(request: &Request) -> Outcome<RunReport> {
    if !request.shared.allows_tasks {
        return Err(Problem::new(
            StatusCode::FORBIDDEN,
            "this server starts only its workflows; see `troth serve --allow-do`",
        ));
    }
    let Task { prompt, check, budget, using } = request.json()?;
    let task = OneOff {
        name: "do".to_owned(),
        prompt,
        check,
        attempts: OneOff::ATTEMPTS,
        budget,
        using,
        sandbox: None,
        hosts: Vec::new(),
    };
    show(request, &request.service().start_task(request.user(), &task)?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Verify {
    /// In either format.
    receipt: String,
    commit: String,
    /// A digest or a fingerprint.
    workflow: Option<String>,
    #[serde(default)]
    require: Vec<String>,
}

fn verify(request: &Request) -> Outcome<Verification> {
    let Verify { receipt, commit, workflow, require } = request.json()?;
    let (tree, (_, own)) = (
        receipts::tree_of(request.service().root(), &commit)?,
        request.ledger().home.trusted_keys(None)?,
    );
    Ok(receipts::verify_text(
        &receipt,
        &Demands {
            signer: own.as_ref(),
            tree: &tree,
            workflow: workflow.as_deref(),
            facts: &require,
        },
    ))
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Clean {
    runs: Vec<RunId>,
    older_than: Option<String>,
    unmerged: bool,
    dry_run: bool,
}

fn clean(request: &Request) -> Outcome<Cleaned> {
    let Clean { runs, older_than, unmerged, dry_run } = request.json_or_default()?;
    let older_than = older_than
        .as_deref()
        .map(duration::parse)
        .transpose()
        .map_err(Problem::bad_request)?
        .unwrap_or_default();
    Ok(request.service().clean(Cleaning {
        runs,
        older_than,
        takes_unmerged: unmerged,
        is_dry_run: dry_run,
    })?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Candidate {
    /// In Cedar.
    policy: String,
    /// A time, or how long ago.
    since: Option<String>,
}

fn try_policy(request: &Request) -> Outcome<Replay> {
    let Candidate { policy, since } = request.json()?;
    let since = since.as_deref().map(morning::moment).transpose().map_err(Problem::bad_request)?;
    Ok(replay::replay(
        request.ledger(),
        request.service().root(),
        ("policy", policy),
        since.unwrap_or(jiff::Timestamp::MIN),
    )?)
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Payload {
    event: Value,
    #[serde(default)]
    event_type: String,
}

#[derive(Serialize, JsonSchema)]
struct Trials {
    trials: Vec<Trial>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Key {
    key: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Note {
    note: String,
}

fn listener(request: &Request) -> Outcome<Listener> {
    Listener::of(&request.workflow()?)
        .ok_or_else(|| Problem::new(StatusCode::CONFLICT, "the workflow has no trigger"))
}
