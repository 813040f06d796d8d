//! Starting a run: pinning its definition and giving it a place to work.

use std::path::PathBuf;

use serde_json::json;
use troth_analysis::Workflow;
use troth_ledger::Blob;
use troth_machine::{
    Allowance, Caller, Command, DecisionNote, Message, Places, Principal, Provenance, Run, Start,
};
use troth_plan::{Map, RunId};

use super::Runtime;
use crate::{
    Error, Journal, Lock, Observer, Result, home, policy::secrets_of, random_id, retry::Takeover,
};

/// A run whose lock this process holds, ready to be driven.
pub struct Started {
    pub(super) journal: Journal,
    pub(super) lock: Lock,
}

impl Started {
    pub(super) fn new(mut journal: Journal, lock: Lock) -> Self {
        journal.write_under(&lock);
        Self { journal, lock }
    }

    pub fn run(&self) -> &Run {
        self.journal.run()
    }

    /// Ends the run before it has begun.
    pub fn block(&mut self, reason: String) -> Result<()> {
        self.journal.apply(&Command::Block { reason }, self.run().started_at)
    }
}

/// How a run comes about. What is left out is as for a person at the command line.
#[derive(Default)]
pub struct Origin {
    pub caller: Caller,
    pub id: Option<RunId>,
    pub principal: Option<Principal>,
    pub workdir: Option<PathBuf>,
    /// Where policy is read, if that is not where the files came from.
    pub root: Option<PathBuf>,
    /// Those of its parent.
    pub above: Option<Places>,
    pub allowance: Allowance,
    pub decisions: Vec<DecisionNote>,
    pub takeover: Option<Takeover>,
    pub provenance: Provenance,
    pub messages: Vec<Message>,
}

impl Runtime {
    /// For runs that are no part of the one that this drives.
    pub(crate) fn apart(&self) -> Self {
        let mut runtime = self.clone();
        runtime.payers = Default::default();
        runtime
    }

    /// Stores a run for whoever will drive it, and gives its id.
    pub fn record(&self, mut started: Started, observer: &dyn Observer) -> Result<RunId> {
        // A blocked run is over already, and nobody else will tell of it.
        if started.run().status().is_final() {
            return self.drive(started, observer).map(|run| run.id);
        }
        started.journal.transact(observer, |_| Ok(()))?;
        Ok(started.run().id.clone())
    }

    /// Starts the workflow as it was loaded. Nothing is recorded until the run is driven.
    pub fn start(&self, workflow: &Workflow, mut inputs: Map, origin: Origin) -> Result<Started> {
        let definition = workflow.checked()?.definition();
        origin.takeover.iter().try_for_each(|takeover| takeover.check_text(workflow))?;
        secrets_of(&definition.project).mask_map(&mut inputs);

        let id = origin.id.map_or_else(|| random_id(RunId::LENGTH).map(RunId::from), Ok)?;
        let lock = self
            .ledger
            .try_lock(&id)?
            .ok_or_else(|| Error::Denied(format!("another process is starting run {id}")))?;

        let root = origin.root.unwrap_or_else(|| workflow.examined.root.clone());
        let workdir = origin.workdir.map_or_else(|| workflow.workdir(), Ok)?;

        let mut places = Places {
            file: home::exact_text(&root.join(&workflow.pinned.entry))?,
            root: home::path_text(&root),
            workdir: home::exact_text(&workdir)?,
            dir: home::exact_text(&self.ledger.home.run_files(&id))?,
            worktree: None,
            above: origin.above.as_ref().and_then(Places::working_copy),
            is_watched: definition.plan.workspace.is_some()
                || definition.requires_facts()
                || definition.asks_for_receipts()
                || origin.above.as_ref().is_some_and(|above| above.is_watched),
            is_sandboxed: definition.has_sandbox()
                || origin.above.is_some_and(|above| above.is_sandboxed),
        };

        let mut variables = match &origin.takeover {
            Some(takeover) => takeover.variables.clone(),
            None => troth_machine::start(workflow.checked()?, inputs)?,
        };
        match origin.takeover.as_ref().filter(|takeover| takeover.places.worktree.is_some()) {
            Some(takeover) => takeover.move_in(&mut places, &definition.project)?,
            None if definition.plan.workspace.is_some() => {
                let scope =
                    variables.clone().into_iter().chain([("run".to_owned(), json!({ "id": id }))]);
                self.effects.choose_workspace(definition, &scope.collect(), &mut places)?
            }
            None => {}
        }
        let mut provenance = origin.provenance;
        let retry = origin.takeover.map(|mut takeover| {
            provenance = takeover.provenance_with(std::mem::take(&mut provenance));
            takeover.follow(&places);
            variables = takeover.variables;
            takeover.inheritance
        });
        let pinned = Blob::new(workflow.pinned.to_bytes());
        let start = Start {
            workflow: definition.plan.name.clone(),
            digest: pinned.digest.clone(),
            language: workflow.pinned.language,
            principal: origin.principal.unwrap_or_else(|| Principal::User(self.user.clone())),
            caller: origin.caller,
            places,
            variables,
            allowance: origin.allowance,
            decisions: origin.decisions,
            retry,
            provenance,
            messages: origin.messages,
        };
        Ok(Started::new(Journal::begin(&self.ledger, id, definition.clone(), start, pinned)?, lock))
    }
}
