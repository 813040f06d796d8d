//! The whole results of calls, which their handles give access to.

use troth_gate::firewall::{self, Query};
use troth_machine::{Call, Event, Run, Site, Verdict};
use troth_plan::{EffectId, Value};

use crate::{Error, Ledger, Result};

/// A call's end usually follows it closely.
const PAGE: u64 = 64;

/// `refusal` says why the handle is closed to whoever asks. Only the opening of `run` is needed.
pub fn page(
    ledger: &Ledger,
    run: &Run,
    handle: &EffectId,
    query: &Query,
    refusal: impl Fn(&Site, &Call) -> Result<Option<String>>,
) -> Result<Value> {
    let not_found = || Error::not_found("handle", handle);
    let is_there = |(owner, seq): &(_, u64)| *owner == run.id && *seq < troth_ledger::ONWARD / 2;
    let (_, seq) = handle.parts().filter(is_there).ok_or_else(not_found)?;
    let ruling = ledger.records_in(&run.id, seq..seq + 1)?.pop();
    let (site, call, _) =
        ruling.as_ref().and_then(|record| call_in(&record.event)).ok_or_else(not_found)?;
    for first in (seq + 1..).step_by(PAGE as usize) {
        let records = ledger.records_in(&run.id, first..first + PAGE)?;
        let end = records
            .iter()
            .find_map(|record| record.event.trace().filter(|trace| trace.call == seq));
        if let Some(value) = end.and_then(|trace| trace.value.as_ref()) {
            if let Some(reason) = refusal(site, call)? {
                return Err(Error::Denied(format!("the handle `{handle}` is closed: {reason}")));
            }
            return firewall::expand(value, permitted_fields(run, call), query)
                .map_err(Error::Denied);
        }
        if end.is_some() || records.len() < PAGE as usize {
            break;
        }
    }
    Err(not_found())
}

pub fn permitted_fields<'r>(run: &'r Run, call: &Call) -> Option<&'r [String]> {
    run.definition.project.capabilities.get(&call.capability)?.fields.as_deref()
}

/// The call that an event rules on.
pub fn call_in(event: &Event) -> Option<(&Site, &Call, Verdict)> {
    match event {
        Event::CallStarted { site, call } => Some((site, call, Verdict::Allow)),
        Event::CallDenied { site, call, reason } => {
            Some((site, call, Verdict::Deny(reason.clone())))
        }
        Event::QuestionAsked(question)
            if question.kind == troth_machine::QuestionKind::Approval =>
        {
            Some((&question.site, question.call.as_deref()?, Verdict::NeedsApproval))
        }
        _ => None,
    }
}
