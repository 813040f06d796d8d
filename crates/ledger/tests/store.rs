//! One suite for both stores, and what only leases can do.

#![cfg(test)]

use std::time::Duration;

use jiff::Timestamp;
use troth_ledger::{
    Append, Blob, Document, Error, Head, Postgres, PostgresSettings, RunEntry, RunFilter, Sqlite,
    Store, Which, chain::Fault,
};
use troth_machine::{Event, Principal, Question, Record, Source, Status};
use troth_plan::value::into_map;
use troth_testkit::*;

type Open<'a> = &'a (dyn Fn() -> troth_ledger::Result<Box<dyn Store>> + Sync);

const SUITE: [fn(Open<'_>); 8] = [
    of_simultaneous_first_opens_and_appends_exactly_one_append_lands,
    a_large_value_comes_back_exactly_and_is_verified,
    runs_are_listed_newest_first_and_filtered,
    questions_follow_their_run,
    only_finished_runs_and_unshared_blobs_are_forgotten,
    a_lock_has_one_holder,
    a_window_slides,
    a_document_is_replaced_only_by_whoever_read_it_last,
];

#[test]
fn the_suite_passes_on_sqlite() {
    for test in SUITE {
        let folder = tempfile::tempdir().unwrap();
        test(&|| Ok(Box::new(Sqlite::open(folder.path())?)));
    }
}

#[test]
fn the_suite_passes_on_postgresql() {
    isolated(|| {
        let server = Server::start("postgres");
        for test in SUITE {
            test(&|| Ok(Box::new(Postgres::open(&server.url(), PostgresSettings::default())?)));
            server.sql("DROP SCHEMA troth CASCADE").exits(0);
        }
    });
}

fn record(text: &str) -> Record {
    let event = Event::RunFinished {
        status: Status::Completed,
        outputs: into_map(json!({ "a/b": text, "n": 1.10 })),
        error: None,
    };
    Record {
        at: Timestamp::UNIX_EPOCH,
        source: Source::Engine,
        principal: Principal::User("ana".into()),
        event,
    }
}

fn append(run: &str, mut head: Head, text: &str, status: Status) -> Append {
    let (at, mut blobs) = (Timestamp::UNIX_EPOCH, Vec::new());
    let rows = vec![head.write(&record(text), &mut blobs).unwrap()];
    let entry = RunEntry {
        id: run.into(),
        workflow: "w".into(),
        file: "/w.troth.yaml".into(),
        digest: Default::default(),
        is_listed: true,
        status,
        started_at: at,
        updated_at: at,
        wake_at: None,
        cost_usd: 0.25,
        worked: Duration::ZERO,
        head,
    };
    Append { entry, rows, blobs, questions: None, lease: None }
}

fn first(run: &str, status: Status) -> Append {
    append(run, Head::start(&run.into()), "x", status)
}

fn next(store: &dyn Store, run: &str) -> Append {
    append(run, store.run(&run.into()).unwrap().unwrap().head, "x", Status::Running)
}

fn of_simultaneous_first_opens_and_appends_exactly_one_append_lands(open: Open<'_>) {
    for head in [Head::start(&"a".into()), first("a", Status::Running).entry.head] {
        let results: Vec<_> = std::thread::scope(|scope| {
            let racers: Vec<_> = (0..8)
                .map(|_| {
                    scope.spawn(|| open()?.append(append("a", head.clone(), "x", Status::Running)))
                })
                .collect();
            racers.into_iter().map(|racer| racer.join().unwrap()).collect()
        });
        assert_eq!(
            results.iter().filter(|result| matches!(result, Err(Error::Conflict))).count(),
            7,
            "{results:?}"
        );
        assert_eq!(
            open().unwrap().rows(&"a".into(), 0..troth_ledger::ONWARD).unwrap().len() as u64,
            head.length + 1
        );
    }
}

fn a_large_value_comes_back_exactly_and_is_verified(open: Open<'_>) {
    let (store, large) = (open().unwrap(), "é\0".repeat(5000));
    for (run, text) in [("a", large.as_str()), ("b", &large), ("c", "é\0")] {
        store.append(append(run, Head::start(&run.into()), text, Status::Running)).unwrap();
        let row = &store.rows(&run.into(), 0..troth_ledger::ONWARD).unwrap()[0];
        assert!(row.body.len() < 400);
        assert_eq!(
            Head::start(&run.into()).read(row, |digest| store.blob(digest).unwrap()),
            Ok(record(text))
        );
    }
    let row = &store.rows(&"a".into(), 0..troth_ledger::ONWARD).unwrap()[0];
    assert_eq!(Head::start(&"a".into()).read(row, |_| Some(b"\"y\"".into())), Err(Fault::Blob(0)));
    assert_eq!(Head::start(&"b".into()).read(row, |_| None), Err(Fault::Altered(0)));
    assert!(
        store.run(&"a\0".into()).unwrap().is_none()
            && store.rows(&"a".into(), 1..troth_ledger::ONWARD).unwrap().is_empty()
    );
}

fn runs_are_listed_newest_first_and_filtered(open: Open<'_>) {
    let store = open().unwrap();
    let mut all = [
        ("z", Status::Waiting),
        ("a", Status::Completed),
        ("m", Status::Waiting),
        ("h", Status::Waiting),
    ]
    .map(|(run, status)| first(run, status));
    all[0].entry.wake_at = Timestamp::from_second(5).ok();
    (all[1].entry.workflow, all[1].entry.file) = ("other".into(), "/other".into());
    all[3].entry.is_listed = false;
    all.into_iter().for_each(|append| store.append(append).unwrap());
    let any = RunFilter::default;
    for (filter, expected) in [
        (any(), "maz"),
        (RunFilter { includes_unlisted: true, limit: Some(2), ..any() }, "hm"),
        (RunFilter { status: Some(Status::Waiting), before: Some("m".into()), ..any() }, "z"),
        (RunFilter { workflow: Some("other".into()), ..any() }, "a"),
        (RunFilter { file: Some("/w.troth.yaml".into()), ..any() }, "mz"),
        (RunFilter { due_by: Timestamp::from_second(5).ok(), ..any() }, "z"),
        (RunFilter { due_by: Timestamp::from_second(4).ok(), ..any() }, ""),
    ] {
        assert_eq!(
            store
                .runs(&filter)
                .unwrap()
                .into_iter()
                .map(|run| run.id.to_string())
                .collect::<String>(),
            expected,
            "{filter:?}"
        );
    }
    assert_eq!(store.run(&"a".into()).unwrap().unwrap().cost_usd, 0.25);
}

fn questions_follow_their_run(open: Open<'_>) {
    let store = open().unwrap();
    let question = |id: &&str| {
        serde_json::from_value::<Question>(
            json!({ "id": id, "kind": "ask", "site": "a#1/s", "text": "\0?", "options": [] }),
        )
        .unwrap()
    };
    store.append(first("a", Status::Running)).unwrap();
    for (given, expected) in
        [(Some(&["y", "x"][..]), "yx"), (None, "yx"), (Some(&["b", "x"]), "xb"), (Some(&[]), "")]
    {
        store
            .append(Append {
                questions: given.map(|ids| ids.iter().map(question).collect()),
                ..next(&*store, "a")
            })
            .unwrap();
        assert_eq!(
            store
                .questions()
                .unwrap()
                .into_iter()
                .map(|open| open.question.id.to_string())
                .collect::<String>(),
            expected
        );
    }
}

fn only_finished_runs_and_unshared_blobs_are_forgotten(open: Open<'_>) {
    let (store, [own, shared, pinned]) =
        (open().unwrap(), [b"a", b"b", b"c"].map(|bytes| Blob::new(bytes.into())));
    for (run, status, mut blobs) in
        [("old", Status::Failed, vec![own.clone()]), ("live", Status::Waiting, Vec::new())]
    {
        blobs.extend([shared.clone(), pinned.clone()]);
        let append = first(run, status);
        store
            .append(Append {
                blobs,
                entry: RunEntry { digest: pinned.digest.clone(), ..append.entry },
                ..append
            })
            .unwrap();
    }
    store.forget(&["old".into(), "live".into()]).unwrap();
    assert_eq!(
        ["old", "live"].map(|run| (
            store.run(&run.into()).unwrap().is_some(),
            store.rows(&run.into(), 0..troth_ledger::ONWARD).unwrap().len()
        )),
        [(false, 0), (true, 1)]
    );
    assert_eq!(
        [own, shared, pinned].map(|blob| store.blob(&blob.digest).unwrap().is_some()),
        [false, true, true]
    );
}

fn a_lock_has_one_holder(open: Open<'_>) {
    let (store, other) = (open().unwrap(), open().unwrap());
    let held = store.try_lock("a").unwrap().unwrap();
    assert!(
        other.is_locked("a").unwrap()
            && other.try_lock("a").unwrap().is_none()
            && store.try_lock("a").unwrap().is_none()
    );
    drop(held);
    assert!(!other.is_locked("a").unwrap() && other.try_lock("a").unwrap().is_some());
}

fn a_window_slides(open: Open<'_>) {
    let store = open().unwrap();
    let spend = |second| {
        store
            .spend("k", 2, Duration::from_secs(10), Timestamp::from_second(second).unwrap())
            .unwrap()
    };
    assert_eq!([0, 5, 9, 10, 14, 15].map(spend), [true, true, false, true, false, true]);
}

fn a_document_is_replaced_only_by_whoever_read_it_last(open: Open<'_>) {
    let store = open().unwrap();
    let put = |(key, group, version): (&str, &str, u64)| {
        store
            .put_document(
                "kind",
                &Document { key: key.into(), group: group.into(), version, body: "{}".into() },
            )
            .is_ok()
    };
    assert_eq!(
        [("z", "g", 0), ("z", "g", 0), ("a", "g", 0), ("z", "h", 1), ("z", "h", 1), ("n", "g", 1)]
            .map(put),
        [true, false, true, true, false, false]
    );
    assert!([("m", "g", 0), ("b", "g", 0)].into_iter().all(put));
    for (which, keys) in [
        (Which::All, "zamb"),
        (Which::Group("g"), "amb"),
        (Which::First { group: "g", most: 2 }, "ab"),
        (Which::Newest { group: "g", most: 2 }, "bm"),
        (Which::After { key: "a", most: 2 }, "bm"),
        (Which::Named(&["n", "z", "\0"]), "z"),
        (Which::Named(&[]), ""),
    ] {
        let found = store.documents("kind", which).unwrap();
        assert_eq!(
            String::from_iter(found.into_iter().map(|document| document.key)),
            keys,
            "{which:?}"
        );
    }
    assert_eq!(store.document_kinds().unwrap(), ["kind"]);
    assert_eq!(store.document("kind", "z").unwrap().unwrap().version, 2);
}

#[test]
fn a_lease_outlasts_a_restart_and_an_old_epoch_cannot_append() {
    isolated(|| {
        let mut server = Server::start("postgres");
        // The term is so long that only the database can know that the lease has been taken.
        let open = || {
            Postgres::open(
                &server.url(),
                PostgresSettings { lease: Duration::from_secs(3600), connections: 2 },
            )
            .unwrap()
        };
        let (old, new) = (open(), open());
        let stale = old.try_lock("a").unwrap().unwrap();
        old.append(Append { lease: stale.lease.clone(), ..first("a", Status::Running) }).unwrap();
        server.crash();
        std::thread::scope(|scope| {
            scope.spawn(|| server.start_again());
            old.append(Append { lease: stale.lease.clone(), ..next(&old, "a") }).unwrap();
        });
        assert!(new.try_lock("a").unwrap().is_none());

        server.sql("UPDATE troth.leases SET expires_at = now()").exits(0);
        let fresh = new.try_lock("a").unwrap().unwrap();
        assert!(!stale.is_lost());
        assert!(matches!(
            old.append(Append { lease: stale.lease.clone(), ..next(&old, "a") }),
            Err(Error::LeaseLost(_))
        ));
        drop(stale);
        new.append(Append { lease: fresh.lease.clone(), ..next(&new, "a") }).unwrap();
        assert_eq!(new.rows(&"a".into(), 0..troth_ledger::ONWARD).unwrap().len(), 3);
    });
}

#[test]
fn a_newer_ledger_is_refused_untouched() {
    isolated(|| {
        let server = Server::start("postgres");
        server.sql("CREATE SCHEMA troth; CREATE TABLE troth.migrations AS SELECT generate_series(1, 999) AS version").exits(0);
        assert!(matches!(
            Postgres::open(&server.url(), PostgresSettings::default()),
            Err(Error::Newer(_))
        ));
        assert_eq!(
            server.sql("SELECT count(*) FROM pg_tables WHERE schemaname = 'troth'").stdout,
            "1\n"
        );
    });
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(Sqlite::FILE);
    rusqlite::Connection::open(&path).unwrap().pragma_update(None, "user_version", 999).unwrap();
    let before = std::fs::read(&path).unwrap();
    assert!(matches!(Sqlite::open(folder.path()), Err(Error::Newer(_))));
    assert_eq!(std::fs::read(&path).unwrap(), before);
}
