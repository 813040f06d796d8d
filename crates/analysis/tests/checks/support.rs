//! Ways to check a test's project. Findings are given in JSON.

use std::path::PathBuf;

use troth_analysis::{check::CheckReport, findings::entries, fix::fix};
pub(crate) use troth_testkit::*;

pub(crate) trait Checks {
    fn project(&self) -> &Project;

    fn report(&self) -> CheckReport {
        CheckReport::of(std::slice::from_ref(&self.project().root)).unwrap()
    }

    fn findings(&self) -> Value {
        findings_in(&self.report())
    }

    /// The findings, of which none may be an error.
    #[track_caller]
    fn passes(&self) -> Value {
        let findings = self.findings();
        assert!(!has_error(&findings), "{findings:#}");
        findings
    }

    /// The findings, of which one must be an error.
    #[track_caller]
    fn fails(&self) -> Value {
        let findings = self.findings();
        assert!(has_error(&findings), "{findings:#}");
        findings
    }

    /// Gives the files that it changed.
    fn fix(&self) -> Vec<PathBuf> {
        fix(std::slice::from_ref(&self.project().root)).unwrap()
    }
}

impl Checks for Project {
    fn project(&self) -> &Project {
        self
    }
}

pub(crate) fn findings_at(path: PathBuf) -> Value {
    findings_in(&CheckReport::of(&[path]).unwrap())
}

fn findings_in(report: &CheckReport) -> Value {
    report.parts.iter().flat_map(|part| entries(&part.examined)).map(|entry| json!(entry)).collect()
}

pub(crate) fn has_error(findings: &Value) -> bool {
    each(findings, "severity").contains(&"error")
}
