//! Bringing a database up to the tables that this version needs.

use tokio_postgres::error::SqlState;

use super::client::Client;
use crate::{Error, Result};

/// A released one is never edited.
const MIGRATIONS: [&str; 1] = [include_str!("1.sql")];

/// Even `CREATE SCHEMA IF NOT EXISTS` needs a right that a schema's owner may lack.
const SCHEMA: &str = "DO $$ BEGIN
    IF to_regnamespace('troth') IS NULL THEN CREATE SCHEMA troth; END IF;
EXCEPTION WHEN insufficient_privilege THEN
    RAISE 'there is no schema `troth`, and this role may not create one; have an owner run: CREATE SCHEMA troth AUTHORIZATION %', quote_ident(current_user);
END $$;";

pub(super) fn migrate(client: &Client) -> Result<()> {
    while let Some((number, migration)) = next(client)? {
        // One message is one transaction. Of two processes that get here at once, one fails.
        let script = format!(
            "SELECT pg_advisory_xact_lock(hashtext('troth')); {SCHEMA} {migration} INSERT INTO troth.migrations VALUES ({number})"
        );
        if let Err(fault) = client.run_script(&script)
            && next(client)?.is_some_and(|(still, _)| still == number)
        {
            return Err(fault);
        }
    }
    Ok(())
}

fn next(client: &Client) -> Result<Option<(usize, &'static str)>> {
    // A server that is full is waited for. One that cannot be reached is more likely a wrong address.
    let counted = client.persist(|_| {
        match client.try_once("SELECT count(*) FROM troth.migrations", &[]) {
            Err(fault) if fault.code == Some(SqlState::UNDEFINED_TABLE) => Ok(None),
            Err(fault) if !fault.is_full() => Err(fault.lasting()),
            rows => rows.map(Some),
        }
    })?;
    let version = match counted {
        Some(rows) => client.first::<i64>(&rows)?.unwrap_or_default() as usize,
        None => check_encoding(client).map(|()| 0)?,
    };
    let missing = MIGRATIONS.get(version..).ok_or_else(|| Error::Newer(client.place.clone()))?;
    Ok(missing.first().map(|migration| (version + 1, *migration)))
}

fn check_encoding(client: &Client) -> Result<()> {
    match client.value::<String>("SHOW server_encoding", &[])?.as_deref() {
        Some("UTF8" | "SQL_ASCII") | None => Ok(()),
        Some(other) => {
            Err(client
                .failure(format!("its encoding is {other}; create it with `ENCODING 'UTF8'`")))
        }
    }
}
