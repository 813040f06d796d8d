//! Finds in the ledger the runs on either side of an applied decision.

use std::collections::HashMap;

use schemars::JsonSchema;
use serde::Serialize;
use troth_decisions::impact::{BASELINE_RUNS, Direction, Goal, Metric, Verdict, mean};
use troth_ledger::{RunEntry, RunFilter};
use troth_machine::Status;
use troth_plan::{Digest, RunId, suggest};

use super::{State, stored_case};
use crate::{Ledger, Result};

/// The JSON keys here are a promise.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Impact {
    pub decision: String,
    /// `None` where nothing is to be measured.
    pub verdict: Option<Verdict>,
    pub reason: String,
    pub metric: Option<String>,
    pub direction: Option<Direction>,
    pub before: Option<Window>,
    pub after: Option<Window>,
    pub p_value: Option<f64>,
    pub method: Option<String>,
    /// The runs that have ended since the change, and those of them that failed.
    pub runs_since: usize,
    pub failed_since: usize,
    /// No later run will change the verdict.
    #[serde(skip)]
    pub is_final: bool,
}

/// Oldest first.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Window {
    pub mean: Option<f64>,
    pub runs: Vec<RunId>,
    pub values: Vec<f64>,
}

pub fn impact(ledger: &Ledger, id: &str) -> Result<Impact> {
    let mut case = stored_case(ledger, id)?.value;
    case.follow(None);
    let unmeasured = |reason: &str| Impact {
        decision: id.to_owned(),
        reason: reason.to_owned(),
        ..Impact::default()
    };
    let Some(goal) = case
        .chosen()
        .and_then(|choice| choice.impact.as_ref())
        .filter(|_| case.decision.state != State::Closed)
    else {
        return Ok(unmeasured(match case.decision.state {
            State::Pending => "it has not been answered",
            State::Closed => "it changed nothing",
            State::Answered | State::Applied | State::Reverted => {
                "the chosen option names no metric"
            }
        }));
    };
    let stated = |reason: &str| Impact {
        metric: Some(goal.metric.clone()),
        direction: Some(goal.direction),
        method: Some(goal.method()),
        ..unmeasured(reason)
    };
    let Some(applied) = &case.decision.applied else {
        return Ok(Impact {
            verdict: Some(Verdict::AwaitingEvidence),
            ..stated("it has not been applied yet")
        });
    };

    let mut runs = Vec::new();
    for file in case.former_files.iter().chain([&case.decision.file]) {
        runs.extend(ledger.store.runs(&RunFilter {
            file: Some(file.clone()),
            includes_unlisted: true,
            ..RunFilter::default()
        })?);
    }
    runs.retain(|run| matches!(run.status, Status::Completed | Status::Failed));
    runs.sort_by_key(|run| std::cmp::Reverse(run.started_at));
    let (mut later, earlier): (Vec<_>, Vec<_>) =
        runs.iter().partition(|run| run.started_at.as_millisecond() >= applied.at.as_millisecond());
    later.reverse();
    let (old_plan, new_plan) = applied.plans.clone().unzip();
    let old = with_plan(ledger, &earlier, &applied.old_digest, old_plan)?;
    let new = with_plan(ledger, &later, &applied.new_digest, new_plan)?;
    let (mut before, after) = (
        measure(ledger, goal.metric(), old, BASELINE_RUNS)?,
        measure(ledger, goal.metric(), new, goal.window())?,
    );
    before.runs.reverse();
    before.values.reverse();

    let (verdict, p_value) = goal.judge(&before.values, &after.values);
    let failures =
        Goal { metric: "failure_rate".to_owned(), direction: Direction::Decrease, ..goal.clone() };
    // By the latest runs, so that failures which begin late count too.
    let latest = Vec::from_iter(new.iter().rev().copied());
    let [failed_before, failed_after] = [(old, BASELINE_RUNS), (&latest[..], goal.window())]
        .map(|(runs, most)| measure(ledger, Metric::FailureRate, runs, most));
    let (by_failures, failures_p) = failures.judge(&failed_before?.values, &failed_after?.values);
    let is_cut_short = new.len() < later.len();
    let (verdict, p_value, mut reason) = match verdict {
        _ if by_failures == Verdict::Regressed && goal.metric() != Metric::FailureRate => {
            (by_failures, failures_p, "more runs fail than did before".to_owned())
        }
        _ if (is_cut_short && verdict == Verdict::AwaitingEvidence)
            || (old.is_empty() && !earlier.is_empty()) =>
        {
            (
                Verdict::Confounded,
                None,
                "another change to the definition came too close to this one".to_owned(),
            )
        }
        Verdict::AwaitingEvidence => (
            verdict,
            None,
            format!("it has {} of the {} runs that it needs", after.values.len(), goal.needs()),
        ),
        _ => (
            verdict,
            p_value,
            format!(
                "from {} before and {} after",
                suggest::count(before.values.len(), "run"),
                after.values.len()
            ),
        ),
    };
    let failed_since = later.iter().filter(|run| run.status == Status::Failed).count();
    if failed_since > 0 {
        reason += &format!(
            "; {failed_since} of the {} since have failed",
            suggest::count(later.len(), "run")
        );
    }
    Ok(Impact {
        verdict: Some(verdict),
        p_value,
        runs_since: later.len(),
        failed_since,
        is_final: is_cut_short
            || new.len() >= BASELINE_RUNS.max(goal.window())
            || case.decision.state != State::Applied,
        before: Some(before),
        after: Some(after),
        ..stated(&reason)
    })
}

/// The first of `runs`, for as long as they have the plan of the definition with this digest.
fn with_plan<'r>(
    ledger: &Ledger,
    runs: &'r [&'r RunEntry],
    digest: &Digest,
    recorded: Option<Digest>,
) -> Result<&'r [&'r RunEntry]> {
    let fingerprint =
        |run: &RunEntry| ledger.opening(&run.id).map(|run| run.definition.fingerprint());
    // A later Troth may take fingerprints in another way, so a run's is better than the recorded one.
    let plan = runs
        .iter()
        .find(|run| run.digest == *digest)
        .map(|run| fingerprint(run))
        .transpose()?
        .or(recorded);
    let mut known = HashMap::from([(digest, true)]);
    for (count, run) in runs.iter().enumerate() {
        if !known.contains_key(&run.digest) {
            known.insert(&run.digest, Some(fingerprint(run)?) == plan);
        }
        if known.get(&run.digest) == Some(&false) {
            return Ok(runs.split_at(count).0);
        }
    }
    Ok(runs)
}

/// Goes outward from the change.
fn measure(ledger: &Ledger, metric: Metric<'_>, runs: &[&RunEntry], most: usize) -> Result<Window> {
    let mut window = Window::default();
    for run in runs {
        let has_failed = run.status == Status::Failed;
        let value = match metric {
            _ if window.values.len() == most => break,
            Metric::FailureRate => Some(f64::from(has_failed)),
            // A run that fails early is quick and cheap, which is no improvement.
            _ if has_failed => None,
            Metric::Cost => Some(run.cost_usd),
            Metric::Duration => Some(run.worked.as_secs_f64()),
            Metric::Output(name) => {
                ledger.run(&run.id)?.outputs.get(name).and_then(|output| output.as_f64())
            }
        };
        window.runs.extend(value.map(|_| run.id.clone()));
        window.values.extend(value);
    }
    window.mean = (!window.values.is_empty()).then(|| mean(&window.values));
    Ok(window)
}
