//! The variables that choose a ledger.

use std::{env, fs, sync::Arc, time::Duration};

use troth_ledger::{Postgres, PostgresSettings, Sqlite, Store};
use troth_plan::duration;

use crate::{Error, Home, Result};

const SHORTEST_LEASE: Duration = Duration::from_secs(1);

/// In a state folder, says that its runs may be in PostgreSQL.
const SHARED_MARKER: &str = "ledger.shared";

/// An empty variable counts as unset.
pub fn setting(name: &str) -> Option<String> {
    env::var(name).ok().filter(|text| !text.is_empty())
}

pub(crate) fn store(home: &Home) -> Result<Arc<dyn Store>> {
    let Some(url) = setting("TROTH_DATABASE_URL") else {
        return own_store(home);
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
    let store = Postgres::open(&url, settings)?;
    let marker = home.path().join(SHARED_MARKER);
    fs::write(&marker, "").map_err(Error::io("write", &marker))?;
    Ok(Arc::new(store))
}

/// Starting afresh beside the folders of earlier runs would hide that their record is lost.
pub(crate) fn own_store(home: &Home) -> Result<Arc<dyn Store>> {
    let (file, runs) = (home.path().join(Sqlite::FILE), home.runs_folder());
    let has_runs = || runs.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    let is_expected = file.exists() || !home.path().join(SHARED_MARKER).exists();
    // In this order, since another process may be making both right now.
    if is_expected && has_runs() && Sqlite::is_blank(home.path()) {
        return Err(Error::Setup(format!(
            "the ledger `{}` is missing or empty, though `{}` holds the folders of earlier runs; restore it, set `TROTH_DATABASE_URL` if they are in PostgreSQL, or move that folder away to begin again",
            file.display(),
            runs.display()
        )));
    }
    Ok(Arc::new(Sqlite::open(home.path())?))
}

fn parsed<T>(name: &str, parse: fn(&str) -> Option<T>, expected: &str) -> Result<Option<T>> {
    setting(name)
        .map(|text| {
            parse(&text)
                .ok_or_else(|| Error::Usage(format!("`{name}` must be {expected}, not `{text}`")))
        })
        .transpose()
}
