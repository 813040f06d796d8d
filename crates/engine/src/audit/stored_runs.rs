//! The stored bytes of a run and its children, in a ledger or a bundle. Nothing in them is trusted until it is verified.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
};

use serde::{Deserialize, Serialize};
use troth_audit::run::{Outline, Records, RunEvidence};
use troth_ledger::{Head, ONWARD, Row, chain::Fault};
use troth_machine::{Event, Record, Run, Start, evolve};
use troth_plan::{Definition, Digest, RunId, digest::sha256};
use troth_runtime::shared_files;

use super::beside::{self, Discrepancy};
use crate::{Error, Ledger, Result};

const PAGE: u64 = 512;

/// As a bundle holds them.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct StoredRuns {
    /// The run itself comes first.
    runs: Vec<Chain>,
    /// Large values and pinned definitions, by digest.
    blobs: BTreeMap<Digest, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub discrepancies: Vec<Discrepancy>,
}

#[derive(Serialize, Deserialize)]
struct Chain {
    id: RunId,
    /// Where the index says that the chain ends.
    head: Option<Head>,
    rows: Vec<Row>,
}

/// A ledger, which is read again for each pass.
pub(super) struct Live<'l> {
    ledger: &'l Ledger,
    /// Where the index ended each run when it was first looked at.
    heads: RefCell<BTreeMap<RunId, Head>>,
    blobs_read: RefCell<BTreeSet<Digest>>,
    /// The store's own, which must not be taken for damage.
    failure: RefCell<Option<troth_ledger::Error>>,
}

trait Source {
    fn rows(&self, run: &RunId) -> Box<dyn Iterator<Item = Row> + '_>;
    fn blob(&self, digest: &Digest) -> Option<Vec<u8>>;
}

impl Source for StoredRuns {
    fn rows(&self, run: &RunId) -> Box<dyn Iterator<Item = Row> + '_> {
        let chain = self.runs.iter().find(|chain| chain.id == *run);
        Box::new(chain.into_iter().flat_map(|chain| &chain.rows).cloned())
    }

    fn blob(&self, digest: &Digest) -> Option<Vec<u8>> {
        self.blobs.get(digest).map(|text| text.clone().into_bytes())
    }
}

impl Source for Live<'_> {
    fn rows(&self, run: &RunId) -> Box<dyn Iterator<Item = Row> + '_> {
        let (store, run, head) =
            (&self.ledger.store, run.clone(), self.heads.borrow().get(run).cloned());
        let id = run.clone();
        let page = move |from| self.note(store.page(&run, from..ONWARD, PAGE));
        let pages =
            std::iter::successors(page(0), move |last| page(last.get(PAGE as usize - 1)?.seq + 1));
        // A run that is being driven has grown since, which its index then shows too.
        let is_new = move |row: &Row| {
            head.as_ref().is_some_and(|head| {
                row.seq == head.length
                    && self.note(store.run(&id)).flatten().is_some_and(|now| now.head != *head)
            })
        };
        Box::new(pages.flatten().take_while(move |row| !is_new(row)))
    }

    fn blob(&self, digest: &Digest) -> Option<Vec<u8>> {
        self.blobs_read.borrow_mut().insert(digest.clone());
        self.note(self.ledger.store.blob(digest))?
    }
}

impl<'l> Live<'l> {
    pub(super) fn new(ledger: &'l Ledger) -> Self {
        let (heads, blobs_read, failure) = Default::default();
        Self { ledger, heads, blobs_read, failure }
    }

    /// The run, those that it started, and those that it retries.
    pub(super) fn gather(&self, run: &RunId) -> Result<(Vec<RunEvidence<'_>>, Vec<Discrepancy>)> {
        let (ledger, mut pending) = (self.ledger, vec![run.to_owned()]);
        let (mut runs, mut discrepancies, mut seen) = (Vec::new(), Vec::new(), BTreeSet::new());
        let mut definitions = BTreeMap::new();
        while let Some(id) = pending.pop() {
            if !seen.insert(id.clone()) {
                continue;
            }
            let entry = ledger.store.run(&id)?;
            let head = entry.as_ref().map(|entry| entry.head.clone());
            if head.is_none() && ledger.store.page(&id, 0..ONWARD, 1)?.is_empty() {
                continue;
            }
            self.heads.borrow_mut().extend(head.clone().map(|head| (id.clone(), head)));
            let mut folded: Option<Run> = None;
            let fold = |seq, record: &Record| match (&mut folded, &record.event) {
                (Some(run), _) => evolve(run, record),
                // A lost definition is reported by itself.
                (None, Event::RunStarted(start)) if seq == 0 => {
                    folded = ledger.definition(start).ok().map(|definition| {
                        Run::new(id.clone(), definition, (**start).clone(), record.at)
                    })
                }
                _ => {}
            };
            let evidence = verify(self, &id, head.as_ref(), &mut definitions, fold);
            self.check()?;
            pending.extend(evidence.outline.events().filter_map(|(_, event)| match event {
                Event::RunStarted(start) => Some(start.retry.as_ref()?.of.clone()),
                Event::CallStarted { call, .. } => call.child.clone(),
                Event::StepSuspended { child, .. } => child.clone(),
                _ => None,
            }));
            shared_files::fetch(ledger, &id)?;
            if let Some(entry) =
                entry.filter(|_| evidence.damage.is_none() && evidence.newer.is_none())
            {
                discrepancies.extend(beside::compare(
                    ledger,
                    &entry,
                    &evidence.outline,
                    folded.as_ref(),
                )?);
            }
            runs.push(evidence);
        }
        if runs.is_empty() { Err(Error::not_found("run", run)) } else { Ok((runs, discrepancies)) }
    }

    /// All that has been gathered, for a bundle.
    pub(super) fn copy(
        &self,
        runs: &[RunEvidence<'_>],
        discrepancies: Vec<Discrepancy>,
    ) -> Result<StoredRuns> {
        let chain = |run: &RunEvidence<'_>| {
            let head = self.heads.borrow().get(&run.id).cloned();
            Chain { id: run.id.clone(), head, rows: self.rows(&run.id).collect() }
        };
        let blob = |digest: Digest| {
            Some((digest.clone(), String::from_utf8_lossy(&self.blob(&digest)?).into_owned()))
        };
        let blobs = self.blobs_read.take().into_iter().filter_map(blob).collect();
        let copy = StoredRuns { runs: runs.iter().map(chain).collect(), blobs, discrepancies };
        self.check().map(|()| copy)
    }

    /// Whether all that was read has come whole.
    pub(super) fn check(&self) -> Result<()> {
        self.failure.take().map_or(Ok(()), |failure| Err(failure.into()))
    }

    fn note<T>(&self, read: troth_ledger::Result<T>) -> Option<T> {
        read.map_err(|failure| self.failure.replace(Some(failure))).ok()
    }
}

impl StoredRuns {
    pub(super) fn verify(&self) -> Vec<RunEvidence<'_>> {
        let mut definitions = BTreeMap::new();
        self.runs
            .iter()
            .map(|chain| verify(self, &chain.id, chain.head.as_ref(), &mut definitions, |_, _| {}))
            .collect()
    }
}

/// The part of a chain that has been found sound.
struct Verified<'s> {
    source: &'s dyn Source,
    run: RunId,
    length: usize,
}

impl Records for Verified<'_> {
    fn read(&self) -> Box<dyn Iterator<Item = Record> + '_> {
        let (mut head, rows) =
            (Head::start(&self.run), self.source.rows(&self.run).take(self.length));
        Box::new(rows.map_while(move |row| head.read(&row, |digest| self.source.blob(digest)).ok()))
    }
}

/// `hear` gets the records up to the first that is damaged, or from a newer Troth.
fn verify<'s>(
    source: &'s dyn Source,
    id: &RunId,
    indexed: Option<&Head>,
    definitions: &mut BTreeMap<Digest, Option<Definition>>,
    mut hear: impl FnMut(u64, &Record),
) -> RunEvidence<'s> {
    let (mut head, mut outline, mut newer, mut fault) =
        (Head::start(id), Outline::default(), None, None);
    for row in source.rows(id) {
        match head.read(&row, |digest| source.blob(digest)) {
            Ok(record) if newer.is_none() => {
                hear(row.seq, &record);
                outline.add(record.event);
            }
            Ok(_) => {}
            // Its hash is right, and the rest of the chain can be verified without reading it.
            Err(Fault::Newer(seq)) => {
                newer.get_or_insert(seq);
                head = Head { length: seq + 1, hash: row.hash };
            }
            Err(found) => {
                fault = Some(found.to_string());
                break;
            }
        }
    }
    let damage = fault.or_else(|| match indexed {
        Some(expected) if *expected == head => None,
        Some(expected) if expected.length > head.length => {
            Some(format!("the events from {} to {} are missing", head.length, expected.length - 1))
        }
        Some(_) => Some("the events do not end where the run's index says".to_owned()),
        None => Some("the run is missing from the index".to_owned()),
    });
    let definition = outline.start().and_then(|start| {
        definitions.entry(start.digest.clone()).or_insert_with(|| definition(source, start)).clone()
    });
    let records = Verified { source, run: id.clone(), length: outline.length() as usize };
    RunEvidence {
        id: id.clone(),
        definition,
        records: Box::new(records),
        outline,
        damage: damage.map(|damage| (head.length, damage)),
        newer,
    }
}

fn definition(source: &dyn Source, Start { digest, language, .. }: &Start) -> Option<Definition> {
    let bytes = source.blob(digest).filter(|bytes| sha256(bytes) == *digest)?;
    let pinned = troth_load::Pinned { language: *language, ..serde_json::from_slice(&bytes).ok()? };
    Some(troth_load::pinned(pinned).ok()?.definition)
}
