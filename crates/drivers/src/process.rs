//! Child processes that cannot outlive their step, or the engine.

use std::{
    io::{self, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::process::{CommandExt, ExitStatusExt},
    },
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::ioctl_fionbio,
    process::{Pid, Signal, kill_process_group},
};

use crate::{Bounds, Halt};

/// Leads the child's process group, and kills it when the engine's end of the pipe closes. A
/// parent-death signal would not reach grandchildren.
const WATCHDOG: &str = "trap '' HUP INT QUIT TERM TSTP TTIN TTOU; read _; kill -s KILL 0";

/// A child and all that it starts. Dropping this kills them.
pub struct Supervised {
    pub child: Child,
    watchdog: Child,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
    Halted(Halt),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    Out,
    Err,
}

impl Supervised {
    /// Starts a command with all three of its streams piped.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let mut watchdog = Command::new("/bin/sh");
        watchdog.args(["-c", WATCHDOG]).env_clear().current_dir("/").process_group(0);
        let mut watchdog =
            watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        command
            .process_group(watchdog.id() as i32)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        match command.spawn() {
            Ok(child) => Ok(Self { child, watchdog }),
            Err(error) => watchdog.wait().and(Err(error)),
        }
    }

    /// Feeds the child `input` and passes on its output, until it exits or `bounds` end it.
    pub fn finish(
        mut self,
        mut input: &[u8],
        bounds: &Bounds,
        mut output: impl FnMut(Stream, &[u8]),
    ) -> io::Result<Exit> {
        let pipe = |fd: Option<OwnedFd>| {
            fd.map(|fd| ioctl_fionbio(&fd, true).map(|()| std::fs::File::from(fd))).transpose()
        };
        let mut stdin =
            pipe(self.child.stdin.take().map(Into::into))?.filter(|_| !input.is_empty());
        let mut streams = [
            (Stream::Out, pipe(self.child.stdout.take().map(Into::into))?),
            (Stream::Err, pipe(self.child.stderr.take().map(Into::into))?),
        ];
        let exit_signal = exit_signal(&self.child);
        loop {
            // A background child may hold the pipes open for ever, so the exit is what ends this.
            let exit =
                match self.child.try_wait()? {
                    Some(status) => Some(status.code().map_or_else(
                        || Exit::Signal(status.signal().unwrap_or_default()),
                        Exit::Code,
                    )),
                    None => bounds.check().err().map(Exit::Halted),
                };
            if exit.is_some() {
                self.kill();
            }
            for (stream, pipe) in &mut streams {
                drain(pipe, |bytes| output(*stream, bytes));
            }
            if let Some(exit) = exit {
                return Ok(exit);
            }
            match stdin.as_mut().map(|pipe| pipe.write(input)) {
                Some(Ok(written)) if written < input.len() => input = input.split_at(written).1,
                Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => stdin = None,
            }
            let readable = streams
                .iter()
                .flat_map(|(_, pipe)| pipe)
                .map(AsFd::as_fd)
                .chain(exit_signal.iter().map(AsFd::as_fd));
            wait_for(readable, stdin.as_ref().map(AsFd::as_fd));
        }
    }

    fn kill(&mut self) {
        // The watchdog is not reaped until the drop, so its id cannot have been reused.
        _ = kill_process_group(Pid::from_child(&self.watchdog), Signal::KILL);
        // It may have left the group, and then leads one of its own.
        if matches!(self.child.try_wait(), Ok(None)) {
            _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            _ = self.child.kill();
        }
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        self.kill();
        _ = self.child.wait();
        _ = self.watchdog.wait();
    }
}

#[cfg(target_os = "linux")]
fn exit_signal(child: &Child) -> Option<OwnedFd> {
    rustix::process::pidfd_open(Pid::from_child(child), rustix::process::PidfdFlags::empty()).ok()
}

#[cfg(not(target_os = "linux"))]
fn exit_signal(_: &Child) -> Option<OwnedFd> {
    None
}

/// Reads what is there now: at least a full pipe, and not so much that an endless writer wins.
fn drain(pipe: &mut Option<std::fs::File>, mut output: impl FnMut(&[u8])) {
    let mut buffer = [0; 32 * 1024];
    for _ in 0..64 {
        match pipe.as_mut().map(|pipe| pipe.read(&mut buffer)) {
            Some(Ok(count @ 1..)) => output(buffer.split_at(count).0),
            Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => return,
            Some(Err(error)) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => return *pipe = None,
        }
    }
}

fn wait_for<'a>(readable: impl Iterator<Item = BorrowedFd<'a>>, writable: Option<BorrowedFd<'a>>) {
    let readable = readable.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let mut fds: Vec<_> =
        readable.chain(writable.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::OUT))).collect();
    // Whatever ends the wait, the caller looks at everything again.
    _ = poll(&mut fds, Timespec::try_from(Bounds::TICK).ok().as_ref());
}

/// The file that running `program` would execute.
pub fn find_program(program: &str, workdir: &Path) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| {
        path.is_file() && rustix::fs::access(path, rustix::fs::Access::EXEC_OK).is_ok()
    };
    if program.contains('/') {
        return Some(workdir.join(program)).filter(is_program);
    }
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| workdir.join(folder).join(program))
        .find(is_program)
}
