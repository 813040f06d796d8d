//! Runs of a workflow-server corpus. Nothing drives them: each moves when its agent calls.

use std::{
    cell::{Ref, RefCell},
    fs,
    path::Path,
    sync::Arc,
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use troth_load::corpus;
use troth_machine::{
    Answer, Caller, Command, Places, Principal, Record, Relay, Run, SessionSettings, Source, Start,
};
use troth_plan::{Language, Map, RunId, id};
use troth_runtime::{
    Error, Journal, Ledger, Lock, Result, Runtime, path_text,
    stored::{Storable, Stored},
};

use crate::library::{Edition, Library};

/// The session that a planning folder belongs to. A stored format.
#[derive(Serialize, Deserialize)]
struct Planning {
    index: String,
}

impl Storable for Planning {
    const KIND: &str = "planning";
}

pub(crate) struct Session<'e> {
    pub index: String,
    pub edition: Arc<Edition>,
    pub settings: SessionSettings,
    ledger: &'e Ledger,
    journal: Journal,
    /// As far as they have been asked for.
    records: RefCell<Vec<Record>>,
    /// Only shows that a server has the run. Any number of servers may append to it.
    lock: Option<Lock>,
}

fn run_id(index: &str) -> RunId {
    format!("ws{}", index.to_lowercase()).into()
}

/// `seeds` go on top of the defaults.
pub(crate) fn begin<'e>(
    runtime: &'e Runtime,
    library: &Library,
    workflow: &str,
    settings: SessionSettings,
    seeds: Map,
) -> Result<Session<'e>> {
    let ledger = &runtime.ledger;
    const LETTERS: &[u8; 32] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
    let (edition, pinned) = library.pin(workflow)?;
    let index = loop {
        let index = id::spell_with(
            &troth_sys::host::random_bytes(6).map_err(|cause| Error::Setup(cause.to_string()))?,
            LETTERS,
        );
        if ledger.store.run(&run_id(&index))?.is_none() {
            break index;
        }
    };
    let defaults = edition
        .definition
        .plan
        .variables()
        .into_iter()
        .filter_map(|(name, declared)| Some((name.to_owned(), declared.default.clone()?)));
    let places = Places {
        root: path_text(&library.root),
        file: path_text(&library.root.join(workflow).join(corpus::WORKFLOW_FILE)),
        workdir: path_text(&troth_analysis::files::current_folder()?),
        dir: settings.planning_folder.clone().unwrap_or_default(),
        ..Places::default()
    };
    let start = Start {
        provenance: Default::default(),
        messages: Vec::new(),
        workflow: workflow.to_owned(),
        digest: pinned.digest.clone(),
        language: Language::CURRENT,
        principal: Principal::User(runtime.user.clone()),
        caller: Caller::Session(Box::new(settings.clone())),
        places,
        variables: defaults.chain(seeds).collect(),
        allowance: Default::default(),
        decisions: Vec::new(),
        retry: None,
    };
    let mut journal =
        Journal::begin(ledger, run_id(&index), edition.definition.clone(), start, pinned)?;
    journal.transact(&(), |_| Ok(()))?;
    Ok(Session {
        lock: ledger.try_lock(&journal.run().id)?,
        index,
        edition,
        settings,
        ledger,
        records: RefCell::default(),
        journal,
    })
}

pub(crate) fn open<'e>(
    runtime: &'e Runtime,
    library: &Library,
    index: &str,
) -> Result<Session<'e>> {
    let ledger = &runtime.ledger;
    let not_found = || Error::not_found("session", index);
    let entry = ledger.store.run(&run_id(index))?.ok_or_else(not_found)?;
    let journal = Journal::load(ledger, &entry.id)?;
    let edition = library.open(&entry.digest, || ledger.pinned(&journal.run().start))?;
    let Caller::Session(settings) = journal.run().start.caller.clone() else {
        return Err(not_found());
    };
    Ok(Session {
        index: index.to_uppercase(),
        edition,
        settings: *settings,
        ledger,
        records: RefCell::default(),
        lock: ledger.try_lock(&entry.id)?,
        journal,
    })
}

/// The index of the session that works in a planning folder.
pub(crate) fn index_in(ledger: &Ledger, folder: &str) -> Result<Option<String>> {
    Ok(Stored::<Planning>::find(ledger, folder)?.map(|stored| stored.value.index))
}

impl Session<'_> {
    pub(crate) fn run(&self) -> &Run {
        self.journal.run()
    }

    pub(crate) fn records(&self) -> Result<Ref<'_, Vec<Record>>> {
        let (run, known) = (self.run(), self.records.borrow().len() as u64);
        if known < run.length {
            self.records.borrow_mut().extend(self.ledger.records_in(&run.id, known..run.length)?);
        }
        Ok(self.records.borrow())
    }

    /// Takes in answers from the inbox, and whatever else other processes have recorded.
    pub(crate) fn refresh(&mut self) -> Result<()> {
        self.journal.refresh(&())?;
        self.lock.take_if(|_| self.journal.run().status().is_final());
        Ok(())
    }

    /// Records all of them, or none.
    pub(crate) fn relay(&mut self, agent: &str, relays: Vec<Relay>) -> Result<()> {
        self.apply(agent, &relays.into_iter().map(Command::Relay).collect::<Vec<_>>())
    }

    pub(crate) fn answer(&mut self, answer: Answer) -> Result<()> {
        self.apply(&answer.by.clone(), &[Command::Answer { answer, roles: Vec::new() }])
    }

    /// Makes this the session that the folder resumes, unless it has one.
    pub(crate) fn claim(&self, folder: &str) -> Result<()> {
        fs::create_dir_all(folder).map_err(Error::io("create", Path::new(folder)))?;
        Stored::new(folder.to_owned(), Planning { index: self.index.clone() })
            .save_once(self.ledger)
    }

    fn apply(&mut self, agent: &str, commands: &[Command]) -> Result<()> {
        self.journal.transact(&(), |journal| {
            commands.iter().try_for_each(|command| {
                journal.apply_as(
                    Source::Agent,
                    Principal::Agent(agent.to_owned()),
                    command,
                    Timestamp::now(),
                )
            })
        })
    }
}
