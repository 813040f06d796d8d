//! What starts a workflow's runs from outside.

use std::time::Duration;

use crate::{Expr, Named, Span, expr::Entry};

#[derive(Clone, Debug)]
pub struct Trigger {
    pub span: Span,
    pub source: Feed,
    pub when: Option<Expr>,
    /// One value of it starts one run of the workflow.
    pub key: Option<Expr>,
    pub inputs: Vec<Entry>,
}

/// Where a trigger's events come from.
#[derive(Clone, Debug)]
pub enum Feed {
    Webhook { name: String, secret: Named, scheme: Scheme },
    Poll { capability: Named, args: Vec<Entry>, every: Duration },
}

/// How a webhook's sender proves itself.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantNames,
)]
#[strum(serialize_all = "lowercase")]
pub enum Scheme {
    Github,
    Gitlab,
    Standard,
}

impl Trigger {
    /// The names that its expressions may use.
    pub const EVENT: &str = "event";
    pub const EVENT_TYPE: &str = "event_type";
    pub const NOW: &str = "now";

    pub fn name(&self) -> &str {
        match &self.source {
            Feed::Webhook { name, .. } => name,
            Feed::Poll { capability, .. } => &capability.name,
        }
    }
}
