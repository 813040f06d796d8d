//! The tables, and bringing a file up to them.

use std::{path::Path, time::Duration};

use rusqlite::{Connection, OpenFlags};

use super::failure;
use crate::{Error, Result};

/// A file's `user_version` counts those that it has had. A released one is never edited.
const MIGRATIONS: [&str; 1] = ["
    CREATE TABLE events (
        run TEXT NOT NULL,
        seq INTEGER NOT NULL,
        hash TEXT NOT NULL,
        body TEXT NOT NULL,
        UNIQUE (run, seq)
    );
    CREATE TABLE blobs (digest TEXT PRIMARY KEY, bytes BLOB NOT NULL);
    -- A run also holds its definition, which `runs.digest` names.
    CREATE TABLE holdings (run TEXT NOT NULL, digest TEXT NOT NULL, PRIMARY KEY (run, digest));

    CREATE TABLE runs (
        key INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        workflow TEXT NOT NULL,
        file TEXT NOT NULL,
        digest TEXT NOT NULL,
        is_listed INTEGER NOT NULL,
        status TEXT NOT NULL,
        started_at INTEGER NOT NULL,
        updated_at INTEGER NOT NULL,
        wake_at INTEGER,
        cost_usd REAL NOT NULL,
        worked_ms INTEGER NOT NULL,
        length INTEGER NOT NULL,
        hash TEXT NOT NULL
    );
    CREATE INDEX runs_by_status ON runs (status);
    CREATE INDEX runs_by_workflow ON runs (workflow);
    CREATE INDEX runs_due ON runs (wake_at) WHERE wake_at IS NOT NULL;

    CREATE TABLE questions (
        id TEXT PRIMARY KEY,
        run TEXT NOT NULL,
        workflow TEXT NOT NULL,
        body TEXT NOT NULL
    );
    CREATE INDEX questions_by_run ON questions (run);

    CREATE TABLE uses (key TEXT NOT NULL, at INTEGER NOT NULL);
    CREATE INDEX uses_by_key ON uses (key, at);

    CREATE TABLE documents (
        kind TEXT NOT NULL,
        key TEXT NOT NULL,
        grouping TEXT NOT NULL,
        version INTEGER NOT NULL,
        body TEXT NOT NULL,
        PRIMARY KEY (kind, key)
    );
    CREATE INDEX documents_by_group ON documents (kind, grouping);
"];

/// The system caches the file too, so each connection keeps only 1 MiB of it.
const SETTINGS: &str = "PRAGMA synchronous = FULL; PRAGMA cache_size = -1024";

/// A second connection, to a ledger that is open already.
pub(super) fn reader(path: &Path) -> rusqlite::Result<Connection> {
    let mut connection = Connection::open_with_flags(
        path,
        OpenFlags::default().difference(OpenFlags::SQLITE_OPEN_CREATE),
    )?;
    connection.busy_handler(Some(try_again))?;
    connection.execute_batch(SETTINGS).map(|()| connection)
}

pub(super) fn open(path: &Path) -> Result<Connection> {
    let open = || {
        let mut connection = Connection::open(path)?;
        connection.busy_handler(Some(try_again))?;
        connection.set_prepared_statement_cache_capacity(32);
        let version: usize =
            connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        let Some(missing) = MIGRATIONS.get(version..) else { return Ok(None) };
        if connection.pragma_query_value(None, "page_count", |row| row.get(0)) == Ok(0) {
            // An empty file has nothing to roll back to, and a journal on disk would cost three waits.
            connection.execute_batch("PRAGMA journal_mode = MEMORY")?;
        }
        connection.execute_batch("PRAGMA journal_mode = WAL")?;
        connection.execute_batch(SETTINGS)?;
        if !missing.is_empty() {
            let transaction = connection.transaction()?;
            missing.iter().try_for_each(|migration| transaction.execute_batch(migration))?;
            transaction.pragma_update(None, "user_version", MIGRATIONS.len())?;
            transaction.commit()?;
        }
        Ok(Some(connection))
    };
    open()
        .map_err(|cause: rusqlite::Error| failure(path, cause))?
        .ok_or_else(|| Error::Newer(path.display().to_string()))
}

/// SQLite's own waiting backs off to 100 ms, and a busy run leaves gaps of microseconds between its
/// commits. Only a writer that keeps looking finds one.
fn try_again(tries: i32) -> bool {
    const PAUSE: Duration = Duration::from_micros(250);
    const PATIENCE: Duration = Duration::from_secs(60);
    std::thread::sleep(PAUSE);
    PAUSE * tries.unsigned_abs() < PATIENCE
}
