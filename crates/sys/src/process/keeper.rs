//! The keeper's side. As a subreaper it stays the ancestor of everything that the program starts,
//! whichever group or session that moves to. As a session's leader it has no terminal, so a program
//! that would prompt on one fails at once.

use std::{
    collections::HashSet,
    ffi::CString,
    fs::File,
    io::{self, BufReader, Read},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    process::{self, Pid, Signal, WaitOptions},
};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM};

use super::{
    GRACE, Program, Starter,
    protocol::{self, End, KEEPER, Start},
    starter,
    tree::Tree,
};

/// The death of a grandchild, which may orphan others, sends the keeper no signal.
const LOOK_AGAIN: Duration = Duration::from_millis(50);
/// For what SIGKILL does not end, such as a process of another user.
const GIVE_UP: Duration = Duration::from_secs(5);

/// Does not return in a process that was started as a keeper or a [`Starter`]. Every program that supervises
/// processes calls this first.
pub fn keep_if_asked() {
    let ended = match std::env::args_os().next() {
        Some(name) if name == KEEPER => keep(),
        Some(name) if name == Starter::PROGRAM => starter::serve(),
        _ => return,
    };
    std::process::exit(i32::from(ended.is_err()));
}

fn keep() -> io::Result<()> {
    rustix::thread::set_name(&CString::new(KEEPER)?)?;
    process::setsid()?;
    // Troth has raised its own limit, and a program that uses `select` would fail under that.
    if let Some(Ok(files)) = std::env::args().nth(1).map(|files| files.parse()) {
        process::setrlimit(
            process::Resource::Nofile,
            process::Rlimit {
                current: Some(files),
                ..process::getrlimit(process::Resource::Nofile)
            },
        )?;
    }
    process::set_child_subreaper(Some(process::getpid()))?;
    let mut keeper = Keeper::listen()?;
    let streams = protocol::receive_files(&keeper.socket)?;
    let program: Program = protocol::receive(&mut BufReader::new(&keeper.socket))?;

    let (first, _occupied) = match keeper.start(&program, streams) {
        Ok(started) => started,
        Err(error) => return protocol::send(&keeper.socket, &Start::Failed(error.into())),
    };
    // If Troth has gone, the socket says so below.
    _ = protocol::send(&keeper.socket, &Start::Process(first.as_raw_pid()));
    while keeper.reap(first) && keeper.status.is_none() && !keeper.must_end() {
        keeper.wait(None);
    }
    let (is_own, asked_at) = (keeper.status.is_some(), Instant::now());
    while keeper.reap(first)
        && keeper.status.is_none()
        && !keeper.is_urgent
        && asked_at.elapsed() < program.respite
    {
        keeper.wait(Some(LOOK_AGAIN));
    }
    keeper.end_all(first);
    protocol::send(&keeper.socket, &End { status: keeper.status, is_own })
}

struct Keeper {
    socket: UnixStream,
    /// Readable after any signal.
    signals: UnixStream,
    is_signalled: Arc<AtomicBool>,
    is_socket_closed: bool,
    is_urgent: bool,
    /// Of the first process.
    status: Option<i32>,
}

impl Keeper {
    fn listen() -> io::Result<Self> {
        let ((signals, writer), is_signalled) = (UnixStream::pair()?, Arc::<AtomicBool>::default());
        for signal in [SIGCHLD, SIGHUP, SIGINT, SIGTERM] {
            if signal != SIGCHLD {
                signal_hook::flag::register(signal, is_signalled.clone())?;
            }
            signal_hook::low_level::pipe::register(signal, writer.try_clone()?)?;
        }
        Ok(Self {
            socket: io::stdin().as_fd().try_clone_to_owned()?.into(),
            signals,
            is_signalled,
            is_socket_closed: false,
            is_urgent: false,
            status: None,
        })
    }

    fn start(
        &mut self,
        program: &Program,
        [stdin, stdout, stderr]: [OwnedFd; 3],
    ) -> io::Result<(Pid, Option<File>)> {
        let occupied = program.occupies.as_ref().map(File::open).transpose()?;
        occupied.iter().try_for_each(File::lock_shared)?;
        // Had Troth died before that lock was taken, its successor may be at work already.
        self.wait(Some(Duration::ZERO));
        if self.must_end() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        let mut command = program.command();
        // In a group of its own, so that a script's `kill 0` spares the keeper.
        let child = command.process_group(0).stdin(stdin).stdout(stdout).stderr(stderr).spawn()?;
        Ok((Pid::from_child(&child), occupied))
    }

    fn must_end(&self) -> bool {
        self.is_socket_closed || self.is_urgent || self.is_signalled.load(Ordering::SeqCst)
    }

    fn end_all(&mut self, first: Pid) {
        let (began, mut told) = (Instant::now(), HashSet::new());
        while self.reap(first) && began.elapsed() < GRACE + GIVE_UP {
            let tree = Tree::read();
            if self.is_urgent || began.elapsed() >= GRACE {
                signal(&tree.below(process::getpid()), Signal::KILL);
            } else {
                // What a process starts in order to tidy up is left alone while that process lives.
                for child in tree.children(process::getpid()) {
                    if told.insert(child) {
                        let family = [vec![child], tree.below(child)].concat();
                        signal(&family, Signal::TERM);
                        signal(&family, Signal::CONT);
                        told.extend(family);
                    }
                }
            }
            self.wait(Some(LOOK_AGAIN));
        }
    }

    /// Says whether any process is left.
    fn reap(&mut self, first: Pid) -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == first => self.status = Some(status.as_raw()),
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// For a signal, or a word from Troth.
    fn wait(&mut self, longest: Option<Duration>) {
        let open =
            [&self.signals].into_iter().chain((!self.is_socket_closed).then_some(&self.socket));
        let mut files: Vec<_> = open.map(|file| PollFd::new(file, PollFlags::IN)).collect();
        _ = poll(&mut files, longest.and_then(|time| Timespec::try_from(time).ok()).as_ref());
        let is_ready = |at: usize| files.get(at).is_some_and(|file| !file.revents().is_empty());
        if is_ready(0) {
            _ = (&self.signals).read(&mut [0; 64]);
        }
        if is_ready(1) {
            match (&self.socket).read(&mut [0]) {
                Ok(1) => self.is_urgent = true,
                _ => self.is_socket_closed = true,
            }
        }
    }
}

fn signal(processes: &[Pid], signal: Signal) {
    processes.iter().for_each(|pid| _ = process::kill_process(*pid, signal));
}
