//! Gathers evidence and has it audited: a stored run's, a bundle's, or another system's.

mod beside;
mod bundle;
mod stored_runs;

use std::{
    fs::{self, File},
    io::BufReader,
    path::{Path, PathBuf},
};

use troth_audit::{
    Kind, Violation,
    foreign::{self, Spec},
    run::RunEvidence,
    transcript::{Format, Transcript},
};
pub use troth_audit::{Report, Verdict, transcript::Summary};
use troth_load::snapshot::read_text;
use troth_machine::{Event, StoredFile};
use troth_plan::{Digest, RunId};
use troth_runtime::{digest_of, path_text};

pub use self::bundle::{audit_bundle, export};
use self::{beside::Discrepancy, stored_runs::Live};
use crate::{Error, Ledger, Result};

/// The run's stored transcripts are used along with the `given` ones.
pub fn audit_run(ledger: &Ledger, run: &RunId, given: &[PathBuf]) -> Result<Report> {
    let stored = |file: &StoredFile| {
        let path = ledger.home.path().join(&file.path);
        path.exists().then(|| Ok((digest_of(&path)?, read_transcript(&path)?))).transpose()
    };
    let live = Live::new(ledger);
    let (runs, discrepancies) = live.gather(run)?;
    let report = audit_runs(&runs, &discrepancies, stored, given)?;
    live.check().map(|()| report)
}

/// `stored` gives a transcript that an event names, with its digest as it is now.
fn audit_runs(
    runs: &[RunEvidence<'_>],
    discrepancies: &[Discrepancy],
    stored: impl Fn(&StoredFile) -> Result<Option<(Digest, Transcript)>>,
    given: &[PathBuf],
) -> Result<Report> {
    let (mut transcripts, mut gaps, mut altered) =
        (read_transcripts(given)?, Vec::new(), Vec::new());
    for (run, index, file) in stored_files(runs) {
        match stored(file)? {
            Some((digest, transcript)) if digest == file.sha256 => transcripts.push(transcript),
            Some((_, transcript)) => altered.push(Violation {
                index,
                kind: Kind::BrokenChain,
                action: String::new(),
                entity_type: run
                    .definition
                    .as_ref()
                    .map(|definition| definition.plan.name.clone())
                    .unwrap_or_default(),
                detail: "the stored transcript does not match the digest that this event recorded"
                    .to_owned(),
                run: Some(run.id.clone()),
                transcript: Some(transcript.name),
            }),
            None => gaps.push(format!("the transcript {} is missing", file.path)),
        }
    }
    let mut report = troth_audit::run::audit(runs, &transcripts);
    report.violations.extend(altered);
    report.gaps.extend(gaps);
    discrepancies.iter().for_each(|each| each.add_to(&mut report));
    Ok(report)
}

fn stored_files<'a>(
    runs: &'a [RunEvidence<'a>],
) -> impl Iterator<Item = (&'a RunEvidence<'a>, u64, &'a StoredFile)> {
    runs.iter().flat_map(|run| {
        run.outline.events().flat_map(move |(index, event)| {
            let files = if let Event::AgentReported { report, .. } = event {
                report.transcripts.as_slice()
            } else {
                &[]
            };
            files.iter().map(move |file| (run, index, file))
        })
    })
}

pub fn audit_foreign(
    spec: &Path,
    rows: &Path,
    transcripts: &[PathBuf],
    version: Option<&str>,
) -> Result<Report> {
    let (text, bytes) = (read_text(spec)?, fs::read(spec).map_err(Error::io("read", spec))?);
    let spec = Spec::parse(&text, &bytes)
        .map_err(|cause| Error::Usage(format!("`{}` is not a spec: {cause}", spec.display())))?;
    let transcripts = read_transcripts(transcripts)?;
    let pins = transcripts
        .iter()
        .filter_map(|transcript| transcript.spec_version.as_deref())
        .chain(version);
    let is_pinned = spec.is_pinned_by(pins).map_err(Error::Usage)?;
    let audit = |file| {
        foreign::audit(&spec, is_pinned, BufReader::new(troth_audit::decoded(file)), &transcripts)
    };
    File::open(rows).and_then(audit).map_err(Error::io("read", rows))
}

pub fn summarise_transcript(path: &Path) -> Result<Summary> {
    let transcript = read_transcript(path)?;
    if transcript.format == Format::Unknown && transcript.bad_lines != 1 {
        return Err(Error::Usage(format!(
            "`{}` is not a transcript of Claude Code or Codex, nor ATIF, OpenTelemetry or OTS",
            path.display()
        )));
    }
    Ok(transcript.summary())
}

fn read_transcript(path: &Path) -> Result<Transcript> {
    // A pipe can be read only once.
    let piped = (!path.is_file()).then(|| fs::read(path)).transpose();
    let read = |piped: Option<Vec<u8>>| match piped {
        Some(bytes) => Transcript::read(path_text(path), || Ok(bytes.as_slice())),
        None => Transcript::read(path_text(path), || File::open(path)),
    };
    piped.and_then(read).map_err(Error::io("read", path))
}

/// Each file, and the files of a Claude Code session's sub-agents.
fn read_transcripts(paths: &[PathBuf]) -> Result<Vec<Transcript>> {
    let with_subagents = |path: &PathBuf| {
        let mut beside: Vec<_> = path
            .with_extension("")
            .join("subagents")
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .collect();
        beside.retain(|file| file.extension().is_some_and(|extension| extension == "jsonl"));
        beside.sort();
        [path.clone()].into_iter().chain(beside)
    };
    paths.iter().flat_map(with_subagents).map(|path| read_transcript(&path)).collect()
}
