//! The figures in `docs/performance.md`. Each is a ratio to a baseline from the same run.
//!
//! `cargo bench -p troth -- NAME` runs the benchmarks whose names contain `NAME`.

#![expect(
    clippy::indexing_slicing,
    clippy::print_stdout,
    clippy::unwrap_used,
    reason = "a benchmark prints, and stops at any fault"
)]

mod check;
mod console;
mod gate;
mod idle;
mod lane;
mod peers;
mod sandbox;
mod session;
mod size;
mod step;
mod transcript;
mod workers;

use std::{
    process::{Command, Stdio},
    time::{Duration, Instant},
};

/// As in the binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const TROTH: &str = env!("CARGO_BIN_EXE_troth");

fn main() {
    troth_sys::process::keep_if_asked();
    let benchmarks: &[(&str, fn())] = &[
        ("peers", peers::run),
        ("step", peers::alone),
        ("flat", step::flat),
        ("growth", size::growth),
        ("memory", size::memory),
        ("idle", idle::run),
        ("routes", check::routes),
        ("plain", check::plain),
        ("corpus", check::corpus),
        ("scale", check::scale),
        ("summary", gate::summary),
        ("calls", gate::calls),
        ("transcript", transcript::run),
        ("lane", lane::run),
        ("sandbox-start", sandbox::start),
        ("sandbox-tools", sandbox::tools),
        ("sandbox-download", sandbox::download),
        ("session", session::run),
        ("console", console::run),
        ("workers", workers::run),
    ];
    let mut wanted: Vec<_> = std::env::args().skip(1).collect();
    match wanted.first().map(String::as_str) {
        Some(peers::CONTEND) => return peers::contend(&wanted[1..]),
        Some(peers::INSIDE) => return peers::inside(&wanted[1]),
        Some(workers::INSIDE) => return workers::inside(wanted[1].as_ref()),
        _ => wanted.retain(|argument| !argument.starts_with('-')),
    }
    for (name, benchmark) in benchmarks {
        if wanted.is_empty() || wanted.iter().any(|wanted| name.contains(wanted)) {
            println!("{name}");
            benchmark();
        }
    }
}

/// Beside the build, since `/tmp` may be memory, where a commit costs nothing.
fn scratch() -> tempfile::TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

/// For a program and its arguments, which get an empty home and no network but a loopback.
fn isolated(home: &std::path::Path) -> Command {
    let mut command = Command::new("bwrap");
    command.env_clear().env("HOME", home).env("PATH", "/usr/bin:/bin");
    command.args([
        "--dev-bind",
        "/",
        "/",
        "--proc",
        "/proc",
        "--unshare-net",
        "--unshare-pid",
        "--die-with-parent",
    ]);
    command
}

fn time<T>(work: impl FnOnce() -> T) -> Duration {
    let began = Instant::now();
    let result = std::hint::black_box(work());
    let took = began.elapsed();
    drop(result);
    took
}

fn time_command(command: &mut Command) -> Duration {
    time(|| {
        assert!(
            command.stdout(Stdio::null()).status().unwrap().code().is_some_and(|code| code <= 1)
        )
    })
}

/// Python's own few megabytes are the least that this can show.
fn peak_memory(command: &Command) {
    let script = "import resource as r, subprocess as s, sys; assert s.run(sys.argv[1:], stdout=s.DEVNULL).returncode <= 1; print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss // 1000)";
    let output = Command::new("python3")
        .args(["-c", script])
        .arg(command.get_program())
        .args(command.get_args())
        .output()
        .unwrap();
    println!("  peak memory: {} MB", String::from_utf8_lossy(&output.stdout).trim());
}

/// The most that a live process has held, in megabytes.
fn resident_peak(process: u32) -> u64 {
    process_status(process, "VmHWM") * 1024 / 1_000_000
}

fn process_status(process: u32, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')).unwrap();
    line.trim_end_matches("kB").trim().parse().unwrap()
}

fn median(times: &mut [Duration]) -> Duration {
    *times.select_nth_unstable(times.len() / 2).1
}

/// Takes turns between the two, so that a slow moment falls on both, and prints the medians.
fn compare(
    rounds: usize,
    (ours, mut work): (&str, impl FnMut() -> Duration),
    (theirs, mut baseline): (&str, impl FnMut() -> Duration),
) {
    let (mut a, mut b): (Vec<_>, Vec<_>) = (0..rounds).map(|_| (work(), baseline())).unzip();
    let [a, b] = [&mut a, &mut b].map(|times| median(times));
    println!(
        "  {ours}: {a:.2?}\n  {theirs}: {b:.2?}\n  ratio: {:.2}",
        a.as_secs_f64() / b.as_secs_f64()
    );
}
