//! Lanes' declarations, by themselves and as a workflow's steps name them.

use std::path::Path;

use troth_lane::{Declared, Problem};
use troth_load::{ReadError, snapshot::read_text};
use troth_plan::{Definition, EffectKind, Finding};

use crate::Result;

pub fn declare(file: &Path, commit: Option<&str>) -> Result<Declared> {
    match read_text(file) {
        Ok(text) => Ok(Declared::read(&file.to_string_lossy(), &text, commit)),
        Err(error @ ReadError::Io { .. }) => Err(error.into()),
        Err(error) => Ok(Declared::unreadable(error.to_string())),
    }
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
            let own = pinned_declaration(definition, &declaration.name, None);
            // Any commit will do in place of one that is known only at run time.
            let commit = given.map(|given| {
                given
                    .value
                    .constant()
                    .and_then(|fixed| fixed.as_str().map(str::to_owned))
                    .unwrap_or_else(|| {
                        own.commit()
                            .filter(|_| own.problems.is_empty())
                            .map_or_else(|| "0".repeat(40), str::to_owned)
                    })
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
