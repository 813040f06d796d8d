//! Content digests, spelled the same way everywhere.

use sha2::{Digest, Sha256};

/// SHA-256, in lowercase hex.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The prefix that people are shown.
pub fn short(digest: &str) -> &str {
    digest.get(..12).unwrap_or(digest)
}
