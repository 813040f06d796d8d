//! Files and folders that are private, replaced at one stroke, or sure to go away.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{self, Write},
    os::{
        fd::AsRawFd,
        unix::{
            fs::{DirBuilderExt, PermissionsExt},
            process::CommandExt,
        },
    },
    path::{Component, Path, PathBuf},
    process::{Child, Command, Stdio},
};

use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
use tempfile::NamedTempFile;

/// Creates the folder if need be, so that only its owner may enter it, and gives its real path.
pub fn private_folder(path: &Path) -> io::Result<PathBuf> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let mode = fs::metadata(path)?.permissions().mode();
    // A sticky folder is a shared one such as `/tmp`, which is not ours to close.
    if mode & 0o077 != 0 && mode & 0o1000 == 0 {
        fs::set_permissions(path, Permissions::from_mode(0o700))?;
    }
    path.canonicalize()
}

/// Fails on a disk that is full or read-only.
pub fn check_room(folder: &Path) -> io::Result<()> {
    tempfile::tempfile_in(folder)?.write_all(&[0; 64 * 1024])
}

/// What differs once a file has been replaced, for as long as the old one is open, or has been emptied.
#[derive(Clone, Copy, PartialEq)]
pub struct Identity {
    pub file: (u32, u32, u64),
    pub is_empty: bool,
}

pub fn identity(path: &Path) -> Option<Identity> {
    // Once a file's times have been asked for, Linux keeps them exact, and each later sync has more to write.
    let found = statx(CWD, path, AtFlags::empty(), StatxFlags::INO | StatxFlags::SIZE).ok()?;
    Some(Identity {
        file: (found.stx_dev_major, found.stx_dev_minor, found.stx_ino),
        is_empty: found.stx_size == 0,
    })
}

/// A reader or a crash sees the old bytes or the new. It keeps the file's permissions, and writes
/// through a link.
pub fn replace(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = path.canonicalize()?;
    install(&path, bytes, path.metadata()?.permissions())
}

/// The same for a new file, and the folders that it needs.
pub fn add(path: &Path, bytes: &[u8], mode: u32) -> io::Result<()> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    install(path, bytes, std::os::unix::fs::PermissionsExt::from_mode(mode))
}

/// For good, also across a crash.
pub fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}

fn install(path: &Path, bytes: &[u8], permissions: fs::Permissions) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    // With a fixed name, a draft that a crash left is written over by the next try.
    let draft =
        folder.join(format!(".{}.troth-new", path.file_name().unwrap_or_default().display()));
    let mut file = File::create(&draft)?;
    let written = file
        .set_permissions(permissions)
        .and_then(|()| file.write_all(bytes))
        .and_then(|()| file.sync_all());
    written.and_then(|()| fs::rename(&draft, path)).inspect_err(|_| _ = fs::remove_file(&draft))?;
    File::open(folder)?.sync_all()
}

/// A reader or a crash sees the old file, or none, or the whole new one.
pub fn put(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    draft.write_all(bytes).and_then(|()| draft.as_file().sync_all())?;
    draft.persist(path).map(drop).map_err(|failed| failed.error)
}

/// Creates a private file, whole or not at all. Of two processes that try at once, the first wins.
pub fn create_once(path: &Path, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<()> {
    let mut draft = NamedTempFile::new_in(path.parent().unwrap_or(path))?;
    write(draft.as_file_mut())?;
    draft.as_file().sync_all()?;
    match draft.persist_noclobber(path) {
        Err(failed) if !path.exists() => Err(failed.error),
        _ => Ok(()),
    }
}

/// Opens a file or a folder that someone untrusted may have put in `root`. No link is followed, and a pipe does not
/// block.
pub fn open_beneath(root: &Path, path: &Path) -> io::Result<File> {
    use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let within = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS;
    let file = File::from(openat2(File::open(root)?, path, flags, Mode::empty(), within)?);
    let kind = file.metadata()?.file_type();
    if kind.is_file() || kind.is_dir() { Ok(file) } else { Err(io::ErrorKind::InvalidInput.into()) }
}

/// A path by which an open folder's entries can be reached.
pub fn path_of(folder: &impl AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", folder.as_raw_fd()).into()
}

/// Without `.` and `..`, and without looking at the disk.
pub fn normalise(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::ParentDir => _ = normal.pop(),
            Component::CurDir => {}
            part => normal.push(part),
        }
    }
    normal
}

/// A folder that is removed when this is dropped, or when the process is killed.
pub struct Scratch {
    janitor: Child,
}

impl Scratch {
    pub fn create(path: &Path) -> io::Result<Self> {
        /// Waits for its pipe to close. A build may leave folders that cannot be written.
        const JANITOR: &str = r#"trap '' HUP INT TERM; read _; for try in 1 2 3 4 5; do rm -rf "$0" && exit; chmod -R u+rwX "$0"; sleep 0.2; done"#;
        let mut janitor = Command::new("/bin/sh");
        janitor
            .args(["-c", JANITOR])
            .arg(path)
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .process_group(0);
        let janitor =
            janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let scratch = Self { janitor };
        fs::create_dir_all(path).map(|()| scratch)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        _ = self.janitor.wait();
    }
}
