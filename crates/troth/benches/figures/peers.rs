//! Runs of ten durable no-op steps, in Troth and in its peers. `scripts/compare` installs those.

use std::{
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
    sync::atomic::{AtomicU32, Ordering},
    time::{Duration, Instant},
};

use troth_analysis::Workflow;
use troth_engine::{Engine, Home};

use crate::{TROTH, isolated, median, resident_peak, scratch, step, time, time_command};

const STEPS: u32 = 10;
const AT_ONCE: u32 = 32;
const ROUNDS: usize = 5;
const NAMES: [&str; 4] = ["troth", "langgraph", "dbos", "weaver-kernel"];
pub(crate) const INSIDE: &str = "--peers";
pub(crate) const CONTEND: &str = "--contend";

#[derive(Default)]
struct Figures {
    step: Vec<Duration>,
    busy_step: Vec<Duration>,
    cold: Vec<Duration>,
    megabytes: u64,
}

pub(crate) fn run() {
    let Some(python) = std::env::var_os("PEERS_PYTHON") else {
        return println!("  skipped: run `scripts/compare`");
    };
    let home = scratch();
    assert!(
        isolated(home.path())
            .arg(std::env::current_exe().unwrap())
            .arg(INSIDE)
            .arg(python)
            .status()
            .unwrap()
            .success()
    );
}

/// Troth and the floor, with no peer.
pub(crate) fn alone() {
    race(&NAMES[..1], "");
}

pub(crate) fn inside(python: &str) {
    race(&NAMES, python);
}

fn race(names: &[&str], python: &str) {
    let (mut floor, mut all) = (Vec::new(), NAMES.map(|_| Figures::default()));
    for _ in 0..ROUNDS {
        for (name, figures) in names.iter().copied().zip(&mut all) {
            floor.push(step::floor(scratch().path())());
            let contend = |threads: u32, runs: u32| {
                let folder = scratch();
                let mut command = Command::new(if name == "troth" {
                    std::env::current_exe().unwrap()
                } else {
                    python.into()
                });
                match name {
                    "troth" => command.arg(CONTEND),
                    _ => command
                        .args([concat!(env!("CARGO_MANIFEST_DIR"), "/benches/peers.py"), name]),
                };
                measure(
                    command.arg(folder.path()).args([threads, runs].map(|count| count.to_string())),
                    runs,
                )
            };
            // The peers get fewer runs only so that a round ends soon.
            let runs = if name == "troth" { 1600 } else { 96 };
            let (first_run, step, _) = contend(1, runs);
            let (_, busy_step, megabytes) = contend(AT_ONCE, runs * 2);
            figures.step.push(step);
            figures.busy_step.push(busy_step);
            figures.cold.push(if name == "troth" { cold_start() } else { first_run });
            figures.megabytes = figures.megabytes.max(megabytes);
        }
    }

    let floor = median(&mut floor).as_secs_f64();
    println!("  {:<14} {:>9.3} ms a commit, {:>6.0} a second", "floor", floor * 1e3, 1.0 / floor);
    for (name, mut figures) in names.iter().zip(all) {
        let [step, busy, cold] = [&mut figures.step, &mut figures.busy_step, &mut figures.cold]
            .map(|times| median(times).as_secs_f64());
        println!(
            "  {name:<14} {:>9.3} ms a step ({:.2} floors); {:.0} steps a second at {AT_ONCE} ({:.2} floors), in {} MB; cold start {:.0} ms",
            step * 1e3,
            step / floor,
            1.0 / busy,
            floor / busy,
            figures.megabytes,
            cold * 1e3
        );
    }
}

/// A contender prints a line after its first run. Then it does the timed runs, and prints their
/// seconds and its peak memory in megabytes.
fn measure(command: &mut Command, runs: u32) -> (Duration, Duration, u64) {
    let began = Instant::now();
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    let first_run = lines.next().map(|_| began.elapsed()).unwrap();
    let result = lines.next().unwrap();
    let (seconds, megabytes) = result.split_once(' ').unwrap();
    assert!(child.wait().unwrap().success());
    (
        first_run,
        Duration::from_secs_f64(seconds.parse().unwrap()) / (runs * STEPS),
        megabytes.parse().unwrap(),
    )
}

fn write_project(folder: &Path) -> std::path::PathBuf {
    std::fs::write(folder.join("troth.yaml"), "roles: {}\n").unwrap();
    step::write_workflow(folder, &step::echoes(STEPS))
}

/// The real binary, from its start to its exit, with no ledger yet.
fn cold_start() -> Duration {
    let folder = scratch();
    let file = write_project(folder.path());
    time_command(
        Command::new(TROTH)
            .args(["run", "--quiet"])
            .arg(file)
            .env("TROTH_HOME", folder.path().join("home")),
    )
}

/// Troth's side: the engine behind `troth run`, with the workflow loaded once as the peers' are.
pub(crate) fn contend(arguments: &[String]) {
    let (folder, threads, runs) =
        (Path::new(&arguments[0]), arguments[1].parse().unwrap(), arguments[2].parse().unwrap());
    let workflow = Workflow::open(&write_project(folder)).unwrap();
    let engine =
        Engine::new(troth_engine::Ledger::open(Home::at(&folder.join("home")).unwrap()).unwrap());
    step::complete(&engine, &workflow, &());
    println!("first");
    let begun = AtomicU32::new(0);
    let work = || {
        while begun.fetch_add(1, Ordering::Relaxed) < runs {
            step::complete(&engine, &workflow, &());
        }
    };
    let took =
        time(|| std::thread::scope(|scope| (0..threads).for_each(|_: u32| _ = scope.spawn(work))));
    println!("{} {}", took.as_secs_f64(), resident_peak(std::process::id()));
}
