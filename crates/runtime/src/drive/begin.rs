//! What comes before a driver works on a run: a slot, its workflow's decisions, and its workspace.

use troth_machine::{Caller, Command, Status};

use super::Runtime;
use crate::{
    Error, Journal, Observer, Result,
    slots::{self, Slot},
    waiting::{Children, Wait},
};

impl Runtime {
    /// `None` where the run may not work now.
    pub(super) fn begin_turn(
        &self,
        journal: &mut Journal,
        observer: &dyn Observer,
    ) -> Result<Option<Slot>> {
        let Some(slot) = self.take_slot(journal, observer)? else { return Ok(None) };
        let (run, effects) = (journal.run(), &self.effects);
        if !run.path.is_empty() || run.status() != Status::Running || run.is_aborting() {
            return Ok(Some(slot));
        }
        let was_recorded = !journal.is_new() && run.start.caller.is_retriable();
        let block = was_recorded
            .then(|| effects.block_of_queued(self, run, observer))
            .transpose()?
            .flatten();
        let end = match block.ok_or_else(|| effects.create_workspace(self, run)) {
            Ok(reason) => Command::Block { reason },
            // The person who is starting it hears why, and no run is needed to say so.
            Err(Err(Error::Setup(reason)))
                if !journal.is_new() || run.start.caller != Caller::Person =>
            {
                Command::Fail { reason }
            }
            Err(made) => return made.map(|()| Some(slot)),
        };
        journal.apply(&end, effects.now()).map(|()| Some(slot))
    }

    fn take_slot(&self, journal: &mut Journal, observer: &dyn Observer) -> Result<Option<Slot>> {
        let (ledger, run) = (&self.ledger, journal.run());
        // A run that is ending is not kept from that, and its place is dropped by whoever comes to it.
        if run.status().is_final() || run.is_aborting() {
            return Ok(Some(Slot::default()));
        }
        match slots::take(ledger, &self.capacity, run)? {
            Ok(slot) => {
                let was_queued = run.queued.is_some();
                if was_queued {
                    journal.transact(observer, |journal| {
                        journal.apply(&Command::Admit, self.effects.now())
                    })?;
                }
                // A crash may have come between those two.
                if !journal.is_new()
                    && (was_queued || journal.run().definition.plan.concurrency.is_some())
                {
                    slots::leave_queue(ledger, journal.run())?;
                }
                Ok(Some(slot))
            }
            Err(reason) => {
                if run.queued.is_some() || Children::default().wait_of(ledger, run)? == Wait::Over {
                    slots::join_queue(ledger, run)?;
                    let queue = Command::Queue { reason };
                    journal
                        .transact(observer, |journal| journal.apply(&queue, self.effects.now()))?;
                }
                Ok(journal.run().is_aborting().then(Slot::default))
            }
        }
    }
}
