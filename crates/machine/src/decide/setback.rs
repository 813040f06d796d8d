//! Whether an agent's setback is waited out, and for how long.

use std::time::Duration;

use jiff::Timestamp;
use troth_plan::duration;

use crate::{Setback, SetbackKind, WaitKind, WaitingFor, after, next::step::At, run::Phase};

const FIRST_BACKOFF: Duration = Duration::from_secs(30);
const LONGEST_BACKOFF: Duration = Duration::from_mins(15);
const MOST_STALLS: u32 = 3;

/// The wait, or why the step fails instead.
pub(super) fn wait(at: &At<'_>, setback: &Setback) -> Result<WaitingFor, String> {
    let Setback { kind, reason, .. } = setback;
    let until = end_of(at, setback);
    let needed = at.run.wait_needed(at.now, until);
    match (kind, at.run.wait_left) {
        _ if at.run.phase != Phase::Working => Err(reason.clone()),
        (SetbackKind::Message, _) => {
            Ok(WaitingFor::new(WaitKind::Provider, at.now, reason.clone()))
        }
        (SetbackKind::Budget, _) => Ok(WaitingFor::new(WaitKind::Budget, until, reason.clone())),
        (_, None) => Err(format!(
            "{reason}; with `limits.wait` the run would wait this out, and `troth retry` continues it"
        )),
        (SetbackKind::Stall, _) if at.strand.history.agent.stalls >= MOST_STALLS => {
            Err(format!("{reason}, and had been continued {MOST_STALLS} times already"))
        }
        (_, Some(left)) if needed > left => Err(format!(
            "{reason}; the wait until {until:.0} is more than the {} left of `limits.wait`",
            duration::show(left)
        )),
        _ => Ok(WaitingFor::new(WaitKind::Provider, until, reason.clone())),
    }
}

fn end_of(at: &At<'_>, setback: &Setback) -> Timestamp {
    let earlier = at.strand.history.agent.setbacks;
    match setback.until {
        _ if setback.kind == SetbackKind::Stall => at.now,
        Some(until) if until > at.now => until,
        // It may just have passed while the client wound down. One that stays past is no guide.
        Some(_) if earlier < 3 => after(at.now, Duration::from_secs(1)),
        _ => after(
            at.now,
            FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(earlier)).min(LONGEST_BACKOFF),
        ),
    }
}
