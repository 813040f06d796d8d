//! Chooses the drivers for a permitted call, and makes it.

use std::{path::Path, time::Instant};

use parking_lot::Mutex;
use troth_drivers::{Setting, Warnings, command::CommandDriver, http::HttpDriver, mcp::McpDriver};
use troth_gate::{Driver, Permit};
use troth_machine::{Call, Caller, Failure, Outcome, Site, StoredFile, Trace};
use troth_plan::{Capability, DriverSpec, EffectKind, Value, builtin, limits, value};
use troth_sys::{Bounds, catch_panic};

use super::{Drive, admit::Launch, child::ChildRun};
use crate::{Error, Result};

type Drivers<'a> = Vec<Box<dyn Driver<Error> + 'a>>;

/// A driver that is part of the engine.
struct Internal<F>(&'static str, F);

impl<F: Fn(&Permit) -> Result<Outcome>> Driver<Error> for Internal<F> {
    fn name(&self) -> &'static str {
        self.0
    }

    fn invoke(&self, permit: &Permit) -> Result<Outcome> {
        (self.1)(permit)
    }
}

/// A call in progress.
#[derive(Clone, Copy)]
pub(crate) struct Performing<'a> {
    pub site: &'a Site,
    pub seq: u64,
    pub call: &'a Call,
    pub setting: Setting<'a>,
    pub evidence: &'a Mutex<Vec<StoredFile>>,
}

impl Drive<'_> {
    pub(super) fn perform(
        &self,
        Launch { site, seq, call, permit, kind, timeout }: Launch,
        outer: Bounds,
    ) -> Result<(Outcome, Trace)> {
        // The process may have been frozen since it recorded the intent.
        self.journal.lock().check_lease()?;
        let began = Instant::now();
        let (workdir, run_folder, key, is_direct, project) = self.inspect(|run| {
            let is_direct = matches!(run.start.caller, Caller::Direct { .. });
            (
                run.start.places.workdir.clone(),
                super::occupied_folder(run),
                format!("{}/{site}", run.id),
                is_direct,
                run.definition.project.clone(),
            )
        });
        let key = if call.agent.is_some() { format!("{key}/{seq}") } else { key };
        let bounds = outer.within(timeout);
        let (warnings, evidence) = (Warnings::default(), Mutex::default());
        let setting = Setting {
            workdir: Path::new(&workdir),
            is_in_worktree: self.is_in_worktree,
            run_folder: Some(&run_folder),
            warnings: &warnings,
            secrets: &self.secrets,
            bounds: &bounds,
            idempotency_key: &key,
        };
        let performing = Performing { site: &site, seq, call: &call, setting, evidence: &evidence };
        let invoke = || {
            let drivers = match project.capabilities.get(&call.capability) {
                Some(capability) => self.drivers(capability, &kind, performing)?,
                None => Vec::new(),
            };
            troth_gate::invoke(permit, &drivers, &self.secrets)
        };
        let failed = |message: String| (Failure::in_doubt(&message).into(), Some(message));
        let (mut outcome, mut trace) = catch_panic(invoke).unwrap_or_else(|bug| {
            let (outcome, error) = failed(self.secrets.mask(&bug).into_owned());
            Ok((outcome, Trace { error, ..Trace::default() }))
        })?;
        (trace.call, trace.millis) = (seq, began.elapsed().as_millis() as u64);
        (trace.warnings, trace.evidence) = (warnings.take(), evidence.into_inner());
        if let Outcome::Done(output) = &outcome
            && (is_direct || call.agent.is_some())
        {
            match value::check_storable(&output.value) {
                Ok(()) => trace.value = Some(output.value.clone()),
                Err(problem) => {
                    (outcome, trace.error) =
                        failed(format!("the call was made, but its result {problem}"))
                }
            }
        }
        if let Some(child) =
            call.child.as_ref().filter(|_| !matches!(outcome, Outcome::Suspended { .. }))
        {
            trace.inner = self.engine.used_by(child)?;
        }
        Ok((outcome, trace))
    }

    fn drivers<'a>(
        &'a self,
        capability: &'a Capability,
        kind: &'a EffectKind,
        at: Performing<'a>,
    ) -> Result<Drivers<'a>> {
        let setting = at.setting;
        let only: Box<dyn Driver<Error>> = match (kind, capability.name.as_str()) {
            _ if let Some(outcome) = self.inspect(|run| self.attendant.stand_in(run, at.site)) => {
                Box::new(Internal("stub", move |_: &Permit| Ok(outcome.clone())))
            }
            (EffectKind::Agent(task), _) => Box::new(Internal("agent", move |permit: &Permit| {
                self.agent_step(task, permit, at)
            })),
            (EffectKind::Run { ok }, _) => Box::new(CommandDriver { setting, request: None, ok }),
            (EffectKind::Call, builtin::ECHO) => {
                Box::new(Internal("builtin", |permit: &Permit| {
                    Ok(Value::Object(permit.args().clone()).into())
                }))
            }
            (EffectKind::Call, builtin::PROPOSE) => {
                Box::new(Internal("builtin", move |permit: &Permit| {
                    let run = self.inspect(Clone::clone);
                    self.engine.propose_by_call(
                        &run,
                        &at.call.principal(&run.start.principal),
                        permit.args().clone(),
                        setting.idempotency_key,
                    )
                }))
            }
            (EffectKind::Call, _) => return self.declared_drivers(capability, at),
            (EffectKind::Lane { .. }, _) => {
                Box::new(Internal("lane", move |permit: &Permit| self.lane_step(permit, at)))
            }
        };
        Ok(vec![only])
    }

    fn declared_drivers<'a>(
        &'a self,
        capability: &'a Capability,
        at: Performing<'a>,
    ) -> Result<Drivers<'a>> {
        let mut drivers: Drivers<'a> = Vec::new();
        let mut child = at.call.child.clone().unwrap_or_default();
        for spec in &capability.drivers {
            if let Some(file) = spec.workflow() {
                // The drivers before a child run that exists have had their turn.
                if self.engine.store.run(&child)?.is_some() {
                    drivers.clear();
                }
                let id = std::mem::take(&mut child);
                child = super::admit::derived_id(&id);
                drivers.push(Box::new(ChildRun { drive: self, at, id, file: &file.name }));
                continue;
            }
            let invoke = move |permit: &Permit| {
                // Each driver gets the whole timeout, or one that hangs would leave none for the next.
                let timeout = at.setting.bounds.timeout();
                let bounds = at.setting.bounds.renewed(if timeout > limits::LONGEST_DURATION / 2 {
                    limits::COMMAND_TIMEOUT
                } else {
                    timeout
                });
                let setting = Setting { bounds: &bounds, ..at.setting };
                match spec {
                    _ if bounds.check().is_err() => {
                        Ok(Failure::new("the call was stopped before it began").into())
                    }
                    DriverSpec::Command { request, ok } => {
                        CommandDriver { setting, request: Some(request), ok }.invoke(permit)
                    }
                    DriverSpec::Mcp { request, tool } => {
                        McpDriver { setting, servers: &self.engine.servers, request, tool }
                            .invoke(permit)
                    }
                    _ => HttpDriver { setting, request: spec.request() }.invoke(permit),
                }
            };
            drivers.push(Box::new(Internal(spec.name(), invoke)));
        }
        Ok(drivers)
    }
}
