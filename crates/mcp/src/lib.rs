//! The Model Context Protocol, in the revisions 2025-11-25 and 2026-07-28.

pub mod client;
pub mod host;

use std::io::{self, BufRead, Read};

use base64::{Engine, prelude::BASE64_STANDARD};
use troth_plan::limits::VALUE_BYTES;

/// Begins with `initialize`, and keeps a session.
const SESSION_REVISION: &str = "2025-11-25";
/// Each request stands alone.
const STATELESS_REVISION: &str = "2026-07-28";

const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";
const METHOD_NOT_FOUND: i64 = -32601;
const UNSUPPORTED_VERSION: i64 = -32022;

/// A result often carries its value twice, once escaped.
const LONGEST_MESSAGE: usize = 4 * VALUE_BYTES;

/// Text that a header cannot carry as it is goes in Base64.
fn header_value(text: &str) -> String {
    let is_plain = text.trim() == text
        && text.chars().all(|c| matches!(c, ' '..='~'))
        && !text.starts_with("=?base64?");
    if is_plain { text.to_owned() } else { format!("=?base64?{}?=", BASE64_STANDARD.encode(text)) }
}

fn too_long() -> io::Error {
    io::Error::new(
        io::ErrorKind::InvalidData,
        format!("a message is past the limit of {} MiB", LONGEST_MESSAGE >> 20),
    )
}

/// The next line, or `None` at the end of the stream.
fn read_line(input: &mut impl BufRead) -> io::Result<Option<Vec<u8>>> {
    let mut line = Vec::new();
    match input.take(LONGEST_MESSAGE as u64).read_until(b'\n', &mut line)? {
        0 => Ok(None),
        LONGEST_MESSAGE => Err(too_long()),
        _ => Ok(Some(line.trim_ascii().to_owned())),
    }
}
