//! Processes that cannot outlive their step, or Troth.
//!
//! Each is started by a [keeper](keep_if_asked): a second process of this program, which adopts all
//! that the first one leaves behind, and ends them all when its socket to Troth closes.

mod keeper;
mod program;
mod protocol;
mod starter;
mod supervised;
mod tree;

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    time::Duration,
};

pub use self::{
    keeper::keep_if_asked,
    program::Program,
    starter::{Address, Preparation, Starter},
    supervised::{Exit, Pipes, Stream, Supervised},
};
use crate::Bounds;

/// The time between SIGTERM and SIGKILL.
pub const GRACE: Duration = Duration::from_secs(5);

/// Waits until no process is left that was started as [`Program::occupying`] this folder.
pub fn wait_until_vacant(folder: &Path) -> io::Result<()> {
    match File::open(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        // Unlocked by hand, since a child that is being started shares the open file.
        opened => opened.and_then(|folder| folder.lock().and_then(|()| folder.unlock())),
    }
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

/// Runs a helper to its end, and gives its trimmed output or its complaint.
pub fn output_of(program: &Program) -> Result<String, String> {
    output_under(program, &Bounds::until(Vec::new()))
}

pub fn output_within(program: &Program, timeout: Duration) -> Result<String, String> {
    output_under(program, &Bounds::new(timeout, Vec::new()))
}

pub fn output_under(program: &Program, bounds: &Bounds) -> Result<String, String> {
    let (mut out, mut err) = (Vec::new(), Vec::new());
    let keep = |stream, bytes: &[u8]| match stream {
        Stream::Out => out.extend(bytes),
        Stream::Err => err.extend(bytes),
    };
    let exit = program
        .spawn()
        .and_then(|process| process.finish(&[], bounds, keep))
        .map_err(|error| format!("cannot run `{}`: {error}", program.name()))?;
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    match exit {
        Exit::Code(0) => Ok(text(&out)),
        Exit::Halted(_) => Err("it did not end in time".to_owned()),
        _ => Err(text(&err)),
    }
}
