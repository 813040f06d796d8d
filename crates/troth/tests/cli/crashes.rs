//! `kill -9` at seeded random moments, in a workflow with every kind of step.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::support::*;

#[test]
fn kills_lose_nothing_repeat_nothing_and_change_no_result() {
    if !has_bubblewrap() {
        return;
    }
    let setting =
        |name, usual: u64| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    let (wanted, mut random) =
        (setting("TROTH_TEST_KILLS", 48), fastrand::Rng::with_seed(setting("TROTH_TEST_SEED", 1)));
    let began = Instant::now();
    let (expected, _) = see_through(|_| None);
    let pace = began.elapsed() / 6;
    assert_eq!(expected.1.len(), 12);

    let (mut kills, mut runs) = (0, 0);
    while kills < wanted {
        // A try that got nowhere gets longer, so that a slow machine still comes to the end.
        let (result, more) =
            see_through(|in_vain| Some(pace.mul_f64(random.f64()) * (1 + in_vain)));
        assert_eq!(result, expected);
        (kills, runs) = (kills + more, runs + 1);
    }
    println!("{kills} kills in {runs} runs");
}

/// Gives the outputs and the effects of one run, and how often it was killed.
fn see_through(mut delay: impl FnMut(u32) -> Option<Duration>) -> ((Value, Vec<String>), u64) {
    let project = Project::copy_of(fixture("every-step"));
    project.commit("first");
    let (mut log, mut kills, mut in_vain) = (Vec::new(), 0, 0);
    while let Some(command) = next_command(&project, &log) {
        let running = project.spawn(&command.iter().map(String::as_str).collect::<Vec<_>>());
        if let Some(delay) = delay(in_vain) {
            std::thread::sleep(delay);
            running.signal(Signal::KILL);
        }
        let ran = running.finish();
        assert!([-1, 0, 3].contains(&ran.code), "{ran:?}");
        kills += u64::from(ran.code == -1);
        eventually("its effects die with it", || !has_process_in(&project));

        let now = project.troth(&["log", "last", "--json"]).json()["events"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        assert!(now.starts_with(&log));
        let is_stored = |step: &str| {
            now.iter().any(|event| {
                event["type"] == "step_finished" && text(&event["site"]).replace("#1/", "/") == step
            })
        };
        let acknowledged = ran
            .stderr
            .lines()
            .filter_map(|line| line.strip_prefix("✓ ")?.split(' ').next())
            .filter(|step| *step != "inner:");
        acknowledged
            .for_each(|step| assert!(is_stored(step), "{step} was acknowledged, and is lost"));
        let finished =
            |log: &[Value]| log.iter().filter(|event| event["type"] == "step_finished").count();
        in_vain = if finished(&now) > finished(&log) { 0 } else { in_vain + 1 };
        log = now;
    }
    let run = project.json(0, &["show", "last"]);
    project.assert_audit_passes(&run);
    let mut effects: Vec<_> = project.read("effects").lines().map(str::to_owned).collect();
    effects.sort();
    ((run["outputs"].clone(), effects), kills)
}

/// What a careful person would type next.
fn next_command(project: &Project, log: &[Value]) -> Option<Vec<String>> {
    let words = |line: &str| Some(line.split(' ').map(str::to_owned).collect());
    match log.last() {
        None => return words("run flow.troth.yaml"),
        Some(last) if last["type"] == "run_finished" => return None,
        Some(_) => {}
    }
    let open = project.json(0, &["inbox"])["questions"][0].clone();
    let name =
        open["args"]["argv"][2].as_str().or(open["args"]["name"].as_str()).unwrap_or("agent");
    let option = match open["kind"].as_str() {
        None => return words("resume last"),
        Some("ask") => "go",
        Some("approval") => "approve",
        _ if project.read("effects").lines().all(|line| line != name) => "retry",
        _ if name == "agent" => "done --set guess=4",
        _ => "done",
    };
    words(&format!("answer {} {option}", text(&open["id"])))
}

fn has_process_in(project: &Project) -> bool {
    std::fs::read_dir("/proc").unwrap().flatten().any(|process| {
        process.path().join("cwd").read_link().is_ok_and(|folder| folder == project.root)
    })
}
