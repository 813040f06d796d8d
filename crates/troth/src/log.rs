//! `TROTH_LOG`: what Troth itself is doing, on stderr.

use tracing::level_filters::LevelFilter;
use tracing_subscriber::{filter::Targets, layer::SubscriberExt, util::SubscriberInitExt};
use troth_engine::{Error, Result};
use troth_runtime::environment::setting;

pub(crate) fn start() -> Result<()> {
    let Some(text) = setting("TROTH_LOG") else { return Ok(()) };
    let level: LevelFilter = text.parse().map_err(|_| {
        Error::Usage(format!("`TROTH_LOG` must be `off`, `info` or `debug`, not `{text}`"))
    })?;
    // Troth logs only names, ids and counts. The libraries under it would log headers and queries.
    let own = Targets::new().with_target("troth_", level);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_ansi(false))
        .with(own)
        .init();
    Ok(())
}
