//! `troth test`: runs on the real runtime and a throwaway ledger, with every effect scripted.

mod coverage;
mod script;

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use serde::Serialize;
use troth_analysis::{Examined, Workflow};
use troth_load::{
    Reader, Snapshot,
    cases::{self, Case, Expectation},
    discover,
};
use troth_machine::{Run, Status};
use troth_plan::{Finding, Map, Rule, suggest, value};

pub use self::coverage::Unreached;
use self::{coverage::Coverage, script::Script};
use crate::{Error, Home, Ledger, Result, Runtime};

#[derive(Debug, Default, Serialize)]
pub struct Results {
    pub passed: usize,
    pub failed: usize,
    pub cases: Vec<CaseResult>,
    pub unreached: Vec<Unreached>,
}

#[derive(Debug, Serialize)]
pub struct CaseResult {
    pub file: PathBuf,
    pub name: String,
    pub passed: bool,
    pub problems: Vec<String>,
    /// Its stubs and answers that the run never asked for. They fail no case.
    pub unused: Vec<String>,
}

pub fn test(paths: &[PathBuf]) -> Result<Results> {
    let mut results = Results::default();
    let mut covered: BTreeMap<PathBuf, (Workflow, Coverage)> = BTreeMap::new();
    for path in paths {
        for file in discover::files(path, discover::TEST)? {
            let (workflow, cases) = open(&file)?;
            let (workflow, coverage) =
                covered.entry(workflow.file()).or_insert((workflow, Coverage::default()));
            for case in &cases {
                let script = Arc::new(Script::new(case.clone()));
                let problems = run_case(workflow, case, &script, coverage)?;
                *if problems.is_empty() { &mut results.passed } else { &mut results.failed } += 1;
                results.cases.push(CaseResult {
                    file: file.clone(),
                    name: case.name.clone(),
                    passed: problems.is_empty(),
                    problems,
                    unused: script.unused(),
                });
            }
        }
    }
    if results.cases.is_empty() {
        return Err(Error::Usage("there is no case in any `*.test.yaml` file there".to_owned()));
    }
    results.unreached = covered
        .values()
        .map(|(workflow, coverage)| coverage.unreached(&workflow.definition))
        .collect();
    Ok(results)
}

fn open(file: &Path) -> Result<(Workflow, Vec<Case>)> {
    let mut snapshot = Snapshot::live("");
    let (reader, root) = Reader::open(snapshot.read(&file.to_string_lossy())?);
    let faulty = |findings| Error::from(Examined::new(&snapshot, findings));
    let test_file = cases::read(&reader, &root);
    let findings = reader.take_findings();
    let Some(test_file) = test_file.filter(|_| findings.is_empty()) else {
        return Err(faulty(findings));
    };
    let workflow = Workflow::open(&file.with_file_name(&test_file.workflow.name))?;
    let steps: Vec<_> = workflow
        .checked()?
        .definition()
        .plan
        .steps()
        .map(|(activity, step)| format!("{}/{}", activity.name, step.id))
        .collect();
    let named = test_file
        .cases
        .iter()
        .flat_map(|case| case.stubs.values().chain(case.answers.values()))
        .map(|(step, _)| step);
    let unknown = named.filter(|step| !steps.contains(&step.name)).map(|step| {
        Finding::new(
            Rule::UnknownName,
            step.span,
            format!("the workflow has no step `{}`", step.name),
        )
        .help(suggest::instead(&step.name, &steps))
    });
    match unknown.collect::<Vec<_>>() {
        findings if findings.is_empty() => Ok((workflow, test_file.cases)),
        findings => Err(faulty(findings)),
    }
}

/// Gives what was not as the case expects.
fn run_case(
    workflow: &Workflow,
    case: &Case,
    script: &Arc<Script>,
    coverage: &mut Coverage,
) -> Result<Vec<String>> {
    let folder =
        tempfile::tempdir().map_err(Error::io("create a folder in", &std::env::temp_dir()))?;
    let runtime = Runtime::new(Ledger::open(Home::at(folder.path())?)?, script.clone());
    let perform = || {
        let mut run = runtime
            .drive(runtime.start(workflow, case.inputs.clone(), Default::default())?, &())?;
        let mut stubbed = HashSet::new();
        while run.status() == Status::Waiting {
            let signal = run.waits().find_map(|(site, wait)| {
                let name = wait.signal.as_ref().filter(|_| stubbed.insert(site.clone()))?;
                Some((name, script.signal(&site)?))
            });
            if let Some((name, value)) = signal {
                run = runtime.resume(&runtime.signal(&run.id, name, value)?, &())?;
                continue;
            }
            let answer =
                run.questions.iter().find_map(|question| Some((question, script.reply(question)?)));
            match (answer, run.wake_at()) {
                // A case stands for whoever may answer.
                (Some((question, reply)), _) => {
                    _ = runtime.answer_with_roles(&reply, |_| question.roles.clone())?
                }
                (None, Some(due)) if case.expect.status != Some("waiting") => script.skip_to(due),
                (None, _) => break,
            }
            run = runtime.resume(&run.id, &())?;
        }
        Ok(run)
    };
    match perform() {
        Ok(run) => {
            coverage.add(&runtime.ledger.records(&run.id)?);
            let faults = script.faults();
            Ok(if faults.is_empty() { differences(&run, &case.expect) } else { faults })
        }
        Err(Error::Refused(refusal)) => Ok(vec![refusal.to_string()]),
        Err(error) => Err(error),
    }
}

fn differences(run: &Run, expect: &Expectation) -> Vec<String> {
    let mut problems = Vec::new();
    let status =
        expect.status.unwrap_or(if expect.error.is_some() { "failed" } else { "completed" });
    if run.status().to_string() != status {
        let unanswered = run
            .questions
            .first()
            .map(|question| format!("`answers` has nothing for `{}`", question.site.path()));
        let unsent = run
            .waits()
            .next()
            .map(|(site, _)| format!("`{}` waits for a signal, which no stub sends", site.path()));
        let cause = run
            .error
            .clone()
            .or(unanswered)
            .or(unsent)
            .map(|cause| format!(": {cause}"))
            .unwrap_or_default();
        problems.push(format!("the run is {}, and not {status}{cause}", run.status()));
    }
    if let Some(path) = expect.path.as_ref().filter(|path| **path != run.path) {
        problems.push(format!(
            "the path is {}, and not {}",
            run.path.join(" → "),
            path.join(" → ")
        ));
    }
    if let Some(part) = expect
        .error
        .as_ref()
        .filter(|part| !run.error.as_ref().is_some_and(|error| error.contains(*part)))
    {
        problems.push(format!(
            "the error does not say `{part}`: {}",
            run.error.as_deref().unwrap_or("there is none")
        ));
    }
    let mut compare = |what: &str, expected: &Map, found: &Map| {
        for (name, wanted) in expected
            .iter()
            .filter(|(name, wanted)| !value::equal(wanted, found.get(*name).unwrap_or_default()))
        {
            problems.push(format!(
                "the {what} `{name}` is {}, and not {wanted}",
                found.get(name).map_or("unset".to_owned(), ToString::to_string)
            ));
        }
    };
    compare("output", &expect.outputs, &run.outputs);
    compare("variable", &expect.variables, &run.variables);
    problems
}
