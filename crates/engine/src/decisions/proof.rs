//! What can be proved of a change with no effect: its workflow, every other in the project, and their test cases.

use std::{fs, path::PathBuf};

use troth_analysis::Workflow;
use troth_decisions::{Files, Proof, change::changed, validate::Receipt};
use troth_load::{PROJECT_FILE, discover, snapshot::read_text};

use super::{copy::Copy, scripts, version::Version};
use crate::{Error, Result, testing};

pub(super) struct Proved {
    pub receipt: Receipt,
    pub new: Version,
    /// Those of its issues that are the project's other workflows'.
    pub broken: Vec<String>,
}

/// `after` is `before` with the change. The error inside is why there is no workflow to examine.
pub(super) fn examine(
    old: &Version,
    before: &Files,
    after: &Files,
    proof: &Proof,
) -> Result<Result<Proved, String>> {
    let (root, folder) = (
        old.root(),
        tempfile::tempdir().map_err(Error::io("create a folder in", &std::env::temp_dir()))?,
    );
    let copy = Copy::new(folder.path(), root);
    // A workflow of a project around this one may include it too.
    let outermost =
        root.ancestors().filter(|folder| folder.join(PROJECT_FILE).exists()).last().unwrap_or(root);
    let workflows = discover::files(outermost, discover::WORKFLOW)?
        .into_iter()
        .filter_map(|file| Workflow::open(&file).ok());
    let others: Vec<_> = workflows.filter(|other| other.file() != old.workflow.file()).collect();
    for examined in others.iter().chain([&old.workflow]).map(|workflow| &workflow.examined) {
        examined
            .sources
            .iter()
            .try_for_each(|file| copy.write(&examined.root.join(&file.path), &file.text))?;
    }
    let tests = discover::files(root, discover::TEST)?;
    tests
        .iter()
        .filter_map(|file| Some((file, read_text(file).ok()?)))
        .try_for_each(|(file, text)| copy.write(file, &text))?;
    for path in changed(before, after) {
        match after.get(path) {
            Some(text) => copy.write(&root.join(path), text)?,
            None => _ = fs::remove_file(copy.of(&root.join(path))),
        }
    }

    let mut new = match Version::open(&copy.of(&old.workflow.file())) {
        Ok(new) => new,
        Err(_) => return Ok(Err("it would leave no workflow to run".to_owned())),
    };
    let read = |path: &str| {
        if before.contains_key(path) {
            after.get(path).cloned()
        } else {
            after.get(path).cloned().or_else(|| scripts::on_disk(root)(path))
        }
    };
    new.scripts = scripts::of(&new.workflow.definition, root, read);

    let added = changed(before, after).filter(|path| {
        !before.contains_key(*path) && discover::is_kind(path.as_ref(), discover::WORKFLOW)
    });
    let sound = others.iter().filter(|other| other.checked().is_ok()).map(Workflow::file);
    let broken = |file: PathBuf| {
        let fault = Workflow::open(&copy.of(&file)).ok()?.examined.first_error();
        (!fault.is_empty()).then(|| {
            format!(
                "`{}` would not check: {fault}",
                file.strip_prefix(root).unwrap_or(&file).display()
            )
        })
    };
    let mut broken: Vec<_> =
        sound.chain(added.map(|path| root.join(path))).filter_map(broken).collect();
    let removed: Vec<_> = before.keys().filter(|path| !after.contains_key(*path)).collect();
    let kept = others
        .iter()
        .filter(|other| !removed.is_empty() && other.examined.root == root)
        .filter_map(|other| Workflow::open(&copy.of(&other.file())).ok());
    for user in kept.map(|other| other.definition).chain([new.workflow.definition.clone()]) {
        let run = scripts::of(&user, root, |path| after.get(path).or(before.get(path)).cloned());
        let lost = removed.iter().filter(|path| run.contains_key(**path));
        broken.extend(
            lost.map(|path| format!("`{path}` would be gone, and `{}` runs it", user.plan.name)),
        );
    }
    let can_run = new.workflow.checked().is_ok() && broken.is_empty();
    let failing: Vec<_> =
        tests.iter().filter(|_| can_run).flat_map(|file| newly_failing(file, &copy)).collect();
    let receipt = old.validate(&new, proof, [&broken[..], &failing].concat());
    Ok(Ok(Proved { receipt, new, broken }))
}

fn newly_failing(file: &PathBuf, copy: &Copy) -> Vec<String> {
    let (changed, name) = (copy.of(file), file.file_name().unwrap_or_default().display());
    let now = changed.exists().then(|| testing::test(std::slice::from_ref(&changed)));
    let Some(now) = now.filter(|now| !now.as_ref().is_ok_and(|results| results.failed == 0)) else {
        return Vec::new();
    };
    let passed = testing::test(std::slice::from_ref(file))
        .into_iter()
        .flat_map(|results| results.cases)
        .filter(|case| case.passed);
    let fault = |case: testing::CaseResult| {
        let problem = match &now {
            Ok(results) => {
                results.cases.iter().find(|each| each.name == case.name)?.problems.first()?.clone()
            }
            Err(error) => copy.as_original(&error.to_string()),
        };
        Some(format!("the case `{}` of `{name}` would no longer pass: {problem}", case.name))
    };
    passed.filter_map(fault).collect()
}
