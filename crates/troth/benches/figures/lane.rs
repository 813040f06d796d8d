//! An empty lane on this repository, beside unpacking the same commit and starting bubblewrap once.

use std::process::Command;

use crate::{TROTH, compare, scratch, time, time_command};

pub(crate) fn run() {
    let (folder, repository) = (scratch(), concat!(env!("CARGO_MANIFEST_DIR"), "/../.."));
    let head =
        Command::new("git").args(["-C", repository, "rev-parse", "HEAD"]).output().unwrap().stdout;
    let declaration = folder.path().join("lane.json");
    std::fs::write(&declaration, r#"{"schema": "troth/lane@1", "build": {"steps": [["true"]], "timeoutSeconds": 9}, "outputs": []}"#).unwrap();
    let mut lane = Command::new(TROTH);
    lane.env("TROTH_HOME", folder.path().join("home"))
        .args([
            "lane",
            "run",
            "--repo",
            repository,
            "--commit",
            String::from_utf8_lossy(&head).trim(),
        ])
        .arg(declaration);
    assert!(lane.output().unwrap().status.success());
    let bare = || {
        let into = scratch();
        let script = r#"git -C "$0" archive HEAD | tar -x -C "$1" && bwrap --unshare-all --ro-bind / / true"#;
        time(|| {
            assert!(
                Command::new("sh")
                    .args(["-c", script, repository])
                    .arg(into.path())
                    .status()
                    .unwrap()
                    .success()
            )
        })
    };
    compare(
        31,
        ("an empty lane", || time_command(&mut lane)),
        ("git archive, tar and bubblewrap", bare),
    );
}
