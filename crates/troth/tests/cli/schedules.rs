//! `troth serve`: what it does after a process is killed.

use rustix::process::Signal;

use crate::support::*;

fn serve(project: &Project) -> Running {
    project.spawn(&["serve", "--listen", "127.0.0.1:0"])
}

/// Oldest first.
fn runs(project: &Project, status: &str) -> Vec<Value> {
    items(&project.json(0, &["runs", "--status", status])["runs"])
        .iter()
        .rev()
        .map(|run| project.json(0, &["show", id(run)]))
        .collect()
}

fn slot(run: &Value) -> jiff::Timestamp {
    text(&run["caller"]["schedule"]["slot"]).parse().unwrap()
}

#[test]
fn two_servers_and_a_restart_fire_each_slot_once() {
    let project = Project::with_flow(&one_activity(
        "schedule: { cron: '* * * * * *', overlap: allow }",
        "steps: [{ id: echo, call: core.echo }]",
    ));
    let (killed, _other) = (serve(&project), serve(&project));
    eventually("two runs", || runs(&project, "completed").len() >= 2);
    drop(killed);
    let restarted = serve(&project);
    eventually("five runs", || runs(&project, "completed").len() >= 5);
    let slots: Vec<_> = runs(&project, "completed").iter().map(slot).collect();
    assert!(slots.is_sorted_by(|a, b| a < b), "{slots:?}");
    project
        .troth(&["schedules"])
        .exits(0)
        .says(&format!("run {}", id(runs(&project, "completed").last().unwrap())));
    restarted.signal(Signal::TERM);
    restarted.finish().exits(0);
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
