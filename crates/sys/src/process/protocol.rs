//! What Troth and a keeper say on their socket. Both are the same build, so none of it is a promise.
//!
//! Troth sends the program's three streams, and then the [`Program`](super::Program). Closing its end
//! asks for a gentle end, and any byte before that for an immediate one. The keeper sends a [`Start`],
//! and once every process has ended, an [`End`].

use std::{
    io::{self, BufRead, IoSlice, IoSliceMut, Write},
    mem::MaybeUninit,
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

/// A keeper's `argv[0]` and name. It does not say "troth", so that `pkill troth` spares it.
pub(super) const KEEPER: &str = "step-keeper";

#[derive(Serialize, Deserialize)]
pub(super) enum Start {
    Process(i32),
    Failed(Fault),
}

#[derive(Serialize, Deserialize)]
pub(super) struct Fault {
    errno: Option<i32>,
    message: String,
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self { errno: error.raw_os_error(), message: error.to_string() }
    }
}

impl From<Fault> for io::Error {
    fn from(Fault { errno, message }: Fault) -> Self {
        errno.map_or(Self::other(message), Self::from_raw_os_error)
    }
}

/// How the first process ended.
#[derive(Serialize, Deserialize)]
pub(super) struct End {
    pub status: Option<i32>,
    /// It had ended before it was asked to.
    pub is_own: bool,
}

pub(super) fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

pub(super) fn receive<T: DeserializeOwned>(socket: &mut impl BufRead) -> io::Result<T> {
    let mut line = String::new();
    socket.read_line(&mut line)?;
    serde_json::from_str(&line).map_err(|_| io::Error::other("its keeper process has gone"))
}

/// Three at most.
pub(super) fn send_files(socket: &UnixStream, files: &[BorrowedFd<'_>]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut enclosed = SendAncillaryBuffer::new(&mut space);
    enclosed.push(SendAncillaryMessage::ScmRights(files));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut enclosed, SendFlags::NOSIGNAL)?;
    Ok(())
}

pub(super) fn receive_files<const N: usize>(socket: impl AsFd) -> io::Result<[OwnedFd; N]> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut enclosed = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut enclosed, RecvFlags::CMSG_CLOEXEC)?;
    let files = match enclosed.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(files)) => files.collect(),
        _ => Vec::new(),
    };
    files.try_into().map_err(|_| io::Error::other("no files came"))
}
