//! Reading a gigabyte of transcript, beside Python's `json.loads` on each line.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
    process::Command,
};

use crate::{TROTH, compare, peak_memory, scratch, time_command};

pub(crate) fn run() {
    let sample = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../../../shared/data/transcripts/claude-session/v1.0.120-large.jsonl");
    let Ok(session) = std::fs::read_to_string(&sample) else {
        return println!("  skipped: {} is missing", sample.display());
    };
    let folder = scratch();
    let path = folder.path().join("large.jsonl");
    let mut file = BufWriter::new(File::create(&path).unwrap());
    // New ids in each copy, so that every call has to be remembered.
    for copy in 0..=1_000_000_000 / session.len() {
        file.write_all(session.replace("toolu_", &format!("toolu_{copy}_")).as_bytes()).unwrap();
    }
    file.into_inner().unwrap().sync_all().unwrap();
    let (mut troth, mut python) = (Command::new(TROTH), Command::new("python3"));
    troth.arg("transcript").arg(&path);
    python
        .args([
            "-c",
            "import json, sys\nfor line in open(sys.argv[1], encoding='utf-8'): json.loads(line)",
        ])
        .arg(&path);
    compare(
        3,
        ("json.loads", || time_command(&mut python)),
        ("troth transcript", || time_command(&mut troth)),
    );
    peak_memory(&troth);
}
