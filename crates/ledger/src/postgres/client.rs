//! A pool of connections behind blocking calls, which outlast a restart of the server.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use deadpool_postgres::{Manager, Object, Pool, PoolError};
use tokio::{runtime::Runtime, time::timeout};
use tokio_postgres::{
    Row,
    error::SqlState,
    types::{FromSqlOwned, ToSql},
};

use super::{address::Address, parameter::Parameter};
use crate::{Error, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const STATEMENT_TIMEOUT: Duration = Duration::from_secs(60);
/// How long a server that has been reached may stay away.
const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

pub(super) type Parameters<'a> = [&'a dyn Parameter];

pub(super) struct Client {
    pub place: String,
    pool: Pool,
    runtime: Arc<Runtime>,
}

pub(super) struct Fault {
    pub code: Option<SqlState>,
    pub message: String,
    /// Trying again may help.
    is_passing: bool,
}

impl Client {
    pub(super) fn new(
        address: &Address,
        connections: usize,
        runtime: Arc<Runtime>,
    ) -> Result<Self> {
        let place = address.place();
        match Pool::builder(Manager::new(address.config.clone(), address.tls.clone()))
            .max_size(connections)
            .build()
        {
            Ok(pool) => Ok(Self { place, pool, runtime }),
            Err(cause) => Err(Error::Storage { place, cause: cause.to_string() }),
        }
    }

    pub(super) fn query(&self, sql: &str, parameters: &Parameters<'_>) -> Result<Vec<Row>> {
        self.persist(|_| self.try_once(sql, parameters))
    }

    /// The first column of the first row.
    pub(super) fn value<T: FromSqlOwned>(
        &self,
        sql: &str,
        parameters: &Parameters<'_>,
    ) -> Result<Option<T>> {
        self.first(&self.query(sql, parameters)?)
    }

    pub(super) fn first<T: FromSqlOwned>(&self, rows: &[Row]) -> Result<Option<T>> {
        rows.first()
            .map(|row| row.try_get(0))
            .transpose()
            .map_err(|error| self.failure(describe(&error)))
    }

    /// `attempt` is told whether an earlier one may have taken effect.
    pub(super) fn persist<T>(&self, attempt: impl Fn(bool) -> Result<T, Fault>) -> Result<T> {
        let (began, mut pause) = (Instant::now(), Duration::ZERO);
        loop {
            match attempt(!pause.is_zero()) {
                Err(fault) if fault.is_passing && began.elapsed() < PATIENCE => {}
                result => return result.map_err(|fault| self.failure(fault.message)),
            }
            pause = (pause * 2).clamp(Duration::from_millis(10), LONGEST_PAUSE);
            thread::sleep(pause);
        }
    }

    pub(super) fn try_once(
        &self,
        sql: &str,
        parameters: &Parameters<'_>,
    ) -> Result<Vec<Row>, Fault> {
        self.try_within(STATEMENT_TIMEOUT, sql, parameters)
    }

    pub(super) fn try_within(
        &self,
        limit: Duration,
        sql: &str,
        parameters: &Parameters<'_>,
    ) -> Result<Vec<Row>, Fault> {
        self.with_connection(limit, async |connection| {
            // One round trip, and no named statement, which a pooler's next connection would not know.
            let typed: Vec<_> =
                parameters.iter().map(|&each| (each as &(dyn ToSql + Sync), each.kind())).collect();
            connection.query_typed(sql, &typed).await
        })
    }

    pub(super) fn run_script(&self, script: &str) -> Result<()> {
        self.with_connection(Duration::MAX, async |connection| {
            connection.batch_execute(script).await
        })
        .map_err(|fault| self.failure(fault.message))
    }

    fn with_connection<T>(
        &self,
        limit: Duration,
        work: impl AsyncFnOnce(&Object) -> Result<T, tokio_postgres::Error>,
    ) -> Result<T, Fault> {
        let silent =
            || Fault { code: None, message: "it does not answer".to_owned(), is_passing: true };
        self.runtime.block_on(async {
            let connection = timeout(CONNECT_TIMEOUT.min(limit), self.pool.get())
                .await
                .map_err(|_| silent())??;
            let Ok(result) = timeout(limit, work(&connection)).await else {
                // It may never answer, so it must not go back to the pool.
                drop(Object::take(connection));
                return Err(silent());
            };
            Ok(result?)
        })
    }

    pub(super) fn failure(&self, cause: String) -> Error {
        Error::Storage { place: self.place.clone(), cause }
    }
}

impl Fault {
    /// PgBouncer has no code of its own for this.
    pub(super) fn is_full(&self) -> bool {
        self.code == Some(SqlState::TOO_MANY_CONNECTIONS)
            || self.message.contains("no more connections allowed")
    }

    pub(super) fn lasting(self) -> Self {
        Self { is_passing: false, ..self }
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        // Connection faults, deadlocks, too many connections, a shutdown, and a standby that is not promoted yet.
        const PASSING: [&str; 5] = ["08", "40", "53300", "57P", "25006"];
        let is_passing = match error.code() {
            Some(code) => PASSING.iter().any(|class| code.code().starts_with(class)),
            None => {
                error.is_closed()
                    || std::error::Error::source(&error)
                        .is_some_and(|cause| cause.is::<std::io::Error>())
            }
        };
        let fault = Self { code: error.code().cloned(), message: describe(&error), is_passing };
        if fault.is_full() {
            Self { message: format!("its connections have run out: {}", fault.message), ..fault }
        } else {
            fault
        }
    }
}

impl From<PoolError> for Fault {
    fn from(error: PoolError) -> Self {
        match error {
            PoolError::Backend(error) => error.into(),
            other => Self { code: None, message: other.to_string(), is_passing: false },
        }
    }
}

/// The library keeps the cause out of its own message.
pub(super) fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(refusal), _) => refusal.message().to_owned(),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => error.to_string(),
    }
}
