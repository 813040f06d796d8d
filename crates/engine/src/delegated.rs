//! Runs of a workflow-server corpus. Nothing drives them: each moves when its agent calls.

use std::{
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use troth_ledger::{Blob, Lock};
use troth_load::{
    ReadError, Snapshot,
    corpus::{self, Corpus},
};
use troth_machine::{
    Answer, Caller, Command, Places, Principal, Record, Relay, Run, Sitting, Source, Start,
};
use troth_plan::{Definition, Map, suggest};

use crate::{
    Engine, Error, Examined, Result, home,
    journal::Journal,
    stored::{Kept, Stored},
};

/// A corpus on disk.
pub struct Library {
    root: PathBuf,
    /// Those in use, by digest.
    editions: Mutex<HashMap<String, Weak<Edition>>>,
}

/// One workflow as a run pins it, with the techniques and resources that its agents read.
pub struct Edition {
    pub corpus: Corpus,
    pub definition: Definition,
}

impl Library {
    pub fn at(path: &Path) -> Result<Self> {
        path.metadata().map_err(|cause| ReadError::io(path, cause))?;
        let (root, _) = corpus::locate(path).ok_or_else(|| Error::Usage(format!("`{}` is not a workflow-server corpus: no folder in it has a `workflow.yaml` and `activities`", path.display())))?;
        Ok(Self { root, editions: Mutex::default() })
    }

    /// The files as they are now.
    pub fn live(&self) -> Corpus {
        Corpus::open(Snapshot::live(&self.root))
    }

    pub fn edition(&self, id: &str) -> Result<Arc<Edition>> {
        self.pin(id).map(|(edition, _)| edition)
    }

    /// Why a workflow does not load, if it does not.
    pub fn fault(&self, corpus: &Corpus, id: &str) -> Option<String> {
        self.load(corpus, id).err().map(|error| error.to_string())
    }

    fn pin(&self, id: &str) -> Result<(Arc<Edition>, Blob)> {
        let live = self.live();
        let ids = live.ids();
        if !ids.iter().any(|known| known == id) {
            return Err(Error::Usage(format!(
                "there is no workflow `{id}` ({})",
                suggest::instead(id, ids)
            )));
        }
        let pinned = live.pin(id)?;
        let blob = Blob::new(pinned.to_bytes());
        Ok((self.shelve(&blob.digest, || Ok(pinned))?, blob))
    }

    fn shelve(
        &self,
        digest: &str,
        pinned: impl FnOnce() -> Result<troth_load::Pinned>,
    ) -> Result<Arc<Edition>> {
        let mut editions = self.editions.lock();
        if let Some(known) = editions.get(digest).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let pinned = pinned()?;
        let corpus = Corpus::pinned(pinned.files);
        let edition = Arc::new(Edition { definition: self.load(&corpus, &pinned.entry)?, corpus });
        editions.insert(digest.to_owned(), Arc::downgrade(&edition));
        Ok(edition)
    }

    fn load(&self, corpus: &Corpus, id: &str) -> Result<Definition> {
        let troth_load::Loaded { definition, findings } = corpus.definition(id);
        let examined =
            Examined { root: self.root.clone(), sources: definition.sources.clone(), findings };
        if examined.errors().next().is_some() { Err(examined.into_error()) } else { Ok(definition) }
    }
}

/// The session that a planning folder belongs to. A stored format.
#[derive(Serialize, Deserialize)]
struct Planning {
    index: String,
}

impl Kept for Planning {
    const KIND: &str = "planning";
}

pub struct Session<'e> {
    pub index: String,
    pub edition: Arc<Edition>,
    pub sitting: Sitting,
    engine: &'e Engine,
    journal: Journal<'e>,
    /// Only shows that a server has the run. Any number of servers may append to it.
    lock: Option<Lock>,
}

fn run_id(index: &str) -> String {
    format!("ws{}", index.to_lowercase())
}

impl Engine {
    /// `seeds` go on top of the defaults.
    pub fn begin_session(
        &self,
        library: &Library,
        workflow: &str,
        sitting: Sitting,
        seeds: Map,
    ) -> Result<Session<'_>> {
        const LETTERS: &[u8; 32] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZ234567";
        let (edition, pinned) = library.pin(workflow)?;
        let index = loop {
            let index = crate::spell(&crate::random_bytes(6)?, LETTERS);
            if self.store.run(&run_id(&index))?.is_none() {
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
            root: home::text(&library.root),
            file: home::text(&library.root.join(workflow).join(corpus::WORKFLOW_FILE)),
            workdir: home::text(&home::current_folder()?),
            dir: sitting.planning_folder.clone().unwrap_or_default(),
            worktree: None,
        };
        let start = Start {
            workflow: workflow.to_owned(),
            digest: pinned.digest.clone(),
            principal: Principal::User(self.user.clone()),
            caller: Caller::Session(Box::new(sitting.clone())),
            places,
            variables: defaults.chain(seeds).collect(),
            allowance: Default::default(),
            decisions: Vec::new(),
        };
        let mut journal =
            Journal::begin(self, run_id(&index), edition.definition.clone(), start, pinned)?;
        journal.transact(&(), |_| Ok(()))?;
        Ok(Session {
            lock: self.store.try_lock(&journal.run.id)?,
            index,
            edition,
            sitting,
            engine: self,
            journal,
        })
    }

    pub fn session(&self, library: &Library, index: &str) -> Result<Session<'_>> {
        let not_found = || Error::not_found("session", index);
        let entry = self.store.run(&run_id(index))?.ok_or_else(not_found)?;
        let edition = library.shelve(&entry.digest, || self.pinned(&entry.digest))?;
        self.definitions.lock().insert(entry.digest, edition.definition.clone());
        let journal = Journal::load(self, &entry.id)?;
        let Caller::Session(sitting) = journal.run.start.caller.clone() else {
            return Err(not_found());
        };
        Ok(Session {
            index: index.to_uppercase(),
            edition,
            sitting: *sitting,
            engine: self,
            lock: self.store.try_lock(&entry.id)?,
            journal,
        })
    }

    /// The index of the session that works in a planning folder.
    pub fn session_in(&self, folder: &str) -> Result<Option<String>> {
        Ok(Stored::<Planning>::find(self, folder)?.map(|stored| stored.value.index))
    }
}

impl Session<'_> {
    pub fn run(&self) -> &Run {
        &self.journal.run
    }

    pub fn records(&self) -> Result<Vec<Record>> {
        self.engine.records(&self.run().id)
    }

    /// Takes in answers from the inbox, and whatever else other processes have recorded.
    pub fn refresh(&mut self) -> Result<()> {
        self.journal.refresh(&())?;
        self.lock.take_if(|_| self.journal.run.status().is_final());
        Ok(())
    }

    /// Records all of them, or none.
    pub fn relay(&mut self, agent: &str, relays: Vec<Relay>) -> Result<()> {
        self.apply(agent, &relays.into_iter().map(Command::Relay).collect::<Vec<_>>())
    }

    pub fn answer(&mut self, answer: Answer) -> Result<()> {
        self.apply(&answer.by.clone(), &[Command::Answer { answer, roles: Vec::new() }])
    }

    /// Makes this the session that the folder resumes, unless it has one.
    pub fn claim(&self, folder: &str) -> Result<()> {
        home::create_folder(Path::new(folder))?;
        Stored::new(folder.to_owned(), Planning { index: self.index.clone() })
            .save_once(self.engine)
    }

    fn apply(&mut self, agent: &str, commands: &[Command]) -> Result<()> {
        self.journal.transact(&(), |journal| {
            commands.iter().try_for_each(|command| {
                journal.apply_as(Source::Agent, Principal::Agent(agent.to_owned()), command)
            })
        })
    }
}
