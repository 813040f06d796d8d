use serde_json::json;
use troth_machine::{Event, Principal, Record, Source, Status};
use troth_plan::value::into_map;

use super::*;
use crate::chain::Fault;

fn record(text: &str) -> Record {
    let event = Event::RunFinished {
        status: Status::Completed,
        outputs: into_map(json!({ "a/b": text })),
        error: None,
    };
    Record {
        at: Timestamp::UNIX_EPOCH,
        source: Source::Engine,
        principal: Principal::User("ana".into()),
        event,
    }
}

fn append(run: &str, mut head: Head, record: &Record) -> Append {
    let mut blobs = Vec::new();
    let rows = vec![head.write(record, &mut blobs)];
    let entry = RunEntry {
        id: run.into(),
        workflow: "w".into(),
        file: "/w.troth.yaml".into(),
        digest: String::new(),
        is_listed: true,
        status: Status::Running,
        started_at: record.at,
        updated_at: record.at,
        wake_at: None,
        cost_usd: 0.0,
        worked: Duration::ZERO,
        head,
    };
    Append { entry, rows, blobs, questions: None }
}

#[test]
fn a_large_value_is_stored_once_and_verified() {
    let folder = tempfile::tempdir().unwrap();
    let store = Sqlite::open(folder.path()).unwrap();
    let large = record(&"x\0".repeat(5000));
    for run in ["a", "b"] {
        store.append(append(run, Head::start(run), &large)).unwrap();
    }
    assert_eq!(
        store.select("SELECT count(*) FROM blobs", [], |row| row.get::<_, u32>(0)).unwrap(),
        [1]
    );
    let row = &store.rows("a", 0).unwrap()[0];
    assert!(row.body.len() < 400);
    assert_eq!(Head::start("a").read(row, |digest| store.blob(digest).unwrap()), Ok(large));
    assert_eq!(Head::start("a").read(row, |_| Some(b"\"y\"".into())), Err(Fault::Blob(0)));
    assert_eq!(Head::start("b").read(row, |_| None), Err(Fault::Altered(0)));
}

#[test]
fn of_simultaneous_appends_at_one_place_exactly_one_lands() {
    let folder = tempfile::tempdir().unwrap();
    let results: Vec<_> = std::thread::scope(|scope| {
        let race = || {
            Sqlite::open(folder.path()).unwrap().append(append("a", Head::start("a"), &record("x")))
        };
        let racers: Vec<_> = (0..8).map(|_| scope.spawn(race)).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    });
    assert_eq!(results.iter().filter(|result| matches!(result, Err(Error::Conflict))).count(), 7);
    assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 1);
}

#[test]
fn a_lock_has_one_holder_and_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let store = Sqlite::open(folder.path()).unwrap();
    let held = store.try_lock("a").unwrap();
    assert!(
        held.is_some() && store.is_locked("a").unwrap() && store.try_lock("a").unwrap().is_none()
    );
    drop(held);
    assert!(!store.is_locked("a").unwrap());
    assert_eq!(folder.path().join("locks").read_dir().unwrap().count(), 1);
}

#[test]
fn a_window_slides() {
    let folder = tempfile::tempdir().unwrap();
    let store = Sqlite::open(folder.path()).unwrap();
    let spend = |second| {
        store
            .spend("k", 2, Duration::from_secs(10), Timestamp::from_second(second).unwrap())
            .unwrap()
    };
    assert_eq!([0, 5, 9, 10, 14, 15].map(spend), [true, true, false, true, false, true]);
}

#[test]
fn a_newer_ledger_is_refused_untouched() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(Sqlite::FILE);
    Connection::open(&path).unwrap().pragma_update(None, "user_version", 999).unwrap();
    let before = std::fs::read(&path).unwrap();
    assert!(matches!(Sqlite::open(folder.path()), Err(Error::Newer(_))));
    assert_eq!(std::fs::read(&path).unwrap(), before);
}
