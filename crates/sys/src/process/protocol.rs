//! What Troth and a keeper say on their socket. Both are the same build, so none of it is a promise.
//!
//! Troth sends the program's three streams, and then the [`Program`](super::Program). Closing its end
//! asks for a gentle end, and any byte before that for an immediate one. The keeper sends a [`Start`],
//! and once every process has ended, an [`End`].

use std::{
    io::{self, BufRead, IoSlice, IoSliceMut, Write},
    mem::MaybeUninit,
    os::{
        fd::{BorrowedFd, OwnedFd},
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
    Failed { errno: Option<i32>, message: String },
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

pub(super) fn send_streams(socket: &UnixStream, streams: &[BorrowedFd<'_>; 3]) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut enclosed = SendAncillaryBuffer::new(&mut space);
    enclosed.push(SendAncillaryMessage::ScmRights(streams));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut enclosed, SendFlags::NOSIGNAL)?;
    Ok(())
}

pub(super) fn receive_streams(socket: &UnixStream) -> io::Result<[OwnedFd; 3]> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut enclosed = RecvAncillaryBuffer::new(&mut space);
    recvmsg(socket, &mut [IoSliceMut::new(&mut [0])], &mut enclosed, RecvFlags::CMSG_CLOEXEC)?;
    let streams = match enclosed.drain().next() {
        Some(RecvAncillaryMessage::ScmRights(streams)) => streams.collect(),
        _ => Vec::new(),
    };
    streams.try_into().map_err(|_| io::Error::other("no streams came"))
}
