//! The git trees that facts are about.

use std::path::Path;

use troth_machine::{Places, Sight};
use troth_plan::Project;
use troth_sys::git::Git;

use crate::{copies, git, synchronise};

const MOST_NAMED: usize = 20;

pub struct Trees<'p> {
    places: &'p Places,
    project: &'p Project,
}

impl<'p> Trees<'p> {
    pub fn of(places: &'p Places, project: &'p Project) -> Self {
        Self { places, project }
    }

    /// With what has changed since the first of the `earlier` trees that differs.
    pub fn look(&self, earlier: &[String]) -> Sight {
        let look = || {
            let id = self.now()?;
            let differing = earlier.iter().find(|tree| **tree != id);
            let mut changed =
                differing.and_then(|tree| self.changed(tree, &id, "").ok()).unwrap_or_default();
            if changed.len() > MOST_NAMED {
                changed.splice(MOST_NAMED.., ["…".to_owned()]);
            }
            Ok(Sight::Tree { id, changed })
        };
        look().unwrap_or_else(Sight::Fault)
    }

    pub fn now(&self) -> Result<String, String> {
        synchronise(self.places)?;
        let brought = self.places.working_copy().map(|copy| copies::as_brought(copy.path.as_ref()));
        self.git()?.working_tree(&brought.unwrap_or_default())
    }

    /// What a command that began on `before` has tested. Files that it added, such as reports, are taken in.
    /// If one that was there has changed, nobody can say that it saw the change.
    pub fn tested(&self, before: String) -> Result<String, String> {
        let after = self.now()?;
        Ok(if after == before || self.changed(&before, &after, "a")?.is_empty() {
            after
        } else {
            before
        })
    }

    pub fn of_commit(&self, commit: &str) -> Result<String, String> {
        crate::work::tree(&self.git()?, commit)
    }

    fn changed(&self, from: &str, to: &str, filter: &str) -> Result<Vec<String>, String> {
        let filter = format!("--diff-filter={filter}");
        let names = self.git()?.run(&[
            "diff-tree",
            "-r",
            "-z",
            "--name-only",
            "--no-renames",
            &filter,
            from,
            to,
        ])?;
        Ok(names.split_terminator('\0').map(str::to_owned).collect())
    }

    /// At the top of its checkout. Below that, a step could have made a repository of its own.
    fn git(&self) -> Result<Git, String> {
        let guarded = |folder: &Path| {
            let git = git(folder, self.project);
            if self.places.is_sandboxed { git.without_hooks().without_filters() } else { Ok(git) }
        };
        match self.places.working_copy() {
            Some(copy) => guarded(copy.path.as_ref()),
            None => guarded(
                guarded(self.places.workdir.as_ref())?
                    .run(&["rev-parse", "--show-toplevel"])?
                    .as_ref(),
            ),
        }
    }
}
