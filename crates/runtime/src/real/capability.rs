//! The drivers that a project declares for a capability.

use troth_drivers::{command::CommandDriver, http::HttpDriver, mcp::McpDriver};
use troth_gate::{Driver, Permit, effect::Setting};
use troth_login::Logins;
use troth_machine::FailureKind;
use troth_plan::{Capability, DriverSpec, RunId, limits};

use super::{Real, child::ChildRun};
use crate::{Drivers, Performing, Result, driver};

pub(super) fn drivers<'a>(
    capability: &'a Capability,
    real: &'a Real,
    at: Performing<'a>,
) -> Result<Drivers<'a>> {
    let servers = &*real.servers;
    let mut drivers: Drivers<'a> = Vec::new();
    let mut child = at.call.child.clone().unwrap_or_default();
    for spec in &capability.drivers {
        if let Some(file) = spec.workflow() {
            // The drivers before a child run that exists have had their turn.
            if at.turn.runtime.ledger.has(&child)? {
                drivers.clear();
            }
            let id = std::mem::take(&mut child);
            child = RunId::derived(&id);
            drivers.push(Box::new(ChildRun {
                at,
                id,
                file: &file.name,
                services: &*real.services,
            }));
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
                    Ok(FailureKind::Stopped.failure("the call was stopped before it began").into())
                }
                DriverSpec::Command { request, ok } => {
                    CommandDriver { setting, request: Some(request), ok }.invoke(permit)
                }
                DriverSpec::Mcp { request, tool } => McpDriver {
                    setting,
                    servers,
                    logins: &Logins::at(at.turn.runtime.ledger.home.logins()),
                    request,
                    tool,
                }
                .invoke(permit),
                DriverSpec::Http { request, reading } => {
                    HttpDriver { setting, request, reading }.invoke(permit)
                }
                DriverSpec::Workflow { .. } => unreachable!("a child run has its own driver"),
            }
        };
        drivers.push(driver(spec.name(), invoke));
    }
    Ok(drivers)
}
