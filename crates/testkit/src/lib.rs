//! What the tests of every crate share.

use std::{
    fs::{self, File},
    io::Write,
    time::{Duration, Instant},
};

/// A test program has no `main` of its own in which to do this.
#[ctor::ctor(unsafe)]
fn keep_if_asked() {
    troth_sys::process::keep_if_asked();
}

/// Whether something optional is there. Without it the calling test is skipped, which
/// `scripts/test` counts, or under `.ci/run` fails.
pub fn has(what: &str, is_there: bool) -> bool {
    if !is_there {
        assert!(std::env::var_os("TROTH_TEST_STRICT").is_none(), "{what} is missing");
        let line = format!("{}: {what} is missing\n", std::thread::current().name().unwrap_or("?"));
        match std::env::var_os("TROTH_TEST_SKIPPED") {
            Some(list) => {
                File::options().append(true).open(list).unwrap().write_all(line.as_bytes())
            }
            // Straight to the stream, which the test harness does not capture.
            None => std::io::stderr().write_all(format!("skipped {line}").as_bytes()),
        }
        .unwrap();
    }
    is_there
}

pub fn has_program(name: &str) -> bool {
    has(name, troth_sys::process::find_program(name, "".as_ref()).is_some())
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

pub fn is_alive(pid: &str) -> bool {
    assert!(!pid.trim().is_empty());
    fs::read_to_string(format!("/proc/{}/stat", pid.trim()))
        .is_ok_and(|stat| !stat.contains(") Z "))
}
