//! Checking a real corpus beside hashing it, and a workflow beside one a tenth of its size.

use std::{path::Path, process::Command};

use crate::{TROTH, compare, peak_memory, scratch, time_command};

pub(crate) fn corpus() {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../../shared/data/workflow-server/corpus-with-contracts");
    let Ok(listing) = corpus
        .canonicalize()
        .and_then(|corpus| Command::new("find").arg(corpus).args(["-type", "f"]).output())
    else {
        return println!("  skipped: {} is missing", corpus.display());
    };
    let mut check = Command::new(TROTH);
    check.args(["check", "--json"]).arg(&corpus);
    let mut hash = Command::new("sha256sum");
    hash.args(String::from_utf8_lossy(&listing.stdout).lines());
    compare(
        31,
        ("troth check --json", || time_command(&mut check)),
        ("sha256sum", || time_command(&mut hash)),
    );
    peak_memory(&check);
}

pub(crate) fn scale() {
    let folder = scratch();
    let check = |activities: usize| {
        let file = chain(folder.path(), activities);
        let mut command = Command::new(TROTH);
        assert!(command.args(["check", "--strict"]).arg(file).output().unwrap().status.success());
        move || time_command(&mut command)
    };
    compare(
        11,
        ("3,000 activities and 6,000 variables", check(3000)),
        ("a tenth of that", check(300)),
    );
}

fn chain(folder: &Path, activities: usize) -> std::path::PathBuf {
    let file = folder.join(format!("{activities}.troth.yaml"));
    let all: String = (1..=activities).map(|n| activity(n, activities)).collect();
    std::fs::write(&file, format!("workflow: chain\ninputs: {{ v0: integer, flag: boolean }}\noutputs: [v{activities}]\nstart: a1\nactivities:\n{all}")).unwrap();
    file
}

/// Has a guarded write, a read under that guard, and a cycle.
fn activity(n: usize, last: usize) -> String {
    let (before, next) = (n - 1, if n == last { "end".to_owned() } else { format!("a{}", n + 1) });
    format!(
        "  a{n}:
    reads: [v{before}, flag]
    writes: {{ v{n}: integer, g{n}: integer }}
    steps:
      - {{ id: count, run: [count], set: {{ v{n}: '${{{{ result.exit_code + v{before} }}}}' }} }}
      - {{ id: maybe, when: flag, set: {{ g{n}: 1 }} }}
      - {{ id: use, when: flag, assert: g{n} > 0 }}
    next: [{{ when: v{n} < 0, to: a{n} }}, {{ to: {next} }}]
"
    )
}

pub(crate) fn routes() {
    let folder = scratch();
    let check = |size: usize, target: &str, joint: &str| {
        let file = folder.path().join(format!("{target}{size}{}.troth.yaml", joint.len()));
        let each =
            |line: &dyn Fn(usize) -> String| (0..size).map(line).collect::<Vec<_>>().join(joint);
        let routes = each(&|n| format!("{{ when: k == {n}, to: {target}{n} }}"));
        let leaves = each(&|n| format!("leaf{n}: {{ steps: [{{ id: s, run: [ls] }}] }}"));
        let hub = format!(
            "hub: {{ reads: [k], steps: [{{ id: s, run: [ls] }}], next: [{routes}, {{ to: end }}] }}"
        );
        std::fs::write(&file, format!("workflow: hub\ninputs: {{ k: integer }}\nstart: hub\nactivities: {{ {hub}, {leaves} }}\n")).unwrap();
        let mut command = Command::new(TROTH);
        command.arg("check").arg(file).stderr(std::process::Stdio::null());
        move || time_command(&mut command)
    };
    for (what, target, joint) in [
        ("routes from one hub", "leaf", ",\n  "),
        ("misspelt routes", "laef", ",\n  "),
        ("misspelt routes on one line", "laef", ", "),
    ] {
        compare(
            7,
            (&format!("3,000 {what}"), check(3000, target, joint)),
            ("a tenth of that", check(300, target, joint)),
        );
    }
}

/// What the proofs cost a workflow that asks for none.
pub(crate) fn plain() {
    let Some(earlier) = std::env::var_os("EARLIER_TROTH") else {
        return println!("  skipped: `EARLIER_TROTH` names no binary");
    };
    let folder = scratch();
    let file = chain(folder.path(), 3000);
    let check = |binary| time_command(Command::new(binary).arg("check").arg(&file));
    compare(
        11,
        ("3,000 activities", || check(TROTH.into())),
        ("with the earlier binary", || check(earlier.clone())),
    );
}
