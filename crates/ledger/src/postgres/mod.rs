//! The shared store: the schema `troth` in a PostgreSQL database.

mod address;
mod client;
mod leases;
mod parameter;
mod schema;
pub mod variables;

use std::{ops::Range, sync::Arc, time::Duration};

use jiff::Timestamp;
use troth_plan::{Digest, RunId};

use self::{
    address::Address,
    client::{Client, Parameters},
    leases::Leases,
    parameter::Parameter,
};
use crate::{
    Append, Document, Error, Head, Lock, OpenQuestion, Result, Row, RunEntry, RunFilter,
    SharedFiles, Store, Which,
};

pub struct Postgres {
    client: Arc<Client>,
    leases: Arc<Leases>,
}

#[derive(Clone, Copy, Debug)]
pub struct PostgresSettings {
    /// One more is kept for renewing leases.
    pub connections: usize,
    pub lease: Duration,
}

impl Default for PostgresSettings {
    fn default() -> Self {
        Self { connections: 8, lease: Duration::from_secs(30) }
    }
}

type Read<T> = Result<T, Box<dyn std::error::Error>>;

impl Postgres {
    /// Creates the tables if there are none.
    pub fn open(url: &str, settings: PostgresSettings) -> Result<Self> {
        let unusable = |cause| Error::Storage { place: "the database's URL".to_owned(), cause };
        let address = Address::parse(url.trim(), |name| {
            std::env::var(name).ok().filter(|value| !value.is_empty())
        })
        .map_err(unusable)?;
        // Whoever waits for an answer also reads it, which saves two switches of thread.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let runtime = Arc::new(runtime.map_err(|cause| unusable(cause.to_string()))?);
        let client = Arc::new(Client::new(&address, settings.connections, runtime.clone())?);
        schema::migrate(&client)?;
        let leases =
            Leases::start(client.clone(), Client::new(&address, 1, runtime)?, settings.lease);
        Ok(Self { client, leases })
    }

    fn select<T>(
        &self,
        sql: &str,
        parameters: &Parameters<'_>,
        read: fn(&tokio_postgres::Row) -> Read<T>,
    ) -> Result<Vec<T>> {
        self.client
            .query(sql, parameters)?
            .iter()
            .map(read)
            .collect::<Read<_>>()
            .map_err(|cause| self.client.failure(cause.to_string()))
    }
}

/// PostgreSQL's text cannot hold a NUL. No name has one, so a name that is asked for with one is not found.
fn plain(text: &str) -> String {
    text.replace('\0', "\u{fffd}")
}

impl Store for Postgres {
    fn place(&self) -> String {
        self.client.place.clone()
    }

    fn ping(&self) -> Result<()> {
        self.client
            .try_within(Duration::from_secs(2), "SELECT", &[])
            .map(drop)
            .map_err(|fault| self.client.failure(fault.message))
    }

    fn revision(&self) -> Result<String> {
        Ok(self.client.value("SELECT pg_current_snapshot()::text", &[])?.unwrap_or_default())
    }

    fn append(&self, Append { entry, rows, blobs, questions, lease }: Append) -> Result<()> {
        let sql = "SELECT troth.append(
            ROW(NULL, $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)::troth.runs, $14, $15, $16, $17, $18, $19, $20, $21)";
        let (hashes, bodies): (Vec<_>, Vec<_>) =
            rows.into_iter().map(|row| (row.hash.to_string(), row.body)).unzip();
        let (digests, blobs): (Vec<_>, Vec<_>) =
            blobs.into_iter().map(|blob| (blob.digest.to_string(), blob.bytes)).unzip();
        let (question_ids, questions): (Option<Vec<_>>, Option<Vec<_>>) = questions
            .map(|open| {
                open.iter()
                    .map(|each| (each.id.to_string(), serde_json::json!(each).to_string()))
                    .unzip()
            })
            .unzip();
        let [started_at, updated_at] =
            [entry.started_at, entry.updated_at].map(Timestamp::as_millisecond);
        let (status, wake_at) =
            (entry.status.to_string(), entry.wake_at.map(Timestamp::as_millisecond));
        let (worked_ms, length, epoch) = (
            entry.worked.as_millis() as i64,
            entry.head.length as i64,
            lease.as_ref().map(|lease| lease.epoch),
        );
        let RunEntry { id, workflow, file, digest, is_listed, cost_usd, head, .. } = &entry;

        let reply = self.client.persist(|is_retry| {
            if lease.as_ref().is_some_and(|lease| lease.is_lost()) {
                return Ok(Vec::new());
            }
            let run: [&dyn Parameter; _] = [
                &id.as_str(),
                workflow,
                file,
                &digest.as_str(),
                is_listed,
                &status,
                &started_at,
                &updated_at,
                &wake_at,
                cost_usd,
                &worked_ms,
                &length,
                &head.hash.as_str(),
            ];
            let more: [&dyn Parameter; _] =
                [&epoch, &is_retry, &hashes, &bodies, &digests, &blobs, &question_ids, &questions];
            self.client.try_once(sql, &[&run[..], &more].concat())
        })?;
        match self.client.first::<String>(&reply)?.as_deref() {
            Some("done") => Ok(()),
            Some("conflict") => Err(Error::Conflict),
            _ => {
                lease.inspect(|lease| lease.lose());
                Err(Error::LeaseLost(entry.id))
            }
        }
    }

    fn page(&self, run: &RunId, range: Range<u64>, most: u64) -> Result<Vec<Row>> {
        let sql = "SELECT seq, hash, body FROM troth.events WHERE run = $1 AND seq >= $2 AND seq < $3 ORDER BY seq LIMIT $4";
        self.select(
            sql,
            &[&plain(run), &(range.start as i64), &(range.end as i64), &(most as i64)],
            |row| {
                Ok(Row {
                    seq: count(row, "seq")?,
                    hash: text(row, "hash")?,
                    body: row.try_get("body")?,
                })
            },
        )
    }

    fn blob(&self, digest: &Digest) -> Result<Option<Vec<u8>>> {
        self.client.value("SELECT bytes FROM troth.blobs WHERE digest = $1", &[&plain(digest)])
    }

    fn run(&self, id: &RunId) -> Result<Option<RunEntry>> {
        Ok(self.select(&format!("{SELECT_RUNS} WHERE id = $1"), &[&plain(id)], run_entry)?.pop())
    }

    fn runs(&self, filter: &RunFilter) -> Result<Vec<RunEntry>> {
        let [before, workflow, file] =
            [filter.before.as_deref(), filter.workflow.as_deref(), filter.file.as_deref()]
                .map(|text| text.map(plain));
        let (status, due_by) =
            (filter.status.map(<&str>::from), filter.due_by.map(Timestamp::as_millisecond));
        let since = filter.since.map(Timestamp::as_millisecond);
        let tests: [(&str, Option<&dyn Parameter>); _] = [
            ("updated_at >= ?", since.as_ref().map(|each| each as _)),
            (
                "key < (SELECT key FROM troth.runs WHERE id = ?)",
                before.as_ref().map(|each| each as _),
            ),
            ("status = ?", status.as_ref().map(|each| each as _)),
            ("workflow = ?", workflow.as_ref().map(|each| each as _)),
            ("file = ?", file.as_ref().map(|each| each as _)),
            ("wake_at <= ?", due_by.as_ref().map(|each| each as _)),
            ("is_listed = ?", (!filter.includes_unlisted).then_some(&true)),
        ];
        let (clauses, values): (Vec<_>, Vec<_>) =
            tests.into_iter().filter_map(|(clause, value)| Some((clause, value?))).unzip();
        let clauses: String = (1..)
            .zip(clauses)
            .map(|(number, clause)| format!(" AND {}", clause.replace('?', &format!("${number}"))))
            .collect();
        let limit = filter.limit.map(i64::from);
        let sql = format!(
            "{SELECT_RUNS} WHERE true{clauses} ORDER BY key DESC LIMIT ${}",
            values.len() + 1
        );
        self.select(&sql, &[&values[..], &[&limit]].concat(), run_entry)
    }

    fn questions(&self) -> Result<Vec<OpenQuestion>> {
        self.select("SELECT run, workflow, body FROM troth.questions ORDER BY key", &[], |row| {
            Ok(OpenQuestion {
                run: text(row, "run")?,
                workflow: row.try_get("workflow")?,
                question: serde_json::from_str(row.try_get("body")?)?,
            })
        })
    }

    fn forget(&self, runs: &[RunId]) -> Result<()> {
        self.client
            .query(
                "SELECT troth.forget($1)",
                &[&runs.iter().map(RunId::as_str).collect::<Vec<_>>()],
            )
            .map(drop)
    }

    fn try_lock(&self, name: &str) -> Result<Option<Lock>> {
        self.leases.try_take(&plain(name))
    }

    fn is_locked(&self, name: &str) -> Result<bool> {
        self.leases.is_held(&plain(name))
    }

    fn spend(&self, key: &str, most: u64, window: Duration, now: Timestamp) -> Result<bool> {
        let (now, window) = (now.as_millisecond(), window.as_millis() as i64);
        Ok(self.client.value(
            "SELECT troth.spend($1, $2, $3, $4)",
            &[&plain(key), &(most as i64), &(now - window), &now],
        )? == Some(true))
    }

    fn refund(&self, key: &str, spent_at: Timestamp) -> Result<()> {
        let sql = "DELETE FROM troth.uses WHERE ctid = (SELECT ctid FROM troth.uses WHERE key = $1 AND at = $2 LIMIT 1)";
        self.client.query(sql, &[&plain(key), &spent_at.as_millisecond()]).map(drop)
    }

    fn put_document(
        &self,
        kind: &str,
        Document { key, group, version, body }: &Document,
    ) -> Result<()> {
        // A repeated try also succeeds where it finds what it would have written.
        let sql = match version {
            0 => {
                r#"INSERT INTO troth.documents AS old (kind, key, "group", version, body) VALUES ($1, $2, $3, $4::bigint + 1, $5)
                ON CONFLICT (kind, key) DO UPDATE SET body = $5 WHERE $6 AND old.version = 1 AND old.body = $5 RETURNING true"#
            }
            _ => {
                r#"UPDATE troth.documents SET "group" = $3, version = $4::bigint + 1, body = $5
                WHERE kind = $1 AND key = $2 AND (version = $4 OR $6 AND version = $4 + 1 AND body = $5) RETURNING true"#
            }
        };
        let stored = self.client.persist(|is_retry| {
            self.client.try_once(
                sql,
                &[&kind, &plain(key), &plain(group), &(*version as i64), body, &is_retry],
            )
        })?;
        if stored.is_empty() { Err(Error::Conflict) } else { Ok(()) }
    }

    fn remove_document(&self, kind: &str, key: &str) -> Result<()> {
        let sql = "DELETE FROM troth.documents WHERE kind = $1 AND key = $2";
        self.client.query(sql, &[&kind, &plain(key)]).map(drop)
    }

    fn document(&self, kind: &str, key: &str) -> Result<Option<Document>> {
        Ok(self
            .select(&format!("{SELECT_DOCUMENTS} AND key = $2"), &[&kind, &plain(key)], document)?
            .pop())
    }

    fn documents(&self, kind: &str, which: Which<'_>) -> Result<Vec<Document>> {
        let select = |rest: &str, values: &Parameters<'_>| {
            self.select(&format!("{SELECT_DOCUMENTS} {rest}"), values, document)
        };
        let some = |rest, text, most: u32| select(rest, &[&kind, &plain(text), &i64::from(most)]);
        match which {
            Which::All => select("ORDER BY position", &[&kind]),
            Which::Group(group) => {
                select(r#"AND "group" = $2 ORDER BY position"#, &[&kind, &plain(group)])
            }
            Which::First { group, most } => {
                some(r#"AND "group" = $2 ORDER BY key COLLATE "C" LIMIT $3"#, group, most)
            }
            Which::Newest { group, most } => {
                some(r#"AND "group" = $2 ORDER BY position DESC LIMIT $3"#, group, most)
            }
            Which::After { key, most } => some("AND key > $2 ORDER BY key LIMIT $3", key, most),
            Which::Named(keys) => select(
                "AND key = ANY($2)",
                &[&kind, &Vec::from_iter(keys.iter().copied().map(plain))],
            ),
        }
    }

    fn document_groups(&self, kind: &str) -> Result<Vec<String>> {
        self.select(
            r#"SELECT DISTINCT "group" FROM troth.documents WHERE kind = $1"#,
            &[&kind],
            |row| Ok(row.try_get(0)?),
        )
    }

    fn document_kinds(&self) -> Result<Vec<String>> {
        self.select("SELECT DISTINCT kind FROM troth.documents ORDER BY kind", &[], |row| {
            Ok(row.try_get(0)?)
        })
    }

    fn shared_files(&self) -> Option<&dyn SharedFiles> {
        Some(self)
    }
}

impl SharedFiles for Postgres {
    fn put_part(&self, run: &RunId, path: &str, number: u32, bytes: &[u8]) -> Result<()> {
        let sql = "INSERT INTO troth.files VALUES ($1, $2, $3, $4) ON CONFLICT (run, path, part) DO UPDATE SET bytes = $4";
        self.client.query(sql, &[&run.as_str(), &path, &i64::from(number), &bytes]).map(drop)
    }

    fn part(&self, run: &RunId, path: &str, number: u32) -> Result<Option<Vec<u8>>> {
        self.client.value(
            "SELECT bytes FROM troth.files WHERE run = $1 AND path = $2 AND part = $3",
            &[&run.as_str(), &path, &i64::from(number)],
        )
    }

    fn paths(&self, run: &RunId) -> Result<Vec<String>> {
        self.select(
            "SELECT path FROM troth.files WHERE run = $1 AND part = 0 ORDER BY path",
            &[&plain(run)],
            |row| Ok(row.try_get(0)?),
        )
    }
}

const SELECT_RUNS: &str = "SELECT id, workflow, file, digest, is_listed, status, started_at, updated_at, wake_at, cost_usd, worked_ms, length, hash FROM troth.runs";
const SELECT_DOCUMENTS: &str =
    r#"SELECT key, "group", version, body FROM troth.documents WHERE kind = $1"#;

fn text<T: From<String>>(row: &tokio_postgres::Row, column: &str) -> Read<T> {
    Ok(row.try_get::<_, String>(column)?.into())
}

fn count(row: &tokio_postgres::Row, column: &str) -> Read<u64> {
    Ok(row.try_get::<_, i64>(column)?.try_into()?)
}

fn document(row: &tokio_postgres::Row) -> Read<Document> {
    Ok(Document {
        key: row.try_get("key")?,
        group: row.try_get("group")?,
        version: count(row, "version")?,
        body: row.try_get("body")?,
    })
}

fn run_entry(row: &tokio_postgres::Row) -> Read<RunEntry> {
    Ok(RunEntry {
        id: text(row, "id")?,
        workflow: row.try_get("workflow")?,
        file: row.try_get("file")?,
        digest: text(row, "digest")?,
        is_listed: row.try_get("is_listed")?,
        status: row.try_get::<_, &str>("status")?.parse()?,
        started_at: Timestamp::from_millisecond(row.try_get("started_at")?)?,
        updated_at: Timestamp::from_millisecond(row.try_get("updated_at")?)?,
        wake_at: row
            .try_get::<_, Option<i64>>("wake_at")?
            .map(Timestamp::from_millisecond)
            .transpose()?,
        cost_usd: row.try_get("cost_usd")?,
        worked: Duration::from_millis(count(row, "worked_ms")?),
        head: Head { length: count(row, "length")?, hash: text(row, "hash")? },
    })
}
