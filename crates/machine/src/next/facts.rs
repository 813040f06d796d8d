//! `requires`: a step begins only on facts about the files as they are.

use troth_plan::{Named, StepKind, Value, expr::Scope, suggest};

use super::{
    Look,
    step::{At, Progress},
};
use crate::{Ground, Run, Sight, Site};

impl<'a> At<'a> {
    /// What has to be seen before the step may begin.
    pub(super) fn check_facts(&self) -> Progress<Option<Look>> {
        let history = &self.strand.history;
        // A step that goes on has begun, and may have changed the files itself.
        let goes_on = history.is_suspended || history.agent.interruption.is_some();
        let is_asked_about_files =
            matches!(self.step.kind, StepKind::Ask(_)) && self.run.is_witness(&self.site);
        if goes_on || (self.step.requires.is_empty() && !is_asked_about_files) {
            return Ok(None);
        }
        match &history.sight {
            Some(sight) => self.hold_against(sight).map(|()| None),
            None => Ok(Some(Look { site: Some(self.site.clone()), trees: self.trees()? })),
        }
    }

    fn trees(&self) -> Progress<Vec<String>> {
        Ok(self.grounds()?.into_iter().map(|(_, ground)| ground.tree.clone()).collect())
    }

    fn grounds(&self) -> Progress<Vec<(&'a str, &'a Ground)>> {
        let mut all = Vec::new();
        for Named { name, .. } in &self.step.requires {
            let label = self.run.here(self.strand).and_then(|here| here.variable(name));
            match (self.scope.lookup(name), label.map_or(&[][..], |label| &label.grounds)) {
                (None, _) => return Err(format!("it requires `{name}`, which has no value")),
                (Some(value), _) if *value != Value::Bool(true) => {
                    return Err(format!("it requires `{name}`, which is {value}"));
                }
                (_, []) => {
                    return Err(format!(
                        "it requires `{name}`, which is no fact: no command, lane or person has said so of a git tree"
                    ));
                }
                (_, grounds) => all.extend(grounds.iter().map(|ground| (name.as_str(), ground))),
            }
        }
        Ok(all)
    }

    fn hold_against(&self, sight: &Sight) -> Progress<()> {
        self.grounds()?.into_iter().try_for_each(|(name, ground)| match sight {
            Sight::Tree { id, .. } if *id == ground.tree => Ok(()),
            Sight::Tree { changed, .. } => Err(format!(
                "it requires `{name}`, which has gone stale: since `{}`, {} changed",
                ground.step,
                if changed.is_empty() { "the files".to_owned() } else { suggest::list(changed) }
            )),
            Sight::Fault(cause) => {
                Err(format!("it requires `{name}`, and the workspace cannot be read: {cause}"))
            }
        })
    }
}

impl Run {
    /// Why what the step at `site` requires no longer holds. `look` is given the trees that its facts are about.
    pub fn stale_fact(&self, site: &Site, look: impl FnOnce(&[String]) -> Sight) -> Option<String> {
        let at = At::new(self, self.strand_at(site)?.1, self.updated_at)
            .filter(|at| !at.step.requires.is_empty())?;
        at.trees().and_then(|trees| at.hold_against(&look(&trees))).err()
    }
}
