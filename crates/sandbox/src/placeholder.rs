//! Only what exists can be made read-only, so a protected path that is absent gets something empty in its place.

use std::{
    fs::{self, DirBuilder, File},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

/// The sticky bit, by which one is known to every sandbox that needs it, and after a crash.
const MARK: u32 = 0o1000;

/// The last to be dropped removes it. Any earlier would take it from under another sandbox.
pub(crate) struct Placeholder {
    path: PathBuf,
    held: File,
}

impl Placeholder {
    /// A folder does for any path that nothing reads, and git does not see it. `None` where the real thing is there.
    pub(crate) fn hold(path: &Path, is_file: bool) -> io::Result<Option<Self>> {
        loop {
            let made = match is_file {
                true => File::options()
                    .write(true)
                    .create_new(true)
                    .mode(0o644 | MARK)
                    .open(path)
                    .map(drop),
                false => DirBuilder::new().mode(0o755 | MARK).create(path),
            };
            match (made, path.symlink_metadata()) {
                (_, Ok(found)) if found.is_symlink() || found.mode() & (MARK | 0o002) != MARK => {
                    return Ok(None);
                }
                (Err(error), Err(_)) if error.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(error);
                }
                _ => {}
            }
            let held = match File::open(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                opened => opened?,
            };
            held.lock_shared()?;
            if held.metadata()?.nlink() > 0 {
                return Ok(Some(Self { path: path.to_owned(), held }));
            }
        }
    }
}

impl Drop for Placeholder {
    fn drop(&mut self) {
        let is_empty_file =
            self.path.symlink_metadata().is_ok_and(|found| found.is_file() && found.len() == 0);
        if self.held.try_lock().is_ok() {
            let removed = if is_empty_file {
                fs::remove_file(&self.path)
            } else {
                fs::remove_dir(&self.path)
            };
            // It has become the real thing.
            if let (Err(_), Ok(found)) = (removed, self.held.metadata()) {
                _ = self.held.set_permissions(fs::Permissions::from_mode(found.mode() & !MARK));
            }
        }
        // By hand, since a child that is being started shares the open file.
        _ = self.held.unlock();
    }
}
