//! Workers, with real PostgreSQL and real Temporal.

use std::{collections::HashSet, process::Stdio};

use rustix::process::Signal;

use crate::support::*;

struct Cluster {
    project: Project,
    postgres: Server,
    temporal: Server,
}

impl Cluster {
    fn new(project: Project, lease: &str) -> Self {
        let (postgres, temporal) = (Server::start("postgres"), Server::start("temporal"));
        let project = project
            .env("TROTH_DATABASE_URL", &postgres.url())
            .env("TROTH_TEMPORAL_ADDRESS", temporal.address())
            .env("TROTH_LEASE", lease);
        Self { project, postgres, temporal }
    }

    /// Each has a state folder of its own, and its steps can read its name in `$WORKER`.
    fn worker(&self, name: &str, args: &[&str]) -> Running {
        let mut command = self.project.command(&[&["worker"], args].concat());
        command
            .env("WORKER", name)
            .env("TROTH_HOME", self.project.home.with_file_name(name))
            .stderr(Stdio::inherit());
        Running(Some(command.spawn().unwrap()))
    }

    fn count(&self, from: &str) -> usize {
        self.postgres
            .sql(&format!("SELECT count(*) FROM troth.{from}"))
            .exits(0)
            .stdout
            .trim()
            .parse()
            .unwrap()
    }

    fn until(&self, run: &Value, status: &str) {
        eventually(status, || self.project.json(0, &["show", id(run)])["status"] == status);
    }
}

fn mark(name: &str, then: &str) -> String {
    format!("{{ id: {name}, run: [sh, -c, 'echo {name} $WORKER >> marks; {then}'] }}")
}

#[test]
fn two_hundred_runs_survive_a_kill_a_freeze_and_both_restarts() {
    isolated(|| {
        const RUNS: usize = 200;
        // While there is a file `hold`, effects hang, so that each fault finds some in flight.
        let effect = |name: &str| {
            format!(
                "run: [sh, -c, 'echo $0 {name} >> effects; sleep 0.1; while [ -e hold ]; do touch held-$WORKER; sleep 0.1; done', '${{{{ run.id }}}}']"
            )
        };
        let steps = format!(
            "steps: [{{ id: a, {} }}, {{ id: b, idempotent: true, {} }}, {{ id: c, {} }}]",
            effect("a"),
            effect("again"),
            effect("c")
        );
        let mut cluster = Cluster::new(Project::with_activity(&steps), "8s");
        let site = cluster.project.site(&["--rate", "1000"]);
        let mut workers =
            Vec::from(["a", "b", "c"].map(|name| cluster.worker(name, &["--slots", "4"])));
        let start_and_hold = |Cluster { project, .. }: &Cluster, worker: &str| {
            let held = project.root.join(format!("held-{worker}"));
            _ = std::fs::remove_file(&held);
            project.write("hold", "");
            (0..RUNS / 4)
                .for_each(|_| _ = site.api(201, "POST /runs", json!({ "workflow": "flow" })));
            eventually("an effect is in flight", || held.exists());
        };
        let release =
            |cluster: &Cluster| std::fs::remove_file(cluster.project.root.join("hold")).unwrap();
        let is_at_rest = |cluster: &Cluster| cluster.count("runs WHERE status = 'running'") == 0;

        start_and_hold(&cluster, "a");
        workers[0] = cluster.worker("d", &["--slots", "4"]);
        release(&cluster);

        start_and_hold(&cluster, "b");
        workers[1].signal(Signal::STOP);
        release(&cluster);
        eventually("the frozen worker's runs are taken over", || is_at_rest(&cluster));
        let events = cluster.count("events");
        workers[1].signal(Signal::CONT);

        start_and_hold(&cluster, "b");
        assert_eq!(
            cluster.count("events WHERE run IN (SELECT id FROM troth.runs ORDER BY key LIMIT 100)"),
            events
        );
        release(&cluster);
        cluster.postgres.crash();
        cluster.postgres.start_again();

        start_and_hold(&cluster, "c");
        cluster.temporal.crash();
        release(&cluster);
        cluster.temporal.start_again();
        eventually("the runs come to rest", || is_at_rest(&cluster));

        let effects = cluster.project.read("effects");
        let mut seen = HashSet::new();
        effects.lines().for_each(|line| {
            assert!(seen.insert(line) || line.ends_with("again"), "{line} happened twice")
        });
        let (runs, questions) = (site.get("/runs?limit=1000&status=completed"), site.get("/inbox"));
        for run in each(&runs["runs"], "run") {
            assert!(
                ["a", "again", "c"]
                    .iter()
                    .all(|step| seen.contains(format!("{run} {step}").as_str()))
            );
            assert_eq!(site.get(&format!("/runs/{run}/audit"))["verdict"], "pass");
        }
        let (completed, resumed) =
            (items(&runs["runs"]).len(), cluster.count("events WHERE body LIKE '%run_resumed%'"));
        assert_eq!(each(&questions["questions"], "kind"), vec!["in_doubt"; RUNS - completed]);
        assert!(completed > RUNS / 2 && resumed > 0);
        println!(
            "{completed} runs completed, {} are in doubt, and {resumed} were taken over",
            RUNS - completed
        );
    });
}

#[test]
fn a_run_recorded_while_temporal_is_down_is_dispatched_when_it_returns() {
    isolated(|| {
        let mut cluster =
            Cluster::new(Project::with_activity(&format!("steps: [{}]", mark("only", ""))), "30s");
        cluster.temporal.crash();
        let _worker = cluster.worker("a", &[]);
        let run = cluster
            .project
            .troth(&["run", FLOW, "--json"])
            .exits(3)
            .says("once Temporal is back")
            .json();
        assert_eq!(cluster.project.read("marks"), "");
        cluster.temporal.start_again();
        cluster.until(&run, "completed");
        assert_eq!(cluster.project.read("marks"), "only a\n");
    });
}

#[test]
fn runs_reach_their_queue_and_hold_no_worker_while_they_wait() {
    isolated(|| {
        let steps = format!(
            "steps: [{}, {{ id: q, ask: Go?, options: [go] }}, {{ id: d, ask: Sure?, options: [go], default: go, after: 1s }}, {}]",
            mark("one", ""),
            mark("two", "")
        );
        let scheduled = one_activity(
            "schedule: { cron: '* * * * * *' }",
            "steps: [{ id: s, run: [sh, -c, 'echo $WORKER > slot'] }]",
        );
        let cluster = Cluster::new(
            Project::with_flow(&one_activity("queue: builds", &steps))
                .file("tick.troth.yaml", &scheduled),
            "30s",
        );
        let project = &cluster.project;
        let _workers = [
            cluster.worker("usual", &[]),
            cluster.worker("builder", &["--queue", "builds", "--slots", "1"]),
        ];
        let runs = [
            project.run(3),
            project.troth(&["run", FLOW, "--json"]).exits(3).says("✓ main/one").json(),
        ];
        project.json(3, &["answer", question(&runs[0]), "go", "--detach"]);
        cluster.until(&runs[0], "completed");
        assert_eq!(project.read("marks"), "one builder\none builder\ntwo builder\n");
        project.troth(&["cancel", id(&runs[1])]);
        cluster.until(&runs[1], "cancelled");

        let _site = project.site(&[]);
        eventually("a slot reaches a worker", || project.read("slot") == "usual\n");
    });
}

#[test]
fn a_draining_worker_finishes_its_effect_and_hands_the_run_on() {
    isolated(|| {
        let inner = one_activity(
            "",
            &format!(
                "steps: [{}, {}]",
                mark("one", "until [ -e go ]; do sleep 0.1; done"),
                mark("two", "")
            ),
        );
        let project = Project::with_activity(&format!(
            "steps: [{{ id: s, call: inner }}, {}]",
            mark("three", "")
        ))
        .file(
            "troth.yaml",
            "capabilities: { inner: { class: write, workflow: inner.troth.yaml } }",
        );
        let cluster = Cluster::new(project.file("inner.troth.yaml", &inner), "30s");
        let (project, leaving) = (&cluster.project, cluster.worker("a", &[]));
        let run = project.json(3, &["run", FLOW, "--detach"]);
        eventually("the step starts", || !project.read("marks").is_empty());
        leaving.signal(Signal::TERM);
        project.write("go", "");
        leaving.finish().exits(0);
        let _worker = cluster.worker("b", &[]);
        cluster.until(&run, "completed");
        assert_eq!(project.read("marks"), "one a\ntwo b\nthree b\n");
        project.assert_audit_passes(&run);
    });
}

#[test]
fn the_development_script_gives_a_working_cluster() {
    isolated(|| {
        let project = Project::with_flow(&one_activity(
            "workspace: worktree",
            "steps: [{ id: s, run: [git, status] }]",
        ))
        .env("TROTH", TROTH);
        project.commit("first");
        let script = Running(Some(
            project
                .program(repository().join("scripts/dev-cluster"))
                .arg("cluster")
                .spawn()
                .unwrap(),
        ));
        eventually("the cluster is up", || project.read("cluster/env").ends_with('\n'));
        let ran = project
            .program("sh")
            .args(["-c", ". cluster/env && $TROTH run flow.troth.yaml --audit"])
            .output()
            .unwrap();
        Ran::from(ran).exits(0).says("audit: pass");
        script.signal(Signal::TERM);
        assert_eq!(
            script.finish().exits(0).says("completed").stdout.matches("working on").count(),
            2
        );
    });
}

#[test]
fn a_wait_holds_no_slot_and_signals_and_retries_reach_the_workers() {
    isolated(|| {
        let agent = r#"[ -e tried-$0 ] || { touch tried-$0; echo "{\"retry_at\": \"$(date -u -d '3 seconds' +%FT%TZ)\"}"; exit 75; }"#;
        let steps = "steps: [{ id: work, agent: Go. }, { id: nap, wait: 1s }, { id: ci, wait: { signal: ci } }, { id: last, run: [test, -e, mended] }]";
        let project = Project::with_flow(&one_activity("limits: { wait: 1h }", steps)).file(
            "troth.yaml",
            &format!(
                "budget: {{ cost_usd: 1, per: 1d }}\nagents: {{ default: {{ command: {} }} }}",
                json!(["sh", "-c", agent, "once"])
            ),
        );
        let cluster = Cluster::new(project, "8s");
        let (project, _worker) = (&cluster.project, cluster.worker("a", &["--slots", "1"]));
        let runs = [(); 3].map(|()| project.json(3, &["run", FLOW, "--detach"]));
        for run in &runs {
            eventually("it waits for its signal", || {
                project.json(0, &["show", id(run)])["waiting_for"]["kind"] == "signal"
            });
        }
        assert_eq!(project.events(id(&runs[0]), "step_parked")[0]["wait"]["kind"], "provider");
        project.json(1, &["signal", id(&runs[2]), "ci"]);
        project.write("mended", "");
        project.assert_audit_passes(&project.json(0, &["retry", id(&runs[2])]));
    });
}

#[test]
fn a_decision_binds_a_run_that_was_queued_for_a_worker() {
    isolated(|| {
        let cluster = Cluster::new(crate::decisions::bound(), "8s");
        let (project, start) = (&cluster.project, json!({ "workflow": "flow" }));
        let site = project.site(&[]);
        let queued = site.api(201, "POST /runs", start.clone());
        crate::decisions::bind(project);
        let _worker = cluster.worker("a", &[]);
        cluster.until(&queued, "blocked");
        project.write("ready", "");
        cluster.until(&site.api(201, "POST /runs", start), "completed");
        assert_eq!(["old", "new"].map(|name| project.root.join(name).exists()), [false, true]);
    });
}

#[test]
fn the_console_works_on_postgresql_with_a_worker() {
    isolated(|| {
        let cluster = Cluster::new(crate::browser::release(), "30s");
        let (_worker, site) = (cluster.worker("only", &[]), cluster.project.site(&[]));
        if crate::browser::tell_at("run", &cluster.project, &site, &site.url).is_some() {
            assert!(cluster.project.root.join("v7").exists());
        }
    });
}

#[test]
fn concurrency_holds_across_workers() {
    isolated(|| {
        let step = "steps: [{ id: s, run: [sh, -c, 'mkdir only && sleep 0.2 && rmdir only'] }]";
        let cluster = Cluster::new(Project::with_flow(&one_activity("concurrency: 1", step)), "8s");
        let site = cluster.project.site(&[]);
        let _workers = ["a", "b"].map(|name| cluster.worker(name, &["--slots", "4"]));
        let runs = [(); 8].map(|()| site.api(201, "POST /runs", json!({ "workflow": "flow" })));
        runs.iter().for_each(|run| cluster.until(run, "completed"));
        assert!(cluster.count("events WHERE body::text LIKE '%run_queued%'") > 0);
    });
}
