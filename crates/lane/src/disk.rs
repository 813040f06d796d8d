//! `maxDiskBytes`: a watch on what a phase writes.

use std::{io, os::unix::fs::MetadataExt, path::Path, sync::mpsc, thread, time::Duration};

use troth_sys::Stop;
use walkdir::WalkDir;

const PAUSE: Duration = Duration::from_millis(100);

/// Does `work`, and asks it to stop once `folder` has reached the cap. Gives the fault too, if there is one.
pub(crate) fn within<T>(
    folder: &Path,
    cap: Option<u64>,
    stop: &Stop,
    work: impl FnOnce() -> T,
) -> (T, Option<String>) {
    let Some(cap) = cap else { return (work(), None) };
    let fault = || match size(folder) {
        Ok(bytes) if bytes < cap => None,
        Ok(_) => Some(format!("reached its `maxDiskBytes` of {cap}")),
        Err(cause) => Some(format!("cannot be held to its `maxDiskBytes`: {cause}")),
    };
    let (working, ended) = mpsc::channel::<()>();
    thread::scope(|scope| {
        let watch = scope.spawn(move || {
            let pauses = std::iter::repeat_with(|| ended.recv_timeout(PAUSE));
            pauses
                .take_while(|pause| *pause == Err(mpsc::RecvTimeoutError::Timeout))
                .find_map(|_| fault())
                .inspect(|_| stop.request())
        });
        let done = work();
        drop(working);
        (done, watch.join().ok().flatten().or_else(fault))
    })
}

fn size(folder: &Path) -> io::Result<u64> {
    let sizes = WalkDir::new(folder)
        .into_iter()
        .map(|entry| Ok(entry?.path().symlink_metadata()?.blocks() * 512));
    // A build removes files as they are counted.
    let is_gone = |cause: &io::Error| {
        [io::ErrorKind::NotFound, io::ErrorKind::NotADirectory].contains(&cause.kind())
    };
    sizes.filter(|size| !size.as_ref().is_err_and(is_gone)).sum()
}
