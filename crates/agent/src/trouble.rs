//! Why a client could not go on. It is told from status codes and typed fields, never from what an agent wrote.

use axum::http::HeaderMap;
use jiff::{SignedDuration, Timestamp, fmt::rfc2822};
use troth_plan::Value;

#[derive(Clone, Debug, PartialEq)]
pub struct Trouble {
    pub kind: TroubleKind,
    /// In the words of the client, or of its provider.
    pub message: String,
    pub resets_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TroubleKind {
    UsageLimit,
    /// Or a server error, or a lost connection.
    Overload,
    Login,
    NoCredit,
    /// The task's own limits.
    OutOfMoney,
    OutOfTurns,
    Other,
}

/// A provider's reply that is no success.
pub struct Refusal<'a> {
    pub status: u16,
    pub headers: &'a HeaderMap,
    /// `null` where it is not JSON.
    pub body: Value,
}

impl Trouble {
    pub(crate) fn new(kind: TroubleKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), resets_at: None }
    }
}

impl TroubleKind {
    pub(crate) fn of_status(status: u64) -> Self {
        match status {
            401 => Self::Login,
            402 => Self::NoCredit,
            429 => Self::UsageLimit,
            408 | 500.. => Self::Overload,
            _ => Self::Other,
        }
    }

    pub(crate) fn passes_by_itself(self) -> bool {
        matches!(self, Self::UsageLimit | Self::Overload)
    }
}

impl Refusal<'_> {
    /// As far as HTTP itself says.
    pub(crate) fn trouble(&self) -> Trouble {
        let said = self.body.pointer("/error/message").and_then(Value::as_str);
        let message = format!("HTTP {} {}", self.status, said.unwrap_or_default());
        Trouble {
            resets_at: self.retry_after(),
            ..Trouble::new(TroubleKind::of_status(self.status.into()), message.trim_end())
        }
    }

    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// A header that holds seconds since 1970.
    pub(crate) fn time(&self, name: &str) -> Option<Timestamp> {
        Timestamp::from_second(self.header(name)?.parse().ok()?).ok()
    }

    fn retry_after(&self) -> Option<Timestamp> {
        let text = self.header("retry-after")?;
        match text.parse() {
            Ok(seconds) => {
                Timestamp::now().checked_add(SignedDuration::try_from_secs_f64(seconds).ok()?).ok()
            }
            Err(_) => rfc2822::parse(text).ok().map(|date| date.timestamp()),
        }
    }
}
