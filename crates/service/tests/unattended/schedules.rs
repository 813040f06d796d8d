//! The slots of a served workflow's schedule.

use std::{thread, time::Duration};

use jiff::Timestamp;
use troth_analysis::Workflow;
use troth_engine::{lists::RunFilter, schedules};
use troth_service::morning;

use crate::{
    serving::{runs, serve},
    support::*,
};

fn every_second(more: &str, steps: &str) -> Project {
    Project::with_flow(&one_activity(
        &format!("schedule: {{ cron: '* * * * * *'{more} }}"),
        &format!("steps: [{steps}]"),
    ))
}

/// Newest first.
fn slots(project: &Project) -> Value {
    let workflow = Workflow::open(&project.root.join(FLOW)).unwrap();
    json!(schedules::report(&project.ledger(), &workflow).unwrap().unwrap().slots)
}

fn skipped(project: &Project) -> String {
    each(&slots(project), "skipped").concat()
}

fn fired(project: &Project) -> Vec<Timestamp> {
    let slot = |run: &Value| text(&run["caller"]["schedule"]["slot"]).parse().unwrap();
    runs(project, Completed).iter().map(slot).collect()
}

#[test]
fn a_decision_answered_between_two_slots_changes_the_second_run() {
    // Each run waits for the test, and the next slot is skipped until it has ended.
    let hold =
        "      - { id: hold, ask: Go on?, options: [go] }\nschedule: { cron: '* * * * * *' }\n";
    let project = Project::with_flow(&(dedent(NIGHTLY) + hold));
    let _server = serve(&project);
    eventually("a slot is skipped", || {
        skipped(&project).contains("an earlier run had not ended")
            && runs(&project, Waiting).len() == 1
    });
    let decision = decide(&project, SHRINK, "change");
    let first = runs(&project, Waiting).remove(0);
    project.runtime().answer(&reply(question(&first), "go")).unwrap();
    eventually("the second run waits", || {
        runs(&project, Waiting).first().is_some_and(|run| run["run"] != first["run"])
    });
    let second = runs(&project, Waiting).remove(0);
    assert_eq!(
        (&first["variables"]["size"], &second["variables"]["size"]),
        (&json!(10), &json!(7))
    );
    let applied = &latest(&project)["applied"];
    assert_eq!(
        (&applied["old_digest"], &applied["new_digest"]),
        (&first["digest"], &second["digest"])
    );
    let noted = &second["decisions"][0];
    assert_eq!([&noted["id"], &noted["state"]], [&decision, "applied"]);
}

#[test]
fn queued_slots_run_in_order_and_one_at_a_time() {
    let project = every_second(
        ", overlap: queue",
        "{ id: work, run: [sh, -c, 'mkdir busy && sleep 1.5 && rmdir busy'] }",
    );
    let _server = serve(&project);
    eventually("three runs", || runs(&project, Completed).len() >= 3);
    let slots: Vec<_> = fired(&project).iter().map(|slot| slot.as_second()).collect();
    assert!(
        slots.is_sorted_by(|a, b| a + 1 == *b) && runs(&project, Failed).is_empty(),
        "{slots:?}"
    );
}

#[test]
fn missed_slots_are_recorded_and_only_the_latest_is_caught_up() {
    for catches_up in [false, true] {
        let project = Project::with_flow(&one_activity(
            &format!(
                "schedule: {{ cron: '0 0 1 1 *', timezone: Asia/Tokyo, catch_up: {catches_up} }}"
            ),
            "steps: []",
        ));
        let server = serve(&project);
        let age = || {
            project.database().execute("UPDATE documents SET body = json_set(body, '$.reached', '2020-06-01T00:00:00Z') WHERE kind = 'schedule'", []).unwrap() == 1
        };
        eventually("the schedule is known", || {
            project.database().query_row("SELECT 1 FROM documents", [], |_| Ok(())).is_ok()
        });
        drop(server);
        assert!(age());
        let _server = serve(&project);
        eventually("both records", || items(&slots(&project)).len() == 2);
        let slots = slots(&project);
        assert_eq!(slots[1]["slot"], "2020-12-31T15:00:00Z");
        assert_eq!(slots[0]["run"].is_string(), catches_up);
        assert_eq!(project.runs(RunFilter::default()).len(), usize::from(catches_up));
    }
}

#[test]
fn a_broken_workflow_s_slots_are_recorded_as_skipped() {
    let project = every_second("", "{ id: wrong, assert: missing }");
    let _server = serve(&project);
    eventually("a slot is skipped", || skipped(&project).contains("could not start"));
    let reported = || morning::since(&project.ledger(), Timestamp::MIN).unwrap().skipped_slots;
    assert_has(reported()[0].skipped.clone().unwrap(), "could not start");
    let workflow = Workflow::open(&project.root.join(FLOW)).unwrap();
    schedules::set_pause(&project.ledger(), &workflow, Some(USER)).unwrap();
    assert!(reported().is_empty());
}

#[test]
fn nothing_is_fired_for_the_time_in_which_a_schedule_was_off() {
    let is_off = |project: &Project| {
        let sql =
            r#"SELECT count(*) FROM documents WHERE kind = 'schedule' AND body LIKE '%["",""]%'"#;
        project.database().query_row(sql, [], |row| row.get(0)) == Ok(1)
    };
    for is_deleted in [false, true] {
        let project = every_second(", catch_up: true", "{ id: s, call: core.echo }");
        let (_server, text) = (serve(&project), project.read(FLOW));
        eventually("it fires", || !fired(&project).is_empty());
        match is_deleted {
            true => std::fs::remove_file(project.root.join(FLOW)).unwrap(),
            false => project.write(FLOW, &text.replace("schedule:", "# schedule:")),
        }
        eventually("the server notices", || is_off(&project));
        let paused = Timestamp::now();
        thread::sleep(Duration::from_millis(2100));
        let restored = Timestamp::now();
        project.write(FLOW, &text);
        eventually("it fires again", || fired(&project).last() > Some(&restored));
        assert!(fired(&project).iter().all(|slot| !(paused..restored).contains(slot)));
    }
}

#[test]
fn a_schedule_goes_on_after_a_clock_that_was_ahead_is_corrected() {
    let project = every_second("", "{ id: s, call: core.echo }");
    let server = serve(&project);
    eventually("it fires", || !fired(&project).is_empty());
    drop(server);
    let ahead = "UPDATE documents SET body = json_set(body, '$.reached', '2999-01-01T00:00:00Z') WHERE kind = 'schedule'";
    assert_eq!(project.database().execute(ahead, []), Ok(1));
    let (corrected, server) = (Timestamp::now(), serve(&project));
    eventually("it fires again", || fired(&project).last() > Some(&corrected));
    assert_has(server.warnings.text(), "the clock has gone back");
}

#[test]
fn old_slots_and_old_deliveries_with_no_key_are_dropped() {
    let project = Project::with_activity("steps: [{ id: s, call: core.echo }]");
    let store = project.ledger().store;
    let put = |kind, key: String, body: Value| {
        store
            .put_document(
                kind,
                &troth_ledger::Document {
                    key,
                    group: "g".into(),
                    version: 0,
                    body: body.to_string(),
                },
            )
            .unwrap()
    };
    for n in 0..130 {
        put("slot", n.to_string(), json!({ "file": "g", "slot": Timestamp::now() }));
    }
    let long_ago = Timestamp::UNIX_EPOCH;
    for (name, key, at) in
        [("old", None, long_ago), ("keyed", Some("k"), long_ago), ("new", None, Timestamp::now())]
    {
        let delivery = json!({ "workflow": "w", "file": "f", "trigger": "t", "at": at, "key": key, "outcome": "started" });
        put(
            "trigger key",
            name.into(),
            json!({ "owner": "g", "delivery": delivery, "inputs": {}, "attempts": 0, "not_before": at }),
        );
    }
    let _server = serve(&project);
    let keys = |kind| {
        store
            .documents(kind, troth_runtime::stored::Which::All)
            .unwrap()
            .into_iter()
            .map(|each| each.key)
            .collect::<Vec<_>>()
    };
    eventually("the tidying", || keys("trigger key") == ["keyed", "new"]);
    assert_eq!(keys("slot"), (30..130).map(|n| n.to_string()).collect::<Vec<_>>());
}
