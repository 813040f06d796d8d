use std::{io, path::Path};

use crate::examined::Examined;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Read(#[from] troth_load::ReadError),
    /// The files have errors.
    #[error("{}", .0.first_error())]
    Unchecked(Box<Examined>),
    #[error("cannot {action} `{path}`: {cause}")]
    Io { action: &'static str, path: String, cause: io::Error },
    /// The request is wrong.
    #[error("{0}")]
    Usage(String),
}

impl Error {
    pub(crate) fn io(action: &'static str, path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { action, path: path.display().to_string(), cause }
    }
}

impl From<Examined> for Error {
    fn from(examined: Examined) -> Self {
        Self::Unchecked(Box::new(examined))
    }
}
