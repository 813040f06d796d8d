//! What a person relies on besides a run's events: the indexes that lists are drawn from, and the
//! evidence of its lanes. Both are compared with the events where they are stored, and a bundle
//! carries the result.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::json;
use troth_audit::{Kind, Report, Violation, run::Outline};
use troth_ledger::RunEntry;
use troth_machine::{Run, Status, StoredFile, Trace};
use troth_plan::{RunId, suggest, value};
use troth_runtime::{digest_of, index_entry, lanes};

use crate::{Ledger, Result, evidence};

/// Part of a bundle, and so a stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct Discrepancy {
    run: RunId,
    workflow: String,
    event: u64,
    subject: Subject,
    detail: String,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Subject {
    Index,
    AlteredEvidence,
    MissingEvidence,
}

impl Discrepancy {
    /// An index is held only to events that are themselves sound.
    pub(super) fn add_to(&self, report: &mut Report) {
        let is_of_events = |each: &Violation| {
            each.run.as_ref() == Some(&self.run)
                && !matches!(each.kind, Kind::AlteredIndex | Kind::AlteredEvidence)
        };
        let kind = match self.subject {
            Subject::Index if report.violations.iter().any(is_of_events) => return,
            Subject::Index => Kind::AlteredIndex,
            Subject::AlteredEvidence => Kind::AlteredEvidence,
            Subject::MissingEvidence => return report.gaps.push(self.detail.clone()),
        };
        report.violations.push(Violation {
            index: self.event,
            kind,
            action: String::new(),
            entity_type: self.workflow.clone(),
            detail: self.detail.clone(),
            run: Some(self.run.clone()),
            transcript: None,
        });
    }
}

/// `run` is the fold of the whole chain that `entry` ends.
pub(super) fn compare(
    ledger: &Ledger,
    entry: &RunEntry,
    outline: &Outline,
    run: Option<&Run>,
) -> Result<Vec<Discrepancy>> {
    let Some(start) = outline.start() else { return Ok(Vec::new()) };
    let mut found = lanes(ledger, &entry.id, outline)?;
    if let Some(run) = run {
        found.extend(
            indexes(ledger, entry, run)?
                .into_iter()
                .map(|detail| (run.length - 1, Subject::Index, detail)),
        );
    }
    let place = |(event, subject, detail)| Discrepancy {
        run: entry.id.clone(),
        workflow: start.workflow.clone(),
        event,
        subject,
        detail,
    };
    Ok(found.into_iter().map(place).collect())
}

fn indexes(ledger: &Ledger, entry: &RunEntry, run: &Run) -> Result<Vec<String>> {
    // The audit says of this one that its last events may be lost.
    if run.status() == Status::Running && entry.status.is_final() {
        return Ok(Vec::new());
    }
    // To the millisecond, as they are stored.
    let columns = |entry: &RunEntry| {
        let RunEntry { workflow, file, digest, is_listed, status, cost_usd, .. } = entry;
        value::into_map(json!({
            "workflow": workflow, "file": file, "digest": digest, "is_listed": is_listed, "status": status, "cost_usd": cost_usd,
            "started_at": entry.started_at.as_millisecond(), "updated_at": entry.updated_at.as_millisecond(),
            "wake_at": entry.wake_at.map(|at| at.as_millisecond()), "worked_ms": entry.worked.as_millis() as u64,
        }))
    };
    let (stored, due) = (columns(entry), columns(&index_entry(run, entry.head.clone())));
    let differing =
        stored.iter().zip(due.values()).filter(|((_, stored), due)| !value::equal(stored, due));
    let mut faults: Vec<_> = differing
        .map(|((name, stored), due)| {
            format!("the list of runs has {stored} as `{name}`, where the events give {due}")
        })
        .collect();

    let mut listed = ledger.store.questions()?;
    listed.retain(|open| open.run == run.id);
    let is_same = listed.len() == run.questions.len()
        && listed.iter().all(|open| {
            open.workflow == run.start.workflow && run.questions.contains(&open.question)
        });
    // A run that has grown meanwhile has other questions by right.
    if !is_same && ledger.entry(&run.id)?.head == entry.head {
        faults.push(format!(
            "the inbox does not hold what the events leave open, which is {}",
            suggest::count(run.questions.len(), "question")
        ));
    }
    Ok(faults)
}

fn lanes(ledger: &Ledger, run: &RunId, outline: &Outline) -> Result<Vec<(u64, Subject, String)>> {
    let is_lane = |trace: &&Trace| trace.driver == "lane";
    let traces: Vec<_> = outline
        .events()
        .filter_map(|(seq, event)| Some((seq, event.trace().filter(is_lane)?)))
        .collect();
    let mut found = Vec::new();
    for (seq, trace) in &traces {
        found.extend(
            pinned_evidence(ledger, &trace.evidence)?
                .map(|(subject, detail)| (*seq, subject, detail)),
        );
    }
    // Release 0.1.0 recorded no digests, so its evidence can be held only to its signature.
    if let Some((seq, _)) =
        traces.iter().find(|(_, trace)| trace.evidence.is_empty() && trace.error.is_none())
    {
        let left = evidence::lanes(ledger, run)?;
        for lane in &left {
            found.extend(
                altered(ledger, &lane.evidence_dir)?
                    .map(|detail| (*seq, Subject::AlteredEvidence, detail)),
            );
        }
        if left.len() < traces.iter().filter(|(_, trace)| trace.error.is_none()).count() {
            found.push((
                *seq,
                Subject::MissingEvidence,
                format!("the evidence of a lane of run {run} is missing"),
            ));
        }
    }
    Ok(found)
}

fn pinned_evidence(ledger: &Ledger, seals: &[StoredFile]) -> Result<Option<(Subject, String)>> {
    let place = |seal: &StoredFile| ledger.home.path().join(&seal.path);
    let Some(folder) = seals.first().and_then(|seal| Some(place(seal).parent()?.to_owned())) else {
        return Ok(None);
    };
    if !folder.exists() {
        return Ok(Some((
            Subject::MissingEvidence,
            format!("the lane evidence {} is missing", folder.display()),
        )));
    }
    let detail =
        match seals.iter().find(|seal| digest_of(&place(seal)).ok().as_ref() != Some(&seal.sha256))
        {
            Some(seal) => {
                Some(format!("{} is not the file that this step left", place(seal).display()))
            }
            None => altered(ledger, &folder)?,
        };
    Ok(detail.map(|detail| (Subject::AlteredEvidence, detail)))
}

fn altered(ledger: &Ledger, folder: &Path) -> Result<Option<String>> {
    let problems = lanes::verify(&ledger.home, folder, None)?.problems;
    Ok(problems.first().map(|problem| format!("in {}, {}", folder.display(), problem.message)))
}
