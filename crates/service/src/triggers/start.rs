//! Starts the runs of the deliveries that have been accepted, in the order that they came.

use std::time::Duration;

use jiff::Timestamp;
use troth_engine::{Error, Result, starts};
use troth_machine::{Caller, after};
use troth_plan::Map;
use troth_runtime::{Origin, stored::Stored};

use super::{
    Outcome,
    deliveries::{self, Claim},
};
use crate::Service;

/// The waits between them double, and come to an hour and a half.
const ATTEMPTS: u32 = 10;
const FIRST_WAIT: Duration = Duration::from_secs(10);
const JOB: &str = "starting what triggers have accepted";

impl Service {
    pub(crate) fn start_accepted(&self) -> Result<()> {
        if !self.is_doing(JOB) && !self.accepted()?.is_empty() {
            self.spawn(JOB.to_owned(), 0, |service| {
                service.accepted()?.iter().try_for_each(|claim| service.start_claim(&claim.key))
            });
        }
        Ok(())
    }

    fn accepted(&self) -> Result<Vec<Stored<Claim>>> {
        let mut pending = deliveries::pending(self.ledger())?;
        pending.retain(|Stored { value: claim, .. }| {
            claim.not_before <= Timestamp::now() && self.serves(&claim.delivery.file)
        });
        Ok(pending)
    }

    fn start_claim(&self, key: &str) -> Result<()> {
        let (runtime, ledger) = (&self.engine.runtime, self.ledger());
        if runtime.interrupt.is_requested() {
            return Err(Error::Interrupted);
        }
        let Some(_lock) = ledger.try_lock(key)? else { return Ok(()) };
        let Some(mut stored) = Stored::<Claim>::find(ledger, key)?
            .filter(|found| found.value.delivery.outcome == Outcome::Accepted)
        else {
            return Ok(());
        };
        let Claim { owner, delivery, inputs, attempts, not_before } = &mut stored.value;
        let id = delivery.run.clone().unwrap_or_default();
        let start = || {
            let caller =
                Caller::Trigger { name: delivery.trigger.clone(), key: delivery.key.clone() };
            let origin = Origin { caller, id: Some(id.clone()), ..Origin::default() };
            runtime.record(
                starts::prepare(
                    runtime,
                    delivery.file.as_ref(),
                    |_| inputs.clone(),
                    origin,
                    &*self.observer,
                )?,
                &*self.observer,
            )
        };
        match (!ledger.has(&id)?).then(start).transpose() {
            Ok(_) => {
                (delivery.outcome, delivery.reason, *inputs) = (Outcome::Started, None, Map::new());
                self.take_up(&id)?;
            }
            Err(error @ (Error::Ledger(_) | Error::Interrupted)) => return Err(error),
            Err(error) => {
                self.observer
                    .warn(&format!("a delivery for {} started no run: {error}", delivery.workflow));
                *not_before = after(Timestamp::now(), FIRST_WAIT * 2u32.pow(*attempts));
                (delivery.reason, *attempts) = (Some(error.to_string()), *attempts + 1);
                // A fetch may work next time, and a file may be mended, but its inputs will be the same.
                if *attempts >= ATTEMPTS || matches!(error, Error::Usage(_) | Error::Refused(_)) {
                    (delivery.outcome, delivery.run) = (Outcome::Refused, None);
                    deliveries::note_miss(ledger, owner, &format!("{key} {error}"), delivery)?;
                    return stored.remove(ledger);
                }
            }
        }
        // Its key may have been forgotten meanwhile.
        stored.save_once(ledger)
    }
}
