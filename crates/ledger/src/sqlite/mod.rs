//! The embedded store: one SQLite file in WAL mode, with `synchronous=FULL`.

mod append;
mod files;
mod schema;

use std::{
    ops::Range,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::{
    Connection, OptionalExtension, Params, ToSql, TransactionBehavior, params, types::Type,
};
use troth_plan::{Digest, RunId, digest::sha256};
use troth_sys::lock::Locks;

use self::files::Files;
use crate::{
    Append, Document, Error, Head, Lock, OpenQuestion, Result, Row, RunEntry, RunFilter, Store,
    Which,
};

pub struct Sqlite {
    path: PathBuf,
    files: Files,
    locks: Arc<Locks>,
    connection: Mutex<Connection>,
    /// Opened when a read first finds the other one committing.
    reader: Mutex<Option<Connection>>,
    queue: Mutex<append::Queue>,
}

const RUN_COLUMNS: &str = "id, workflow, file, digest, is_listed, status, started_at, updated_at, wake_at, cost_usd, worked_ms, length, hash";

impl Sqlite {
    pub const FILE: &str = "ledger.db";

    /// Opens the ledger in `folder`, creating it if there is none.
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(Self::FILE);
        let locks = Locks::open(folder, "ledger.lock").map_err(|cause| failure(&path, cause))?;
        // Simultaneous first opens fail despite a busy timeout.
        let _opening = locks.wait_for(byte("open")).map_err(|cause| failure(&path, cause))?;
        let connection = Mutex::new(schema::open(&path)?);
        Ok(Self {
            files: Files::around(&path),
            path,
            locks,
            connection,
            reader: Mutex::default(),
            queue: Mutex::default(),
        })
    }

    /// Whether [`open`](Self::open) would begin a new ledger.
    pub fn is_blank(folder: &Path) -> bool {
        files::is_blank(&folder.join(Self::FILE))
    }

    fn select<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: fn(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let query = |connection: &Connection| {
            connection.prepare_cached(sql)?.query_map(params, read)?.collect()
        };
        let rows = match self.connection.try_lock() {
            Some(connection) => query(&connection),
            None => match &mut *self.reader.lock() {
                Some(reader) => query(reader),
                unopened => {
                    schema::reader(&self.path).and_then(|reader| query(unopened.insert(reader)))
                }
            },
        };
        self.checked(rows)
    }

    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<T> {
        let result = work(&mut self.connection.lock());
        self.checked(result)
    }

    fn checked<T>(&self, result: rusqlite::Result<T>) -> Result<T> {
        self.files.check().map_err(|cause| failure(&self.path, cause))?;
        result.map_err(|cause| failure(&self.path, cause))
    }
}

/// With 60 bits, two names that are locked at once will not share a byte.
fn byte(name: &str) -> i64 {
    i64::from_str_radix(sha256(name).get(..15).unwrap_or_default(), 16).unwrap_or_default()
}

fn failure(path: &Path, cause: impl ToString) -> Error {
    Error::Storage { place: path.display().to_string(), cause: cause.to_string() }
}

impl Store for Sqlite {
    fn place(&self) -> String {
        self.path.display().to_string()
    }

    fn ping(&self) -> Result<()> {
        self.run(&RunId::default()).map(drop)
    }

    fn revision(&self) -> Result<String> {
        // Each connection counts the others' writes, so this must be the one that writes.
        self.with(|connection| {
            connection
                .prepare_cached("PRAGMA data_version")?
                .query_row([], |row| row.get::<_, i64>(0))
        })
        .map(|version| version.to_string())
    }

    fn generation(&self) -> Result<String> {
        let own = self.connection.lock().total_changes();
        Ok(format!("{} {own}", self.revision()?))
    }

    fn append(&self, append: Append) -> Result<()> {
        self.commit_together(append)
    }

    fn page(&self, run: &RunId, range: Range<u64>, most: u64) -> Result<Vec<Row>> {
        let sql = "SELECT seq, hash, body FROM events WHERE run = ?1 AND seq >= ?2 AND seq < ?3 ORDER BY seq LIMIT ?4";
        self.select(sql, params![run.as_str(), range.start, range.end, most], |row| {
            // Damage is for the chain to report, so any stored type is read as text.
            let text = |column| {
                Ok::<_, rusqlite::Error>(
                    String::from_utf8_lossy(row.get_ref(column)?.as_bytes().unwrap_or_default())
                        .into_owned(),
                )
            };
            Ok(Row { seq: row.get(0)?, hash: text(1)?.into(), body: text(2)? })
        })
    }

    fn blob(&self, digest: &Digest) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT CAST(bytes AS BLOB) FROM blobs WHERE digest = ?1";
        self.with(|connection| {
            connection
                .prepare_cached(sql)?
                .query_row([digest.as_str()], |row| row.get(0))
                .optional()
        })
    }

    fn run(&self, id: &RunId) -> Result<Option<RunEntry>> {
        Ok(self
            .select(
                &format!("SELECT {RUN_COLUMNS} FROM runs WHERE id = ?1"),
                [id.as_str()],
                run_entry,
            )?
            .pop())
    }

    fn runs(&self, filter: &RunFilter) -> Result<Vec<RunEntry>> {
        let (status, due_by) =
            (filter.status.map(<&str>::from), filter.due_by.map(Timestamp::as_millisecond));
        let (before, since) =
            (filter.before.as_deref(), filter.since.map(Timestamp::as_millisecond));
        let tests: [(&str, Option<&dyn ToSql>); _] = [
            ("updated_at >= ?", since.as_ref().map(|each| each as _)),
            ("key < (SELECT key FROM runs WHERE id = ?)", before.as_ref().map(|each| each as _)),
            (
                if due_by.is_some() { "+status = ?" } else { "status = ?" },
                status.as_ref().map(|each| each as _),
            ),
            ("workflow = ?", filter.workflow.as_ref().map(|each| each as _)),
            ("file = ?", filter.file.as_ref().map(|each| each as _)),
            ("wake_at <= ?", due_by.as_ref().map(|each| each as _)),
            ("is_listed = ?", (!filter.includes_unlisted).then_some(&true)),
        ];
        let (clauses, values): (Vec<_>, Vec<_>) =
            tests.into_iter().filter_map(|(clause, value)| Some((clause, value?))).unzip();
        let clauses: String = clauses.iter().map(|clause| format!(" AND {clause}")).collect();
        // With `+`, SQLite finds the few runs that are due by their index, and sorts them after.
        let order = if due_by.is_some() { "+key" } else { "key" };
        let limit = filter.limit.map_or(-1, i64::from);
        self.select(&format!("SELECT {RUN_COLUMNS} FROM runs WHERE true{clauses} ORDER BY {order} DESC LIMIT {limit}"), values.as_slice(), run_entry)
    }

    fn questions(&self) -> Result<Vec<OpenQuestion>> {
        let sql = "SELECT run, workflow, body FROM questions ORDER BY rowid";
        self.select(sql, [], |row| {
            let question = serde_json::from_str(&row.get::<_, String>(2)?)
                .map_err(|error| unreadable(2, error))?;
            Ok(OpenQuestion {
                run: row.get::<_, String>(0)?.into(),
                workflow: row.get(1)?,
                question,
            })
        })
    }

    fn forget(&self, runs: &[RunId]) -> Result<()> {
        self.with(|connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            for run in runs.iter().map(RunId::as_str) {
                if transaction.execute("DELETE FROM runs WHERE id = ?1 AND status NOT IN ('running', 'waiting')", [run])? == 1 {
                    transaction.execute("DELETE FROM events WHERE run = ?1", [run])?;
                    transaction.execute("DELETE FROM holdings WHERE run = ?1", [run])?;
                }
            }
            transaction.execute("DELETE FROM blobs WHERE digest NOT IN (SELECT digest FROM holdings UNION SELECT digest FROM runs)", [])?;
            transaction.commit()
        })
    }

    fn try_lock(&self, name: &str) -> Result<Option<Lock>> {
        let lock = self.locks.try_take(byte(name)).map_err(|cause| failure(&self.path, cause))?;
        Ok(lock.map(|lock| Lock { lease: None, _held: Box::new(lock) }))
    }

    fn is_locked(&self, name: &str) -> Result<bool> {
        self.locks.is_held(byte(name)).map_err(|cause| failure(&self.path, cause))
    }

    fn spend(&self, key: &str, most: u64, window: Duration, now: Timestamp) -> Result<bool> {
        let now = now.as_millisecond();
        self.with(|connection| {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            transaction.execute("DELETE FROM uses WHERE key = ?1 AND at <= ?2", params![key, now - window.as_millis() as i64])?;
            let sql = "INSERT INTO uses SELECT ?1, ?2 WHERE (SELECT count(*) FROM uses WHERE key = ?1) < ?3";
            let is_counted = transaction.execute(sql, params![key, now, most])? == 1;
            transaction.commit().map(|()| is_counted)
        })
    }

    fn refund(&self, key: &str, spent_at: Timestamp) -> Result<()> {
        let sql =
            "DELETE FROM uses WHERE rowid = (SELECT rowid FROM uses WHERE key = ?1 AND at = ?2)";
        self.with(|connection| connection.execute(sql, params![key, spent_at.as_millisecond()]))
            .map(drop)
    }

    fn put_document(
        &self,
        kind: &str,
        Document { key, group, version, body }: &Document,
    ) -> Result<()> {
        let sql = match version {
            0 => {
                "INSERT OR IGNORE INTO documents (kind, key, grouping, version, body) VALUES (?1, ?2, ?3, ?4 + 1, ?5)"
            }
            _ => {
                "UPDATE documents SET grouping = ?3, version = ?4 + 1, body = ?5 WHERE kind = ?1 AND key = ?2 AND version = ?4"
            }
        };
        match self
            .with(|connection| connection.execute(sql, params![kind, key, group, version, body]))?
        {
            0 => Err(Error::Conflict),
            _ => Ok(()),
        }
    }

    fn remove_document(&self, kind: &str, key: &str) -> Result<()> {
        let sql = "DELETE FROM documents WHERE kind = ?1 AND key = ?2";
        self.with(|connection| connection.execute(sql, [kind, key])).map(drop)
    }

    fn document(&self, kind: &str, key: &str) -> Result<Option<Document>> {
        let sql = "SELECT key, grouping, version, body FROM documents WHERE kind = ?1 AND key = ?2";
        Ok(self.select(sql, [kind, key], document)?.pop())
    }

    fn documents(&self, kind: &str, which: Which<'_>) -> Result<Vec<Document>> {
        let select = |rest: &str, values: &[&dyn ToSql]| {
            self.select(
                &format!("SELECT key, grouping, version, body FROM documents {rest}"),
                values,
                document,
            )
        };
        match which {
            Which::All => select("WHERE kind = ? ORDER BY rowid", params![kind]),
            Which::Group(group) => {
                select("WHERE kind = ? AND grouping = ? ORDER BY rowid", params![kind, group])
            }
            Which::First { group, most } => select(
                "INDEXED BY documents_by_group WHERE kind = ? AND grouping = ? ORDER BY key LIMIT ?",
                params![kind, group, most],
            ),
            Which::Newest { group, most } => select(
                "WHERE kind = ? AND grouping = ? ORDER BY rowid DESC LIMIT ?",
                params![kind, group, most],
            ),
            Which::After { key, most } => {
                select("WHERE kind = ? AND key > ? ORDER BY key LIMIT ?", params![kind, key, most])
            }
            Which::Named(keys) => select(
                "WHERE kind = ? AND key IN (SELECT value FROM json_each(?))",
                params![kind, serde_json::json!(keys).to_string()],
            ),
        }
    }

    fn document_groups(&self, kind: &str) -> Result<Vec<String>> {
        self.select("SELECT DISTINCT grouping FROM documents WHERE kind = ?", [kind], |row| {
            row.get(0)
        })
    }

    fn document_kinds(&self) -> Result<Vec<String>> {
        self.select("SELECT DISTINCT kind FROM documents ORDER BY kind", [], |row| row.get(0))
    }
}

fn document(row: &rusqlite::Row<'_>) -> rusqlite::Result<Document> {
    Ok(Document { key: row.get(0)?, group: row.get(1)?, version: row.get(2)?, body: row.get(3)? })
}

fn run_entry(row: &rusqlite::Row<'_>) -> rusqlite::Result<RunEntry> {
    let time = |millis| Timestamp::from_millisecond(millis).unwrap_or_default();
    Ok(RunEntry {
        id: row.get::<_, String>(0)?.into(),
        workflow: row.get(1)?,
        file: row.get(2)?,
        digest: row.get::<_, String>(3)?.into(),
        is_listed: row.get(4)?,
        status: row.get::<_, String>(5)?.parse().map_err(|error| unreadable(5, error))?,
        started_at: time(row.get(6)?),
        updated_at: time(row.get(7)?),
        wake_at: row.get::<_, Option<i64>>(8)?.map(time),
        cost_usd: row.get(9)?,
        worked: Duration::from_millis(row.get(10)?),
        head: Head { length: row.get(11)?, hash: row.get::<_, String>(12)?.into() },
    })
}

fn unreadable(
    column: usize,
    error: impl std::error::Error + Send + Sync + 'static,
) -> rusqlite::Error {
    rusqlite::Error::FromSqlConversionFailure(column, Type::Text, Box::new(error))
}
