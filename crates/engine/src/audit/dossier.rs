//! The stored bytes of a run and its children. Nothing in them is trusted until it is verified.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troth_audit::run::RunEvidence;
use troth_ledger::{Head, ONWARD, Row};
use troth_machine::{Event, Record};
use troth_plan::{Definition, digest::sha256};

use super::beside::{self, Discrepancy};
use crate::{Engine, Error, Result};

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Dossier {
    /// The run itself comes first.
    pub runs: Vec<Chain>,
    /// Large values and pinned definitions, by digest.
    blobs: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub discrepancies: Vec<Discrepancy>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Chain {
    pub id: String,
    /// Where the index says that the chain ends.
    head: Option<Head>,
    rows: Vec<Row>,
}

impl Dossier {
    pub(super) fn gather(engine: &Engine, run: &str) -> Result<Self> {
        let mut dossier = Self::default();
        let mut pending = vec![run.to_owned()];
        while let Some(id) = pending.pop() {
            let entry = engine.store.run(&id)?;
            let head = entry.as_ref().map(|entry| entry.head.clone());
            let mut rows = engine.store.rows(&id, 0..ONWARD)?;
            // A run that is being driven may have grown between the two reads.
            if let Some(head) = head.as_ref().filter(|_| {
                engine.store.run(&id).is_ok_and(|now| now.map(|entry| entry.head) != head)
            }) {
                rows.truncate(head.length as usize);
            }
            if (head.is_none() && rows.is_empty())
                || dossier.runs.iter().any(|known| known.id == id)
            {
                continue;
            }
            let chain = Chain { id, head, rows };
            let mut fetched = Ok(());
            let mut fetch = |digest: &str| {
                let bytes =
                    engine.store.blob(digest).map_err(|error| fetched = Err(error)).ok()??;
                dossier
                    .blobs
                    .insert(digest.to_owned(), String::from_utf8_lossy(&bytes).into_owned());
                Some(bytes)
            };
            let (records, damage) = chain.read(&mut fetch);
            for Record { event, .. } in &records {
                match event {
                    Event::RunStarted(start) => _ = fetch(&start.digest),
                    Event::CallStarted { call, .. } => pending.extend(call.child.clone()),
                    Event::StepSuspended { child, .. } => pending.extend(child.clone()),
                    _ => {}
                }
            }
            fetched?;
            engine.fetch(&chain.id)?;
            if let Some(entry) = entry.filter(|_| damage.is_none()) {
                dossier.discrepancies.extend(beside::compare(engine, &entry, &records)?);
            }
            dossier.runs.push(chain);
        }
        if dossier.runs.is_empty() { Err(Error::not_found("run", run)) } else { Ok(dossier) }
    }

    pub(super) fn verify(&self) -> Vec<RunEvidence> {
        let mut definitions: BTreeMap<String, Option<Definition>> = BTreeMap::new();
        let verify = |chain: &Chain| {
            let (records, damage) =
                chain.read(|digest| self.blobs.get(digest).map(|text| text.clone().into_bytes()));
            let definition = match records.first().map(|record| &record.event) {
                Some(Event::RunStarted(start)) => definitions
                    .entry(start.digest.clone())
                    .or_insert_with(|| self.definition(&start.digest))
                    .clone(),
                _ => None,
            };
            RunEvidence { id: chain.id.clone(), definition, records, damage }
        };
        self.runs.iter().map(verify).collect()
    }

    fn definition(&self, digest: &str) -> Option<Definition> {
        let text = self.blobs.get(digest).filter(|text| sha256(text) == digest)?;
        Some(troth_load::pinned(serde_json::from_str(text).ok()?).ok()?.definition)
    }
}

impl Chain {
    /// The records up to the first fault, and that fault.
    fn read(
        &self,
        mut blob: impl FnMut(&str) -> Option<Vec<u8>>,
    ) -> (Vec<Record>, Option<(u64, String)>) {
        let mut head = Head::start(&self.id);
        let mut records = Vec::new();
        for row in &self.rows {
            match head.read(row, &mut blob) {
                Ok(record) => records.push(record),
                Err(fault) => return (records, Some((fault.seq(), fault.to_string()))),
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
        (records, damage.map(|damage| (head.length, damage)))
    }
}
