//! Triggers: events from a webhook or a poll, each of which may start one run.

pub(crate) mod deliveries;
mod poll;
mod signature;
mod start;

use std::path::PathBuf;

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::json;
use troth_analysis::Workflow;
use troth_engine::{Ledger, Result};
use troth_gate::Secrets;
use troth_plan::{Definition, Expr, Feed, Map, Trigger, Value, bind_arguments, duration, value};
use troth_runtime::{path_text, random_id};

pub use self::{
    deliveries::{Delivery, Outcome},
    poll::Polled,
    signature::Incoming,
};
use crate::Service;

const LONGEST_KEY: usize = 1000;

/// A workflow that has triggers.
#[derive(Clone)]
pub struct Listener {
    pub(crate) file: PathBuf,
    pub(crate) root: PathBuf,
    pub(crate) definition: Definition,
}

/// The JSON keys here, and in the types below, are a promise.
#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Triggers")]
pub struct Report {
    pub workflow: String,
    pub triggers: Vec<TriggerReport>,
    /// Newest first.
    pub deliveries: Vec<Delivery>,
}

#[derive(Debug, Serialize, JsonSchema)]
#[schemars(rename = "Trigger")]
pub struct TriggerReport {
    pub name: String,
    /// A webhook's path, or how often it polls.
    pub source: String,
    pub last_poll: Option<Polled>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct Trial {
    #[serde(flatten)]
    pub delivery: Delivery,
    pub inputs: Map,
}

/// Why a request was not taken as a delivery.
pub enum Rejection {
    UnknownHook,
    BadSignature,
    /// The server cannot check it, for this reason.
    NoSecret(String),
}

impl Listener {
    pub fn of(workflow: &Workflow) -> Option<Self> {
        let listener = || Self {
            file: workflow.file(),
            root: workflow.examined.root.clone(),
            definition: workflow.definition.clone(),
        };
        (!workflow.definition.plan.triggers.is_empty()).then(listener)
    }

    /// With the newest `most` deliveries.
    pub fn report(&self, ledger: &Ledger, most: u32) -> Result<Report> {
        let describe = |trigger: &Trigger| {
            let source = match &trigger.source {
                Feed::Webhook { name, scheme, .. } => format!("POST /hooks/{name} ({scheme})"),
                Feed::Poll { capability, every, .. } => {
                    format!("`{}` every {}", capability.name, duration::show(*every))
                }
            };
            Ok(TriggerReport {
                name: trigger.name().to_owned(),
                source,
                last_poll: poll::last(ledger, self, trigger)?,
            })
        };
        Ok(Report {
            workflow: self.definition.plan.name.clone(),
            triggers: self.triggers().map(describe).collect::<Result<_>>()?,
            deliveries: deliveries::of(ledger, &self.owner(), most)?,
        })
    }

    pub fn has_key(&self, ledger: &Ledger, key: &str) -> Result<bool> {
        Ok(deliveries::claimed(ledger, &self.owner(), key)?.is_some())
    }

    /// Lets a key start another run.
    pub fn forget(&self, ledger: &Ledger, key: &str) -> Result<Delivery> {
        deliveries::forget(ledger, &self.owner(), key)
    }

    /// What each trigger would make of a payload. Nothing is stored.
    pub fn try_out(
        &self,
        ledger: &Ledger,
        payload: &Value,
        event_type: &str,
    ) -> Result<Vec<Trial>> {
        let mut trials = Vec::new();
        for trigger in self.triggers() {
            let listed =
                matches!(trigger.source, Feed::Poll { .. }).then(|| payload.as_array()).flatten();
            for event in listed.map_or(std::slice::from_ref(payload), Vec::as_slice) {
                let (mut delivery, inputs) = self.judge(trigger, Ok(event), event_type);
                let key = delivery.key.as_ref().filter(|_| delivery.outcome == Outcome::Accepted);
                if let Some(run) = key
                    .map(|key| deliveries::claimed(ledger, &self.owner(), key))
                    .transpose()?
                    .flatten()
                {
                    delivery = delivery.repeating(run);
                }
                trials.push(Trial { delivery, inputs });
            }
        }
        Ok(trials)
    }

    pub(crate) fn triggers(&self) -> impl Iterator<Item = &Trigger> {
        self.definition.plan.triggers.iter()
    }

    /// Keys belong to a workflow's name in its project, so they outlast a file that is renamed.
    fn owner(&self) -> String {
        format!("{} in {}", self.definition.plan.name, self.root.display())
    }

    fn secrets(&self) -> Secrets {
        Secrets::of(&self.definition.project, |variable| std::env::var(variable).ok())
    }

    /// Whether the event is one to start a run, and with which inputs.
    fn judge(
        &self,
        trigger: &Trigger,
        event: Result<&Value, &String>,
        event_type: &str,
    ) -> (Delivery, Map) {
        let (plan, at, secrets) = (&self.definition.plan, Timestamp::now(), self.secrets());
        let mut key = None;
        let mut weigh = || {
            let refused = |reason: String| (Outcome::Refused, reason);
            let scope = value::into_map(
                json!({ Trigger::EVENT: event.map_err(|fault| refused(fault.clone()))?, Trigger::EVENT_TYPE: event_type, Trigger::NOW: at }),
            );
            let evaluate = |what: &str, expr: &Expr| {
                expr.eval(&scope)
                    .map(|value| value.into_owned())
                    .map_err(|error| refused(format!("`{what}` cannot be made: {error}")))
            };
            match trigger.when.as_ref().map_or(Ok(true), |when| when.holds(&scope)) {
                Ok(true) => {}
                Ok(false) => return Err((Outcome::Ignored, "`when` is false".to_owned())),
                // A hook is sent events of many shapes.
                Err(error) if error.is_absence() => {
                    return Err((Outcome::Ignored, format!("`when` does not apply: {error}")));
                }
                Err(error) => return Err(refused(format!("`when` cannot be told: {error}"))),
            }
            let text = trigger
                .key
                .as_ref()
                .map(|key| evaluate("key", key))
                .transpose()?
                .map(|key| {
                    value::check_digits(&key)
                        .map(|()| key)
                        .map_err(|problem| refused(format!("its `key` {problem}")))
                })
                .transpose()?
                .map(|key| secrets.mask(&value::text(&key)).into_owned());
            if text.as_ref().is_some_and(|text| {
                ["", "null"].contains(&text.as_str()) || text.len() > LONGEST_KEY
            }) {
                return Err(refused(format!(
                    "its `key` is empty, or past the limit of {LONGEST_KEY} bytes"
                )));
            }
            key = text;
            let mut inputs = trigger
                .inputs
                .iter()
                .map(|each| Ok((each.name.clone(), evaluate(&each.name, &each.value)?)))
                .collect::<Result<Map, _>>()?;
            secrets.mask_map(&mut inputs);
            bind_arguments(&plan.inputs, inputs.clone(), "input").map(|_| inputs).map_err(refused)
        };
        let (outcome, reason, inputs) = match weigh() {
            Ok(inputs) => (Outcome::Accepted, None, inputs),
            Err((outcome, reason)) => {
                (outcome, Some(secrets.mask(&reason).into_owned()), Map::new())
            }
        };
        let (workflow, file, trigger) =
            (plan.name.clone(), path_text(&self.file), trigger.name().to_owned());
        (Delivery { workflow, file, trigger, at, key, outcome, run: None, reason }, inputs)
    }
}

impl Service {
    /// Each delivery is durable when this returns.
    pub fn receive(
        &self,
        hook: &str,
        incoming: &Incoming<'_>,
    ) -> Result<Result<Vec<Delivery>, Rejection>> {
        let (mut rejection, mut received) = (Rejection::UnknownHook, Vec::new());
        let event = std::cell::LazyCell::new(|| parse(incoming.body));
        for listener in self.listeners().iter() {
            for trigger in listener.triggers() {
                let Feed::Webhook { name, secret, scheme } = &trigger.source else { continue };
                match (name == hook).then(|| {
                    listener
                        .secrets()
                        .value(&secret.name)
                        .map(|secret| incoming.is_signed(*scheme, secret, Timestamp::now()))
                }) {
                    None => {}
                    Some(Ok(false)) => rejection = Rejection::BadSignature,
                    Some(Err(cause)) => rejection = Rejection::NoSecret(cause),
                    Some(Ok(true)) => received.push(self.take_in(
                        listener,
                        listener.judge(trigger, event.as_ref(), incoming.event_type()),
                        incoming.id(),
                    )?),
                }
            }
        }
        if let Rejection::NoSecret(cause) = &rejection {
            self.observer
                .warn(&format!("a delivery to the hook `{hook}` cannot be checked: {cause}"));
        }
        Ok(if received.is_empty() { Err(rejection) } else { Ok(received) })
    }

    pub fn has_hook(&self, hook: &str) -> bool {
        let is_it = |trigger: &Trigger| matches!(&trigger.source, Feed::Webhook { name, .. } if name == hook);
        self.listeners().iter().any(|listener| listener.triggers().any(is_it))
    }

    fn take_in(
        &self,
        listener: &Listener,
        (mut delivery, inputs): (Delivery, Map),
        id: Option<&str>,
    ) -> Result<Delivery> {
        let (ledger, owner, unique) = (self.ledger(), listener.owner(), random_id(26)?);
        if delivery.outcome == Outcome::Accepted {
            delivery = deliveries::claim(ledger, &owner, id.unwrap_or(&unique), delivery, inputs)?;
        }
        match delivery.outcome {
            Outcome::Accepted => self.has_work.ring(),
            _ => deliveries::note_miss(ledger, &owner, &unique, &delivery)?,
        }
        Ok(delivery)
    }
}

/// GitHub and Gitea send a form unless they are told otherwise.
pub fn parse(body: &[u8]) -> Result<Value, String> {
    let field =
        body.starts_with(b"payload=").then(|| form_urlencoded::parse(body).next()).flatten();
    let text = field.map_or_else(|| String::from_utf8_lossy(body), |(_, payload)| payload);
    troth_plan::json::parse_result(text.trim_start_matches('\u{feff}'))
        .map_err(|error| format!("the payload is not JSON: {error}"))
}
