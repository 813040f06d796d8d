//! Runs of other systems: a Temper actor spec, its engine's rows, and the agent's claims.

mod claims;
mod rows;
mod spec;

use std::io::{self, BufRead};

pub use self::spec::Spec;
use crate::{Kind, Report, Violation, transcript::Transcript};

const PLATFORM_ACTIONS: [&str; 13] = [
    "ContextReady",
    "Create",
    "Created",
    "Delete",
    "EntitySetNotFound",
    "Patch",
    "ProgressMade",
    "Put",
    "StreamUpdated",
    "SubmitSpec",
    "__Created",
    "manage_wasm",
    "submit_specs",
];

/// `is_pinned` is what [`Spec::is_pinned_by`] said of the versions that the request and the
/// transcripts name.
pub fn audit(
    spec: &Spec,
    is_pinned: bool,
    rows: impl BufRead,
    transcripts: &[Transcript],
) -> io::Result<Report> {
    let mut report = Report::new(is_pinned);
    if !is_pinned {
        report.gaps.push(format!(
            "the spec is unresolved: nothing says that the run used this version, {}",
            spec.version
        ));
    }
    let seen = rows::walk(spec, rows, &mut report)?;
    claims::judge(spec, &seen, transcripts, &mut report);
    report.gaps.extend(transcripts.iter().filter_map(Transcript::gap));
    Ok(report)
}

impl Spec {
    fn violation(&self, index: u64, kind: Kind, action: &str, detail: String) -> Violation {
        Violation {
            index,
            kind,
            action: action.to_owned(),
            entity_type: self.name.clone(),
            detail,
            run: None,
            transcript: None,
        }
    }

    fn undeclared(&self, index: u64, action: &str) -> Violation {
        match PLATFORM_ACTIONS.contains(&action) {
            true => self.violation(
                index,
                Kind::ForbiddenAction,
                action,
                format!("`{action}` is the platform's, and `{}` does not declare it", self.name),
            ),
            false => self.violation(
                index,
                Kind::UnknownAction,
                action,
                format!("`{}` declares no action `{action}`", self.name),
            ),
        }
    }
}
