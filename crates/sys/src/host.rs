//! This process and its surroundings: its user, its program, its signals and its randomness.

use std::{
    env,
    io::{self, IsTerminal},
    path::PathBuf,
    thread,
};

use nix::unistd::{User, getuid};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGTERM},
    iterator::Signals,
};

use crate::Stop;

pub fn user() -> String {
    let named = ["USER", "LOGNAME"]
        .into_iter()
        .filter_map(|name| env::var(name).ok())
        .find(|name| !name.is_empty());
    named
        .or_else(|| Some(User::from_uid(getuid()).ok()??.name))
        .unwrap_or_else(|| getuid().to_string())
}

pub fn is_root() -> bool {
    getuid().is_root()
}

/// Where another program can start this one. After an upgrade, that is the file that took its place.
pub fn own_program() -> io::Result<PathBuf> {
    let running = env::current_exe()?;
    let replacement =
        running.to_str().and_then(|path| path.strip_suffix(" (deleted)")).map(PathBuf::from);
    let path = replacement.filter(|_| !running.exists()).unwrap_or(running);
    path.metadata().map(|_| path)
}

/// The first signal requests `stop`. A second one ends the process at once, with `code`.
pub fn stop_on_signals(stop: Stop, code: i32) -> io::Result<()> {
    // `nohup` ignores the hangup on purpose, and is known by its redirected output.
    let hangup = io::stderr().is_terminal().then_some(SIGHUP);
    let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hangup))?;
    let listen = move || {
        let mut signals = signals.forever();
        signals.next();
        stop.request();
        signals.next();
        signal_hook::low_level::exit(code)
    };
    thread::Builder::new().spawn(listen).map(drop)
}

pub fn random_bytes(length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    getrandom::fill(&mut bytes).map(|()| bytes).map_err(|cause| io::Error::other(cause.to_string()))
}

/// The processor time that this thread has used.
pub fn thread_time() -> std::time::Duration {
    rustix::time::clock_gettime(rustix::time::ClockId::ThreadCPUTime).try_into().unwrap_or_default()
}
