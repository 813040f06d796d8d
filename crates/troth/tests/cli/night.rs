//! Nights of trouble with the real clients, and the commands and routes that take a run up again.

use crate::{
    harnesses::{apart, has_clients},
    support::*,
};

/// A thousand tokens in and a hundred out.
const REPLY_USD: f64 = 0.0045;

fn scene(args: &[&str]) -> Value {
    let project = Project::new().file("troth.yaml", r#"
        agents:
          claude: { harness: claude-code, model: claude-sonnet-4-5, stall: 10s }
          codex: { harness: codex, stall: 10s }
        prices: { scripted: { input: 3, output: 15 } }
        capabilities:
          note: { class: write, args: { text: string }, command: [sh, -c, "echo $0 >> notes; echo noted $0", "${{ text }}"] }
        "#);
    for agent in ["claude", "codex"] {
        let top = "inputs: { task: string }\noutputs: [count]\nlimits: { wait: 1h }";
        let step = format!(
            "{{ id: work, using: {agent}, agent: 'Task ${{{{ task }}}}.', returns: [count], tools: [note] }}"
        );
        project.write(
            &format!("{agent}.troth.yaml"),
            &one_activity(
                top,
                &format!("reads: [task]\nwrites: {{ count: integer }}\nsteps: [{step}]"),
            ),
        );
    }
    Ran::from(apart(&project, "night.py").arg(TROTH).args(args).output().unwrap()).exits(0).json()
}

#[test]
fn a_server_finishes_a_run_whose_driver_was_killed_during_a_usage_limit() {
    for agent in ["claude", "codex"].into_iter().filter(|_| has_clients()) {
        for login in ["key", "subscription"] {
            let seen = scene(&["limit", agent, login]);
            let expected = json!(["provider", true, true, ["t0a", "t0b"], { "replies": 4, "limits": 1 }, 4.0 * REPLY_USD, "pass"]);
            let found = [
                "/waiting_for/kind",
                "/is_asleep",
                "/remembers",
                "/notes",
                "/counts",
                "/cost_usd",
                "/audit/verdict",
            ];
            assert_eq!(
                json!(found.map(|place| seen.pointer(place))),
                expected,
                "{agent} with a {login}: {seen:#}"
            );
        }
    }
}

#[test]
fn a_night_of_limits_errors_stalls_and_kills_ends_well_and_its_cost_is_true() {
    if !has_clients() {
        return;
    }
    let seed = std::env::var("TROTH_TEST_SEED").unwrap_or("1".to_owned());
    let seen = scene(&["night", "30", &seed]);
    let (runs, count) = (items(&seen["runs"]), |kind: &str| seen["counts"][kind].as_f64().unwrap());
    runs.iter().for_each(|run| {
        assert_eq!([&run["status"], &run["audit"]], ["completed", "pass"], "{run:#}")
    });
    assert!(["limits", "errors", "stalls", "kills"].into_iter().all(|kind| count(kind) > 0.0));
    let mut notes: Vec<_> =
        (0..30).flat_map(|task| [format!("t{task}a"), format!("t{task}b")]).collect();
    notes.sort();
    assert_eq!(seen["notes"], json!(notes));
    let reported: f64 = runs.iter().map(|run| run["cost_usd"].as_f64().unwrap()).sum();
    let missed = count("replies") - reported / REPLY_USD;
    println!("{}, and {missed:.2} replies not counted", seen["counts"]);
    assert!((-0.001..=count("kills")).contains(&missed), "{missed} of {}", seen["counts"]);
}

const GATED: &str = "
    writes: { verdict: string }
    reads: [verdict]
    steps:
      - { id: nap, wait: 1s }
      - { id: ci, wait: { signal: ci }, set: { verdict: '${{ result.value }}' } }
      - { id: gate, assert: \"verdict == 'green'\" }";

#[test]
fn the_commands_sleep_signal_and_retry() {
    let project = Project::with_activity(GATED);
    project
        .troth(&["run", FLOW])
        .exits(3)
        .says("main/nap waits until")
        .says("Send it with: troth signal");
    project.troth(&["signal", "last", "ci", "--value", "red"]).exits(2).says("double quotes");
    project.troth(&["retry", "last"]).exits(2).says("`troth resume` continues it");
    project
        .troth(&["signal", "last", "ci", "--value", "\"red\""])
        .exits(1)
        .says("Continue it with: troth retry");
    project.troth(&["signal", "last", "ci"]).exits(1).says("already ended");
    assert_eq!(project.json(0, &["retry", "last", "--dry-run"])["steps"], json!(["main/gate"]));
    let run = project.json(0, &["retry", "last", "--set", "verdict=green", "--audit"]);
    assert_eq!(run["audit"]["verdict"], "pass");
    project.troth(&["log", "last"]).exits(0).says("goes on from the run that it retries");
}

#[test]
fn the_api_signals_and_retries() {
    let project = Project::with_activity(GATED);
    let site = project.site(&[]);
    let run = site.api(201, "POST /runs", json!({ "workflow": "flow" }));
    let post = |status, action: &str, body| {
        site.api(status, &format!("POST /runs/{}/{action}", id(&run)), body)
    };
    post(200, "signals/ci", json!({ "value": "red" }));
    site.once(&run, "failed");
    post(409, "signals/ci", Value::Null);
    assert_eq!(post(200, "retry", json!({ "dry_run": true }))["activity"], "main");
    let retry =
        site.once(&post(200, "retry", json!({ "set": { "verdict": "green" } })), "completed");
    assert_eq!(retry["retry_of"], run["run"]);
    assert_eq!(
        site.get(&format!("/runs/{}/timeline", id(&retry)))["activities"][0]["steps"][0]["site"],
        "main#1/gate"
    );
}

#[test]
fn a_cost_limit_that_cannot_bind_is_a_note_before_the_run() {
    let project = Project::with_flow(&one_activity(
        "limits: { cost_usd: 1 }",
        "steps: [{ id: work, agent: Go. }]",
    ))
    .file("troth.yaml", "agents: { default: { command: ['true'] } }");
    project.troth(&["check", "--strict"]).exits(0).says("note[unbound-cost]").says("1 note");
    project.troth(&["run", FLOW]).exits(0).says("may not bind").says("cost unknown");
    project.troth(&["runs"]).exits(0).says("cost unknown");
}
