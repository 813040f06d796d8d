//! The ledger: each run's events in a hash chain, and the indexes that are written with them.

pub mod chain;
mod lock;
mod postgres;
mod sqlite;

use std::{ops::Range, sync::Arc, time::Duration};

use jiff::Timestamp;
use troth_machine::{Question, Status};
use troth_plan::{Digest, RunId};

pub use self::{
    chain::{Blob, Head, Row},
    lock::{Lease, Lock},
    postgres::{Postgres, PostgresSettings, variables as libpq},
    sqlite::Sqlite,
};

/// The end of a range that takes in every later event.
pub const ONWARD: u64 = i64::MAX as u64;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The append named a sequence number that is no longer the next one.
    #[error("another process wrote to the run first")]
    Conflict,
    #[error("the lease on run {0} ran out, so another process may be driving it")]
    LeaseLost(RunId),
    #[error("the ledger at `{place}` failed: {cause}")]
    Storage { place: String, cause: String },
    #[error("the ledger at `{0}` was written by a newer Troth; upgrade to open it")]
    Newer(String),
    #[error("the record of run `{run}` is damaged: {fault}")]
    Damaged { run: RunId, fault: chain::Fault },
    #[error("event {event} of run `{run}` was written by a newer Troth; upgrade to open the run")]
    NewerEvent { run: RunId, event: u64 },
}

impl Error {
    pub fn in_chain(run: &RunId, fault: chain::Fault) -> Self {
        match fault {
            chain::Fault::Newer(event) => Self::NewerEvent { run: run.clone(), event },
            fault => Self::Damaged { run: run.clone(), fault },
        }
    }
}

/// One database. Every method is one transaction.
pub trait Store: Send + Sync {
    /// Where it is, with no password.
    fn place(&self) -> String;
    /// Does not wait for a database that is down.
    fn ping(&self) -> Result<()>;
    /// Differs from the last one if another process has written since, and perhaps if this one has.
    fn revision(&self) -> Result<String>;

    /// The same, and for certain if this one has.
    fn generation(&self) -> Result<String> {
        self.revision()
    }

    fn append(&self, append: Append) -> Result<()>;
    /// Those of a run's events whose numbers are in `range`.
    fn rows(&self, run: &RunId, range: Range<u64>) -> Result<Vec<Row>> {
        self.page(run, range, ONWARD)
    }
    /// The first few of those.
    fn page(&self, run: &RunId, range: Range<u64>, most: u64) -> Result<Vec<Row>>;
    fn blob(&self, digest: &Digest) -> Result<Option<Vec<u8>>>;
    fn run(&self, id: &RunId) -> Result<Option<RunEntry>>;
    /// Newest first.
    fn runs(&self, filter: &RunFilter) -> Result<Vec<RunEntry>>;
    /// Open questions, oldest first.
    fn questions(&self) -> Result<Vec<OpenQuestion>>;

    /// Drops those of these runs that have finished, and the blobs that no other run holds.
    fn forget(&self, runs: &[RunId]) -> Result<()>;

    /// `None` while another holder has it.
    fn try_lock(&self, name: &str) -> Result<Option<Lock>>;
    fn is_locked(&self, name: &str) -> Result<bool>;

    /// Counts one use of `key`, unless it has had `most` within the last `window`.
    fn spend(&self, key: &str, most: u64, window: Duration, now: Timestamp) -> Result<bool>;

    /// Takes back the use that was counted at this time.
    fn refund(&self, key: &str, spent_at: Timestamp) -> Result<()>;

    /// Stores a document if its stored version is still `document.version`, which is 0 for none.
    fn put_document(&self, kind: &str, document: &Document) -> Result<()>;
    fn remove_document(&self, kind: &str, key: &str) -> Result<()>;
    fn document(&self, kind: &str, key: &str) -> Result<Option<Document>>;
    fn documents(&self, kind: &str, which: Which<'_>) -> Result<Vec<Document>>;
    fn document_groups(&self, kind: &str) -> Result<Vec<String>>;
    fn document_kinds(&self) -> Result<Vec<String>>;

    /// Only a store that several machines share has one.
    fn shared_files(&self) -> Option<&dyn SharedFiles> {
        None
    }
}

/// Runs' files, in numbered parts. A file is listed once it has its part 0, so that is stored last.
pub trait SharedFiles {
    fn put_part(&self, run: &RunId, path: &str, number: u32, bytes: &[u8]) -> Result<()>;
    fn part(&self, run: &RunId, path: &str, number: u32) -> Result<Option<Vec<u8>>>;
    fn paths(&self, run: &RunId) -> Result<Vec<String>>;
}

/// Events for one run, and its indexes as they stand after them.
#[derive(Debug)]
pub struct Append {
    pub entry: RunEntry,
    pub rows: Vec<Row>,
    pub blobs: Vec<Blob>,
    /// `None` where they have not changed.
    pub questions: Option<Vec<Question>>,
    /// From a run's driver. The append is refused once the lease is lost.
    pub lease: Option<Arc<Lease>>,
}

/// A run's row in the index.
#[derive(Clone, Debug)]
pub struct RunEntry {
    pub id: RunId,
    pub workflow: String,
    pub file: String,
    pub digest: Digest,
    /// Lists leave out child runs and other runs that serve something else.
    pub is_listed: bool,
    pub status: Status,
    pub started_at: Timestamp,
    pub updated_at: Timestamp,
    pub wake_at: Option<Timestamp>,
    pub cost_usd: f64,
    pub worked: Duration,
    pub head: Head,
}

#[derive(Clone, Debug, Default)]
pub struct RunFilter {
    pub status: Option<Status>,
    pub workflow: Option<String>,
    pub file: Option<String>,
    /// Only runs that have something due by this time.
    pub due_by: Option<Timestamp>,
    /// Only runs with an event since this time.
    pub since: Option<Timestamp>,
    /// Only runs that are older than the one of this id.
    pub before: Option<RunId>,
    pub includes_unlisted: bool,
    pub limit: Option<u32>,
}

#[derive(Clone, Debug)]
pub struct OpenQuestion {
    pub run: RunId,
    pub workflow: String,
    pub question: Question,
}

/// State that outlives runs, such as a decision or a schedule's last slot.
#[derive(Clone, Debug)]
pub struct Document {
    pub key: String,
    /// What documents are listed by.
    pub group: String,
    pub version: u64,
    pub body: String,
}

/// Some of the documents of one kind.
#[derive(Clone, Copy, Debug)]
pub enum Which<'a> {
    /// Oldest first.
    All,
    /// Oldest first.
    Group(&'a str),
    /// By key.
    First {
        group: &'a str,
        most: u32,
    },
    /// Newest first.
    Newest {
        group: &'a str,
        most: u32,
    },
    /// A page of them all, by key.
    After {
        key: &'a str,
        most: u32,
    },
    Named(&'a [&'a str]),
}
