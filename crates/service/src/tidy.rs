//! Drops what a server would otherwise gather for ever.

use troth_engine::{Result, schedules::Slot};
use troth_runtime::stored::{Storable, Stored};

use crate::{Service, triggers};

/// For each schedule. A slot's run has an id that is derived from it, so none can fire twice for this.
const SLOTS_KEPT: usize = 100;

pub(crate) fn tidy(service: &Service) -> Result<()> {
    let ledger = service.ledger();
    for file in ledger.store.document_groups(Slot::KIND)? {
        let slots = Stored::<Slot>::all(ledger, Some(&file))?;
        slots.into_iter().rev().skip(SLOTS_KEPT).try_for_each(|slot| slot.remove(ledger))?;
    }
    triggers::deliveries::forget_old(ledger, jiff::Timestamp::now())
}
