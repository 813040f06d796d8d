//! The ledger's files, which SQLite would go on using after they were deleted, or replace in silence.

use std::path::{Path, PathBuf};

use troth_sys::files::{Identity, identity};

/// The database and its log, each with the device and inode that it had when it was opened.
pub(super) struct Files([(PathBuf, Option<Identity>); 2]);

impl Files {
    pub(super) fn around(database: &Path) -> Self {
        let paths = [database.to_owned(), database.with_extension("db-wal")];
        Self(paths.map(|path| (path.clone(), identity(&path))))
    }

    /// Says so if what is written now would never be read again.
    pub(super) fn check(&self) -> Result<(), &'static str> {
        let [database, log] = self.0.each_ref().map(|(path, first)| {
            identity(path).filter(|now| first.is_none_or(|first| first.file == now.file))
        });
        let [_, (_, first_log)] = &self.0;
        if database.is_some_and(|database| !database.is_empty)
            && (log.is_some() || first_log.is_none())
        {
            Ok(())
        } else {
            Err("it was deleted, emptied or replaced while Troth had it open")
        }
    }
}

/// Whether SQLite would begin a new database there.
pub(super) fn is_blank(database: &Path) -> bool {
    identity(database).is_none_or(|file| file.is_empty)
}
