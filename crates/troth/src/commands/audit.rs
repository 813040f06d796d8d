//! `troth audit`

use troth_engine::{
    Result,
    audit::{Report, Verdict},
};

use super::engine;
use crate::{
    console::{Console, Exit},
    render,
};

#[derive(clap::Args)]
pub(crate) struct Audit {
    /// A run's id, or `last`
    run: String,
}

impl Audit {
    pub(super) fn run(self, console: Console) -> Result<Exit> {
        let engine = engine()?;
        let report = engine.audit(&engine.resolve(&self.run)?)?;
        console.answer(&report, render::audit::text);
        Ok(exit(&report))
    }
}

pub(super) fn exit(report: &Report) -> Exit {
    match report.verdict() {
        Verdict::Pass => Exit::Success,
        Verdict::Fail => Exit::No,
        Verdict::Indeterminate => Exit::Unsettled,
    }
}
