//! Gathers the evidence of a run and has it audited.

mod dossier;

pub use troth_audit::{Report, Verdict};

use self::dossier::Dossier;
use crate::{Engine, Result};

impl Engine {
    pub fn audit(&self, run: &str) -> Result<Report> {
        Ok(troth_audit::run::audit(&Dossier::gather(self, run)?.verify()))
    }
}
