//! The files that a run leaves beside its events: agents' transcripts, and lanes' evidence.

use std::{
    fs::{self, File},
    io::{BufReader, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use schemars::JsonSchema;
use serde::Serialize;
pub use troth_audit::transcript::dialogue::{Line, Voice};
use troth_lane::{Evidence, Verification};
use troth_plan::RunId;
use troth_runtime::{lanes, shared_files};

use crate::{Error, Ledger, Result, timeline};

const LINES_PER_PAGE: usize = 200;
/// A build's trouble is at the end of its log.
const LOG_TAIL_BYTES: u64 = 64 * 1024;

/// The JSON keys here, and in the types below, are a promise.
#[derive(Debug, Serialize, JsonSchema)]
pub struct Dialogue {
    pub step: String,
    pub lines: Vec<Line>,
    /// The `from` of the next page.
    pub next: Option<usize>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct LaneEvidence {
    pub step: Option<String>,
    pub evidence_dir: PathBuf,
    pub evidence: Evidence,
    pub verification: Verification,
    /// The end of each phase's log. Evidence that has been altered has none.
    pub logs: Vec<String>,
}

/// One page of the run's transcript of this number.
pub fn dialogue(ledger: &Ledger, run: &RunId, number: usize, from: usize) -> Result<Dialogue> {
    let kept = timeline::of(ledger, run)?.transcripts.into_iter().nth(number);
    let kept = kept.ok_or_else(|| Error::not_found("transcript", &number.to_string()))?;
    shared_files::fetch(ledger, run)?;
    let path = ledger.home.path().join(&kept.file.path);
    let input = BufReader::new(File::open(&path).map_err(Error::io("read", &path))?);
    let mut all = troth_audit::transcript::dialogue::read(input).skip(from);
    let lines = all.by_ref().take(LINES_PER_PAGE).collect();
    Ok(Dialogue { step: kept.site.label(), lines, next: all.next().map(|_| from + LINES_PER_PAGE) })
}

/// Oldest first.
pub fn lanes(ledger: &Ledger, run: &RunId) -> Result<Vec<LaneEvidence>> {
    let seals = timeline::of(ledger, run)?.seals;
    shared_files::fetch(ledger, run)?;
    let mut lanes = Vec::new();
    for entry in ledger.home.run_files(run).read_dir().into_iter().flatten().flatten() {
        let folder = entry.path();
        let Some(evidence) = Evidence::read(&folder) else { continue };
        let verification = lanes::verify(&ledger.home, &folder, None)?;
        let intact = evidence.phases.iter().filter(|_| verification.problems.is_empty());
        let logs = intact.map(|phase| tail(&folder, &phase.log).unwrap_or_default()).collect();
        let step = seals.iter().find(|(_, file)| {
            Path::new(&file.path).parent().is_some_and(|its| folder.ends_with(its))
        });
        lanes.push(LaneEvidence {
            step: step.map(|(site, _)| site.label()),
            evidence_dir: folder,
            evidence,
            verification,
            logs,
        });
    }
    lanes.sort_by_key(|lane| lane.evidence.started_at);
    Ok(lanes)
}

/// Steps can write in `run.dir`, so a link there must not lead the reader out of it.
fn tail(folder: &Path, name: &str) -> Option<String> {
    let path = fs::canonicalize(folder.join(name)).ok().filter(|path| path.starts_with(folder))?;
    let (mut file, mut bytes) = (File::open(path).ok()?, Vec::new());
    let skipped = file.metadata().ok()?.len().saturating_sub(LOG_TAIL_BYTES);
    file.seek(SeekFrom::Start(skipped)).and_then(|_| file.read_to_end(&mut bytes)).ok()?;
    Some(format!("{}{}", if skipped > 0 { "…" } else { "" }, String::from_utf8_lossy(&bytes)))
}
