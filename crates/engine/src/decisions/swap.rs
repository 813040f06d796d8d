//! Puts a proved change in place. It is recorded first, so that after a crash it can be finished. A stored format.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use troth_analysis::files;
use troth_decisions::Undo;
use troth_load::snapshot::{encode_like, read_text};
use troth_plan::{Digest, digest::sha256};

use super::Applied;
use crate::{Error, Result};

#[derive(Serialize, Deserialize)]
pub(super) struct Swap {
    /// The digest of each file's old text, and its new text.
    files: BTreeMap<PathBuf, (Digest, String)>,
    #[serde(default)]
    added: BTreeMap<PathBuf, (Form, String)>,
    #[serde(default)]
    removed: BTreeMap<PathBuf, Digest>,
    pub applied: Applied,
}

/// What a file is besides its text.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Form {
    /// Its first bytes, which tell its encoding.
    start: Vec<u8>,
    mode: u32,
}

impl Form {
    /// As it is, or as a new one with this text would be.
    pub(super) fn of(path: &Path, text: &str) -> Self {
        let usual = if text.starts_with("#!") { 0o755 } else { 0o644 };
        let start = fs::read(path).unwrap_or_default().into_iter().take(3).collect();
        Self { start, mode: path.metadata().map_or(usual, |file| file.permissions().mode()) }
    }

    pub(super) fn give_mode(&self, path: &Path) -> io::Result<()> {
        fs::set_permissions(path, fs::Permissions::from_mode(self.mode | 0o200))
    }
}

impl Swap {
    /// A file that comes back takes its form from `forms`, and one that goes leaves its own there.
    pub(super) fn new(
        root: &Path,
        change: &Undo,
        forms: &mut BTreeMap<String, Form>,
        applied: Applied,
    ) -> Self {
        let mut swap = Self {
            files: BTreeMap::new(),
            added: BTreeMap::new(),
            removed: BTreeMap::new(),
            applied,
        };
        for name in change.paths() {
            let path = root.join(name);
            match (change.before.get(name), change.after.get(name).cloned()) {
                (Some(old), Some(new)) => _ = swap.files.insert(path, (sha256(old), new)),
                (Some(old), None) => {
                    forms.insert(name.clone(), Form::of(&path, old));
                    swap.removed.insert(path, sha256(old));
                }
                (None, Some(new)) => {
                    let form = forms.get(name).cloned().unwrap_or_else(|| Form::of(&path, &new));
                    swap.added.insert(path, (form, new));
                }
                (None, None) => {}
            }
        }
        swap
    }

    pub(super) fn has_begun(&self) -> bool {
        let written = self
            .files
            .iter()
            .map(|(path, (_, new))| (path, new))
            .chain(self.added.iter().map(|(path, (_, new))| (path, new)));
        let is_new =
            |(path, new): (&PathBuf, &String)| read_text(path).is_ok_and(|text| text == *new);
        written.into_iter().any(is_new) || self.removed.keys().any(|path| !path.exists())
    }

    /// Leaves alone each file that is new already, or that someone has edited meanwhile.
    pub(super) fn finish(&self) -> Result<()> {
        let is_old =
            |path: &Path, old: &Digest| read_text(path).is_ok_and(|text| sha256(text) == *old);
        for (path, (form, text)) in self.added.iter().filter(|(path, _)| !path.exists()) {
            troth_sys::files::add(path, &encode_like(&form.start, text), form.mode)
                .map_err(Error::io("write", path))?;
        }
        for (path, (_, new)) in self.files.iter().filter(|(path, (old, _))| is_old(path, old)) {
            files::replace(path, new)?;
        }
        for (path, _) in self.removed.iter().filter(|(path, old)| is_old(path, old)) {
            troth_sys::files::remove(path).map_err(Error::io("remove", path))?;
        }
        Ok(())
    }
}
