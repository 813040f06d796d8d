//! A step's waits: for a time, for a signal, and for its turn after either.

use std::collections::HashSet;

use serde_json::json;
use troth_plan::{Map, StepKind, Value, Wait, duration};

use super::step::{At, Progress};
use crate::{
    Event, WaitKind, WaitingFor, after,
    scope::StrandScope,
    strand::{State, Strand},
};

impl At<'_> {
    pub(super) fn park(&self, wait: &Wait) -> Progress {
        let subject = self.scope.text(wait.subject())?;
        let timer = |until| {
            WaitingFor::new(WaitKind::Timer, until, format!("the step `{}`", self.site.label()))
        };
        let wait = match wait {
            Wait::For(_) => timer(after(self.now, duration::parse(&subject)?)),
            Wait::Until(_) => timer(duration::parse_time(&subject)?),
            Wait::Signal { timeout, .. } => WaitingFor {
                kind: WaitKind::Signal,
                until: timeout.map(|timeout| after(self.now, timeout)),
                reason: format!("the signal `{subject}`"),
                signal: Some(subject),
            },
        };
        Ok(Event::StepParked { site: self.site.clone(), wait, setback: None, trace: None })
    }

    /// Its time has come.
    pub(super) fn end_wait(&self, wait: &WaitingFor) -> Progress {
        match wait.kind {
            WaitKind::Provider | WaitKind::Budget | WaitKind::Slot => {
                Ok(Event::StepWoken { site: self.site.clone() })
            }
            WaitKind::Timer => self.finish(self.scope, Map::new()),
            WaitKind::Signal => self.take_signal(None),
        }
    }

    pub(super) fn take_signal(&self, value: Option<&Value>) -> Progress {
        let result = json!({ "value": value, "timed_out": value.is_none() });
        self.finish(StrandScope { local: Some(("result", &result)), ..self.scope }, Map::new())
    }

    /// An element that gave up its slot starts no effect while `concurrency` others have one in flight.
    pub(super) fn has_slot(&self) -> bool {
        self.bodies_around(self.strand).all(|(owner, own)| {
            let step = self.run.strands.get(&owner).and_then(Strand::step);
            let slots = match step.map(|step| &step.kind) {
                Some(StepKind::ForEach(each)) if each.continues_on_wait => {
                    each.concurrency.unwrap_or(1)
                }
                _ => return true,
            };
            let calling =
                self.run.strands.values().filter(|other| matches!(other.state, State::Calling));
            let busy: HashSet<_> = calling
                .flat_map(|other| self.bodies_around(other))
                .filter(|body| body.0 == owner)
                .collect();
            busy.len() < slots || busy.contains(&(owner, own))
        })
    }

    /// Each enclosing step's strand, and which of its bodies holds this one.
    fn bodies_around(&self, strand: &Strand) -> impl Iterator<Item = (u64, u64)> {
        std::iter::successors(strand.parent, |(owner, _)| self.run.strands.get(owner)?.parent)
    }
}
