//! Appending. Runs that append at the same moment share one commit, and so one wait for the disk.

use std::sync::mpsc::{self, SyncSender};

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior, params};

use super::{RUN_COLUMNS, Sqlite, failure};
use crate::{Append, Error, Result, RunEntry};

#[derive(Default)]
pub(super) struct Queue {
    waiting: Vec<Queued>,
    has_leader: bool,
}

struct Queued {
    append: Append,
    news: SyncSender<News>,
}

enum News {
    Committed(Result<()>),
    Lead,
}

impl Sqlite {
    /// One thread at a time leads: it commits everything that is queued, and names the next leader.
    pub(super) fn commit_together(&self, append: Append) -> Result<()> {
        let (news, heard) = mpsc::sync_channel(1);
        let mut queue = self.queue.lock();
        queue.waiting.push(Queued { append, news });
        let must_lead = !std::mem::replace(&mut queue.has_leader, true);
        drop(queue);
        if must_lead {
            self.lead();
        }
        loop {
            match heard.recv().map_err(|cause| failure(&self.path, cause))? {
                News::Committed(result) => return result,
                News::Lead => self.lead(),
            }
        }
    }

    fn lead(&self) {
        let batch = std::mem::take(&mut self.queue.lock().waiting);
        let accepted = self.with(|connection| commit(connection, &batch));

        let mut queue = self.queue.lock();
        queue.has_leader =
            queue.waiting.first().is_some_and(|next| next.news.send(News::Lead).is_ok());
        drop(queue);
        for (index, queued) in batch.into_iter().enumerate() {
            _ = queued.news.send(News::Committed(match &accepted {
                Ok(accepted) if accepted.get(index) == Some(&true) => Ok(()),
                Ok(_) => Err(Error::Conflict),
                Err(error) => Err(error.clone()),
            }));
        }
    }
}

fn commit(connection: &mut Connection, batch: &[Queued]) -> rusqlite::Result<Vec<bool>> {
    // A deferred transaction that has to upgrade fails at once under other writers.
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let accepted = batch
        .iter()
        .map(|queued| write(&transaction, &queued.append))
        .collect::<rusqlite::Result<_>>()?;
    transaction.commit().map(|()| accepted)
}

/// Writes nothing, and says so, when the run has moved on.
fn write(
    transaction: &Transaction<'_>,
    Append { entry, rows, blobs, questions, .. }: &Append,
) -> rusqlite::Result<bool> {
    if !index(transaction, entry, entry.head.length - rows.len() as u64)? {
        return Ok(false);
    }
    let run = entry.id.as_str();
    let mut insert = transaction
        .prepare_cached("INSERT INTO events (run, seq, hash, body) VALUES (?1, ?2, ?3, ?4)")?;
    for row in rows {
        insert.execute(params![run, row.seq, row.hash.as_str(), row.body])?;
    }
    for blob in blobs {
        transaction
            .prepare_cached("INSERT OR IGNORE INTO blobs VALUES (?1, ?2)")?
            .execute(params![blob.digest.as_str(), blob.bytes])?;
        if blob.digest != entry.digest {
            transaction
                .prepare_cached("INSERT OR IGNORE INTO holdings VALUES (?1, ?2)")?
                .execute([run, &blob.digest])?;
        }
    }
    if let Some(questions) = questions {
        let open =
            serde_json::json!(questions.iter().map(|question| &question.id).collect::<Vec<_>>())
                .to_string();
        let close =
            "DELETE FROM questions WHERE run = ?1 AND id NOT IN (SELECT value FROM json_each(?2))";
        transaction.prepare_cached(close)?.execute([run, &open])?;
        for question in questions {
            let body = serde_json::json!(question).to_string();
            let sql =
                "INSERT OR IGNORE INTO questions (id, run, workflow, body) VALUES (?1, ?2, ?3, ?4)";
            transaction.prepare_cached(sql)?.execute([
                question.id.as_str(),
                run,
                &entry.workflow,
                &body,
            ])?;
        }
    }
    Ok(true)
}

fn index(transaction: &Transaction<'_>, entry: &RunEntry, expected: u64) -> rusqlite::Result<bool> {
    let RunEntry { id, workflow, file, digest, is_listed, cost_usd, head, .. } = entry;
    let [id, digest, hash] = [id.as_str(), digest, &head.hash];
    let status = <&str>::from(entry.status);
    let [started_at, updated_at] =
        [entry.started_at, entry.updated_at].map(Timestamp::as_millisecond);
    let (wake_at, worked_ms) =
        (entry.wake_at.map(Timestamp::as_millisecond), entry.worked.as_millis() as u64);
    if expected == 0 {
        let sql = format!(
            "INSERT OR IGNORE INTO runs ({RUN_COLUMNS}) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        );
        let values = params![
            id,
            workflow,
            file,
            digest,
            is_listed,
            status,
            started_at,
            updated_at,
            wake_at,
            cost_usd,
            worked_ms,
            head.length,
            hash
        ];
        return Ok(transaction.prepare_cached(&sql)?.execute(values)? == 1);
    }
    let sql = "SELECT key, status = ?3 AND wake_at IS ?4 FROM runs WHERE id = ?1 AND length = ?2";
    let found = transaction
        .prepare_cached(sql)?
        .query_row(params![id, expected, status, wake_at], |row| Ok((row.get(0)?, row.get(1)?)));
    let Some((key, is_same_state)): Option<(i64, bool)> = found.optional()? else {
        return Ok(false);
    };
    let sql = "UPDATE runs SET updated_at = ?2, cost_usd = ?3, worked_ms = ?4, length = ?5, hash = ?6 WHERE key = ?1";
    transaction.prepare_cached(sql)?.execute(params![
        key,
        updated_at,
        cost_usd,
        worked_ms,
        head.length,
        hash
    ])?;
    // Setting an indexed column rewrites its index page, even to the same value.
    if !is_same_state {
        transaction
            .prepare_cached("UPDATE runs SET status = ?2, wake_at = ?3 WHERE key = ?1")?
            .execute(params![key, status, wake_at])?;
    }
    Ok(true)
}
