//! The ledger's files, which SQLite would go on using after they were deleted, or replace in silence.

use std::{
    fs,
    path::{Path, PathBuf},
};

use troth_sys::files::identity;

/// The database and its log, each with the device and inode that it had when it was opened.
pub(super) struct Files([(PathBuf, Option<(u64, u64)>); 2]);

impl Files {
    pub(super) fn around(database: &Path) -> Self {
        let paths = [database.to_owned(), database.with_extension("db-wal")];
        Self(paths.map(|path| (path.clone(), identity(&path))))
    }

    /// Says so if what is written now would never be read again.
    pub(super) fn check(&self) -> Result<(), &'static str> {
        let [(database, _), _] = &self.0;
        let is_intact =
            self.0.iter().all(|(path, first)| first.is_none() || identity(path) == *first);
        if is_intact && !is_blank(database) {
            Ok(())
        } else {
            Err("it was deleted, emptied or replaced while Troth had it open")
        }
    }
}

/// Whether SQLite would begin a new database there.
pub(super) fn is_blank(database: &Path) -> bool {
    !fs::metadata(database).is_ok_and(|file| file.len() > 0)
}
