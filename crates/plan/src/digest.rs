//! Content digests, spelled the same way everywhere.

use sha2::{Digest as _, Sha256};

use crate::Digest;

pub fn sha256(bytes: impl AsRef<[u8]>) -> Digest {
    hex::encode(Sha256::digest(bytes)).into()
}

/// The same, of a stream of any length.
pub fn sha256_of(mut stream: impl std::io::Read) -> std::io::Result<Digest> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 64 * 1024]);
    while let count @ 1.. = stream.read(&mut buffer)? {
        hasher.update(buffer.split_at(count).0);
    }
    Ok(hex::encode(hasher.finalize()).into())
}

/// The prefix that people are shown.
pub fn short(digest: &str) -> &str {
    digest.get(..12).unwrap_or(digest)
}
