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
    let (dumped, local): (Vec<_>, Vec<_>) = releases
        .iter()
        .map(std::fs::DirEntry::path)
        .partition(|path| path.join("ledger.sql").exists());
    assert!(!dumped.is_empty());
    local.iter().for_each(|release| goes_on(Project::copy_of(release)));
}

#[test]
fn every_release_s_postgresql_ledger_still_works() {
    isolated(|| {
        let releases =
            std::fs::read_dir(fixture("releases")).unwrap().flatten().map(|entry| entry.path());
        for release in releases.filter(|path| path.join("ledger.sql").exists()) {
            let server = Server::start("postgres");
            let mut restore = std::process::Command::new("psql");
            restore
                .args(["--set", "ON_ERROR_STOP=1", &server.direct_url(), "--file"])
                .arg(release.join("ledger.sql"));
            Ran::from(restore.output().unwrap()).exits(0);
            server.sql("UPDATE troth.leases SET expires_at = now()").exits(0);
            goes_on(Project::copy_of(release).env("TROTH_DATABASE_URL", &server.url()));
        }
    });
}

fn goes_on(copy: Project) {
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
        Ran::from(command.args(line.split(' ')).env("TROTH_HOME", "/srv/state").output().unwrap())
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
    [killed, waiting, completed].into_iter().for_each(|run| _ = json(0, &format!("audit {run}")));
    assert_eq!(json(0, "run nightly.troth.yaml")["outputs"]["size"], 7);
    assert_eq!(each(&json(0, "decision list")["decisions"], "state"), ["applied"]);
}
