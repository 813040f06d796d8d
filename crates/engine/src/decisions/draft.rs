//! A copy of the project, for a fixer to edit and for checks to run in. Both are runs of
//! their own, so they pass the gate and can be audited.

use std::{fs, path::PathBuf};

use serde_json::json;
use troth_analysis::Workflow;
use troth_decisions::{Files, Fixer, Proof, Scope, change::changed};
use troth_load::{Snapshot, snapshot};
use troth_machine::{Caller, Event, FailureKind, Status};
use troth_plan::{HarnessKind, Project, Value, value};
use troth_runtime::{Origin, path_text, stored::Stored};
use troth_sys::files::{Scratch, normalise};

use super::{Case, copy::Copy, version::Version};
use crate::{Error, Observer, Result, Runtime};

const FILE: &str = "(decision)";

/// A change, or the reason why it was not made.
pub(super) type Attempt<T> = Result<Result<T, String>>;

pub(super) struct Draft<'a> {
    runtime: &'a Runtime,
    case: &'a mut Stored<Case>,
    version: &'a Version,
    observer: &'a dyn Observer,
    folder: PathBuf,
    copy: Copy,
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        self.clear();
    }
}
impl<'a> Draft<'a> {
    pub(super) fn new(
        runtime: &'a Runtime,
        case: &'a mut Stored<Case>,
        version: &'a Version,
        observer: &'a dyn Observer,
    ) -> Result<Self> {
        if let Some(run) = case.value.decision.runs.last() {
            runtime.abandon(run, "its application was interrupted".to_owned())?;
        }
        let folder = runtime.ledger.home.draft_folder(&case.value.decision.id);
        Ok(Self {
            runtime,
            case,
            version,
            observer,
            copy: Copy::new(&folder, version.root()),
            folder,
        })
    }

    /// The files as the fixer leaves them, if it has kept to its scope.
    pub(super) fn fix(
        &mut self,
        files: &Files,
        fixer: &Fixer,
        scope: &Scope,
        proof: &Proof,
    ) -> Attempt<Files> {
        let (root, using) =
            (self.version.root(), fixer.using.as_deref().unwrap_or(Project::DEFAULT_AGENT));
        let command =
            self.version.workflow.definition.project.agents.get(using).map(|agent| &agent.command);
        if let Err(refusal) = self.fill(files, files, command)? {
            return Ok(Err(refusal));
        }
        scope.files().iter().for_each(|name| self.copy.unlock(&root.join(name)));
        let stamps = self.copy.stamps();
        self.case.value.fixer_attempts += 1;
        let step = json!({
            "id": "fix",
            "agent": "${{ given }}",
            "using": using,
            "harness_tools": ["Read", "Glob", "Grep", "Edit", "Write"],
        });
        let earlier_runs = self.case.value.decision.runs.len();
        if let Err(cause) =
            self.run("fixer", json!("string"), self.brief(fixer, scope, proof).into(), vec![step])?
        {
            let has_started = self.has_fixer_started(earlier_runs)?;
            self.case.value.fixer_attempts -= u32::from(!has_started);
            self.case.save(&self.runtime.ledger)?;
            return Ok(Err(format!(
                "the fixer {}: {cause}",
                if has_started { "did not finish" } else { "could not start" }
            )));
        }
        let (mut after, mut others, scoped) = (files.clone(), Vec::new(), scope.files());
        for path in self.copy.changed_since(&stamps) {
            let (name, copied) = (
                files.keys().chain(&scoped).find(|name| normalise(&root.join(name)) == path),
                self.copy.of(&path),
            );
            match (name.filter(|_| !copied.is_symlink()), snapshot::read_text(&copied)) {
                (None, _) => others.push(path_text(path.strip_prefix(root).unwrap_or(&path))),
                (Some(name), Ok(text)) => _ = after.insert(name.clone(), text),
                (Some(name), Err(error)) if error.is_not_found() => _ = after.remove(name),
                (Some(_), Err(error)) => {
                    return Ok(Err(format!("the fixer left a file that cannot be read: {error}")));
                }
            }
        }
        Ok(scope.check_kept(files, &after, others).map(|()| after))
    }

    /// A model has replied, or a command was found and ran.
    fn has_fixer_started(&self, earlier_runs: usize) -> Result<bool> {
        let Some(run) = self.case.value.decision.runs.get(earlier_runs) else { return Ok(false) };
        let records = self.runtime.ledger.records(run)?;
        let has_worked = |event: &Event| matches!(event, Event::AgentReported { report, .. } if report.usage.tokens() > 0 || report.harness == HarnessKind::Command.to_string());
        let was_missing = |event: &Event| matches!(event, Event::StepFailed { failure, .. } if failure.kind == FailureKind::Setup || failure.message.contains("bwrap: execvp") || failure.details.get("exit_code").is_some_and(|code| *code == 126 || *code == 127));
        Ok(records.iter().any(|record| has_worked(&record.event))
            && !records.iter().any(|record| was_missing(&record.event)))
    }

    fn brief(&self, fixer: &Fixer, scope: &Scope, proof: &Proof) -> String {
        let entry = self.version.entry();
        let note = self
            .case
            .value
            .decision
            .answers
            .last()
            .map(|answer| &answer.note)
            .filter(|note| !note.is_empty());
        let lines = [
            Some(format!("Edit the Troth workflow `{entry}` in this folder.\n\n{}\n", fixer.instruction.trim())),
            note.map(|note| format!("The person who approved this added: {note}")),
            Some(format!("Change only these (JSON Pointers into `{entry}`, or files): {}. Any other change or new file voids your work.", scope.describe())),
            (!proof.forbidden_references.is_empty()).then(|| format!("Leave no mention of: {}.", proof.forbidden_references.join(", "))),
            (!proof.expected_reads.is_empty()).then(|| format!("These activities must have exactly these `reads`: {}.", json!(proof.expected_reads))),
            Some("Keep comments and layout. Each activity's `reads` and `writes` must match what its steps use.".to_owned()),
            self.case.value.decision.outcome.as_ref().map(|reason| format!("An earlier attempt was rejected: {reason}")),
        ];
        lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
    }

    pub(super) fn check(
        &mut self,
        before: &Files,
        after: &Files,
        checks: &[Vec<String>],
    ) -> Attempt<()> {
        if checks.is_empty() {
            return Ok(Ok(()));
        }
        if let Err(refusal) = self.fill(before, after, checks)? {
            return Ok(Err(refusal));
        }
        let mut checks = checks.to_vec();
        // This program need not be on the `PATH`.
        for program in checks
            .iter_mut()
            .filter_map(|argv| argv.first_mut())
            .filter(|program| *program == "troth")
        {
            *program = troth_sys::host::own_program()
                .map_or_else(|_| program.clone(), |own| path_text(&own));
        }
        let step = |(index, argv): (usize, &Vec<String>)| {
            let words: Vec<_> =
                (0..argv.len()).map(|word| format!("${{{{ given[{index}][{word}] }}}}")).collect();
            json!({ "id": format!("check-{}", index + 1), "run": words })
        };
        let declared = json!({ "type": "array", "items": { "type": "array", "items": "string" } });
        let ended = self.run(
            "checks",
            declared,
            json!(checks),
            checks.iter().enumerate().map(step).collect(),
        )?;
        Ok(ended.map_err(|cause| format!("the changed workflow failed its checks: {cause}")))
    }

    /// What a proposal wrote goes in as the input `given`, so that nothing in it is ever evaluated.
    fn run(&mut self, name: &str, declared: Value, given: Value, steps: Vec<Value>) -> Attempt<()> {
        let runtime = self.runtime;
        let file = json!({ "workflow": self.version.workflow.definition.plan.name, "inputs": { "given": declared }, "activities": { name: { "reads": ["given"], "steps": steps } } });
        let workflow = Workflow::load(
            Snapshot::live(self.version.root()).with([(FILE.to_owned(), format!("{file:#}"))]),
            FILE,
        )?;
        let origin = Origin {
            caller: Caller::Decision { id: self.case.value.decision.id.clone() },
            workdir: Some(self.copy.of(self.version.root())),
            ..Origin::default()
        };
        let started =
            match runtime.start(&workflow, value::into_map(json!({ "given": given })), origin) {
                Err(error @ Error::Unchecked(_)) => return Ok(Err(error.to_string())),
                started => started?,
            };
        self.case.value.decision.runs.push(started.run().id.clone());
        self.case.save(&runtime.ledger)?;
        let run = runtime.drive(started, self.observer)?;
        match run.status() {
            Status::Completed => Ok(Ok(())),
            Status::Running => Err(Error::Interrupted),
            Status::Waiting => {
                runtime.abandon(
                    &run.id,
                    "nobody can be asked while a decision is applied".to_owned(),
                )?;
                Ok(Err(run
                    .questions
                    .iter()
                    .map(|question| {
                        format!("it would have to wait for a person: {}", question.text)
                    })
                    .collect()))
            }
            Status::Failed | Status::Cancelled | Status::Blocked => {
                Ok(Err(run.error.unwrap_or_default()))
            }
        }
    }

    /// Anew, with a change. `commands` may name scripts that lie beside the project.
    fn fill<'c>(
        &self,
        before: &Files,
        after: &Files,
        commands: impl IntoIterator<Item = &'c Vec<String>>,
    ) -> Attempt<()> {
        self.clear();
        let root = self.version.root();
        if let Err(refusal) = self.copy.fill(self.runtime.ledger.home.path())? {
            return Ok(Err(refusal));
        }
        let is_beside = |name: &&String| name.starts_with("..") || root.join(name).is_symlink();
        for name in changed(before, after).chain(after.keys().filter(is_beside)) {
            match after.get(name) {
                Some(text) => self.copy.write(&root.join(name), text)?,
                None => _ = fs::remove_file(self.copy.of(&root.join(name))),
            }
        }
        let beside = commands
            .into_iter()
            .flatten()
            .filter(|word| word.starts_with("../"))
            .map(|word| root.join(word));
        beside
            .filter(|script| script.is_file())
            .for_each(|script| self.copy.link(&normalise(&script)));
        Ok(Ok(()))
    }

    fn clear(&self) {
        // Its janitor also removes what was made read-only.
        drop(self.folder.exists().then(|| Scratch::create(&self.folder)));
    }
}
