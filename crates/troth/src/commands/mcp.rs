//! `troth mcp`

use std::{
    io::{stdin, stdout},
    path::PathBuf,
};

use troth_engine::{Error, Result, link};

use crate::console::Exit;

#[derive(clap::Args)]
pub(crate) struct Mcp {
    /// A workflow file, or a folder to search
    #[arg(default_value = ".")]
    path: PathBuf,
}

impl Mcp {
    pub(super) fn run(self) -> Result<Exit> {
        // Inside an agent step, the only tools are that step's.
        match std::env::var(link::VARIABLE) {
            Ok(token) => link::bridge(&token)
                .map_err(|cause| Error::Denied(format!("this token's step has ended ({cause})")))?,
            Err(_) => {
                super::acting_engine()?.serve_attached(&self.path, stdin().lock(), stdout())?
            }
        }
        Ok(Exit::Success)
    }
}
