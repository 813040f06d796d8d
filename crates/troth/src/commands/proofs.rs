//! `troth bounds` and `troth receipt`.

use std::path::PathBuf;

use troth_analysis::Workflow;
use troth_engine::{Home, Result, receipts};

use super::{acting_engine, one_of};
use crate::{
    console::{Console, Exit},
    render,
};

#[derive(clap::Args)]
pub(crate) struct Bounds {
    workflow: PathBuf,
}

#[derive(clap::Subcommand)]
pub(crate) enum Receipt {
    /// Print a signed statement about the tree that a finished run has left
    Create {
        /// A run's id, or `last`
        run: String,
        #[arg(long, default_value = "json", value_parser = one_of::<Format>())]
        format: Format,
    },
    /// Check a receipt against a commit, with no ledger
    Verify {
        /// A receipt in either format, or a text that holds one
        file: PathBuf,
        /// The commit that must have the receipt's tree
        #[arg(long, value_name = "REVISION")]
        commit: String,
        /// The signer's public key, as `troth key` prints it
        #[arg(long, value_name = "FILE")]
        key: Option<PathBuf>,
        /// The workflow that it must come from: a digest, or a file
        #[arg(long, value_name = "DIGEST")]
        workflow: Option<String>,
        /// A fact that it must have
        #[arg(long, value_name = "NAME")]
        require: Vec<String>,
    },
}

#[derive(Clone, Copy, PartialEq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Format {
    Json,
    Markdown,
}

impl Bounds {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        console.answer(&Workflow::open(&self.workflow)?.bounds()?, render::proofs::bounds)?;
        Ok(Exit::Success)
    }
}

impl Receipt {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        match self {
            Self::Create { run, format } => {
                let engine = acting_engine()?;
                let signed = receipts::create(engine.ledger(), &engine.ledger().resolve(&run)?)?;
                match format {
                    Format::Json => console.json(&signed.envelope)?,
                    Format::Markdown => {
                        console.answer(&signed, |signed| signed.markdown.clone())?
                    }
                }
                Ok(Exit::Success)
            }
            Self::Verify { file, commit, key, workflow, require } => {
                let found = receipts::verify(
                    &Home::from_environment()?,
                    &file,
                    &commit,
                    key.as_deref(),
                    workflow.as_deref(),
                    &require,
                )?;
                console.answer(&found, render::proofs::verification)?;
                Ok(Exit::yes_if(found.verified))
            }
        }
    }
}
