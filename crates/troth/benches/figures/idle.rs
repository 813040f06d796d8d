//! What `troth serve` uses of a core while nothing is due.

use std::{
    process::{Command, Stdio},
    thread::sleep,
    time::Duration,
};

use crate::{TROTH, process_status, scratch, step};

const WATCHED: Duration = Duration::from_secs(20);

pub(crate) fn run() {
    let backoff = "      - { id: s, run: ['false'], retry: { attempts: 2, backoff: 1h } }\n";
    let waiting = "      - { id: s, wait: 3h }\n";
    for (what, steps, runs) in
        [("500 runs in backoff", backoff, 500), ("5,000 waiting runs", waiting, 5000)]
    {
        let folder = scratch();
        let (engine, workflow) = step::prepare(folder.path(), steps);
        for _ in 0..runs {
            let started =
                engine.runtime.start(&workflow, Default::default(), Default::default()).unwrap();
            if steps == waiting {
                drop(engine.runtime.drive(started, &()).unwrap())
            } else {
                drop(engine.runtime.record(started, &()).unwrap())
            }
        }
        for workflows in [0, 300] {
            for n in 0..workflows {
                let text = format!(
                    "workflow: w{n}\nschedule: {{ cron: 0 3 29 2 * }}\nactivities: {{ a: {{ steps: [{{ id: s, run: [ls] }}] }} }}\n"
                );
                std::fs::write(folder.path().join(format!("w{n}.troth.yaml")), text).unwrap();
            }
            let mut command = Command::new(TROTH);
            command
                .args(["serve", "--listen", "127.0.0.1:0"])
                .current_dir(&folder)
                .env("TROTH_HOME", folder.path().join("home"));
            let mut server = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
            sleep(Duration::from_secs(8));
            let before = busy(server.id());
            sleep(WATCHED);
            let share = (busy(server.id()) - before).as_secs_f64() / WATCHED.as_secs_f64();
            println!(
                "  {what}, {workflows} more workflows: {:.2}% of a core, {} threads",
                share * 100.0,
                process_status(server.id(), "Threads")
            );
            server.kill().unwrap();
            server.wait().unwrap();
        }
    }
}

/// In the kernel's ticks of 10 ms.
fn busy(process: u32) -> Duration {
    let stat = std::fs::read_to_string(format!("/proc/{process}/stat")).unwrap();
    let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
    Duration::from_millis(ticks.map(|ticks| ticks.parse::<u64>().unwrap() * 10).sum())
}
