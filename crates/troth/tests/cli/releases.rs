//! What each release stored opens, and goes on, in this version. The fixtures are never edited.

use crate::support::*;

#[test]
fn every_release_s_ledger_bundle_and_evidence_still_work() {
    if !has_bubblewrap() {
        return;
    }
    let releases: Vec<_> = std::fs::read_dir(fixture("releases"))
        .unwrap()
        .flatten()
        .filter(|entry| entry.path().is_dir())
        .collect();
    assert!(!releases.is_empty());
    for release in releases {
        let copy =
            Project::copy_of(fixture(&format!("releases/{}", release.file_name().display())));
        copy.git(&["init", "--quiet", "project"]);
        copy.git(&["-C", "project", "add", "--all"]);
        copy.git(&["-C", "project", "commit", "--quiet", "--message", "first"]);
        let json = |code, line: &str| {
            let mut command = copy.program("bwrap");
            command.args([
                "--dev-bind",
                "/",
                "/",
                "--bind",
                ".",
                "/srv",
                "--chdir",
                "/srv/project",
                TROTH,
                "--json",
            ]);
            Ran::from(
                command.args(line.split(' ')).env("TROTH_HOME", "/srv/state").output().unwrap(),
            )
            .exits(code)
            .json()
        };

        assert_eq!(json(0, "audit --bundle ../bundle.json --key ../key.pem")["verdict"], "pass");
        assert_eq!(json(0, "lane verify ../evidence --key ../key.pem")["status"], "succeeded");
        assert_eq!(items(&json(0, "token list")["tokens"]).len(), 2);
        let runs = json(0, "runs");
        assert_eq!(each(&runs["runs"], "status"), ["running", "waiting", "completed"]);
        let [killed, waiting, completed] = each(&runs["runs"], "run")[..] else { unreachable!() };

        assert_eq!(json(0, &format!("resume {killed}"))["outputs"]["size"], 10);
        assert_eq!(
            json(0, &format!("answer {waiting} approve"))["outputs"],
            json(0, &format!("show {completed}"))["outputs"]
        );
        assert_eq!(copy.read("project/effects"), "approved\nfinally\n");
        [killed, waiting, completed]
            .into_iter()
            .for_each(|run| _ = json(0, &format!("audit {run}")));
        assert_eq!(json(0, "run nightly.troth.yaml")["outputs"]["size"], 7);
        assert_eq!(each(&json(0, "decision list")["decisions"], "state"), ["applied"]);
    }
}
