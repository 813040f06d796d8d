//! The first process inside a sandbox. It opens sockets there for Troth to listen on, so that no traffic needs a
//! relay, and then becomes the program.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader},
    net::{SocketAddr, TcpListener},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{fs::symlink, net::UnixStream, process::CommandExt},
    },
    path::{Path, PathBuf},
    time::Duration,
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::{
    Program, Supervised,
    protocol::{self, Fault},
};
use crate::{Bounds, socket};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Starter {
    /// Until it has become a program.
    process: Mutex<Option<Supervised>>,
    socket: UnixStream,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Preparation {
    pub files: Vec<(PathBuf, String)>,
    /// Each link, and its target.
    pub links: Vec<(PathBuf, PathBuf)>,
    pub listeners: Vec<Address>,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Address {
    Tcp(SocketAddr),
    /// As for [`socket::listen`].
    Named(String),
}

impl Starter {
    /// This program is a starter when it is run under this name.
    pub const PROGRAM: &str = "/run/troth/starter";

    /// `walls` must end by running [`Self::PROGRAM`]. Also gives the root folder as it is seen inside, and then each
    /// listener. The error is in the words of whatever failed.
    pub fn open(walls: &Program, preparation: &Preparation) -> io::Result<(Self, Vec<OwnedFd>)> {
        // The walls' own processes keep `door` open, so its end would tell nothing.
        let ((door, inner_door), (socket, inner_socket)) =
            (UnixStream::pair()?, UnixStream::pair()?);
        let (input, stdin) = io::pipe()?;
        protocol::send_files(&door, &[inner_socket.as_fd(), input.as_fd()])?;
        drop((inner_socket, input));
        let process = Supervised::reading(walls, inner_door.into(), stdin)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        let prepared = protocol::send(&socket, preparation).and_then(|()| {
            protocol::receive::<Result<(), String>>(&mut BufReader::with_capacity(1, &socket))
        });
        let Ok(prepared) = prepared else {
            let mut said = Vec::new();
            process.finish(&[], &Bounds::new(super::GRACE, Vec::new()), |_, bytes| {
                said.extend(bytes)
            })?;
            return Err(io::Error::other(String::from_utf8_lossy(&said).trim()));
        };
        prepared.map_err(io::Error::other)?;
        let receive = |_| protocol::receive_files(&socket).map(|[file]| file);
        let files = (0..=preparation.listeners.len()).map(receive).collect::<io::Result<_>>()?;
        Ok((Self { process: Mutex::new(Some(process)), socket }, files))
    }

    pub(super) fn start(&self, program: &Program) -> io::Result<Supervised> {
        let process = self.process.lock().take();
        let process = process.ok_or_else(|| io::Error::other("its sandbox has been used"))?;
        protocol::send(&self.socket, program)?;
        // Becoming the program closes the socket.
        let mut reply = BufReader::new(&self.socket);
        match reply.fill_buf()?.is_empty() {
            true => Ok(process),
            false => Err(protocol::receive::<Fault>(&mut reply)?.into()),
        }
    }
}

pub(super) fn serve() -> io::Result<()> {
    let [socket, stdin] = protocol::receive_files(io::stdin())?;
    let socket = UnixStream::from(socket);
    let mut messages = BufReader::new(&socket);
    let files = prepare(&protocol::receive(&mut messages)?);
    protocol::send(&socket, &files.as_ref().map(drop))?;
    for file in files.map_err(io::Error::other)? {
        protocol::send_files(&socket, &[file.as_fd()])?;
    }
    let program: Program = protocol::receive(&mut messages)?;
    protocol::send(&socket, &Fault::from(program.command().stdin(stdin).exec()))
}

fn prepare(Preparation { files, links, listeners }: &Preparation) -> Result<Vec<OwnedFd>, String> {
    let create = |path: &Path, make: &dyn Fn() -> io::Result<()>| {
        let made = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| make());
        made.map_err(|cause| format!("cannot create `{}`: {cause}", path.display()))
    };
    files.iter().try_for_each(|(path, text)| create(path, &|| fs::write(path, text)))?;
    links.iter().try_for_each(|(path, target)| create(path, &|| symlink(target, path)))?;
    let listen = |address: &Address| match address {
        Address::Tcp(address) => TcpListener::bind(address)
            .map(OwnedFd::from)
            .map_err(|cause| format!("cannot listen on {address}: {cause}")),
        Address::Named(name) => socket::listen(name)
            .map(OwnedFd::from)
            .map_err(|cause| format!("cannot open a socket: {cause}")),
    };
    let root = File::open("/").map(OwnedFd::from).map_err(|cause| cause.to_string());
    [root].into_iter().chain(listeners.iter().map(listen)).collect()
}
