//! `troth worker`, and everything else that needs the feature `cluster`.

use std::time::Duration;

use troth_engine::{Engine, Error, Result, dispatch::DEFAULT_QUEUE};
use troth_runtime::environment::setting;

use crate::console::{Console, Exit};

const ADDRESS: &str = "TROTH_TEMPORAL_ADDRESS";

#[derive(clap::Args)]
pub(crate) struct Worker {
    /// A queue to serve
    #[arg(long, value_name = "NAME", default_value = DEFAULT_QUEUE)]
    queue: Vec<String>,
    /// Runs to drive at once, for each queue
    #[arg(long, value_name = "COUNT", default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=256))]
    slots: u16,
    /// How long effects may go on after SIGTERM, before they are killed
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = troth_plan::duration::parse)]
    grace: Duration,
}

#[cfg(feature = "cluster")]
mod enabled {
    use std::sync::Arc;

    use serde_json::json;
    use troth_cluster::{Settings, Temporal};

    use super::*;
    use crate::{commands::stop_on_signals, progress::ServerLog};

    pub(in crate::commands) fn with_dispatcher(engine: Engine) -> Result<Engine> {
        Ok(match setting(ADDRESS) {
            Some(address) => engine.with_workers(Arc::new(Temporal::at(&address)?)),
            None => engine,
        })
    }

    impl Worker {
        pub(in crate::commands) fn run(mut self, console: Console) -> Result<Exit> {
            let address = setting(ADDRESS).ok_or_else(|| {
                Error::Usage(format!(
                    "set `{ADDRESS}` to Temporal's address, such as `127.0.0.1:7233`"
                ))
            })?;
            let temporal = Arc::new(Temporal::at(&address)?);
            let engine = Engine::new(troth_engine::Ledger::from_environment()?)
                .with_workers(temporal.clone());
            engine
                .ledger()
                .home
                .refuse_agents()
                .and_then(|()| stop_on_signals(&engine.runtime.drain))?;
            self.queue.sort();
            self.queue.dedup();
            let ledger = engine.ledger().check()?;
            console.answer(
                &json!({ "queues": self.queue, "slots": self.slots, "ledger": ledger }),
                |_| {
                    format!(
                        "working on {} from {ledger}, {} at once",
                        troth_plan::suggest::list(&self.queue),
                        self.slots
                    )
                },
            )?;
            let settings =
                Settings { queues: self.queue, slots: self.slots.into(), grace: self.grace };
            troth_cluster::work(&temporal, engine, &settings, Arc::new(ServerLog(console)))
                .map(|()| Exit::Success)
        }
    }
}

#[cfg(not(feature = "cluster"))]
mod disabled {
    use super::*;

    fn lacking(what: &str) -> Error {
        Error::Setup(format!("{what} needs a Troth that was built with `--features cluster`"))
    }

    pub(in crate::commands) fn with_dispatcher(engine: Engine) -> Result<Engine> {
        setting(ADDRESS).map_or(Ok(engine), |_| Err(lacking(&format!("`{ADDRESS}`"))))
    }

    impl Worker {
        pub(in crate::commands) fn run(self, _: Console) -> Result<Exit> {
            Err(lacking("`troth worker`"))
        }
    }
}

#[cfg(not(feature = "cluster"))]
pub(super) use disabled::with_dispatcher;
#[cfg(feature = "cluster")]
pub(super) use enabled::with_dispatcher;
