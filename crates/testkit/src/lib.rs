//! What the tests of every crate share.

mod optional;
mod process;
mod project;
mod samples;
mod servers;
mod text;

use std::time::{Duration, Instant};

pub use serde_json::{Value, json};

pub use self::{optional::*, process::*, project::*, samples::*, servers::*, text::*};

/// A test program has no `main` of its own in which to do this.
#[ctor::ctor(unsafe)]
fn keep_if_asked() {
    troth_sys::process::keep_if_asked();
}

/// The limit is only there so that a broken test ends.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(120), "never happened: {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}
