//! Content digests, spelled the same way everywhere.

use sha2::{Digest, Sha256};

/// SHA-256, in lowercase hex.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// The same, of a stream of any length.
pub fn sha256_of(mut stream: impl std::io::Read) -> std::io::Result<String> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 64 * 1024]);
    while let count @ 1.. = stream.read(&mut buffer)? {
        hasher.update(buffer.split_at(count).0);
    }
    Ok(hex::encode(hasher.finalize()))
}

/// The prefix that people are shown.
pub fn short(digest: &str) -> &str {
    digest.get(..12).unwrap_or(digest)
}
