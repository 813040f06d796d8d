//! Checks everything under some paths.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
};

use troth_load::{PROJECT_FILE, ReadError, discover};
use troth_plan::{Finding, Sources, Span};

use crate::{Error, Examined, Result, Workflow};

#[derive(Default)]
pub struct Survey {
    pub workflows: usize,
    pub activities: usize,
    pub parts: Vec<Examined>,
    files: HashSet<PathBuf>,
    /// A project's findings come with each of its workflows, and are kept once.
    seen: HashSet<(PathBuf, u32, [Option<String>; 2], String)>,
}

impl Survey {
    pub fn of(paths: &[PathBuf]) -> Result<Self> {
        let mut survey = Self::default();
        for path in paths {
            let files = discover::files(path, discover::WORKFLOW)?;
            let project = if path.is_dir() { path.join(PROJECT_FILE) } else { path.clone() };
            match project
                .canonicalize()
                .ok()
                .filter(|_| project.ends_with(PROJECT_FILE) && (files.is_empty() || !path.is_dir()))
            {
                Some(project) => {
                    survey.add(Workflow::examine_project(project.parent().unwrap_or(&project))?)
                }
                None if files.is_empty() => {
                    return Err(Error::Usage(format!(
                        "there is no `*.troth.yaml` file under `{}`",
                        path.display()
                    )));
                }
                None => {
                    files.iter().try_for_each(|file| survey.add_workflow(file, path.is_dir()))?
                }
            }
        }
        Ok(survey)
    }

    fn add_workflow(&mut self, file: &Path, is_one_of_many: bool) -> Result<()> {
        if !self.files.insert(file.canonicalize().unwrap_or_else(|_| file.to_owned())) {
            return Ok(());
        }
        self.workflows += 1;
        match Workflow::open(file) {
            Ok(workflow) => {
                self.activities += workflow.definition.plan.activities.len();
                self.add(workflow.examined);
            }
            Err(Error::Read(error)) if is_one_of_many => self.add(unreadable(file, &error)),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn add(&mut self, mut examined: Examined) {
        let Examined { root, sources, findings } = &mut examined;
        findings.retain(|finding| {
            let file = root.join(sources.get(finding.span.file).map_or("", |file| &file.path));
            self.seen.insert((
                file,
                finding.span.start,
                [finding.workflow.clone(), finding.activity.clone()],
                finding.message.clone(),
            ))
        });
        self.parts.push(examined);
    }
}

/// One file that cannot be read must not hide the findings in the others.
fn unreadable(file: &Path, error: &ReadError) -> Examined {
    let mut sources = Sources::default();
    let span = Span::top_of(sources.add(file.to_string_lossy(), "").id);
    Examined {
        root: PathBuf::new(),
        sources,
        findings: vec![Finding::invalid(span, error.to_string())],
    }
}
