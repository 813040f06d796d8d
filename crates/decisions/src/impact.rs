//! Whether a change did what it was meant to, judged from the runs on either side of it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use statrs::{
    distribution::{ContinuousCDF, StudentsT},
    stats_tests::{Alternative, fishers_exact},
};

/// The most runs before a change that it is compared with.
pub const BASELINE_RUNS: usize = 30;
const FEWEST_RUNS: usize = 3;
/// Strict, because the verdict is looked at again after every run.
const SIGNIFICANCE: f64 = 0.01;
/// A change of less than this share of the old mean counts as none.
const NEGLIGIBLE: f64 = 0.2;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Goal {
    pub metric: String,
    pub direction: Direction,
    pub min_runs: usize,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Serialize,
    Deserialize,
    strum::EnumString,
    strum::VariantNames,
    JsonSchema,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Direction {
    Increase,
    Decrease,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Metric<'a> {
    Cost,
    Duration,
    FailureRate,
    Output(&'a str),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[schemars(rename = "ImpactVerdict")]
pub enum Verdict {
    AwaitingEvidence,
    Improved,
    Unchanged,
    Regressed,
    Inconclusive,
    Confounded,
}

impl Goal {
    pub const USUAL_RUNS: usize = 5;

    pub fn metric(&self) -> Metric<'_> {
        match self.metric.as_str() {
            "cost" | "cost_usd" => Metric::Cost,
            "duration" => Metric::Duration,
            "failure_rate" => Metric::FailureRate,
            other => Metric::Output(other.strip_prefix("outputs.").unwrap_or(other)),
        }
    }

    /// How many runs after the change count. The verdict is final once it has them.
    pub fn window(&self) -> usize {
        self.min_runs.max(10)
    }

    pub fn needs(&self) -> usize {
        self.min_runs.max(2)
    }

    pub fn method(&self) -> String {
        let test = if self.metric() == Metric::FailureRate {
            "Fisher's exact test"
        } else {
            "Welch's t-test"
        };
        format!(
            "{test}, two-sided, at p < {SIGNIFICANCE}, on up to {BASELINE_RUNS} runs before and {} after",
            self.window()
        )
    }

    /// The verdict, and the test's p-value where there was enough to test.
    pub fn judge(&self, before: &[f64], after: &[f64]) -> (Verdict, Option<f64>) {
        if after.len() < self.needs() {
            return (Verdict::AwaitingEvidence, None);
        }
        let test = if self.metric() == Metric::FailureRate {
            fisher(before, after, self.window())
        } else {
            welch(before, after)
        };
        let Some(Test { p, rules_out_change }) = test.filter(|_| before.len() >= FEWEST_RUNS)
        else {
            return (Verdict::Inconclusive, None);
        };
        let is_wanted = (mean(after) > mean(before)) == (self.direction == Direction::Increase);
        let verdict = match (p < SIGNIFICANCE, is_wanted) {
            (true, true) => Verdict::Improved,
            (true, false) => Verdict::Regressed,
            (false, _) if rules_out_change => Verdict::Unchanged,
            (false, _) => Verdict::Inconclusive,
        };
        (verdict, Some(p))
    }
}

struct Test {
    p: f64,
    rules_out_change: bool,
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

fn welch(before: &[f64], after: &[f64]) -> Option<Test> {
    let [(a, a_freedom), (b, b_freedom)] = [before, after].map(|values| {
        let (centre, count) = (mean(values), values.len() as f64);
        (
            values.iter().map(|value| (value - centre).powi(2)).sum::<f64>()
                / (count - 1.0)
                / count,
            count - 1.0,
        )
    });
    let (shift, error, scale) =
        ((mean(after) - mean(before)).abs(), (a + b).sqrt(), mean(before).abs());
    // With no noise beyond rounding, any real difference is certain.
    let rounding = scale.max(mean(after).abs()) * 1e-9;
    if error <= rounding {
        return Some(Test { p: f64::from(shift <= rounding), rules_out_change: true });
    }
    let t =
        StudentsT::new(0.0, 1.0, (a + b).powi(2) / (a * a / a_freedom + b * b / b_freedom)).ok()?;
    Some(Test {
        p: 2.0 * t.sf(shift / error),
        rules_out_change: shift + t.inverse_cdf(0.95) * error < NEGLIGIBLE * scale,
    })
}

/// Each value is 1 for a run that failed, and 0 for one that did not.
fn fisher(before: &[f64], after: &[f64], window: usize) -> Option<Test> {
    let [[a, b], [c, d]] = [before, after].map(|values| {
        [true, false]
            .map(|failed| values.iter().filter(|value| (**value > 0.0) == failed).count() as u64)
    });
    let p = fishers_exact(&[a, b, c, d], Alternative::TwoSided).ok()?;
    Some(Test {
        p,
        rules_out_change: after.len() >= window && (mean(after) - mean(before)).abs() < 0.1,
    })
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    const HISTORIES: u32 = 2000;

    fn goal(metric: &str) -> Goal {
        Goal { metric: metric.into(), direction: Direction::Decrease, min_runs: Goal::USUAL_RUNS }
    }

    fn normal(rng: &mut Rng) -> f64 {
        (-2.0 * (1.0 - rng.f64()).ln()).sqrt() * (std::f64::consts::TAU * rng.f64()).cos()
    }

    /// The share of histories that get one of `verdicts` at any look, from the first run to the tenth.
    fn share(
        metric: &str,
        baseline: usize,
        verdicts: &[Verdict],
        draw: impl Fn(&mut Rng, bool) -> f64,
    ) -> f64 {
        let mut rng = Rng::with_seed(8);
        let history = |_: &u32| {
            let before: Vec<_> = (0..baseline).map(|_| draw(&mut rng, false)).collect();
            let after: Vec<_> = (0..10).map(|_| draw(&mut rng, true)).collect();
            (1..=10).any(|runs| verdicts.contains(&goal(metric).judge(&before, &after[..runs]).0))
        };
        let share = (0..HISTORIES).filter(history).count() as f64 / f64::from(HISTORIES);
        println!("{metric}, {baseline} runs before: {:.1}% {verdicts:?}", 100.0 * share);
        share
    }

    #[test]
    fn no_change_is_seldom_called_one() {
        let either = [Verdict::Improved, Verdict::Regressed];
        for baseline in [5, 10, 30] {
            assert!(share("cost", baseline, &either, |rng, _| 1.0 + 0.1 * normal(rng)) <= 0.05);
            assert!(
                share("duration", baseline, &either, |rng, _| (0.3 * normal(rng)).exp()) <= 0.05
            );
            assert!(
                share("failure_rate", baseline, &either, |rng, _| f64::from(rng.f64() < 0.3))
                    <= 0.05
            );
        }
    }

    #[test]
    fn a_change_of_three_tenths_is_found_within_ten_runs() {
        for (baseline, (factor, verdict)) in [5, 10, 30]
            .into_iter()
            .flat_map(|runs| [(runs, (0.7, Verdict::Improved)), (runs, (1.3, Verdict::Regressed))])
        {
            let draw = |rng: &mut Rng, is_after| {
                (1.0 + 0.1 * normal(rng)) * if is_after { factor } else { 1.0 }
            };
            assert!(share("cost", baseline, &[verdict], draw) >= 0.9);
        }
    }

    #[test]
    fn steady_values_are_unchanged_and_too_few_decide_nothing() {
        assert_eq!(goal("cost").judge(&[0.1; 7], &[0.1; 5]).0, Verdict::Unchanged);
        assert_eq!(goal("cost").judge(&[0.1; 7], &[0.05; 4]).0, Verdict::AwaitingEvidence);
        assert_eq!(goal("cost").judge(&[0.1; 2], &[0.05; 5]).0, Verdict::Inconclusive);
        assert_eq!(goal("failure_rate").judge(&[1.0; 8], &[0.0; 8]).0, Verdict::Improved);
    }
}
