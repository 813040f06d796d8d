//! A token, as the gate meets it: behind a run that `troth call` made.

use jiff::Timestamp;
use troth_gate::Token;
use troth_machine::{Caller, Run};

use crate::{Ledger, Result, stored::Stored};

pub(crate) fn behind(run: &Run) -> Option<&str> {
    match &run.start.caller {
        Caller::Direct { token } => token.as_deref(),
        _ => None,
    }
}

/// Why the token behind a run does not allow a capability at this moment.
pub fn refusal(ledger: &Ledger, run: &Run, capability: &str) -> Result<Option<String>> {
    let Some(id) = behind(run) else { return Ok(None) };
    Ok(match Stored::<Token>::all(ledger, Some(id))?.pop() {
        Some(stored) => stored.value.refusal(&run.start.places.root, capability, Timestamp::now()),
        None => Some("the token is not one that was issued here".to_owned()),
    })
}
