use std::path::PathBuf;

use troth_load::Snapshot;
use troth_plan::{Finding, Sources};

/// Findings, and the files that they point into.
#[derive(Clone, Debug, Default)]
pub struct Examined {
    pub root: PathBuf,
    pub sources: Sources,
    pub findings: Vec<Finding>,
}

impl Examined {
    pub fn new(snapshot: &Snapshot, mut findings: Vec<Finding>) -> Self {
        troth_check::sort(&mut findings);
        Self { root: snapshot.root().to_owned(), sources: snapshot.sources(), findings }
    }

    pub fn errors(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.is_error())
    }

    /// One line, for where there is no room to show the source.
    pub fn first_error(&self) -> String {
        let more = match self.errors().count() {
            0 | 1 => String::new(),
            count => format!(" (and {} more)", count - 1),
        };
        self.errors().next().map(|finding| self.describe(finding) + &more).unwrap_or_default()
    }

    pub fn describe(&self, finding: &Finding) -> String {
        format!("{}: {} [{}]", self.sources.place(finding.span), finding.message, finding.rule)
    }
}
