//! Local sockets that have a name and no file, and so end with their process.

pub use std::os::unix::net::{UnixListener as Listener, UnixStream as Stream};
use std::{
    io,
    os::{linux::net::SocketAddrExt, unix::net::SocketAddr},
};

pub fn listen(name: &str) -> io::Result<Listener> {
    Listener::bind_addr(&SocketAddr::from_abstract_name(name)?)
}

pub fn connect(name: &str) -> io::Result<Stream> {
    Stream::connect_addr(&SocketAddr::from_abstract_name(name)?)
}

/// Wakes whoever waits for a client, which connecting could not do from another network namespace.
pub fn close(listener: &Listener) {
    _ = rustix::net::shutdown(listener, rustix::net::Shutdown::Both);
}
