//! A copy of a workflow's files, for a fixer to edit and for checks to run in. Both are runs of
//! their own, so they pass the gate and can be audited.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde_json::json;
use troth_analysis::Workflow;
use troth_decisions::{Files, Fixer, Proof};
use troth_load::{Snapshot, snapshot};
use troth_machine::{Caller, Status};
use troth_plan::{Project, Value, value};
use troth_runtime::{Origin, path_text, stored::Stored};

use super::{Case, version::Version};
use crate::{Error, Observer, Result, Runtime};

const FILE: &str = "(decision)";

/// A change, or the reason why it was not made.
pub(super) type Attempt<T> = Result<Result<T, String>>;

pub(super) struct Draft<'a> {
    runtime: &'a Runtime,
    case: &'a mut Stored<Case>,
    version: &'a Version,
    observer: &'a dyn Observer,
    /// Holds each file at its absolute path, so that `..` means the same as in the original.
    folder: PathBuf,
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        _ = fs::remove_dir_all(&self.folder);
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
        let folder = runtime.ledger.home.path().join("drafts").join(&case.value.decision.id);
        Ok(Self { runtime, case, version, observer, folder })
    }

    /// The files as the fixer leaves them.
    pub(super) fn fix(&mut self, files: &Files, fixer: &Fixer, proof: &Proof) -> Attempt<Files> {
        self.write(files)?;
        self.case.value.fixer_attempts += 1;
        let step = json!({
            "id": "fix",
            "agent": "${{ given }}",
            "using": fixer.using.as_deref().unwrap_or(Project::DEFAULT_AGENT),
            "harness_tools": ["Read", "Glob", "Grep", "Edit", "Write"],
        });
        if let Err(cause) =
            self.run("fixer", json!("string"), self.brief(fixer, proof).into(), vec![step])?
        {
            return Ok(Err(format!("the fixer did not finish: {cause}")));
        }
        let known: Vec<_> = files.keys().map(|name| (self.place(name), name)).collect();
        let read = |path: PathBuf| {
            let stray = || path_text(path.strip_prefix(self.place("")).unwrap_or(&path));
            let name = known
                .iter()
                .find(|(place, _)| *place == path)
                .map_or_else(stray, |(_, name)| (*name).clone());
            snapshot::read_text(&path)
                .map(|text| (name, text))
                .map_err(|error| format!("the fixer left a file that cannot be read: {error}"))
        };
        let entries = walkdir::WalkDir::new(&self.folder)
            .into_iter()
            .flatten()
            .filter(|entry| !entry.file_type().is_dir());
        Ok(entries.map(walkdir::DirEntry::into_path).map(read).collect())
    }

    fn brief(&self, fixer: &Fixer, proof: &Proof) -> String {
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
            Some(format!("Change only these (JSON Pointers into `{entry}`, or files): {}. Anything else, or a new file, voids your work.", fixer.scope.join(", "))),
            (!proof.forbidden_references.is_empty()).then(|| format!("Leave no mention of: {}.", proof.forbidden_references.join(", "))),
            (!proof.expected_reads.is_empty()).then(|| format!("These activities must have exactly these `reads`: {}.", json!(proof.expected_reads))),
            Some("Keep comments and layout. Each activity's `reads` and `writes` must match what its steps use.".to_owned()),
            self.case.value.decision.outcome.as_ref().map(|reason| format!("An earlier attempt was rejected: {reason}")),
        ];
        lines.into_iter().flatten().collect::<Vec<_>>().join("\n")
    }

    pub(super) fn check(&mut self, files: &Files, checks: &[Vec<String>]) -> Attempt<()> {
        if checks.is_empty() {
            return Ok(Ok(()));
        }
        self.write(files)?;
        link_rest(self.version.root(), &self.place(""))
            .map_err(Error::io("copy", self.version.root()))?;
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
            workdir: Some(self.place("")),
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

    fn place(&self, name: &str) -> PathBuf {
        let original = snapshot::beside("", &path_text(&self.version.root().join(name)));
        self.folder.join(original.trim_start_matches('/'))
    }

    fn write(&self, files: &Files) -> Result<()> {
        _ = fs::remove_dir_all(&self.folder);
        files.iter().try_for_each(|(name, text)| {
            let path = self.place(name);
            fs::create_dir_all(path.parent().unwrap_or(&self.folder))
                .and_then(|()| fs::write(&path, text))
                .map_err(Error::io("write", &path))
        })
    }
}

/// Lets checks reach the project's other files, such as their own scripts.
fn link_rest(original: &Path, copy: &Path) -> std::io::Result<()> {
    for entry in original.read_dir()? {
        let name = entry?.file_name();
        let (original, copy) = (original.join(&name), copy.join(&name));
        if copy.is_dir() {
            link_rest(&original, &copy)?;
        } else if !copy.exists() {
            std::os::unix::fs::symlink(original, copy)?;
        }
    }
    Ok(())
}
