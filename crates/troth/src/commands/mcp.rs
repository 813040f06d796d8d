//! `troth mcp`

use std::{
    io::{stdin, stdout},
    path::PathBuf,
};

use troth_agent::link;
use troth_compat::Settings;
use troth_engine::{Error, Result};
use troth_server::attached;

use crate::console::{Exit, written};

#[derive(clap::Args)]
pub(crate) struct Mcp {
    /// A workflow file, a folder to search, or with --protocol a corpus
    #[arg(default_value = ".")]
    path: PathBuf,
    /// Speak another system's tools
    #[arg(long, value_enum)]
    protocol: Option<Protocol>,
    /// Who may answer a checkpoint
    #[arg(long, value_enum, requires = "protocol")]
    answers: Option<Answers>,
    /// The folder that holds `.engineering` [default: the current one]
    #[arg(long, value_name = "FOLDER", requires = "protocol")]
    workspace: Option<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Protocol {
    WorkflowServer,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Answers {
    /// The agent may pass on what the person said (the default)
    Relayed,
    /// Only a person, through the inbox
    Inbox,
}

impl Mcp {
    pub(super) fn run(self) -> Result<Exit> {
        match (std::env::var(link::VARIABLE), self.protocol) {
            // Inside an agent step, the only tools are that step's.
            (Ok(token), _) => {
                if std::env::var_os(link::CHECK_IN).is_some() {
                    link::ask(&token, &serde_json::json!({})).map_err(Error::Denied)?;
                }
                let bridge = link::bridge(&token).map_err(|cause| {
                    Error::Denied(format!("this token's step has ended ({cause})"))
                })?;
                written(bridge.relay())?
            }
            (Err(_), None) => {
                attached::serve(&super::acting_engine()?, &self.path, stdin().lock(), stdout())?
            }
            (Err(_), Some(Protocol::WorkflowServer)) => {
                let workspace = self.workspace.unwrap_or_else(|| ".".into());
                let settings = Settings {
                    workspace: workspace.canonicalize().map_err(Error::io("use", &workspace))?,
                    needs_inbox: self.answers == Some(Answers::Inbox),
                };
                troth_compat::serve(
                    &super::acting_engine()?.runtime,
                    &self.path,
                    settings,
                    stdin().lock(),
                    stdout(),
                )?;
            }
        }
        Ok(Exit::Success)
    }
}

/// Codex's hook. Any error exits with 2, which blocks the tool and gives the model the reason.
pub(super) fn hook() -> Result<Exit> {
    let token = std::env::var(link::VARIABLE)
        .map_err(|_| Error::Usage("this is for an agent's client alone".to_owned()))?;
    let question = serde_json::from_reader(stdin().lock())
        .map_err(|cause| Error::Usage(format!("the question is not JSON: {cause}")))?;
    link::ask(&token, &question).map(|()| Exit::Success).map_err(Error::Usage)
}
