//! Where a decision's workflow is now, and what stands in the decision's way.

use std::path::{Path, PathBuf};

use troth_decisions::{
    Action, Choice, Files, Scope,
    change::{self, Names},
};
use troth_load::{
    Snapshot, discover,
    snapshot::{project_root, read_text},
    yaml,
};
use troth_runtime::path_text;

use super::{Case, Decision, State, apply::FIXER_ATTEMPTS};

/// A workflow's file.
pub(super) struct Place {
    pub root: PathBuf,
    pub entry: String,
}

impl Place {
    /// Also of one that is gone.
    pub(super) fn of(file: &Path) -> Self {
        let folder = file.parent().unwrap_or(file);
        let root = project_root(folder).unwrap_or(folder);
        Self { root: root.to_owned(), entry: path_text(file.strip_prefix(root).unwrap_or(file)) }
    }

    /// Those that exist, and are text.
    pub(super) fn read<'p>(&self, paths: impl IntoIterator<Item = &'p String>) -> Files {
        let mut snapshot = Snapshot::live(&self.root);
        paths
            .into_iter()
            .filter_map(|path| Some((path.clone(), snapshot.read(path).ok()?.text.clone())))
            .collect()
    }
}

impl Case {
    pub(super) fn place(&self) -> Place {
        Place::of(self.decision.file.as_ref())
    }

    pub(super) fn names<'a>(&'a self, place: &'a Place) -> Names<'a> {
        Names { entry: &place.entry, origin: self.origin.as_deref().unwrap_or(&place.entry) }
    }

    /// If its file is gone, it goes to the one workflow of its name in the project, or to `starting` if that is the very
    /// same text. Says whether it has.
    pub(super) fn follow(&mut self, starting: Option<&Path>) -> bool {
        let old = self.place();
        if Path::new(&self.decision.file).exists() {
            return false;
        }
        let has_name = |file: &PathBuf| {
            let tree = yaml::parse_text(Default::default(), &read_text(file).unwrap_or_default()).0;
            tree.get("workflow").and_then(|name| name.as_str()) == Some(&self.decision.workflow)
        };
        let namesakes: Vec<_> = discover::files(&old.root, discover::WORKFLOW)
            .unwrap_or_default()
            .into_iter()
            .filter(has_name)
            .collect();
        let is_same = |file: &&Path| {
            read_text(file).ok().is_some_and(|text| self.base.get(&old.entry) == Some(&text))
        };
        let file = match (namesakes.as_slice(), starting.filter(is_same)) {
            ([only], _) => only,
            (_, Some(same)) => same,
            _ => return false,
        };
        let undone = self.undo.iter_mut().flat_map(|undo| [&mut undo.before, &mut undo.after]);
        for files in undone.chain([&mut self.base]) {
            let text = files.remove(&old.entry);
            files.extend(text.map(|text| (Place::of(file).entry, text)));
        }
        self.origin.get_or_insert(old.entry);
        self.former_files.push(std::mem::replace(&mut self.decision.file, path_text(file)));
        true
    }

    /// The decision, with what stands in the way of each option.
    pub(super) fn shown(mut self) -> Decision {
        if !self.decision.is_open() || self.swap.is_some() {
            return self.decision;
        }
        self.follow(None);
        let (mut obstacles, mut options) = (Vec::new(), self.decision.options.clone());
        for (choice, option) in self.proposal.options.iter().zip(&mut options) {
            let Some(obstacle) = self.obstacle_to(choice) else { continue };
            option.preview = Some(format!(
                "It cannot be applied: {obstacle}.\n{}",
                option.preview.take().unwrap_or_default()
            ));
            obstacles.push((&choice.id, obstacle));
        }
        let obstacle = match self.chosen() {
            Some(choice) => obstacles
                .into_iter()
                .find(|(id, _)| **id == choice.id)
                .map(|(_, obstacle)| obstacle)
                .or_else(|| self.why_stuck(choice)),
            None => Some(
                Vec::from_iter(
                    obstacles
                        .iter()
                        .map(|(id, obstacle)| format!("`{id}` cannot be applied: {obstacle}")),
                )
                .join("\n"),
            ),
        };
        Decision { options, obstacle: obstacle.filter(|text| !text.is_empty()), ..self.decision }
    }

    pub(super) fn obstacle_to(&self, choice: &Choice) -> Option<String> {
        let (place, file) = (self.place(), &self.decision.file);
        choice.action.proof()?;
        if !Path::new(file).exists() {
            return Some(format!(
                "it is stranded: `{file}` is gone, and no one workflow named `{}` has taken its place; put it back, or withdraw the decision",
                self.decision.workflow
            ));
        }
        let names = self.names(&place);
        let now = place.read(&choice.action.files(names));
        match &choice.action {
            Action::DirectApply { patch, files, .. } => {
                change::edited(patch, files, names, &self.base, &now).err()
            }
            Action::TargetedFixer { fixer, .. } => {
                Scope::new(fixer, names).check_fresh(&self.base, &now).err()
            }
            _ => self.undo.as_ref().and_then(|undo| undo.apply(&place.read(undo.paths())).err()),
        }
    }

    /// Why no run will apply an option that has been chosen.
    pub(super) fn why_stuck(&self, Choice { id, action, .. }: &Choice) -> Option<String> {
        match action {
            _ if self.decision.state != State::Answered => None,
            Action::Prose => Some(format!(
                "`{id}` has no `apply`, so it edits nothing; act on it by hand, then withdraw it"
            )),
            Action::ExternalWait { reason } => Some(format!(
                "`{id}` waits for {}; withdraw it once that is done",
                reason.as_deref().unwrap_or("something outside")
            )),
            Action::TargetedFixer { .. } if self.fixer_attempts >= FIXER_ATTEMPTS => Some(format!(
                "it is stuck: runs have stopped trying its fixer after {FIXER_ATTEMPTS} attempts; answer it again, or run `troth decision apply {}`",
                self.decision.file
            )),
            _ => None,
        }
    }
}
