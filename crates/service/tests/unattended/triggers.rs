//! Polls, keys, and what is shown of each delivery.

use std::time::Duration;

use troth_analysis::Workflow;
use troth_engine::{housekeeping, lists::RunFilter};
use troth_service::{morning, triggers::Listener};

use crate::{
    serving::{runs, serve},
    support::*,
};

fn polling(top: &str) -> Project {
    let top = format!(
        "{top}\ninputs: {{ issue: integer }}\noutputs: [issue]\ntriggers:
  - poll: {{ call: ready, every: 1s }}
    when: timestamp(now) - timestamp(event.opened) > duration('14d')
    key: ${{{{ event.number }}}}
    inputs: {{ issue: '${{{{ event.number }}}}' }}"
    );
    Project::with_flow(&one_activity(&top, "steps: [{ id: s, call: core.echo }]"))
        .file("troth.yaml", "capabilities: { ready: { class: read, command: [cat, issues.json] } }")
        .file("issues.json", r#"[{"number": 1, "opened": "2020-01-01"}, {"number": 2, "opened": "9000-01-01"}, {"number": "x", "opened": "2020-01-01"}]"#)
}

fn listener(project: &Project) -> Listener {
    Listener::of(&Workflow::open(&project.root.join(FLOW)).unwrap()).unwrap()
}

fn report(project: &Project) -> Value {
    json!(listener(project).report(&project.ledger(), u32::MAX).unwrap())
}

fn poll_again(project: &Project) {
    for _ in 0..2 {
        let last = report(project)["triggers"][0]["last_poll"].clone();
        eventually("another poll", || report(project)["triggers"][0]["last_poll"] != last);
    }
}

#[test]
fn a_key_starts_one_run_across_polls_servers_and_pruning_until_it_is_forgotten() {
    let project = polling("");
    let _servers = [serve(&project), serve(&project)];
    eventually("a run", || runs(&project, Completed).len() == 1);
    assert_eq!(
        runs(&project, Completed)[0]["caller"],
        json!({ "trigger": { "name": "ready", "key": "1" } })
    );
    housekeeping::prune(&project.ledger(), Duration::ZERO, false).unwrap();
    poll_again(&project);
    assert_eq!(runs(&project, Completed).len(), 0);
    let shown = report(&project);
    assert_eq!(each(&shown["deliveries"], "outcome"), ["refused", "started"]);
    assert_has(shown["deliveries"][0]["reason"].clone(), "`issue` must be an integer");
    assert!(
        project.runs(RunFilter { includes_unlisted: true, ..RunFilter::default() }).len() <= 2,
        "polls must not pile up"
    );
    assert_eq!(
        morning::since(&project.ledger(), jiff::Timestamp::MIN).unwrap().needs_you.deliveries.len(),
        1
    );

    listener(&project).forget(&project.ledger(), "1").unwrap();
    eventually("another run", || runs(&project, Completed).len() == 1);
}

#[test]
fn a_poll_that_fails_and_a_run_that_cannot_start_say_why() {
    let project = polling("workspace: worktree");
    let _server = serve(&project);
    let held = || {
        items(&report(&project)["deliveries"])
            .iter()
            .find(|each| each["outcome"] == "accepted" && each["reason"].is_string())
            .cloned()
    };
    eventually("a start is tried", || held().is_some());
    assert_has(held().unwrap()["reason"].clone(), "needs a git repository");
    project.write("issues.json", "Bad credentials");
    poll_again(&project);
    assert_has(report(&project)["triggers"][0]["last_poll"]["error"].clone(), "no JSON");
}
