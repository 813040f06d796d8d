//! What a durable step costs as a run grows.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use troth_analysis::Workflow;
use troth_engine::{Engine, Home, Observer};
use troth_machine::Status;

use crate::{compare, scratch, time};

/// The time of a one-row commit, each time that it is called.
pub(crate) fn floor(folder: &Path) -> impl Fn() -> Duration + use<> {
    const COMMITS: u32 = 4000;
    let database = rusqlite::Connection::open(folder.join("floor.db")).unwrap();
    database
        .execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (n INTEGER)",
        )
        .unwrap();
    move || {
        let mut insert = database.prepare("INSERT INTO rows VALUES (?1)").unwrap();
        let mut commit = || (0..COMMITS).for_each(|n| _ = insert.execute([n]).unwrap());
        // A log that is still growing is slower, which would flatter whatever is compared with it.
        commit();
        time(commit) / COMMITS
    }
}

pub(crate) fn flat() {
    let measure = |steps: u32, variable: usize| {
        let folder = scratch();
        let body = format!(
            "      - {{ id: loop, while: size(held) >= 0, max: {steps}, on_max: continue, steps: [{{ id: echo, call: core.echo }}] }}\n    reads: [held]\ninputs: {{ held: {{ type: array, default: [{}] }} }}\n",
            "x".repeat(variable + 1)
        );
        let (engine, workflow) = prepare(folder.path(), &body);
        // An equal amount of work for each size, in one ledger.
        let runs = 100_000 / steps;
        let took = time(|| (0..runs).for_each(|_| complete(&engine, &workflow, &())));
        drop(engine);
        let bytes = folder.path().join("home/ledger.db").metadata().unwrap().len();
        println!(
            "  runs of {steps} steps, with a variable of {variable} bytes: {:.2?} and {} bytes a step",
            took / 100_000,
            bytes / 100_000
        );
        took
    };
    compare(
        3,
        ("100,000 steps in one run", || measure(100_000, 0)),
        ("in runs of 1,000", || measure(1000, 0)),
    );
    compare(
        3,
        ("with a 1 MB variable", || measure(100_000, 1_000_000)),
        ("without", || measure(100_000, 0)),
    );
}

pub(crate) fn echoes(count: u32) -> String {
    (0..count)
        .map(|n| format!("      - {{ id: s{n}, call: core.echo, with: {{ n: {n} }} }}\n"))
        .collect()
}

pub(crate) fn write_workflow(folder: &Path, steps: &str) -> PathBuf {
    let file = folder.join("echo.troth.yaml");
    std::fs::write(
        &file,
        format!(
            "workflow: echo\nlimits: {{ steps: 200000 }}\nactivities:\n  main:\n    steps:\n{steps}"
        ),
    )
    .unwrap();
    file
}

pub(crate) fn prepare(folder: &Path, steps: &str) -> (Engine, Workflow) {
    (
        Engine::new(troth_engine::Ledger::open(Home::at(&folder.join("home")).unwrap()).unwrap()),
        Workflow::open(&write_workflow(folder, steps)).unwrap(),
    )
}

pub(crate) fn complete(engine: &Engine, workflow: &Workflow, observer: &dyn Observer) {
    let run = engine
        .runtime
        .drive(
            engine.runtime.start(workflow, Default::default(), Default::default()).unwrap(),
            observer,
        )
        .unwrap();
    assert_eq!(run.status(), Status::Completed);
}
