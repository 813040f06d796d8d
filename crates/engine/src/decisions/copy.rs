//! A copy of a project. Each file lies at its whole path below one folder, so that `..` means what it did.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
};

use troth_sys::files::normalise;
use walkdir::{DirEntry, WalkDir};

use crate::{Error, Result};

const MOST_BYTES: u64 = 4 << 30;
const MOST_FILES: usize = 500_000;

pub(super) struct Copy {
    folder: PathBuf,
    root: PathBuf,
}

/// By each file's original path: enough to tell that it has not been touched.
pub(super) type Stamps = BTreeMap<PathBuf, (u64, u64, i64, i64)>;

impl Copy {
    pub(super) fn new(folder: &Path, root: &Path) -> Self {
        Self {
            folder: folder.canonicalize().unwrap_or_else(|_| folder.to_owned()),
            root: root.to_owned(),
        }
    }

    pub(super) fn of(&self, original: &Path) -> PathBuf {
        self.folder.join(normalise(original).strip_prefix("/").unwrap_or(original))
    }

    pub(super) fn as_original(&self, message: &str) -> String {
        message.replace(&*self.folder.to_string_lossy(), "")
    }

    /// A link is replaced, and not written through. A new script can be run.
    pub(super) fn write(&self, original: &Path, text: &str) -> Result<()> {
        let path = self.of(original);
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(&self.folder))?;
            _ = fs::remove_file(&path);
            let form = super::swap::Form::of(original, text);
            fs::write(&path, text).and_then(|()| form.give_mode(&path))
        };
        write().map_err(Error::io("write", &path))
    }

    /// The whole project, but for Troth's `state` and what tools have marked as a cache. The error inside is a refusal.
    pub(super) fn fill(&self, state: &Path) -> Result<Result<(), String>> {
        let is_wanted = |entry: &DirEntry| {
            let has = |name| entry.path().join(name).exists();
            // A `.git` file leads back to the real repository.
            let is_pointer = entry.file_name() == ".git" && !entry.file_type().is_dir();
            entry.path() != state
                && !is_pointer
                && !(entry.file_type().is_dir() && has("CACHEDIR.TAG") && !has("pyvenv.cfg"))
        };
        let entries: Vec<_> = WalkDir::new(&self.root)
            .into_iter()
            .filter_entry(is_wanted)
            .flatten()
            .take(MOST_FILES + 1)
            .collect();
        if entries.len() > MOST_FILES
            || entries.iter().flat_map(DirEntry::metadata).map(|file| file.len()).sum::<u64>()
                > MOST_BYTES
        {
            return Ok(Err(format!(
                "the project is past the limit of {} GiB or {MOST_FILES} files for a copy",
                MOST_BYTES >> 30
            )));
        }
        for entry in &entries {
            match self.duplicate(entry) {
                Err(error)
                    if [io::ErrorKind::NotFound, io::ErrorKind::PermissionDenied]
                        .contains(&error.kind()) => {}
                copied => copied.map_err(Error::io("copy", entry.path()))?,
            }
        }
        Ok(Ok(()))
    }

    /// Its original may be read-only.
    pub(super) fn unlock(&self, original: &Path) {
        let path = self.of(original);
        if let Some(file) = path.symlink_metadata().ok().filter(fs::Metadata::is_file) {
            _ = fs::set_permissions(path, fs::Permissions::from_mode(file.mode() | 0o200));
        }
    }

    /// For a script outside the project, which a command names by a relative path.
    pub(super) fn link(&self, original: &Path) {
        let path = self.of(original);
        _ = fs::create_dir_all(path.parent().unwrap_or(&self.folder))
            .and_then(|()| symlink(original, &path));
    }

    pub(super) fn stamps(&self) -> Stamps {
        let is_watched = |entry: &DirEntry| {
            ![".git", "__pycache__"].iter().any(|name| entry.file_name() == *name)
        };
        let files = WalkDir::new(&self.folder)
            .into_iter()
            .filter_entry(is_watched)
            .flatten()
            .filter(|entry| !entry.file_type().is_dir());
        let stamp = |entry: DirEntry| {
            let (file, original) = (
                entry.path().symlink_metadata().ok()?,
                Path::new("/").join(entry.path().strip_prefix(&self.folder).ok()?),
            );
            Some((original, (file.ino(), file.len(), file.ctime(), file.ctime_nsec())))
        };
        files.filter_map(stamp).collect()
    }

    /// The original paths of what has been added, removed or changed since.
    pub(super) fn changed_since(&self, before: &Stamps) -> Vec<PathBuf> {
        let now = self.stamps();
        let all = before.keys().chain(now.keys().filter(|path| !before.contains_key(*path)));
        let is_same = |path: &Path| {
            fs::read(self.of(path)).is_ok_and(|bytes| fs::read(path).is_ok_and(|own| own == bytes))
        };
        all.filter(|path| before.get(*path) != now.get(*path) && !is_same(path)).cloned().collect()
    }

    fn duplicate(&self, entry: &DirEntry) -> io::Result<()> {
        let (source, kind, path) = (entry.path(), entry.file_type(), self.of(entry.path()));
        if kind.is_symlink() {
            let target = normalise(&source.with_file_name("").join(source.read_link()?));
            symlink(if target.starts_with(&self.root) { self.of(&target) } else { target }, path)
        } else if kind.is_dir() {
            fs::create_dir_all(path)
        } else if kind.is_file() {
            // With its time, so that a build finds as much to do as it would have.
            fs::copy(source, &path)
                .and_then(|_| fs::File::open(&path)?.set_modified(entry.metadata()?.modified()?))
        } else {
            Ok(())
        }
    }
}
