//! Confinement, for what has no sandbox: agents, and a decision's checks.

use std::path::Path;

use troth_drivers::command;
use troth_gate::Permit;
use troth_machine::{Caller, Outcome, Run};
use troth_plan::ExitCodes;
use troth_sandbox::Confinement;
use troth_sys::process::Program;

use super::sandbox;
use crate::{Performing, home::IN_DECISION};

/// What works for a decision has a copy of the project, and can only read the project itself.
pub(super) fn of(at: Performing<'_>) -> Confinement {
    let home = &at.turn.runtime.ledger.home;
    at.inspect(|run| {
        let (places, draft) = (&run.start.places, decision(run).map(|id| home.draft_folder(id)));
        let worktree =
            Path::new(&places.workdir).ancestors().find(|folder| folder.join(".git").exists());
        let own = [Path::new(&places.dir), Path::new(&places.workdir)].into_iter().chain(worktree);
        let mut read_only = sandbox::definition_files(run);
        read_only.extend(draft.as_ref().map(|_| places.root.clone().into()));
        Confinement {
            hidden: home.path().to_owned(),
            open: draft.into_iter().chain(own.map(Path::to_owned)).collect(),
            read_only,
        }
    })
}

/// Keeps what works for a decision from starting a run.
pub(super) fn mark(program: &mut Program, at: Performing<'_>) {
    at.inspect(|run| decision(run).into_iter().for_each(|id| _ = program.env(IN_DECISION, id)));
}

pub(super) fn run_check(permit: &Permit, at: Performing<'_>, ok: &ExitCodes) -> Outcome {
    let run = || {
        let mut program = command::prepare(permit.args(), at.setting)?;
        mark(&mut program, at);
        let name = format!("`{}`", program.name());
        let unconfined = |cause| {
            at.setting.warnings.add(format!(
                "the check could have written to the project by its whole path, since {cause}"
            ))
        };
        let program = program
            .find()
            .and_then(|_| of(at).wrap(&program).map_err(unconfined).ok())
            .unwrap_or(program);
        command::complete(&program, &name, "", ok, at.setting)
    };
    run().map_or_else(Outcome::Failed, Outcome::Done)
}

fn decision(run: &Run) -> Option<&str> {
    if let Caller::Decision { id } = &run.start.caller { Some(id) } else { None }
}
