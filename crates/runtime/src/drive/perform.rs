//! Makes a permitted call, and traces it.

use std::{path::Path, time::Instant};

use parking_lot::Mutex;
use troth_gate::effect::{Setting, Warnings};
use troth_machine::{
    Call, Caller, FailureKind, Outcome, Run, Site, Spend, Spender, StoredFile, Trace,
};
use troth_plan::{EffectId, EffectKind, expr::Entry, trust::RESULT, value};
use troth_sys::{Bounds, catch_panic};

use super::{Launch, Turn, occupied_folder};
use crate::{Result, feed::Remark};

/// A call in progress.
#[derive(Clone, Copy)]
pub struct Performing<'a> {
    pub(crate) turn: &'a Turn<'a>,
    pub site: &'a Site,
    /// The event that holds its intent.
    pub seq: u64,
    pub call: &'a Call,
    pub kind: &'a EffectKind,
    pub setting: Setting<'a>,
    pub(crate) evidence: &'a Mutex<Vec<StoredFile>>,
}

impl Performing<'_> {
    /// The run stands still for as long as `look` takes.
    pub fn inspect<T>(&self, look: impl FnOnce(&Run) -> T) -> T {
        self.turn.inspect(look)
    }

    pub(crate) fn overhear(&self, voice: &str, tool: Option<String>, text: String) {
        self.turn.overhear(&Remark {
            at: jiff::Timestamp::now(),
            step: self.site.label(),
            call: self.seq,
            voice: voice.to_owned(),
            tool,
            text,
        });
    }
}
impl Turn<'_> {
    fn overhear(&self, remark: &Remark) {
        self.feed.add(remark);
        self.observer.overheard(remark);
    }

    pub(crate) fn perform(
        &self,
        Launch { site, seq, call, permit, kind, timeout }: Launch,
        outer: &Bounds,
    ) -> Result<(Outcome, Trace)> {
        // The process may have been frozen since it recorded the intent.
        self.check_lease()?;
        let began = Instant::now();
        let (run, places, run_folder, is_direct, project) = self.inspect(|run| {
            let is_direct =
                matches!(run.start.caller, Caller::Direct { .. } | Caller::Errand { .. });
            (
                run.id.clone(),
                run.start.places.clone(),
                occupied_folder(run),
                is_direct,
                run.definition.project.clone(),
            )
        });
        // An agent chooses the name that it calls, but only a declared one gets this far.
        let _span = tracing::info_span!("effect", id = %EffectId::new(&run, seq), capability = call.capability).entered();
        let key = if call.agent.is_some() {
            format!("{run}/{site}/{seq}")
        } else {
            format!("{}/{site}", self.inspect(|run| run.first_caller(&site).clone()))
        };
        // A child's command with no sandbox is a part of the capability, unless it is for the child's own agents' work.
        let is_capability = match kind {
            EffectKind::Call => true,
            EffectKind::Run { .. } => self.inspect(|run| {
                matches!(run.start.caller, Caller::Parent { .. })
                    && run.sandbox(&site).is_none()
                    && (places.worktree.is_none() || !run.definition.has_sandbox())
            }),
            EffectKind::Agent(_) | EffectKind::Lane { .. } => false,
        };
        let (bounds, warnings, evidence) =
            (outer.within(timeout), Warnings::default(), Mutex::default());
        // A capability's result is for its caller alone.
        let relay = |text: &str| {
            self.overhear(&Remark {
                at: jiff::Timestamp::now(),
                step: site.label(),
                call: seq,
                voice: "output".to_owned(),
                tool: None,
                text: text.to_owned(),
            })
        };
        let reads_lines =
            |entry: &Entry| {
                entry.value.paths().iter().any(|path| {
                    path.root == RESULT && path.field.is_none_or(|field| field == "lines")
                })
            };
        let is_unread =
            |run: &Run| run.step(&site).is_some_and(|step| !step.set.iter().any(reads_lines));
        let setting = Setting {
            wants_lines: is_direct || call.agent.is_some() || !self.inspect(is_unread),
            listener: (!matches!(kind, EffectKind::Call)).then_some(&relay),
            workdir: Path::new(&places.workdir),
            distrusted: Some(&places).filter(|places| places.is_sandboxed && is_capability),
            is_in_worktree: self.is_in_worktree,
            run_folder: Some(&run_folder),
            secrets: &self.secrets,
            bounds: &bounds,
            idempotency_key: &key,
            warnings: &warnings,
        };
        let at = Performing {
            turn: self,
            site: &site,
            seq,
            call: &call,
            kind: &kind,
            setting,
            evidence: &evidence,
        };
        let invoke = || {
            let capability = project.capabilities.get(&call.capability);
            let drivers = capability.map(|capability| self.runtime.effects.drivers(capability, at));
            troth_gate::invoke(permit, &drivers.transpose()?.unwrap_or_default(), &self.secrets)
        };
        let failed =
            |kind: FailureKind, message: String| (kind.in_doubt(&message).into(), Some(message));
        let (invoked, tree) = self.witness(&site, &call, &kind, || catch_panic(invoke));
        let (mut outcome, mut trace) = invoked.unwrap_or_else(|bug| {
            let (outcome, error) = failed(FailureKind::Bug, self.secrets.mask(&bug).into_owned());
            Ok((outcome, Trace { error, ..Trace::default() }))
        })?;
        (trace.call, trace.millis) = (seq, began.elapsed().as_millis() as u64);
        (trace.warnings, trace.evidence, trace.tree) =
            (warnings.take(), evidence.into_inner(), tree);
        if let Outcome::Done(output) = &outcome
            && (is_direct || call.agent.is_some())
        {
            match value::check_storable(&output.value) {
                Ok(()) => trace.value = Some(output.value.clone()),
                Err(problem) => {
                    (outcome, trace.error) = failed(
                        FailureKind::Limit,
                        format!("the call was made, but its result {problem}"),
                    )
                }
            }
        }
        let ledger = &self.runtime.ledger;
        if let Some(child) = &call.child
            && ledger.has(child)?
        {
            let child = ledger.run(child)?;
            // A crash may have come between the child's record of a reply and this run's.
            let missed = self.transact(|journal| Ok(journal.run().uncounted(&child)))?;
            if missed != Spend::default() {
                self.purse.pay(&site, Spender::Child(child.id.clone()), missed);
            }
            if !matches!(outcome, Outcome::Suspended { .. }) {
                trace.provenance =
                    self.inspect(Run::has_provenance).then(|| child.provenance_for_parent());
                (trace.wait_left, trace.inner) = (child.wait_left_above(), child.used);
            }
        }
        trace.was_cut = call.agent.is_some()
            && outer.check().is_err()
            && matches!(&outcome, Outcome::Failed(failure) if failure.in_doubt);
        let failure = if let Outcome::Failed(failure) = &outcome {
            Some(failure.kind.to_string())
        } else {
            None
        };
        tracing::info!(driver = trace.driver, millis = trace.millis, failure, "ended");
        Ok((outcome, trace))
    }
}
