//! Runs that are large in one way or another: what they store, and what it takes to read them.

use std::{path::Path, process::Command};

use crate::{TROTH, compare, peak_memory, scratch, step, time};

pub(crate) fn growth() {
    let append = |turns: u32| {
        let folder = scratch();
        let steps = format!(
            "      - {{ id: loop, while: size(items) < {turns}, max: {turns}, steps: [{{ id: add, call: core.echo, with: {{ n: '${{{{ size(items) }}}}' }}, set: {{ items: '${{{{ items + [\"the item of turn \" + string(result.n)] }}}}' }} }}] }}\n    writes: {{ items: {{ type: array, default: [] }} }}\n"
        );
        let (engine, workflow) = step::prepare(folder.path(), &steps);
        let took = time(|| step::complete(&engine, &workflow, &()));
        drop(engine);
        println!(
            "  {turns} turns: {} kB",
            folder.path().join("home/ledger.db").metadata().unwrap().len() / 1000
        );
        took
    };
    compare(3, ("5,000 turns that append to an array", || append(5000)), ("500", || append(500)));
}

pub(crate) fn memory() {
    let repeat = |times: u32, step: &str| {
        format!(
            "      - {{ id: loop, while: 'true', max: {times}, on_max: continue, steps: [{step}] }}\n"
        )
    };
    let shared = format!(
        "    reads: [text]\ninputs: {{ text: {{ type: string, default: {} }} }}\n",
        "x".repeat(1_000_000)
    );
    let cases = [
        ("50,000 steps", repeat(50_000, "{ id: echo, call: core.echo, with: { n: 1 } }")),
        (
            "400 calls that share a 1 MB value",
            repeat(400, "{ id: use, run: ['true'], stdin: '${{ text }}' }") + &shared,
        ),
        (
            "4 MB of short lines that nothing reads",
            "      - { id: s, run: [sh, -c, 'yes | head -c 4000000'] }\n".to_owned(),
        ),
    ];
    for (what, steps) in cases {
        let folder = scratch();
        let file = step::write_workflow(folder.path(), &steps);
        for line in [
            &format!("run --quiet {}", file.display()),
            "show last",
            "audit last",
            "log last --json",
        ] {
            print!("  {what}, `{}`:", line.split(' ').next().unwrap());
            peak_memory(&troth(folder.path(), line));
        }
    }
}

fn troth(folder: &Path, line: &str) -> Command {
    let mut command = Command::new("env");
    command.arg(format!("TROTH_HOME={}/home", folder.display())).arg(TROTH).args(line.split(' '));
    command
}
