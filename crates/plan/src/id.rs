//! Names that are all text, and must never stand for one another.

use std::{borrow::Borrow, convert::Infallible, fmt, ops::Deref, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        #[serde(transparent)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text)
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.to_owned())
            }
        }

        impl FromStr for $name {
            type Err = Infallible;

            fn from_str(text: &str) -> Result<Self, Infallible> {
                Ok(text.into())
            }
        }
    };
}

id!(RunId);
id!(
    /// `RUN-qN`, or the id of a decision.
    QuestionId
);
id!(
    /// SHA-256, in lowercase hex.
    Digest
);
id!(
    /// `RUN-aN`: a call, by the event that holds its ruling. Users know it as an action, or a handle.
    EffectId
);

impl RunId {
    pub const LENGTH: usize = 10;

    /// The same for the same seed, so that recovery finds a run and does not start another.
    pub fn derived(seed: &str) -> Self {
        let digest = hex::decode(crate::digest::sha256(seed).as_str()).unwrap_or_default();
        spell(digest.get(..Self::LENGTH + 2).unwrap_or_default()).into()
    }
}

impl QuestionId {
    pub fn new(run: &RunId, number: u64) -> Self {
        Self(format!("{run}-q{number}"))
    }

    pub fn run(&self) -> Option<RunId> {
        self.rsplit_once("-q").map(|(run, _)| run.into())
    }
}

impl EffectId {
    pub fn new(run: &RunId, event: u64) -> Self {
        Self(format!("{run}-a{event}"))
    }

    /// Its run and its event.
    pub fn parts(&self) -> Option<(RunId, u64)> {
        let (run, event) = self.rsplit_once("-a")?;
        Some((run.into(), event.parse().ok()?))
    }
}

/// A letter for each byte: lowercase, and none that is easily misread.
pub fn spell(bytes: &[u8]) -> String {
    spell_with(bytes, b"0123456789abcdefghjkmnpqrstvwxyz")
}

pub fn spell_with(bytes: &[u8], letters: &[u8; 32]) -> String {
    bytes
        .iter()
        .filter_map(|byte| letters.get(usize::from(byte % 32)))
        .map(|letter| char::from(*letter))
        .collect()
}
