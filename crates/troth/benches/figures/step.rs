//! A durable `core.echo` step, beside a one-row SQLite commit.

use std::path::Path;

use troth_engine::{Attendant, Engine, Home, Workflow};
use troth_machine::Status;

use crate::{compare, scratch, time};

const STEPS: u32 = 2000;

pub(crate) fn run() {
    let folder = scratch();
    let steps: String = (0..STEPS)
        .map(|n| format!("      - {{ id: s{n}, call: core.echo, with: {{ n: {n} }} }}\n"))
        .collect();
    let (engine, workflow) = prepare(folder.path(), &steps);
    let floor = rusqlite::Connection::open(folder.path().join("floor.db")).unwrap();
    floor
        .execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (n INTEGER)",
        )
        .unwrap();
    let mut insert = floor.prepare("INSERT INTO rows VALUES (?1)").unwrap();
    compare(
        9,
        ("one step", || time(|| complete(&engine, &workflow, &())) / STEPS),
        ("one commit", || {
            time(|| (0..STEPS).for_each(|n| _ = insert.execute([n]).unwrap())) / STEPS
        }),
    );
}

pub(crate) fn prepare(folder: &Path, steps: &str) -> (Engine, Workflow) {
    let file = folder.join("echo.troth.yaml");
    std::fs::write(
        &file,
        format!(
            "workflow: echo\nlimits: {{ steps: 200000 }}\nactivities:\n  main:\n    steps:\n{steps}"
        ),
    )
    .unwrap();
    (Engine::open(Home::at(&folder.join("home")).unwrap()).unwrap(), Workflow::open(&file).unwrap())
}

pub(crate) fn complete(engine: &Engine, workflow: &Workflow, attendant: &dyn Attendant) {
    let run = engine.drive(engine.start(workflow, Default::default()).unwrap(), attendant).unwrap();
    assert_eq!(run.status(), Status::Completed);
}
