//! Lanes' declarations, by themselves and as a workflow's steps name them.

use std::path::Path;

use troth_lane::{Declared, Problem};
use troth_load::{ReadError, snapshot::read_text};
use troth_plan::{Definition, EffectKind, Finding};

use crate::{Error, Result};

/// With a `repository`, the commit is looked at too.
pub fn declare(file: &Path, commit: Option<&str>, repository: Option<&Path>) -> Result<Declared> {
    let mut declared = match read_text(file) {
        Ok(text) => Declared::read(&file.to_string_lossy(), &text, commit),
        Err(error @ ReadError::Io { .. }) => return Err(error.into()),
        Err(error) => Declared::unreadable(error.to_string()),
    };
    if let Some(repository) = repository {
        let problems = troth_lane::check_candidate(&declared, repository)
            .map_err(Error::io("read", repository))?;
        declared.problems.extend(problems);
    }
    Ok(declared)
}

/// A step's declaration, as its run pinned it.
pub fn pinned_declaration(definition: &Definition, path: &str, commit: Option<&str>) -> Declared {
    let text =
        definition.sources.iter().find(|file| file.path == path).map_or("", |file| &file.text);
    Declared::read(path, text, commit)
}

/// The faults in the declarations that a workflow's steps name.
pub(crate) fn findings(definition: &Definition) -> Vec<Finding> {
    let mut findings = Vec::new();
    for plan in definition.reachable_plans() {
        for (activity, effect) in
            plan.steps().filter_map(|(activity, step)| Some((activity, step.effect()?)))
        {
            let EffectKind::Lane { declaration } = &effect.kind else { continue };
            let given = effect.args.iter().find(|argument| argument.name == "commit");
            // Any commit will do in place of one that is known only at run time.
            let commit = given.map(|given| {
                given
                    .value
                    .constant()
                    .and_then(|fixed| fixed.as_str().map(str::to_owned))
                    .unwrap_or_else(|| "0".repeat(40))
            });
            for Problem { id, message } in
                pinned_declaration(definition, &declaration.name, commit.as_deref()).problems
            {
                let finding = Finding::invalid(
                    declaration.span,
                    format!("in `{}`, {message} [{id}]", declaration.name),
                );
                findings.push(Finding {
                    workflow: Some(plan.name.clone()),
                    ..finding.activity(&activity.name)
                });
            }
        }
    }
    findings
}
