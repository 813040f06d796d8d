//! `kill -9` at seeded random moments, in a workflow with every kind of step.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::{decisions::decide, support::*};

/// How many kills each test makes, and when.
fn settings() -> (u64, fastrand::Rng) {
    let setting =
        |name, usual: u64| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    (setting("TROTH_TEST_KILLS", 48), fastrand::Rng::with_seed(setting("TROTH_TEST_SEED", 1)))
}

#[test]
fn kills_lose_nothing_repeat_nothing_and_change_no_result() {
    if !has_bubblewrap() {
        return;
    }
    let (wanted, mut random) = settings();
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

const SERVED: &str = r#"
    workflow: flow
    inputs: { n: integer }
    outputs: [size]
    workspace: worktree
    concurrency: 2
    triggers:
      - { webhook: { name: in, secret: HOOK, scheme: gitlab }, key: "${{ event.n }}", inputs: { n: "${{ event.n }}" } }
    activities:
      build:
        reads: [n]
        writes: { size: integer }
        steps:
          - { id: size, set: { size: 0 } }
          - { id: pause, wait: 20ms }
          - { id: flaky, run: [sh, -c, 'test -e "$0/tried" || { touch "$0/tried"; exit 1; }', "${{ run.dir }}"], idempotent: true, retry: { attempts: 3, backoff: 10ms } }
          - { id: edit, run: [sh, -c, "echo $0 > file-$0", "${{ n }}"], sandbox: workspace, idempotent: true }
          - { id: tell, run: [sh, -c, 'echo $0 >> "$EFFECTS"', "${{ n }}"] }
    "#;

/// A decision, then three deliveries to a server, then a merge of each run, with kills throughout.
#[test]
fn kills_of_a_server_and_of_merges_lose_nothing_and_repeat_nothing() {
    if !has_bubblewrap() {
        return;
    }
    let ((wanted, mut random), mut kills, mut rounds) = (settings(), 0, 0);
    while kills < wanted {
        let project = Project::with_flow(SERVED)
            .file("troth.yaml", "secrets: { HOOK: { env: HOOK } }")
            .env("HOOK", "hook-secret");
        let effects = project.home.with_file_name("effects");
        let project = project.env("EFFECTS", effects.to_str().unwrap());
        let done = || std::fs::read_to_string(&effects).unwrap_or_default();
        project.commit("first");
        decide(
            &project,
            "{ mode: direct_apply, patch: [{ op: replace, path: /activities/build/steps/0/set/size, value: 7 }] }",
            "change",
        );
        let (token, mut undelivered) = (project.token(&["ana"]), vec![1, 2, 3]);
        let runs = || items(&project.json(0, &["runs"])["runs"]).to_vec();
        // Each try may last longer, so that a slow machine still comes to the end.
        for tries in 0.. {
            let site = project.site_for(token.clone(), &[]);
            let deliver = |n: &u32| {
                site.send(
                    "",
                    "POST /hooks/in",
                    &[("x-gitlab-token", "hook-secret")],
                    &json!({ "n": n }).to_string(),
                )
            };
            // The sender may not have heard the answer to the last, and sends it again.
            undelivered.last().into_iter().for_each(|n| assert_eq!(deliver(n).0, 202));
            undelivered.truncate(undelivered.len().saturating_sub(random.usize(..2)));
            std::thread::sleep(Duration::from_millis(random.u64(..100 + tries * tries / 4)));
            site.server.signal(Signal::KILL);
            drop(site);
            kills += 1;
            let all = runs();
            assert!(
                all.len() <= 3
                    && tries < 200
                    && !each(&all.clone().into(), "status").contains(&"failed"),
                "{all:?} {}",
                project.json(0, &["report"])
            );
            if undelivered.is_empty() && each(&all.clone().into(), "status") == ["completed"; 3] {
                break;
            }
            for open in each(&all.into(), "status")
                .contains(&"waiting")
                .then(|| project.json(0, &["inbox"]))
                .iter()
                .flat_map(|inbox| items(&inbox["questions"]))
            {
                let n = text(&open["args"]["argv"][3]).to_owned();
                let option = if done().lines().any(|line| line == n) { "done" } else { "retry" };
                project.troth(&["answer", text(&open["id"]), option]);
            }
        }
        for run in runs() {
            assert_eq!(project.json(0, &["show", id(&run)])["outputs"]["size"], 7);
            project.assert_audit_passes(&run);
            for tries in 0.. {
                let merging = project.spawn(&["merge", id(&run)]);
                std::thread::sleep(Duration::from_millis(random.u64(..150 + 30 * tries)));
                merging.signal(Signal::KILL);
                let ran = merging.finish();
                assert!(ran.code <= 0, "{ran:?}");
                kills += u64::from(ran.code == -1);
                eventually("its git dies with it", || !has_process_in(&project));
                if ran.code == 0 {
                    break;
                }
            }
        }
        let mut told: Vec<_> = done().lines().map(str::to_owned).collect();
        told.sort();
        assert_eq!(told, ["1", "2", "3"]);
        assert_eq!(
            project.git(&["show", "HEAD:file-1", "HEAD:file-2", "HEAD:file-3"]).trim(),
            "1\n2\n3"
        );
        assert_eq!(project.git(&["status", "--porcelain", "--", "file-*"]), "");
        assert_eq!(
            project.git(&["log", "--no-merges", "--format=tformat:x", "--", "file-*"]).trim(),
            "x\nx\nx"
        );
        rounds += 1;
    }
    println!("{kills} kills in {rounds} rounds");
}
