//! Walls for one process tree.

mod bubblewrap;
mod confine;

pub use self::{bubblewrap::Bubblewrap, confine::Confinement};
