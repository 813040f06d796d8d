//! The ledger on PostgreSQL, as several machines use it, and `troth ledger`.

use crate::{
    decisions::decide,
    harnesses::{Harness, submit},
    support::*,
};

const URL: &str = "TROTH_DATABASE_URL";

fn with_lane(project: Project) -> Project {
    let lane = json!({ "schema": "troth/lane@1", "build": { "steps": [["sh", "-c", "seq 1000000 > out"]], "timeoutSeconds": 600 }, "outputs": ["out"] });
    let project = project.file("lane.json", &lane.to_string());
    let step =
        format!("steps: [{{ id: build, lane: lane.json, commit: '{}' }}]", project.commit("first"));
    project.file("lane.troth.yaml", &one_activity("", &step))
}

#[track_caller]
fn assert_evidence_arrives(from: &Project, to: &Project, run: &Value) {
    to.write("key.pem", text(&from.json(0, &["key"])["public_key"]));
    let files = to.home.join("runs").join(id(run)).join("files");
    assert_eq!(
        to.json(0, &["ledger", "fetch", id(run)])["folder"],
        files.parent().unwrap().to_str().unwrap()
    );
    let evidence = files.read_dir().unwrap().next().unwrap().unwrap().path();
    to.troth(&["lane", "verify", evidence.to_str().unwrap(), "--key", "key.pem"]).exits(0);
}

#[test]
fn a_copy_keeps_every_chain_question_decision_and_file() {
    isolated(|| {
        let Some(harness) = Harness::both("").into_iter().next() else { return };
        let with_agent = harness.json(
            0,
            json!([submit(json!(3))]),
            &["run", FLOW, "-i", &format!("what={}", "sheep ".repeat(500))],
        );
        let project = with_lane(harness.project)
            .file(FLOW, &(dedent(NIGHTLY) + "      - { id: hold, ask: Go on?, options: [go] }\n"));
        let (with_lane, waiting) = (project.json(0, &["run", "lane.troth.yaml"]), project.run(3));
        decide(&project, SHRINK, "change");
        project.troth(&["ledger", "copy"]).exits(2).says(URL);
        let look = |project: &Project| {
            [&["runs"][..], &["inbox"], &["decision", "list"], &["log", id(&with_agent)]]
                .map(|args| project.json(0, args))
        };
        let before = look(&project);

        let server = Server::start("postgres");
        let project = project.env(URL, &server.url());
        assert_eq!([1, 2].map(|_| project.json(0, &["ledger", "copy"])["runs"].clone()), [3, 0]);
        let elsewhere = Project::new().env(URL, &server.url());
        assert_eq!(look(&elsewhere), before);
        assert_eq!(
            elsewhere.json(0, &["audit", id(&with_agent)])["stats"]["ots_decisions_checked"],
            1
        );
        assert_evidence_arrives(&project, &elsewhere, &with_lane);
        elsewhere.assert_audit_passes(&project.json(0, &["answer", question(&waiting), "go"]));
        assert_eq!(project.run(3)["variables"]["size"], 7);

        let project = project.env(URL, "");
        project.json(0, &["cancel", id(&waiting)]);
        project
            .env(URL, &server.url())
            .troth(&["ledger", "copy"])
            .exits(1)
            .says("gone on differently");
    });
}

#[test]
fn evidence_reaches_other_machines_and_steps_never_get_the_url() {
    isolated(|| {
        let server = Server::start("postgres");
        let project = with_lane(
            Project::with_activity("steps: [{ id: s, run: [sh, -c, 'env > env'] }]")
                .env(URL, &server.url()),
        );
        let elsewhere = Project::new().env(URL, &server.url());
        assert_evidence_arrives(
            &project,
            &elsewhere,
            &project.json(0, &["run", "lane.troth.yaml"]),
        );
        elsewhere.assert_audit_passes(&project.run(0));
        assert!(
            project.read("env").contains("TROTH_HOME")
                && !project.read("env").contains(URL)
                && !project.home.join("ledger.db").exists()
        );
        assert_eq!(
            items(&project.json(0, &["ledger", "prune", "--older-than", "0s"])["runs"]).len(),
            2
        );
        assert_eq!(
            server
                .sql(
                    "SELECT (SELECT count(*) FROM troth.files) + (SELECT count(*) FROM troth.blobs)"
                )
                .stdout,
            "0\n"
        );
    });
}

#[test]
fn a_role_with_one_schema_and_one_connection_is_enough() {
    isolated(|| {
        let server = Server::start("postgres");
        server.sql("CREATE ROLE guest LOGIN PASSWORD 'p@ss word' CONNECTION LIMIT 1").exits(0);
        let project = Project::with_activity("steps: [{ id: s, run: [sleep, '9'] }]")
            .env(URL, "postgres://127.0.0.1")
            .env("TROTH_LEASE", "8s");
        let project = project
            .env("PGPORT", "54329")
            .env("PGDATABASE", "postgres")
            .env("PGUSER", "guest")
            .env("PGPASSWORD", "p@ss word");
        project.troth(&["runs"]).exits(2).says("CREATE SCHEMA troth AUTHORIZATION guest");
        server.sql("CREATE SCHEMA troth AUTHORIZATION guest").exits(0);
        let runs = [(); 2].map(|()| project.spawn(&["run", FLOW]));
        runs.into_iter().for_each(|run| _ = run.finish().exits(0));
    });
}

#[test]
fn tls_verifies_the_server_and_no_error_shows_the_password() {
    isolated(|| {
        let (mut server, project) = (Server::start_alone("postgres"), Project::new());
        let url = server.direct_url();
        let with =
            |url: String| Ran::from(project.command(&["runs"]).env(URL, url).output().unwrap());
        with(format!("{url}?sslmode=require")).exits(2).says("does not support TLS");
        for wrong in [
            "postgres://troth:hunter2@127.0.0.1:54329/postgres",
            "postgres://troth:hunter2@127.0.0.1:1/x",
            "mysql://troth:hunter2@localhost",
            "postgres://troth:hunter2@localhost:port",
        ] {
            assert!(!with(wrong.into()).exits(2).says("failed: ").stderr.contains("hunter2"));
        }

        let data = server.folder.path().join("postgres");
        let mut openssl = project.program("openssl");
        openssl.current_dir(&data).args(
            "req -x509 -newkey rsa:2048 -nodes -keyout server.key -out server.crt -subj /CN=test"
                .split(' '),
        );
        Ran::from(
            openssl
                .args([
                    "-addext",
                    "subjectAltName=IP:127.0.0.1",
                    "-addext",
                    "basicConstraints=critical,CA:FALSE",
                ])
                .output()
                .unwrap(),
        )
        .exits(0);
        server.sql("ALTER SYSTEM SET ssl = on").exits(0);
        std::fs::write(data.join("pg_hba.conf"), "hostssl all all 127.0.0.1/32 scram-sha-256")
            .unwrap();
        server.crash();
        server.start_again();
        let trusting =
            format!("{url}?sslmode=verify-full&sslrootcert={}", data.join("server.crt").display());
        with(trusting.clone()).exits(0);
        with(trusting.replace("@127.0.0.1", "@localhost")).exits(2).says("certificate");
        with(format!("{url}?sslmode=require")).exits(2).says("certificate");
        with(url).exits(2).says("no encryption");

        std::fs::write(
            data.join("pg_hba.conf"),
            "hostssl all all 127.0.0.1/32 scram-sha-256 clientcert=verify-ca",
        )
        .unwrap();
        std::fs::write(data.join("postgresql.auto.conf"), "ssl = on\nssl_ca_file = 'server.crt'")
            .unwrap();
        server.sql("SELECT pg_reload_conf()").exits(0);
        eventually("the demand for a certificate", || with(trusting.clone()).code == 2);
        with(format!("{trusting}&sslcert={0}/server.crt&sslkey={0}/server.key", data.display()))
            .exits(0);
    });
}

#[test]
fn a_driver_that_cannot_renew_its_lease_kills_its_effect() {
    isolated(|| {
        let mut server = Server::start("postgres");
        let project = Project::with_activity("steps: [{ id: s, call: inner }]")
            .file(
                "troth.yaml",
                "capabilities: { inner: { class: write, workflow: inner.troth.yaml } }",
            )
            .file(
                "inner.troth.yaml",
                &one_activity(
                    "",
                    "steps: [{ id: s, run: [sh, -c, 'echo $$ >> pid; exec sleep 600'] }]",
                ),
            )
            .env(URL, &server.url())
            .env("TROTH_LEASE", "5s");
        let running = project.spawn(&["run", FLOW]);
        eventually("the step starts", || project.read("pid").ends_with('\n'));
        server.crash();
        eventually("the step is killed", || !is_alive(&project.read("pid")));
        server.start_again();
        running.finish().exits(3).says("lease");
        eventually("the lease has expired", || {
            project.json(3, &["resume", "last"])["questions"][0]["kind"] == "in_doubt"
        });
        assert_eq!(project.read("pid").lines().count(), 1);
    });
}

#[test]
fn prune_takes_an_age_and_can_only_say_what_it_would_drop() {
    let project = Project::with_activity("steps: []");
    project.run(0);
    let prune = |args: &[&str]| {
        project.troth(&[&["ledger", "prune", "--older-than"], args].concat()).exits(0)
    };
    prune(&["1h"]).says("dropped 0 runs");
    prune(&["0s", "--dry-run"]).says("would drop 1 run");
    prune(&["0s"]).says("dropped 1 run");
}
