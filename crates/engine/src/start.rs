//! Starting a run: pinning its definition and giving it a place to work.

use std::path::PathBuf;

use troth_ledger::{Blob, Lock};
use troth_machine::{Allowance, Caller, DecisionNote, Places, Principal, Start};
use troth_plan::Map;

use crate::{
    Attendant, Engine, Error, RUN_ID_LENGTH, Result, Workflow, home, journal::Journal, random_id,
    secrets_of, worktree,
};

/// A run whose lock this process holds, ready to be driven.
pub struct Started<'e> {
    pub(crate) journal: Journal<'e>,
    pub(crate) lock: Lock,
}

impl<'e> Started<'e> {
    pub(crate) fn new(mut journal: Journal<'e>, lock: Lock) -> Self {
        journal.lease.clone_from(&lock.lease);
        Self { journal, lock }
    }
    pub fn id(&self) -> &str {
        &self.journal.run.id
    }
}

/// How a run comes about. What is left out is as for a person at the command line.
#[derive(Default)]
pub(crate) struct Origin {
    pub caller: Caller,
    pub id: Option<String>,
    pub principal: Option<Principal>,
    pub workdir: Option<PathBuf>,
    /// Where policy is read, if that is not where the files came from.
    pub root: Option<PathBuf>,
    pub allowance: Allowance,
    pub decisions: Vec<DecisionNote>,
}

impl Engine {
    /// Starts the workflow as it was loaded. Nothing is recorded until the run is driven.
    pub fn start(&self, workflow: &Workflow, inputs: Map) -> Result<Started<'_>> {
        self.start_from(workflow, inputs, Origin::default())
    }

    /// Stores a run for whoever will drive it, and gives its id.
    pub fn record(&self, mut started: Started<'_>, attendant: &dyn Attendant) -> Result<String> {
        // A blocked run is over already, and nobody else will tell of it.
        if started.journal.run.status().is_final() {
            return self.drive(started, attendant).map(|run| run.id);
        }
        started.journal.transact(attendant, |_| Ok(()))?;
        Ok(started.journal.run.id)
    }

    pub(crate) fn start_from(
        &self,
        workflow: &Workflow,
        mut inputs: Map,
        origin: Origin,
    ) -> Result<Started<'_>> {
        let definition = workflow.checked()?.definition();
        secrets_of(&definition.project).mask_map(&mut inputs);
        let variables = troth_machine::start(workflow.checked()?, inputs)?;
        let id = origin.id.map_or_else(|| random_id(RUN_ID_LENGTH), Ok)?;
        let lock = self
            .store
            .try_lock(&id)?
            .ok_or_else(|| Error::Denied(format!("another process is starting run {id}")))?;

        let root = origin.root.unwrap_or_else(|| workflow.examined.root.clone());
        let workdir = origin.workdir.map_or_else(|| workflow.workdir(), Ok)?;
        let folder = self.home.run_folder(&id);
        let mut places = Places {
            file: home::exact_text(&root.join(&workflow.pinned.entry))?,
            root: home::text(&root),
            workdir: home::exact_text(&workdir)?,
            dir: home::exact_text(&self.home.run_files(&id))?,
            worktree: None,
        };

        if definition.plan.uses_worktree && !self.is_rehearsal() {
            worktree::choose(&folder.join("worktree"), &mut places, &definition.project)?;
        }

        let pinned = Blob::new(workflow.pinned.to_bytes());
        let start = Start {
            workflow: definition.plan.name.clone(),
            digest: pinned.digest.clone(),
            principal: origin.principal.unwrap_or_else(|| Principal::User(self.user.clone())),
            caller: origin.caller,
            places,
            variables,
            allowance: origin.allowance,
            decisions: origin.decisions,
        };
        Ok(Started::new(Journal::begin(self, id, definition.clone(), start, pinned)?, lock))
    }
}
