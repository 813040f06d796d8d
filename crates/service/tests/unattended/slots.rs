//! `concurrency` and `--max-runs`.

use troth_plan::{Map, RunId};
use troth_runtime::slots::Capacity;

use crate::{
    serving::{Serving, runs, serve, serve_with},
    support::*,
};

/// Each run notes its start and its end, and between them waits for a file `go`.
const WORK: &str = "{ id: s, idempotent: true, run: [sh, -c, 'echo +$0 >> log; until [ -e go ]; do sleep 0.02; done; echo -$0 >> log', '${{ run.id }}'] }";

fn start(serving: &Serving, workflow: &str, count: usize) -> Vec<RunId> {
    (0..count).map(|_| serving.service.start(USER, workflow, |_| Map::new()).unwrap()).collect()
}

pub(crate) fn most_at_once(log: &str) -> i32 {
    let levels = log.lines().scan(0, |level, line| {
        *level += if line.starts_with('+') { 1 } else { -1 };
        Some(*level)
    });
    levels.max().unwrap()
}

#[test]
fn runs_take_their_slots_in_order_across_servers_and_a_restart() {
    let project = Project::with_flow(&one_activity("concurrency: 1", &format!("steps: [{WORK}]")));
    let first = serve(&project);
    let mut started = start(&first, "flow", 1);
    eventually("one works", || !project.read("log").is_empty());
    started.extend(start(&first, "flow", 5));
    eventually("the rest wait", || runs(&project, Waiting).len() == 5);
    assert_eq!(project.report(&started[1])["waiting_for"]["kind"], "slot");
    let cancelled = started.remove(2);
    first.service.cancel(USER, &cancelled, false).unwrap();
    eventually("it is cancelled with no slot", || runs(&project, Cancelled).len() == 1);
    drop(first);

    project.write("log", "");
    project.write("go", "");
    let _servers = [serve(&project), serve(&project)];
    eventually("all complete", || runs(&project, Completed).len() == 5);
    let log = project.read("log");
    assert_eq!(most_at_once(&log), 1);
    let order: Vec<_> = log
        .lines()
        .filter_map(|line| line.strip_prefix('+'))
        .filter(|run| *run != started[0].as_str())
        .collect();
    assert_eq!(order, started[1..].iter().map(RunId::as_str).collect::<Vec<_>>());
    project.audit(troth_engine::audit::Verdict::Pass, &project.report(&started[3]));
}

#[test]
fn a_server_s_cap_spans_its_workflows() {
    let flow = one_activity("", &format!("steps: [{WORK}]"));
    let project = Project::with_flow(&flow)
        .file("other.troth.yaml", &flow.replace("workflow: flow", "workflow: other"));
    let serving = serve_with(&project, Capacity::of(2));
    ["flow", "other"].into_iter().for_each(|name| _ = start(&serving, name, 3));
    eventually("four wait", || runs(&project, Waiting).len() == 4);
    project.write("go", "");
    eventually("all complete", || runs(&project, Completed).len() == 6);
    assert_eq!(most_at_once(&project.read("log")), 2);
}

#[test]
fn a_run_that_waits_for_a_person_holds_no_slot_and_needs_one_to_go_on() {
    let project = Project::with_flow(&one_activity(
        "concurrency: 1",
        &format!("steps: [{{ id: q, ask: Go?, options: [go] }}, {WORK}]"),
    ));
    let serving = serve(&project);
    start(&serving, "flow", 3);
    let asked = || {
        Vec::from_iter(
            runs(&project, Waiting).into_iter().filter(|run| run["questions"] != json!([])),
        )
    };
    eventually("all ask", || asked().len() == 3);
    asked()
        .iter()
        .for_each(|run| _ = serving.service.answer(USER, &reply(question(run), "go")).unwrap());
    eventually("two wait for a slot", || {
        runs(&project, Waiting).iter().filter(|run| run["waiting_for"]["kind"] == "slot").count()
            == 2
    });
    project.write("go", "");
    eventually("all complete", || runs(&project, Completed).len() == 3);
    assert_eq!(most_at_once(&project.read("log")), 1);
}

#[test]
fn child_runs_keep_to_their_own_workflow_s_concurrency() {
    let child = one_activity(
        "concurrency: 2",
        &format!("steps: [{}]", WORK.replace("until [ -e go ]; do sleep 0.02; done", "sleep 0.1")),
    );
    let project = Project::with_activity("steps: [{ id: all, for_each: [1, 2, 3, 4, 5], as: n, concurrency: 5, steps: [{ id: s, call: work }] }]")
        .file("child.troth.yaml", &child.replace("workflow: flow", "workflow: child"))
        .file("troth.yaml", "capabilities: { work: { class: write, workflow: child.troth.yaml } }");
    let serving = serve(&project);
    start(&serving, "flow", 1);
    eventually("it completes", || runs(&project, Completed).len() == 1);
    assert_eq!((project.read("log").lines().count(), most_at_once(&project.read("log"))), (10, 2));
}
