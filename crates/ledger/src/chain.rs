//! How a record becomes a row: its bytes, its large parts, and its link to the row before.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use troth_machine::Record;
use troth_plan::{Digest, RunId, Value, digest::sha256, value};

pub const FORMAT: u32 = 2;
const LARGEST_INLINE: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Row {
    pub seq: u64,
    pub hash: Digest,
    /// The exact text that was hashed.
    pub body: String,
}

#[derive(Clone, Debug)]
pub struct Blob {
    pub digest: Digest,
    pub bytes: Vec<u8>,
}

impl Blob {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { digest: sha256(&bytes), bytes }
    }
}

/// The end of a chain.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub length: u64,
    pub hash: Digest,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Fault {
    #[error("event {0} is missing")]
    Missing(u64),
    #[error("event {0} does not match its hash")]
    Altered(u64),
    #[error("event {0} refers to a value that is missing or altered")]
    Blob(u64),
    #[error("event {0} was written by a newer Troth")]
    Newer(u64),
    #[error("event {0} cannot be read: {1}")]
    Unreadable(u64, String),
}

#[derive(Debug, thiserror::Error)]
#[error("the ledger cannot keep this: {0}")]
pub struct Unstorable(String);

impl Fault {
    pub fn seq(&self) -> u64 {
        let (Self::Missing(seq)
        | Self::Altered(seq)
        | Self::Blob(seq)
        | Self::Newer(seq)
        | Self::Unreadable(seq, _)) = self;
        *seq
    }
}

#[derive(Serialize, Deserialize)]
struct Body<R> {
    v: u32,
    record: R,
    /// The digest of each part that is stored apart, by JSON Pointer. Its place holds `null`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    blobs: BTreeMap<String, Digest>,
}

impl Head {
    /// A chain starts from its run's id, so that no run can take another's events.
    pub fn start(run: &RunId) -> Self {
        Self { length: 0, hash: sha256(run.as_str()) }
    }

    /// Adds a record to the chain, unless it would not be read back as it is.
    pub fn write(&mut self, record: &Record, blobs: &mut Vec<Blob>) -> Result<Row, Unstorable> {
        let mut parts = Vec::new();
        let mut body = to_json(&Body { v: record.event.format(), record, blobs: BTreeMap::new() });
        if body.len() > LARGEST_INLINE {
            let mut apart = Body {
                v: record.event.format(),
                record: serde_json::to_value(record).unwrap_or_default(),
                blobs: BTreeMap::new(),
            };
            set_apart(&mut apart.record, String::new(), &mut |pointer, part| {
                let blob = Blob::new(to_json(&part).into_bytes());
                apart.blobs.insert(pointer, blob.digest.clone());
                parts.push(blob);
            });
            body = to_json(&apart);
        }
        let seq = self.length;
        let part =
            |digest: &Digest| Some(parts.iter().find(|part| part.digest == *digest)?.bytes.clone());
        match decode(seq, &body, part) {
            Ok(again) if again == *record => {}
            Ok(_) => return Err(Unstorable("it would be read back as something else".to_owned())),
            Err(fault) => return Err(Unstorable(fault.to_string())),
        }
        blobs.append(&mut parts);
        *self = self.after(&body);
        Ok(Row { seq, hash: self.hash.clone(), body })
    }

    /// Verifies that a row is the next in the chain, and reads it.
    pub fn read(
        &mut self,
        row: &Row,
        mut blob: impl FnMut(&Digest) -> Option<Vec<u8>>,
    ) -> Result<Record, Fault> {
        let seq = self.length;
        let next = self.after(&row.body);
        if row.seq != seq {
            return Err(Fault::Missing(seq));
        }
        if row.hash != next.hash {
            return Err(Fault::Altered(seq));
        }
        let intact = |digest: &Digest| blob(digest).filter(|bytes| sha256(bytes) == *digest);
        let record = decode(seq, &row.body, intact)?;
        *self = next;
        Ok(record)
    }

    fn after(&self, body: &str) -> Self {
        Self { length: self.length + 1, hash: sha256([self.hash.as_str(), body].concat()) }
    }
}

fn decode(
    seq: u64,
    body: &str,
    mut blob: impl FnMut(&Digest) -> Option<Vec<u8>>,
) -> Result<Record, Fault> {
    // The hash is right, so a name that is not known here is a later release's. The parser has only words for it.
    let unreadable = |error: serde_json::Error| match error.to_string() {
        cause if cause.starts_with("unknown variant") => Fault::Newer(seq),
        cause => Fault::Unreadable(seq, cause),
    };
    let body: Body<&RawValue> = serde_json::from_str(body).map_err(unreadable)?;
    if body.v > FORMAT {
        return Err(Fault::Newer(seq));
    }
    if body.blobs.is_empty() {
        return serde_json::from_str(body.record.get()).map_err(unreadable);
    }
    let mut whole: Value = serde_json::from_str(body.record.get()).map_err(unreadable)?;
    for (pointer, digest) in &body.blobs {
        let bytes = blob(digest).ok_or(Fault::Blob(seq))?;
        *whole.pointer_mut(pointer).ok_or(Fault::Blob(seq))? =
            serde_json::from_slice(&bytes).map_err(unreadable)?;
    }
    serde_json::from_value(whole).map_err(unreadable)
}

fn to_json(value: &impl Serialize) -> String {
    // These types have string keys and no custom serialiser, so this cannot fail.
    serde_json::to_string(value).unwrap_or_default()
}

/// Takes out the smallest parts that are large, so that a value is shared wherever it recurs.
fn set_apart(part: &mut Value, pointer: String, store: &mut impl FnMut(String, Value)) {
    let is_large = |value: &Value| value::size(value) > LARGEST_INLINE;
    match part {
        Value::Object(fields)
            if pointer.matches('/').count() < 2 || fields.values().any(is_large) =>
        {
            for (key, field) in fields.iter_mut().filter(|(_, field)| is_large(field)) {
                set_apart(field, value::below(&pointer, key), store);
            }
        }
        _ => store(pointer, part.take()),
    }
}
