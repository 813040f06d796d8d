//! Programs and data that a machine may lack.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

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

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).unwrap()
}

/// Where `scripts/install-test-tools` puts things.
pub fn tools() -> PathBuf {
    repository().join("target/tools")
}

/// Whether bubblewrap can make namespaces here.
pub fn has_bubblewrap() -> bool {
    let works =
        Command::new("bwrap").args(["--unshare-all", "--ro-bind", "/", "/", "true"]).output();
    has("a working bubblewrap", works.is_ok_and(|output| output.status.success()))
}

/// Public test data, which lives beside the repository.
pub fn data(path: &str) -> Option<PathBuf> {
    let path = repository().join("../shared/data").join(path);
    has(&path.display().to_string(), path.exists()).then_some(path)
}

/// The rows of a tab-separated file, without its header.
pub fn rows(path: &Path) -> Vec<Vec<String>> {
    fs::read_to_string(path)
        .unwrap()
        .lines()
        .skip(1)
        .map(|line| line.split('\t').map(str::to_owned).collect())
        .collect()
}

/// A program that `scripts/install-test-tools` installs.
pub fn tool(path: &str) -> Option<String> {
    let path = tools().join(path);
    has(&path.display().to_string(), path.exists()).then(|| path.display().to_string())
}
