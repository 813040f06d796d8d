//! Named locks, which the kernel releases when their process dies. Each is one byte of one empty
//! file, so that taking one creates nothing.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, fcntl},
    libc::{self, F_UNLCK, F_WRLCK},
};
use troth_plan::digest::sha256;

pub(super) struct Locks(PathBuf);

/// A lock belongs to its open file, so two in one process also exclude each other.
pub(super) struct Held {
    file: File,
    byte: i64,
}

impl Drop for Held {
    fn drop(&mut self) {
        // A child that has been forked and not yet replaced shares the open file.
        _ = fcntl(&self.file, FcntlArg::F_OFD_SETLK(&self.request(F_UNLCK)));
    }
}

impl Held {
    fn request(&self, kind: i32) -> libc::flock {
        libc::flock {
            l_type: kind as _,
            l_whence: libc::SEEK_SET as _,
            l_start: self.byte,
            l_len: 1,
            l_pid: 0,
        }
    }
}

impl Locks {
    pub(super) fn new(folder: &Path) -> Self {
        Self(folder.join("ledger.lock"))
    }

    pub(super) fn wait_for(&self, name: &str) -> io::Result<Held> {
        let held = self.open(name)?;
        fcntl(&held.file, FcntlArg::F_OFD_SETLKW(&held.request(F_WRLCK)))?;
        Ok(held)
    }

    pub(super) fn try_take(&self, name: &str) -> io::Result<Option<Held>> {
        let held = self.open(name)?;
        match fcntl(&held.file, FcntlArg::F_OFD_SETLK(&held.request(F_WRLCK))) {
            Ok(_) => Ok(Some(held)),
            Err(Errno::EAGAIN | Errno::EACCES) => Ok(None),
            Err(other) => Err(other.into()),
        }
    }

    pub(super) fn is_held(&self, name: &str) -> io::Result<bool> {
        let probe = self.open(name)?;
        let mut found = probe.request(F_WRLCK);
        fcntl(&probe.file, FcntlArg::F_OFD_GETLK(&mut found))?;
        Ok(i32::from(found.l_type) != F_UNLCK)
    }

    fn open(&self, name: &str) -> io::Result<Held> {
        // With 60 bits, two names that are locked at once will not share a byte.
        let byte = i64::from_str_radix(sha256(name).get(..15).unwrap_or_default(), 16)
            .map_err(io::Error::other)?;
        Ok(Held {
            file: File::options().create(true).truncate(false).write(true).open(&self.0)?,
            byte,
        })
    }
}
