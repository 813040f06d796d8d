//! `troth serve`: slots, deadlines and recovery.

use rustix::process::Signal;

use crate::{
    decisions::{NIGHTLY, SHRINK, decide},
    support::*,
};

fn serve(project: &Project) -> Running {
    project.spawn(&["serve", "--listen", "127.0.0.1:0"])
}

fn every_second(more: &str, steps: &str) -> Project {
    Project::with_flow(&one_activity(
        &format!("schedule: {{ cron: '* * * * * *'{more} }}"),
        &format!("steps: [{steps}]"),
    ))
}

/// Oldest first.
fn runs(project: &Project, status: &str) -> Vec<Value> {
    items(&project.json(0, &["runs", "--status", status])["runs"])
        .iter()
        .rev()
        .map(|run| project.json(0, &["show", id(run)]))
        .collect()
}

fn skipped(project: &Project) -> String {
    each(&project.json(0, &["schedules"])["schedules"][0]["slots"], "skipped").concat()
}

fn slot(run: &Value) -> jiff::Timestamp {
    text(&run["caller"]["schedule"]["slot"]).parse().unwrap()
}

#[test]
fn a_decision_answered_between_two_slots_changes_the_second_run() {
    // Each run waits for the test, and the next slot is skipped until it has ended.
    let hold =
        "      - { id: hold, ask: Go on?, options: [go] }\nschedule: { cron: '* * * * * *' }\n";
    let project = Project::with_flow(&(dedent(NIGHTLY) + hold));
    let server = serve(&project);
    eventually("a slot is skipped", || {
        skipped(&project).contains("an earlier run had not ended")
            && runs(&project, "waiting").len() == 1
    });
    let decision = decide(&project, SHRINK, "change");
    let first = runs(&project, "waiting").remove(0);
    project.troth(&["answer", question(&first), "go"]);
    eventually("the second run waits", || {
        runs(&project, "waiting").first().is_some_and(|run| run["run"] != first["run"])
    });
    let second = runs(&project, "waiting").remove(0);
    assert_eq!(
        (&first["variables"]["size"], &second["variables"]["size"]),
        (&json!(10), &json!(7))
    );
    let applied = &project.json(0, &["decision", "list"])["decisions"][0]["applied"];
    assert_eq!(
        (&applied["old_digest"], &applied["new_digest"]),
        (&first["digest"], &second["digest"])
    );
    project.troth(&["log", id(&second)]).says(&format!("decision {decision} is applied"));
    server.signal(Signal::TERM);
    server.finish().exits(0);
}

#[test]
fn two_servers_and_a_restart_fire_each_slot_once() {
    let project = every_second(", overlap: allow", "{ id: echo, call: core.echo }");
    let (killed, _other) = (serve(&project), serve(&project));
    eventually("two runs", || runs(&project, "completed").len() >= 2);
    drop(killed);
    let _restarted = serve(&project);
    eventually("five runs", || runs(&project, "completed").len() >= 5);
    let slots: Vec<_> = runs(&project, "completed").iter().map(slot).collect();
    assert!(slots.is_sorted_by(|a, b| a < b), "{slots:?}");
}

#[test]
fn queued_slots_run_in_order_and_one_at_a_time() {
    let project = every_second(
        ", overlap: queue",
        "{ id: work, run: [sh, -c, 'mkdir busy && sleep 1.5 && rmdir busy'] }",
    );
    let _server = serve(&project);
    eventually("three runs", || runs(&project, "completed").len() >= 3);
    let slots: Vec<_> =
        runs(&project, "completed").iter().map(|run| slot(run).as_second()).collect();
    assert!(
        slots.is_sorted_by(|a, b| a + 1 == *b) && runs(&project, "failed").is_empty(),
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
        project.troth(&["runs"]).exits(0);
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
        eventually("both records", || {
            items(&project.json(0, &["schedules"])["schedules"][0]["slots"]).len() == 2
        });
        let slots = &project.json(0, &["schedules"])["schedules"][0]["slots"];
        assert_eq!(slots[1]["slot"], "2020-12-31T15:00:00Z");
        assert_eq!(slots[0]["run"].is_string(), catches_up);
        assert_eq!(items(&project.json(0, &["runs"])["runs"]).len(), usize::from(catches_up));
    }
}

#[test]
fn a_broken_workflow_s_slots_are_recorded_as_skipped() {
    let project = every_second("", "{ id: wrong, assert: missing }");
    let _server = serve(&project);
    eventually("a slot is skipped", || skipped(&project).contains("could not start"));
}

#[test]
fn a_server_fires_deadlines_and_recovers_interrupted_runs() {
    let steps = "
        steps:
          - { id: slow, run: [sh, -c, 'test -e begun || { touch begun; sleep 600; }'], idempotent: true }
          - { id: ask, ask: Go on?, options: [go, stop], default: go, after: 1s }
    ";
    let project = Project::with_activity(steps);
    let run = project.spawn(&["run", FLOW]);
    eventually("the step begins", || project.root.join("begun").exists());
    drop(run);
    let _server = serve(&project);
    eventually("the run completes", || runs(&project, "completed").len() == 1);
    assert_eq!(project.events("last", "question_answered")[0]["channel"], "deadline");
}

fn fired(project: &Project) -> Vec<jiff::Timestamp> {
    runs(project, "completed").iter().map(slot).collect()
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
        let paused = jiff::Timestamp::now();
        std::thread::sleep(std::time::Duration::from_millis(2100));
        let restored = jiff::Timestamp::now();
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
    let (corrected, server) = (jiff::Timestamp::now(), serve(&project));
    eventually("it fires again", || fired(&project).last() > Some(&corrected));
    server.signal(Signal::TERM);
    server.finish().says("the clock has gone back");
}
