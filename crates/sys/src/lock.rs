//! Named locks in a folder, which the kernel releases when their process dies.
//!
//! Each is one byte of the folder itself, which nobody can delete from under its holder. A folder
//! takes only shared locks, so a taker marks its byte and then looks for another's mark. An exclusive
//! lock on the same byte of a file settles races, and is the only one that release 0.1.0 knows.

use std::{collections::HashSet, fs::File, io, path::Path, sync::Arc};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, fcntl},
    libc::{self, F_RDLCK, F_UNLCK, F_WRLCK},
};
use parking_lot::Mutex;

pub struct Locks {
    folder: File,
    file: File,
    /// The kernel does not keep two takers with the same open file apart.
    held: Mutex<HashSet<i64>>,
}

/// Released when it is dropped.
pub struct Held {
    locks: Arc<Locks>,
    byte: i64,
}

impl Locks {
    pub fn open(folder: &Path, file: &str) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            file: File::options()
                .create(true)
                .truncate(false)
                .write(true)
                .open(folder.join(file))?,
            folder: File::open(folder)?,
            held: Mutex::default(),
        }))
    }

    /// Waits for other processes, and not for other threads.
    pub fn wait_for(self: &Arc<Self>, byte: i64) -> io::Result<Held> {
        fcntl(&self.file, FcntlArg::F_OFD_SETLKW(&range(byte, F_WRLCK)))?;
        Ok(Held { locks: self.clone(), byte })
    }

    pub fn try_take(self: &Arc<Self>, byte: i64) -> io::Result<Option<Held>> {
        if !self.held.lock().insert(byte) {
            return Ok(None);
        }
        let held = Held { locks: self.clone(), byte };
        let is_won = set(&self.file, byte, F_WRLCK)?
            && set(&self.folder, byte, F_RDLCK)?
            && !has_other(&self.folder, byte)?;
        Ok(is_won.then_some(held))
    }

    pub fn is_held(&self, byte: i64) -> io::Result<bool> {
        Ok(self.held.lock().contains(&byte)
            || has_other(&self.folder, byte)?
            || has_other(&self.file, byte)?)
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let Locks { folder, file, held } = &*self.locks;
        _ = set(folder, self.byte, F_UNLCK);
        _ = set(file, self.byte, F_UNLCK);
        held.lock().remove(&self.byte);
    }
}

fn set(file: &File, byte: i64, kind: i32) -> io::Result<bool> {
    match fcntl(file, FcntlArg::F_OFD_SETLK(&range(byte, kind))) {
        Ok(_) => Ok(true),
        Err(Errno::EAGAIN | Errno::EACCES) => Ok(false),
        Err(other) => Err(other.into()),
    }
}

fn has_other(file: &File, byte: i64) -> io::Result<bool> {
    let mut found = range(byte, F_WRLCK);
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut found))?;
    Ok(i32::from(found.l_type) != F_UNLCK)
}

fn range(byte: i64, kind: i32) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: libc::SEEK_SET as _,
        l_start: byte,
        l_len: 1,
        l_pid: 0,
    }
}
