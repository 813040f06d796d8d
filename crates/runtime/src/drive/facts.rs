//! Ties a step's result to the files that it is about.

use troth_analysis::lanes::pinned_declaration;
use troth_machine::{Call, Run, Sight, Site};
use troth_plan::{EffectKind, Value};
use troth_worktree::trees::Trees;

use super::{Runtime, Turn};

/// Scripted effects change no file.
const SCRIPTED: &str = "scripted";

impl Runtime {
    pub(super) fn look(&self, run: &Run, earlier: &[String]) -> Sight {
        match self.effects.has_files() {
            true => Trees::of(&run.start.places, &run.definition.project).look(earlier),
            false => Sight::Tree { id: SCRIPTED.to_owned(), changed: Vec::new() },
        }
    }
}

impl Turn<'_> {
    /// Does the work, and gives the tree that its result is a fact about, where that is wanted and can be known.
    pub(super) fn witness<T>(
        &self,
        site: &Site,
        call: &Call,
        kind: &EffectKind,
        work: impl FnOnce() -> T,
    ) -> (T, Option<String>) {
        let wanted = self.inspect(|run| {
            (call.is_own() && run.is_witness(site))
                .then(|| (run.start.places.clone(), run.definition.clone()))
        });
        let Some((places, definition)) = wanted else { return (work(), None) };
        let trees = Trees::of(&places, &definition.project);
        match kind {
            _ if !self.runtime.effects.has_files() => (work(), Some(SCRIPTED.to_owned())),
            // A lane builds a commit, whatever the workspace holds.
            EffectKind::Lane { declaration } => {
                let declared = pinned_declaration(
                    &definition,
                    &declaration.name,
                    call.args.get("commit").and_then(Value::as_str),
                );
                (work(), declared.commit().and_then(|commit| trees.of_commit(commit).ok()))
            }
            _ => {
                let before = trees.now();
                (work(), before.and_then(|before| trees.tested(before)).ok())
            }
        }
    }
}
