//! Troth's side of a supervised process.

use std::{
    io::{self, BufReader, PipeReader, PipeWriter, Read, Write},
    net::Shutdown,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::{
            net::UnixStream,
            process::{CommandExt, ExitStatusExt},
        },
    },
    process::{Child, Command, ExitStatus, Stdio},
    time::Duration,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::ioctl_fionbio,
    process::{Pid, Signal, kill_process_group},
};

use super::{
    Program,
    protocol::{self, End, KEEPER, Start},
};
use crate::{Bounds, Halt, room, wake::FileWaiter};

/// A process and all that it starts. Dropping this ends them, and waits until they have ended.
pub struct Supervised {
    keeper: Child,
    socket: UnixStream,
    first: Option<Pid>,
    pipes: Option<Pipes>,
}

pub struct Pipes {
    pub stdin: PipeWriter,
    pub stdout: PipeReader,
    pub stderr: PipeReader,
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
    pub(super) fn spawn(program: &Program) -> io::Result<Self> {
        room::patiently(|| {
            let (input, stdin) = io::pipe()?;
            Self::reading(program, input.into(), stdin)
        })
    }

    /// The program reads `input`, and what is fed to it goes to `stdin`.
    pub(super) fn reading(
        program: &Program,
        input: OwnedFd,
        stdin: PipeWriter,
    ) -> io::Result<Self> {
        let (socket, keeper_s_end) = UnixStream::pair()?;
        // This path still works after an upgrade has replaced the file.
        let keeper = Command::new("/proc/self/exe")
            .arg0(KEEPER)
            .args(room::first_file_limit().map(|files| files.to_string()))
            .stdin(OwnedFd::from(keeper_s_end))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|cause| match room::shortage(&cause) {
                Some(_) => cause,
                None => io::Error::other(format!("cannot start its keeper: {cause}")),
            })?;
        let mut this = Self { keeper, socket, first: None, pipes: None };

        let ((stdout, output), (stderr, errors)) = (io::pipe()?, io::pipe()?);
        protocol::send_files(&this.socket, &[input.as_fd(), output.as_fd(), errors.as_fd()])?;
        drop((input, output, errors));
        protocol::send(&this.socket, program)?;
        match this.hear()? {
            Start::Process(pid) => this.first = Pid::from_raw(pid),
            Start::Failed(fault) => return Err(fault.into()),
        }
        this.pipes = Some(Pipes { stdin, stdout, stderr });
        Ok(this)
    }

    /// For a caller that talks to the process itself, and does not [`finish`](Self::finish) it.
    pub fn take_pipes(&mut self) -> io::Result<Pipes> {
        self.pipes.take().ok_or_else(|| io::Error::other("its pipes have been taken"))
    }

    /// Whether it and all that it started have ended.
    pub fn has_ended(&self) -> bool {
        let mut socket = [PollFd::new(&self.socket, PollFlags::IN)];
        poll(&mut socket, Some(&Timespec::default())) == Ok(1)
    }

    /// Gives it that long to end by itself.
    pub fn wait_for_end(&self, longest: Duration) {
        wait_for([self.socket.as_fd()].into_iter(), None, Some(longest));
    }

    /// Feeds the process `input` and passes on its output, until it exits or `bounds` end it.
    pub fn finish(
        mut self,
        mut input: &[u8],
        bounds: &Bounds,
        mut output: impl FnMut(Stream, &[u8]),
    ) -> io::Result<Exit> {
        let Pipes { stdin, stdout, stderr } = self.take_pipes()?;
        for pipe in [stdin.as_fd(), stdout.as_fd(), stderr.as_fd()] {
            ioctl_fionbio(pipe, true)?;
        }
        let mut stdin = Some(stdin).filter(|_| !input.is_empty());
        let mut streams = [(Stream::Out, Some(stdout)), (Stream::Err, Some(stderr))];
        let (stops, mut halt) = (FileWaiter::on(bounds.bells())?, None);
        loop {
            stops.reset();
            let has_ended = self.has_ended();
            if !has_ended && halt.is_none() {
                halt = bounds.check().err().inspect(|_| self.ask_to_end(bounds.is_urgent()));
            }
            // Output goes on during the grace period, and a full pipe would hold up the tidying.
            for (stream, pipe) in &mut streams {
                drain(pipe, |bytes| output(*stream, bytes));
            }
            if has_ended {
                return self.exit(halt);
            }
            match stdin.as_mut().map(|pipe| pipe.write(input)) {
                Some(Ok(written)) if written < input.len() => input = input.split_at(written).1,
                Some(Err(error)) if error.kind() == io::ErrorKind::WouldBlock => {}
                _ => stdin = None,
            }
            let pipes = streams.iter().flat_map(|(_, pipe)| pipe).map(AsFd::as_fd);
            wait_for(
                pipes.chain([self.socket.as_fd(), stops.as_fd()]),
                stdin.as_ref().map(AsFd::as_fd),
                halt.is_none().then(|| bounds.time_left()),
            );
        }
    }

    fn exit(&self, halt: Option<Halt>) -> io::Result<Exit> {
        let End { status, is_own } = self.hear()?;
        if let Some(halt) = halt.filter(|_| !is_own) {
            return Ok(Exit::Halted(halt));
        }
        let status =
            ExitStatus::from_raw(status.ok_or_else(|| io::Error::other("it could not be killed"))?);
        let by_signal = || Exit::Signal(status.signal().unwrap_or_default());
        Ok(status.code().map_or_else(by_signal, Exit::Code))
    }

    fn hear<T: serde::de::DeserializeOwned>(&self) -> io::Result<T> {
        // With no reading ahead, the socket's readiness tells whether there is another message.
        protocol::receive(&mut BufReader::with_capacity(1, &self.socket))
    }

    fn ask_to_end(&self, is_urgent: bool) {
        // A keeper that does not hear this has gone already.
        if is_urgent {
            _ = (&self.socket).write(&[1]);
        }
        _ = self.socket.shutdown(Shutdown::Write);
    }
}

impl Drop for Supervised {
    fn drop(&mut self) {
        self.pipes = None;
        self.ask_to_end(false);
        let was_killed = self.keeper.wait().is_ok_and(|status| status.signal().is_some());
        if let Some(group) = self.first.filter(|_| was_killed) {
            _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// Reads what is there now: at least a full pipe, and not so much that an endless writer wins.
fn drain(pipe: &mut Option<PipeReader>, mut output: impl FnMut(&[u8])) {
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

fn wait_for<'a>(
    readable: impl Iterator<Item = BorrowedFd<'a>>,
    writable: Option<BorrowedFd<'a>>,
    longest: Option<Duration>,
) {
    let readable = readable.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
    let mut fds: Vec<_> =
        readable.chain(writable.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::OUT))).collect();
    // Whatever ends the wait, the caller looks at everything again.
    _ = poll(&mut fds, longest.and_then(|time| Timespec::try_from(time).ok()).as_ref());
}
