//! Walls for one process tree, and the proxy that is its only way out.

mod act;
mod bubblewrap;
mod builder;
mod confine;
mod enclosure;
mod git;
mod home;
mod installed;
mod memory;
mod network;
pub mod outside;
mod placeholder;
mod walls;

pub use self::{
    act::{Act, Objection},
    bubblewrap::Bubblewrap,
    confine::Confinement,
    enclosure::{Enclosure, Layout, Needs, try_out},
    git::{PrivateGit, folders_for_commits},
    memory::MemoryLimit,
    network::Judge,
    walls::OWN_PROGRAM,
};

/// What a failure to `verb` a path is called.
fn cannot(verb: &str, path: &std::path::Path) -> impl FnOnce(std::io::Error) -> String {
    move |cause| format!("cannot {verb} `{}`: {cause}", path.display())
}
