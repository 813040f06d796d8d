//! What can go wrong outside a run. A step's failure is part of the run, and never one of these.

use std::{io, path::Path};

use troth_analysis::Examined;
use troth_machine::Refusal;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Ledger(#[from] troth_ledger::Error),
    #[error(transparent)]
    Read(#[from] troth_load::ReadError),
    #[error(transparent)]
    Unstorable(#[from] troth_ledger::chain::Unstorable),
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The files have errors.
    #[error("{}", .0.first_error())]
    Unchecked(Box<Examined>),
    #[error("there is no {what} `{id}`")]
    NotFound { what: &'static str, id: String },
    #[error("cannot {action} `{path}`: {cause}")]
    Io { action: &'static str, path: String, cause: io::Error },
    /// The request is wrong.
    #[error("{0}")]
    Usage(String),
    /// The request is understood, and the answer is no.
    #[error("{0}")]
    Denied(String),
    /// The machine lacks something.
    #[error("{0}")]
    Setup(String),
    /// A child run was left where it stood, so its parent must be too.
    #[error("the run was interrupted")]
    Interrupted,
}

impl From<troth_analysis::Error> for Error {
    fn from(error: troth_analysis::Error) -> Self {
        match error {
            troth_analysis::Error::Read(error) => Self::Read(error),
            troth_analysis::Error::Unchecked(examined) => Self::Unchecked(examined),
            troth_analysis::Error::Io { action, path, cause } => Self::Io { action, path, cause },
            troth_analysis::Error::Usage(message) => Self::Usage(message),
        }
    }
}

impl From<Examined> for Error {
    fn from(examined: Examined) -> Self {
        Self::Unchecked(Box::new(examined))
    }
}

impl Error {
    /// Runs work that another thread waits for, which must hear of a panic.
    pub fn catching<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
        troth_sys::catch_panic(work).unwrap_or_else(|bug| Err(Self::Setup(bug)))
    }

    /// The ledger itself has failed, and not one run in it.
    pub fn is_storage(&self) -> bool {
        matches!(self, Self::Ledger(troth_ledger::Error::Storage { .. }))
    }

    pub fn not_found(what: &'static str, id: &str) -> Self {
        Self::NotFound { what, id: id.to_owned() }
    }

    /// For `map_err`.
    pub fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.display().to_string(), cause }
    }

    pub fn is_conflict(&self) -> bool {
        matches!(self, Self::Ledger(troth_ledger::Error::Conflict))
    }
}
