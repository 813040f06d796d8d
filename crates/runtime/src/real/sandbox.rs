//! A step's sandbox: where its run's things are, and a `run` step inside it.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use troth_drivers::command;
use troth_gate::{Permit, effect::Setting};
use troth_machine::{Call, Failure, FailureKind, Outcome, Run, Verdict};
use troth_plan::{ExitCodes, ExprKind, Means, Sandbox, expr::Entry, value};
use troth_sandbox::{Act, Enclosure, Layout, Needs, outside};
use troth_sys::{Stop, files::Scratch};

use crate::{
    Error, Performing, Result,
    drive::{Doer, Ruled},
};

const KEPT: &str = "sandboxes";
const CONVERSATIONS: &str = "conversations";

pub(super) fn layout(run: &Run, state: &Path) -> Layout {
    let places = &run.start.places;
    let worktree = places.working_copy().map(|copy| PathBuf::from(copy.path));
    let mut definition = definition_files(run);
    definition.push(Path::new(&places.root).join(troth_load::PROJECT_FILE));
    // With no worktree, the agent's copy of a script is the project's own.
    definition
        .extend(capability_scripts(run).filter(|script| worktree.is_none() && script.is_file()));
    Layout {
        workdir: places.workdir.clone().into(),
        worktree,
        project: places.root.clone().into(),
        state: state.to_owned(),
        files: places.dir.clone().into(),
        kept: Path::new(&places.dir).with_file_name(KEPT),
        definition,
    }
}

/// The workflow, the files that it names, the project file and the policy.
pub(super) fn definition_files(run: &Run) -> Vec<PathBuf> {
    let policy = run.definition.project.permissions.policy.iter().map(|file| &file.name);
    let files = run.definition.sources.iter().map(|file| &file.path).chain(policy);
    files.map(|file| Path::new(&run.start.places.root).join(file)).collect()
}

/// Those that the project's capabilities and `notify` name, whatever their arguments.
fn capability_scripts(run: &Run) -> impl Iterator<Item = PathBuf> {
    let (project, workdir) = (&run.definition.project, Path::new(&run.start.places.workdir));
    let fixed = |request: &[Entry]| {
        let part = |name| request.iter().find(|entry| entry.name == name).map(|entry| &entry.value);
        let text =
            |word: &troth_plan::Expr| word.constant().map(|word| value::text(&word).into_owned());
        let ExprKind::List(words) = &part("argv")?.kind else { return None };
        let argv = words.iter().map(|word| text(word).unwrap_or_else(|| word.to_string()));
        Some((Vec::from_iter(argv), workdir.join(part("cwd").and_then(text).unwrap_or_default())))
    };
    let drivers = project.capabilities.values().flat_map(|capability| &capability.drivers);
    let notify = project.notify.iter().filter_map(|notify| match &notify.means {
        Means::Command { argv, .. } => Some((argv.clone(), PathBuf::from(&run.start.places.root))),
        Means::Call { .. } => None,
    });
    let commands = drivers.filter_map(move |driver| fixed(driver.request())).chain(notify);
    commands.flat_map(|(argv, cwd)| outside::scripts(&argv, &cwd)).map(|(_, script)| script)
}

/// Where sandboxed clients keep theirs, for a run with this `run.dir`.
pub(super) fn conversations(dir: &str) -> PathBuf {
    Path::new(dir).with_file_name(CONVERSATIONS)
}

pub(super) fn drop_caches(run: &Run) {
    let kept = Path::new(&run.start.places.dir).with_file_name(KEPT);
    // Its janitor also removes what was made read-only.
    drop(kept.exists().then(|| Scratch::create(&kept)));
}

pub(super) fn cannot_start(sandbox: &Sandbox, cause: &str) -> Outcome {
    Outcome::Stalled(format!(
        "the sandbox `{}` cannot start: {cause}; then run `troth resume`, or after an edit to `troth.yaml`, `troth cancel` and `troth retry`",
        sandbox.name
    ))
}

/// Says what the walls had to do with a failure.
pub(super) fn explain(enclosure: &Enclosure, failure: &mut Failure) {
    if let Some(limit) = enclosure.passed_memory() {
        failure.message +=
            &format!(" (a process was killed for passing the sandbox's `memory` of {limit})");
    }
}

pub(super) fn run_command(
    permit: &Permit,
    at: Performing<'_>,
    sandbox: &Sandbox,
    ok: &ExitCodes,
) -> Result<Outcome> {
    let mut program = match command::prepare(permit.args(), at.setting) {
        Ok(program) => program,
        Err(failure) => return Ok(failure.into()),
    };
    let layout = at.inspect(|run| layout(run, at.turn.runtime.ledger.home.path()));
    let needs = Needs { programs: Vec::from_iter(program.find()), ..Needs::default() };
    let enclosure = match Enclosure::open(sandbox, &layout, needs) {
        Ok((enclosure, _)) => enclosure,
        Err(cause) => return Ok(cannot_start(sandbox, &cause)),
    };
    if let Err(cause) = enclosure.admit(&mut program) {
        return Ok(FailureKind::Setup
            .failure(format!("cannot run `{}`: {cause}", program.name()))
            .into());
    }
    let connections = Connections { at, stop: Stop::default(), cut: Mutex::default() };
    let bounds = at.setting.bounds.with_stop(connections.stop.clone());
    let ended = enclosure.serve_during(&|act| connections.judge(act), || {
        command::feed(&program, permit.args(), ok, Setting { bounds: &bounds, ..at.setting })
    });
    Ok(
        match (
            connections.cut.into_inner().transpose()?,
            enclosure.synchronise(at.setting.warnings),
            ended,
        ) {
            (_, Err(cause), _) => FailureKind::Denied.failure(cause).into(),
            (Some(call), ..) => Outcome::Unapproved(Box::new(call)),
            (.., Ok(output)) => Outcome::Done(output),
            (.., Err(mut failure)) => {
                explain(&enclosure, &mut failure);
                failure.into()
            }
        },
    )
}

struct Connections<'a> {
    at: Performing<'a>,
    stop: Stop,
    /// The call that needs approval, or the fault of the engine, for which the command was stopped.
    cut: Mutex<Option<Result<Call>>>,
}

impl Connections<'_> {
    fn judge(&self, act: Act) -> Result<(), String> {
        let (turn, site, acts) = (self.at.turn, self.at.site, [act]);
        let ruled = turn.transact(|journal| {
            let rulings = turn.rule_on_acts(journal.run(), site, Doer::with(None, "proxy"), &acts);
            match rulings.first() {
                Some((call, Verdict::NeedsApproval)) => Ok(Err(call.clone())),
                _ => turn.record_rulings(journal, site, rulings).map(Ok),
            }
        });
        let cut = match ruled {
            Ok(Ok(Ruled::Allowed)) => return Ok(()),
            Ok(Ok(Ruled::Denied(reason))) => return Err(reason),
            Ok(Ok(Ruled::Asked)) | Err(Error::Refused(_)) => None,
            Ok(Err(unapproved)) => Some(Ok(unapproved)),
            Err(fault) => Some(Err(fault)),
        };
        let mut first = self.cut.lock();
        *first = first.take().or(cut);
        self.stop.request();
        Err("the step is being stopped".to_owned())
    }
}
