//! Named locks as `flock`s, which the kernel releases when their process dies.

use std::{
    fs::{self, File, TryLockError},
    io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use troth_plan::digest::{sha256, short};

pub(super) struct Locks(PathBuf);

pub(super) struct Held {
    path: PathBuf,
    file: File,
}

impl Drop for Held {
    fn drop(&mut self) {
        // Removed while still held, so that whoever opened it meanwhile sees that it is stale.
        _ = fs::remove_file(&self.path);
        // A child that has been forked and not yet replaced shares the descriptor.
        _ = self.file.unlock();
    }
}

impl Locks {
    pub(super) fn new(folder: &Path) -> io::Result<Self> {
        let folder = folder.join("locks");
        fs::create_dir_all(&folder).map(|()| Self(folder))
    }

    pub(super) fn wait_for(&self, name: &str) -> io::Result<File> {
        let file = create(&self.0.join(name))?;
        file.lock().map(|()| file)
    }

    pub(super) fn try_take(&self, name: &str) -> io::Result<Option<Held>> {
        let path = self.path(name);
        loop {
            let file = create(&path)?;
            if acquired(file.try_lock())? {
                if fs::metadata(&path)
                    .is_ok_and(|named| file.metadata().is_ok_and(|held| held.ino() == named.ino()))
                {
                    return Ok(Some(Held { path, file }));
                }
            } else if acquired(file.try_lock_shared())? {
                // Only `is_held` takes it shared, and only for a moment.
                drop(file);
                std::thread::sleep(Duration::from_millis(1));
            } else {
                return Ok(None);
            }
        }
    }

    pub(super) fn is_held(&self, name: &str) -> io::Result<bool> {
        match File::open(self.path(name)) {
            Ok(file) => acquired(file.try_lock_shared()).map(|is_free| !is_free),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(error),
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        let digest = sha256(name);
        self.0.join([short(&digest), digest.get(52..).unwrap_or_default()].concat())
    }
}

fn create(path: &Path) -> io::Result<File> {
    File::options().create(true).truncate(false).write(true).open(path)
}

fn acquired(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}
