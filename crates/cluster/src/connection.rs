//! The way to Temporal, and handing it a run.

use std::time::Duration;

use parking_lot::Mutex;
use temporalio_client::{
    Client, ClientOptions, Connection, ConnectionOptions, WorkflowIdConflictPolicy,
    WorkflowStartOptions,
};
use tokio::{runtime::Runtime, time::timeout};
use troth_engine::{
    Error, Result,
    dispatch::{Dispatcher, Ticket},
};

use crate::turns::DriveRun;

const TIMEOUT: Duration = Duration::from_secs(5);

pub struct Temporal {
    pub(crate) runtime: Runtime,
    address: String,
    options: (ConnectionOptions, ClientOptions),
    /// Made at the first need, since most commands have none.
    client: Mutex<Option<Client>>,
}

impl Temporal {
    /// The namespace, the API key and TLS come from Temporal's own variables and profile.
    pub fn at(address: &str) -> Result<Self> {
        let unusable =
            |cause: String| Error::Setup(format!("cannot use Temporal at `{address}`: {cause}"));
        let (mut connection, client) = ClientOptions::load_from_config(Default::default())
            .map_err(|cause| unusable(cause.to_string()))?;
        let scheme = if connection.tls_options.is_some() { "https" } else { "http" };
        let url = if address.contains("://") {
            address.to_owned()
        } else {
            format!("{scheme}://{address}")
        };
        connection.target = url.parse().map_err(|cause| unusable(format!("{cause}")))?;
        if connection.target.scheme() == "https" {
            connection.tls_options.get_or_insert_default();
        }
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .enable_all()
            .build()
            .map_err(|cause| unusable(cause.to_string()))?;
        Ok(Self {
            runtime,
            address: address.to_owned(),
            options: (connection, client),
            client: Mutex::default(),
        })
    }

    pub(crate) async fn connect(&self) -> Result<Client, String> {
        let (connection, client) = self.options.clone();
        let connection = self.in_time(Connection::connect(connection)).await?;
        Client::new(connection, client).map_err(|error| error.to_string())
    }

    async fn in_time<T>(
        &self,
        request: impl Future<Output = Result<T, impl ToString>>,
    ) -> Result<T, String> {
        let reply = timeout(TIMEOUT, request)
            .await
            .map_err(|_| format!("Temporal at `{}` does not answer", self.address))?;
        reply.map_err(|error| {
            format!("Temporal at `{}` failed: {}", self.address, error.to_string())
        })
    }
}

impl Dispatcher for Temporal {
    fn dispatch(&self, Ticket { run, queue, key }: &Ticket) -> Result<(), String> {
        let known = self.client.lock().clone();
        let client = known.map_or_else(|| self.runtime.block_on(self.connect()), Ok)?;
        let options = WorkflowStartOptions::new(queue, key)
            .id_conflict_policy(WorkflowIdConflictPolicy::UseExisting)
            .build();
        let started = self
            .runtime
            .block_on(self.in_time(client.start_workflow(DriveRun::run, run.to_string(), options)))
            .map(drop);
        *self.client.lock() = started.is_ok().then_some(client);
        started
    }
}
