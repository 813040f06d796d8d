//! The stored bytes of a run and its children. Nothing in them is trusted until it is verified.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troth_audit::run::RunEvidence;
use troth_ledger::{Head, ONWARD, Row, chain::Fault};
use troth_machine::{Event, Record, Start};
use troth_plan::{Definition, Digest, RunId, digest::sha256};
use troth_runtime::shared_files;

use super::beside::{self, Discrepancy};
use crate::{Error, Ledger, Result};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct StoredRuns {
    /// The run itself comes first.
    pub runs: Vec<Chain>,
    /// Large values and pinned definitions, by digest.
    blobs: BTreeMap<Digest, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub discrepancies: Vec<Discrepancy>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Chain {
    pub id: RunId,
    /// Where the index says that the chain ends.
    head: Option<Head>,
    rows: Vec<Row>,
}

impl StoredRuns {
    pub(super) fn gather(ledger: &Ledger, run: &RunId) -> Result<Self> {
        let mut gathered = Self::default();
        let mut pending = vec![run.to_owned()];
        while let Some(id) = pending.pop() {
            let entry = ledger.store.run(&id)?;
            let head = entry.as_ref().map(|entry| entry.head.clone());
            let mut rows = ledger.store.rows(&id, 0..ONWARD)?;
            // A run that is being driven may have grown between the two reads.
            if let Some(head) = head.as_ref().filter(|_| {
                ledger.store.run(&id).is_ok_and(|now| now.map(|entry| entry.head) != head)
            }) {
                rows.truncate(head.length as usize);
            }
            if (head.is_none() && rows.is_empty())
                || gathered.runs.iter().any(|known| known.id == id)
            {
                continue;
            }
            let chain = Chain { id, head, rows };
            let mut fetched = Ok(());
            let mut fetch = |digest: &Digest| {
                let bytes =
                    ledger.store.blob(digest).map_err(|error| fetched = Err(error)).ok()??;
                gathered
                    .blobs
                    .insert(digest.to_owned(), String::from_utf8_lossy(&bytes).into_owned());
                Some(bytes)
            };
            let Read { records, damage, newer } = chain.read(&mut fetch);
            for Record { event, .. } in &records {
                match event {
                    Event::RunStarted(start) => {
                        fetch(&start.digest);
                        pending.extend(start.retry.as_ref().map(|retry| retry.of.clone()));
                    }
                    Event::CallStarted { call, .. } => pending.extend(call.child.clone()),
                    Event::StepSuspended { child, .. } => pending.extend(child.clone()),
                    _ => {}
                }
            }
            fetched?;
            shared_files::fetch(ledger, &chain.id)?;
            if let Some(entry) = entry.filter(|_| damage.is_none() && newer.is_none()) {
                gathered.discrepancies.extend(beside::compare(ledger, &entry, &records)?);
            }
            gathered.runs.push(chain);
        }
        if gathered.runs.is_empty() { Err(Error::not_found("run", run)) } else { Ok(gathered) }
    }

    pub(super) fn verify(&self) -> Vec<RunEvidence> {
        let mut definitions: BTreeMap<Digest, Option<Definition>> = BTreeMap::new();
        let verify = |chain: &Chain| {
            let Read { records, damage, newer } =
                chain.read(|digest| self.blobs.get(digest).map(|text| text.clone().into_bytes()));
            let definition = match records.first().map(|record| &record.event) {
                Some(Event::RunStarted(start)) => definitions
                    .entry(start.digest.clone())
                    .or_insert_with(|| self.definition(start))
                    .clone(),
                _ => None,
            };
            RunEvidence { id: chain.id.clone(), definition, records, damage, newer }
        };
        self.runs.iter().map(verify).collect()
    }

    fn definition(&self, Start { digest, language, .. }: &Start) -> Option<Definition> {
        let text = self.blobs.get(digest).filter(|text| sha256(text) == *digest)?;
        Some(
            troth_load::pinned(troth_load::Pinned {
                language: *language,
                ..serde_json::from_str(text).ok()?
            })
            .ok()?
            .definition,
        )
    }
}

/// The records up to the first that is damaged, or from a newer Troth.
struct Read {
    records: Vec<Record>,
    damage: Option<(u64, String)>,
    newer: Option<u64>,
}

impl Chain {
    fn read(&self, mut blob: impl FnMut(&Digest) -> Option<Vec<u8>>) -> Read {
        let mut head = Head::start(&self.id);
        let (mut records, mut newer) = (Vec::new(), None);
        for row in &self.rows {
            match head.read(row, &mut blob) {
                Ok(record) => records.extend(newer.is_none().then_some(record)),
                // Its hash is right, and the rest of the chain can be verified without reading it.
                Err(Fault::Newer(seq)) => {
                    newer.get_or_insert(seq);
                    head = Head { length: seq + 1, hash: row.hash.clone() };
                }
                Err(fault) => {
                    return Read { records, damage: Some((fault.seq(), fault.to_string())), newer };
                }
            }
        }
        let damage = match &self.head {
            Some(expected) if *expected == head => None,
            Some(expected) if expected.length > head.length => Some(format!(
                "the events from {} to {} are missing",
                head.length,
                expected.length - 1
            )),
            Some(_) => Some("the events do not end where the run's index says".to_owned()),
            None => Some("the run is missing from the index".to_owned()),
        };
        Read { records, damage: damage.map(|damage| (head.length, damage)), newer }
    }
}
