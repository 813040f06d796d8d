//! The variables that choose a ledger.

use std::{env, sync::Arc, time::Duration};

use troth_ledger::{Postgres, PostgresSettings, Sqlite, Store};
use troth_plan::duration;

use crate::{Error, Home, Result};

const SHORTEST_LEASE: Duration = Duration::from_secs(1);

/// An empty variable counts as unset.
pub fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|text| !text.is_empty())
}

pub(crate) fn store(home: &Home) -> Result<Arc<dyn Store>> {
    let Some(url) = setting("TROTH_DATABASE_URL") else {
        return Ok(Arc::new(Sqlite::open(home.path())?));
    };
    let usual = PostgresSettings::default();
    let settings = PostgresSettings {
        connections: parsed(
            "TROTH_DATABASE_POOL",
            |text| text.parse().ok().filter(|count| (1..=1000).contains(count)),
            "a count from 1 to 1000",
        )?
        .unwrap_or(usual.connections),
        lease: parsed(
            "TROTH_LEASE",
            |text| duration::parse(text).ok().filter(|term| *term >= SHORTEST_LEASE),
            "a duration of at least `1s`",
        )?
        .unwrap_or(usual.lease),
    };
    Ok(Arc::new(Postgres::open(&url, settings)?))
}

fn parsed<T>(name: &str, parse: fn(&str) -> Option<T>, expected: &str) -> Result<Option<T>> {
    setting(name)
        .map(|text| {
            parse(&text)
                .ok_or_else(|| Error::Usage(format!("`{name}` must be {expected}, not `{text}`")))
        })
        .transpose()
}
