//! The files that a run leaves beside its events: agents' transcripts, and lanes' evidence.

use std::{
    fs::{self, File},
    io::{BufReader, Read, Seek, SeekFrom},
    path::{Path, PathBuf},
};

use serde::Serialize;
pub use troth_audit::transcript::dialogue::{Line, Voice};
use troth_lane::{Evidence, Verification};

use crate::{Engine, Error, Result};

const LINES_PER_PAGE: usize = 200;
/// A build's trouble is at the end of its log.
const LOG_TAIL_BYTES: u64 = 64 * 1024;

/// The JSON keys here, and in the types below, are a promise.
#[derive(Debug, Serialize)]
pub struct Dialogue {
    pub step: String,
    pub lines: Vec<Line>,
    /// The `from` of the next page.
    pub next: Option<usize>,
}

#[derive(Debug, Serialize)]
pub struct LaneExhibit {
    pub evidence_dir: PathBuf,
    pub evidence: Evidence,
    pub verification: Verification,
    /// The end of each phase's log. Evidence that has been altered has none.
    pub logs: Vec<String>,
}

impl Engine {
    /// One page of the run's transcript of this number.
    pub fn dialogue(&self, run: &str, number: usize, from: usize) -> Result<Dialogue> {
        let kept = self.timeline(run)?.transcripts.into_iter().nth(number);
        let kept = kept.ok_or_else(|| Error::not_found("transcript", &number.to_string()))?;
        self.fetch(run)?;
        let path = self.home.path().join(&kept.file.path);
        let input = BufReader::new(File::open(&path).map_err(Error::io("read", &path))?);
        let mut all = troth_audit::transcript::dialogue::read(input).skip(from);
        let lines = all.by_ref().take(LINES_PER_PAGE).collect();
        Ok(Dialogue {
            step: kept.site.label(),
            lines,
            next: all.next().map(|_| from + LINES_PER_PAGE),
        })
    }

    /// Oldest first.
    pub fn lane_exhibits(&self, run: &str) -> Result<Vec<LaneExhibit>> {
        self.entry(run)?;
        self.fetch(run)?;
        let mut exhibits = Vec::new();
        for entry in self.home.run_files(run).read_dir().into_iter().flatten().flatten() {
            let folder = entry.path();
            let Some(evidence) = Evidence::read(&folder) else { continue };
            let verification = self.home.verify_lane(&folder, None)?;
            let intact = evidence.phases.iter().filter(|_| verification.problems.is_empty());
            let logs = intact.map(|phase| tail(&folder, &phase.log).unwrap_or_default()).collect();
            exhibits.push(LaneExhibit { evidence_dir: folder, evidence, verification, logs });
        }
        exhibits.sort_by_key(|exhibit| exhibit.evidence.started_at);
        Ok(exhibits)
    }
}

/// Steps can write in `run.dir`, so a link there must not lead the reader out of it.
fn tail(folder: &Path, name: &str) -> Option<String> {
    let path = fs::canonicalize(folder.join(name)).ok().filter(|path| path.starts_with(folder))?;
    let (mut file, mut bytes) = (File::open(path).ok()?, Vec::new());
    let skipped = file.metadata().ok()?.len().saturating_sub(LOG_TAIL_BYTES);
    file.seek(SeekFrom::Start(skipped)).and_then(|_| file.read_to_end(&mut bytes)).ok()?;
    Some(format!("{}{}", if skipped > 0 { "…" } else { "" }, String::from_utf8_lossy(&bytes)))
}
