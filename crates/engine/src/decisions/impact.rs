//! Finds in the ledger the runs on either side of an applied decision.

use schemars::JsonSchema;
use serde::Serialize;
use troth_decisions::impact::{BASELINE_RUNS, Direction, Metric, Verdict, mean};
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
}

/// Oldest first.
#[derive(Debug, Default, Serialize, JsonSchema)]
pub struct Window {
    pub mean: Option<f64>,
    pub runs: Vec<RunId>,
    pub values: Vec<f64>,
}

pub fn impact(ledger: &Ledger, id: &str) -> Result<Impact> {
    let case = stored_case(ledger, id)?.value;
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
            State::Answered | State::Applied => "the chosen option names no metric",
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

    let mut runs = ledger
        .store
        .runs(&RunFilter { file: Some(case.decision.file.clone()), ..RunFilter::default() })?;
    runs.retain(|run| matches!(run.status, Status::Completed | Status::Failed));
    let (later, earlier): (Vec<_>, Vec<_>) =
        runs.iter().partition(|run| run.started_at.as_millisecond() >= applied.at.as_millisecond());
    let mut before = measure(
        ledger,
        goal.metric(),
        earlier.iter().copied(),
        &applied.old_digest,
        BASELINE_RUNS,
    )?;
    let after = measure(
        ledger,
        goal.metric(),
        later.iter().copied().rev(),
        &applied.new_digest,
        goal.window(),
    )?;
    before.runs.reverse();
    before.values.reverse();

    let (verdict, p_value) = goal.judge(&before.values, &after.values);
    let is_cut_short = verdict == Verdict::AwaitingEvidence
        && later.iter().any(|run| run.digest != applied.new_digest);
    let lacks_baseline = earlier.first().is_some_and(|run| run.digest != applied.old_digest);
    let (verdict, p_value, reason) = match verdict {
        _ if is_cut_short || lacks_baseline => (
            Verdict::Confounded,
            None,
            "another change to the definition came too close to this one".to_owned(),
        ),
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
    Ok(Impact {
        verdict: Some(verdict),
        p_value,
        before: Some(before),
        after: Some(after),
        ..stated(&reason)
    })
}

/// Goes outward from the change, for as long as the definition stays the same.
fn measure<'r>(
    ledger: &Ledger,
    metric: Metric<'_>,
    runs: impl Iterator<Item = &'r RunEntry>,
    digest: &Digest,
    most: usize,
) -> Result<Window> {
    let mut window = Window::default();
    for run in runs.take_while(|run| run.digest == *digest) {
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
