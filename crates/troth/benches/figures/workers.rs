//! Three workers beside one, on steps that wait, and the most that one small cluster does.

use std::{
    path::Path,
    process::{Child, Command, Stdio},
    thread::sleep,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use troth_analysis::Workflow;
use troth_engine::{Engine, lists::RunFilter};
use troth_machine::Status;

use crate::{TROTH, compare, isolated, resident_peak, scratch, step, time};

pub(crate) const INSIDE: &str = "--workers";

pub(crate) fn run() {
    if !cfg!(feature = "cluster") {
        return println!("  skipped: it needs `--features cluster`");
    }
    let folder = scratch();
    std::fs::write(folder.path().join("password"), "bench").unwrap();
    let mut command = isolated(folder.path());
    command
        .envs(std::env::var_os("EARLIER_TROTH").map(|binary| ("EARLIER_TROTH", binary)))
        .env("TROTH_DATABASE_URL", "postgres://troth:bench@127.0.0.1:54329/postgres")
        .env("TROTH_TEMPORAL_ADDRESS", "127.0.0.1:7233");
    assert!(
        command
            .arg(std::env::current_exe().unwrap())
            .arg(INSIDE)
            .arg(folder.path())
            .status()
            .unwrap()
            .success()
    );
}

/// The servers end with the namespace.
pub(crate) fn inside(folder: &Path) {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/dev-cluster");
    let _servers =
        ["postgres", "temporal"].map(|name| spawn(Command::new(script).arg(name).arg(folder)));
    while troth_engine::Ledger::from_environment().is_err()
        || std::net::TcpStream::connect("127.0.0.1:7233").is_err()
    {
        sleep(Duration::from_millis(200));
    }
    let engine = Engine::new(troth_engine::Ledger::from_environment().unwrap());
    let open = |steps: &str| Workflow::open(&step::write_workflow(folder, steps)).unwrap();

    let waits =
        open("      - { id: a, run: [sleep, '1'] }\n      - { id: b, run: [sleep, '1'] }\n");
    compare(
        1,
        ("48 runs of two 1 s steps, on one worker of 4 slots", || {
            complete(&engine, &waits, 48, 1, "4", TROTH).0
        }),
        ("on three", || complete(&engine, &waits, 48, 3, "4", TROTH).0),
    );

    let echoes = open(&step::echoes(2000));
    let floor = step::floor(folder);
    compare(
        5,
        ("one step on PostgreSQL", || time(|| step::complete(&engine, &echoes, &())) / 2000),
        ("one SQLite commit", floor),
    );

    // The earlier binary goes first, since this one leaves Temporal dispatches that have nothing more to do.
    for binary in std::env::var("EARLIER_TROTH").iter().map(String::as_str).chain([TROTH]) {
        let (took, megabytes) = complete(&engine, &open(&step::echoes(10)), 1000, 3, "16", binary);
        println!(
            "  runs of ten `core.echo` steps, on three workers of 16 slots: {:.0} a second, in {megabytes} MB each, with {binary}",
            1000.0 / took.as_secs_f64()
        );
    }
}

fn spawn(command: &mut Command) -> Child {
    command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

/// From the start of the workers until they have finished all the runs, and a worker's peak memory.
fn complete(
    engine: &Engine,
    workflow: &Workflow,
    runs: usize,
    workers: usize,
    slots: &str,
    binary: &str,
) -> (Duration, u64) {
    (0..runs).for_each(|_| {
        _ = engine
            .runtime
            .record(
                engine.runtime.start(workflow, Default::default(), Default::default()).unwrap(),
                &(),
            )
            .unwrap()
    });
    let has = |status| {
        !troth_engine::lists::runs(
            engine.ledger(),
            &RunFilter { status: Some(status), limit: Some(1), ..RunFilter::default() },
        )
        .unwrap()
        .is_empty()
    };
    let mut started = Vec::new();
    let took = time(|| {
        started.extend(
            (0..workers).map(|_| spawn(Command::new(binary).args(["worker", "--slots", slots]))),
        );
        while has(Status::Running) {
            sleep(Duration::from_millis(50));
        }
    });
    assert!(!has(Status::Failed) && !has(Status::Waiting));
    let megabytes = started.iter().map(|worker| resident_peak(worker.id())).max().unwrap();
    started.iter().for_each(|worker| kill_process(Pid::from_child(worker), Signal::TERM).unwrap());
    started.iter_mut().for_each(|worker| assert!(worker.wait().unwrap().success()));
    (took, megabytes)
}
