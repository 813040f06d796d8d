//! A trigger that asks for its events.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use troth_engine::{Ledger, Result, housekeeping};
use troth_machine::after;
use troth_plan::{Feed, Map, RunId, Trigger, Value, digest::sha256, value};
use troth_runtime::{
    errand::Errand,
    random_id,
    stored::{Storable, Stored},
};

use super::{Listener, Outcome, deliveries};
use crate::Service;

/// A stored format, whose JSON keys are a promise.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Polled {
    #[schemars(with = "String")]
    pub at: Timestamp,
    /// Of the call. It is dropped at the next poll, unless it has started a run.
    pub run: RunId,
    pub events: usize,
    pub accepted: usize,
    pub error: Option<String>,
}

impl Storable for Polled {
    const KIND: &str = "poll";
}

fn name(listener: &Listener, trigger: &Trigger) -> String {
    let place = listener.triggers().position(|each| each.span == trigger.span).unwrap_or_default();
    format!("poll {} of `{}` for {}", place + 1, trigger.name(), listener.owner())
}

pub(super) fn last(
    ledger: &Ledger,
    listener: &Listener,
    trigger: &Trigger,
) -> Result<Option<Polled>> {
    Ok(Stored::find(ledger, &name(listener, trigger))?.map(|found| found.value))
}

fn due_at(ledger: &Ledger, listener: &Listener, trigger: &Trigger) -> Result<Option<Timestamp>> {
    let (Feed::Poll { every, .. }, now) = (&trigger.source, Timestamp::now()) else {
        return Ok(None);
    };
    // The clock may have been set back.
    let last = last(ledger, listener, trigger)?.filter(|last| last.at <= after(now, *every));
    Ok(Some(last.map_or(now, |last| after(last.at, *every))))
}

fn has_come(due: Option<Timestamp>) -> bool {
    due.is_some_and(|due| due <= Timestamp::now())
}

impl Service {
    /// Gives the time of the next poll.
    pub(crate) fn poll_due(&self) -> Result<Option<Timestamp>> {
        let mut next = None;
        for listener in self.listeners().iter() {
            for trigger in listener.triggers() {
                let due = due_at(self.ledger(), listener, trigger)?;
                next = next.into_iter().chain(due).min();
                if has_come(due) {
                    let (listener, trigger) = (listener.clone(), trigger.clone());
                    self.spawn(name(&listener, &trigger), 0, move |service| {
                        service.poll(&listener, &trigger)
                    });
                }
            }
        }
        Ok(next)
    }

    fn poll(&self, listener: &Listener, trigger: &Trigger) -> Result<()> {
        let (ledger, name, owner) = (self.ledger(), name(listener, trigger), listener.owner());
        let (Some(_lock), Feed::Poll { capability, args, .. }) =
            (ledger.try_lock(&name)?, &trigger.source)
        else {
            return Ok(());
        };
        if !has_come(due_at(ledger, listener, trigger)?) {
            return Ok(());
        }
        let mut polled = Polled {
            at: Timestamp::now(),
            run: random_id(RunId::LENGTH)?.into(),
            events: 0,
            accepted: 0,
            error: None,
        };
        let scope = value::into_map(json!({ Trigger::NOW: polled.at }));
        let args = args.iter().map(|each| {
            Ok((
                each.name.clone(),
                each.value.eval(&scope).map_err(|error| error.to_string())?.into_owned(),
            ))
        });
        let result = match args.collect::<Result<Map, String>>() {
            Ok(args) => Errand {
                purpose: "poll",
                id: polled.run.clone(),
                root: &listener.root,
                capability: &capability.name,
                args,
            }
            .run(&self.engine.runtime)?,
            Err(cause) => Err(cause),
        };
        let found = result.as_ref().map_err(String::clone).and_then(events);
        polled.error = found.as_ref().err().cloned();
        for event in found.unwrap_or_default() {
            let (delivery, inputs) = listener.judge(trigger, Ok(event), "");
            polled.events += 1;
            // The same events come at every poll, so only what is new is noted.
            match delivery.outcome {
                Outcome::Accepted => {
                    polled.accepted += usize::from(
                        deliveries::claim(ledger, &owner, "", delivery, inputs)?.outcome
                            == Outcome::Accepted,
                    )
                }
                Outcome::Refused => deliveries::note_miss(
                    ledger,
                    &owner,
                    &sha256(json!([delivery.key, delivery.reason]).to_string()),
                    &delivery,
                )?,
                _ => {}
            }
        }
        let mut stored = Stored::find(ledger, &name)?
            .unwrap_or_else(|| Stored::new(name.clone(), Polled { error: None, ..polled.clone() }));
        let earlier = std::mem::replace(&mut stored.value, polled);
        stored.save(ledger)?;
        stored
            .value
            .error
            .iter()
            .filter(|_| stored.value.error != earlier.error)
            .for_each(|cause| self.observer.warn(&format!("{name} failed: {cause}")));
        if earlier.accepted == 0 && earlier.run != stored.value.run {
            housekeeping::drop_run(ledger, &earlier.run)?;
        }
        Ok(())
    }
}

/// A list, which a command may have printed, or which may be the one list in an object.
fn events(result: &Value) -> Result<&[Value], String> {
    let is_of_command = result.get("exit_code").is_some() && result.get("stderr").is_some();
    let data = if is_of_command {
        result.get("json").ok_or("the command printed no JSON")?
    } else {
        result
    };
    let inner = Vec::from_iter(
        data.as_object().into_iter().flat_map(Map::values).filter_map(Value::as_array),
    );
    match (data.as_array(), inner.as_slice()) {
        (Some(list), _) | (_, &[list]) => Ok(list),
        _ => {
            Err(format!("it gave {}, and not a list or an object with one list", value::kind(data)))
        }
    }
}
