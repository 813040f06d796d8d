//! The audit: a pure comparison of a definition, the record of a run, and an agent's own account.

pub mod foreign;
mod report;
pub mod run;
pub mod session;
pub mod transcript;
mod unfold;

pub use self::report::{Kind, Report, Verdict, Violation};

/// Any text as UTF-8, whichever encoding its byte-order mark announces.
pub fn decoded(raw: impl std::io::Read) -> impl std::io::Read {
    encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(raw)
}
