//! How much work this process has the files and threads for. What does not fit waits.

use std::{
    fs, io,
    sync::{
        LazyLock,
        atomic::{AtomicU64, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use rustix::{
    io::Errno,
    process::{Resource, Rlimit, getrlimit, setrlimit},
};

/// Kept for the ledger, listeners and their clients.
const SPARE_FILES: u64 = 128;
/// What an effect is taken to need. Its threads include its run's, its keeper and its first processes.
const FILES_EACH: u64 = 16;
const THREADS_EACH: u64 = 8;
const MOST_FILES: u64 = 1 << 16;
const PATIENCE: Duration = Duration::from_secs(30);

const FILES: &str = "open files";
const THREADS: &str = "threads and processes";

static TAKEN: AtomicU64 = AtomicU64::new(0);
static LIMITS: LazyLock<Limits> = LazyLock::new(Limits::raise);

struct Limits {
    /// The soft limit that this process began with, which its children expect.
    first_files: Option<u64>,
    files: u64,
    threads: u64,
}

/// For one effect, until it is dropped.
pub struct Room(());

impl Limits {
    fn raise() -> Self {
        let first = getrlimit(Resource::Nofile);
        let wanted = first.maximum.unwrap_or(MOST_FILES).min(MOST_FILES);
        if first.current.is_some_and(|current| current < wanted) {
            _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..first });
        }
        let group = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
        let group = group.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or_default();
        let of_group = fs::read_to_string(format!("/sys/fs/cgroup{group}/pids.max"))
            .ok()
            .and_then(|most| most.trim().parse().ok());
        Self {
            first_files: first.current,
            files: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
            threads: getrlimit(Resource::Nproc)
                .current
                .into_iter()
                .chain(of_group)
                .min()
                .unwrap_or(u64::MAX),
        }
    }
}

impl Room {
    /// Or what has run out. A quarter is kept for nested work, which an effect that holds room may be waiting for.
    pub fn take(is_nested: bool) -> Result<Self, &'static str> {
        let (most, scarce) = (LIMITS.files.saturating_sub(SPARE_FILES) / FILES_EACH, FILES)
            .min((LIMITS.threads / THREADS_EACH, THREADS));
        let most = most.max(4);
        let most = if is_nested { most } else { most - most / 4 };
        let taken = TAKEN.fetch_update(Ordering::SeqCst, Ordering::SeqCst, |taken| {
            (taken < most).then_some(taken + 1)
        });
        taken.map(|_| Self(())).map_err(|_| scarce)
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        TAKEN.fetch_sub(1, Ordering::SeqCst);
    }
}

/// How many threads may be spent on runs that are not at an effect.
pub fn for_runs() -> usize {
    (LIMITS.threads / 4).clamp(4, 10_000) as usize
}

pub(crate) fn first_file_limit() -> Option<u64> {
    LIMITS.first_files
}

/// Tries again for a while if the machine has run out of something, and then says of what.
pub fn patiently<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    let began = Instant::now();
    loop {
        match attempt() {
            Err(error) if let Some(scarce) = shortage(&error) => {
                if began.elapsed() > PATIENCE {
                    return Err(io::Error::other(format!("{scarce} have run out: {error}")));
                }
                thread::sleep(Duration::from_millis(100));
            }
            result => return result,
        }
    }
}

pub(crate) fn shortage(error: &io::Error) -> Option<&'static str> {
    match Errno::from_io_error(error)? {
        Errno::MFILE | Errno::NFILE => Some(FILES),
        Errno::AGAIN => Some(THREADS),
        _ => None,
    }
}
