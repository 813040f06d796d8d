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
        let file = folder.path().join(format!("{activities}.troth.yaml"));
        let all: String = (1..=activities).map(|n| activity(n, activities)).collect();
        std::fs::write(&file, format!("workflow: chain\ninputs: {{ v0: integer, flag: boolean }}\noutputs: [v{activities}]\nstart: a1\nactivities:\n{all}")).unwrap();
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
