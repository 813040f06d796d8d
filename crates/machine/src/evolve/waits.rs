//! Steps that wait for a time or a signal, and the slots that they give up.

use std::time::Duration;

use jiff::Timestamp;
use troth_plan::Value;

use crate::{
    Run, WaitKind, WaitingFor,
    strand::{State, StrandId},
};

pub(super) fn park(run: &mut Run, id: StrandId, wait: &WaitingFor, at: Timestamp) -> Option<()> {
    if let (WaitKind::Provider, Some(until)) = (wait.kind, wait.until) {
        let more = run.wait_needed(at, until);
        run.waited = (run.waited.0 + more, run.waited.1.max(until));
        run.wait_left = run.wait_left.map(|left| left.saturating_sub(more));
    }
    let early = run.signals.iter().position(|(name, _)| Some(name) == wait.signal.as_ref());
    let strand = run.strands.get_mut(&id)?;
    strand.history.signal.clone_from(&wait.signal);
    strand.state = match early.and_then(|index| run.signals.remove(index)) {
        Some((_, value)) => State::Signalled(value),
        None => State::Parked(wait.clone()),
    };
    Some(())
}

/// One signal ends one wait: the oldest, or else the next to begin.
pub(super) fn signal(run: &mut Run, name: &str, value: &Value, at: Timestamp) {
    let waiter = run.strands.iter_mut().find(|(_, strand)| {
        matches!(&strand.state, State::Parked(wait) if wait.signal.as_deref() == Some(name) && !wait.is_over(at))
    });
    let Some((&id, strand)) = waiter else {
        return run.signals.push_back((name.to_owned(), value.clone()));
    };
    strand.state = State::Signalled(value.clone());
    recount(run, id);
}

/// Tells the strands above one that has changed whether it is idle.
pub(super) fn recount(run: &mut Run, mut id: StrandId) -> Option<()> {
    loop {
        let strand = run.strands.get_mut(&id)?;
        let has_work_below =
            matches!(&strand.state, State::Open(bodies) if bodies.idle < bodies.running);
        let is_idle = strand.is_blocked() && !has_work_below;
        if std::mem::replace(&mut strand.is_idle, is_idle) == is_idle {
            return Some(());
        }
        id = strand.parent?.0;
        if let State::Open(bodies) = &mut run.strands.get_mut(&id)?.state {
            bodies.idle = if is_idle { bodies.idle + 1 } else { bodies.idle.saturating_sub(1) };
        }
    }
}

impl Run {
    /// How much of `limits.wait` a wait uses, beside those that are under way.
    pub(crate) fn wait_needed(&self, from: Timestamp, until: Timestamp) -> Duration {
        until.duration_since(from.max(self.waited.1)).try_into().unwrap_or_default()
    }
}
