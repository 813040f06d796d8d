//! Loads and checks everything under some paths, in either format.

use std::{
    collections::{BTreeMap, HashSet},
    path::{Path, PathBuf},
    sync::Arc,
};

use rayon::prelude::*;
use troth_load::{
    PROJECT_FILE, ReadError, Snapshot,
    corpus::{self, Corpus},
    discover,
};
use troth_plan::{Finding, Plan, Project, Sources, Span};

use crate::{Error, Examined, Result, Workflow};

#[derive(Default)]
pub struct CheckReport {
    pub parts: Vec<Part>,
}

/// One workflow with its project, or one corpus.
pub struct Part {
    pub examined: Examined,
    pub plans: Vec<Arc<Plan>>,
    pub project: Arc<Project>,
}

/// Texts that stand in for files, by absolute path.
pub(crate) type Drafts = BTreeMap<PathBuf, String>;

impl CheckReport {
    pub fn of(paths: &[PathBuf]) -> Result<Self> {
        Self::with_drafts(paths, &Drafts::new(), false)
    }

    /// With `whole_corpus`, naming one workflow of a corpus takes in those that may borrow from it.
    pub(crate) fn with_drafts(
        paths: &[PathBuf],
        drafts: &Drafts,
        whole_corpus: bool,
    ) -> Result<Self> {
        let mut report = Self::default();
        let mut seen = HashSet::new();
        for path in paths {
            let before = report.parts.len();
            let located = corpus::locate(path);
            if let Some((root, only)) = &located {
                report.parts.push(examine_corpus(
                    Snapshot::live(root).with(drafts_below(root, drafts)),
                    only.clone().filter(|_| !whole_corpus),
                ));
            }
            let is_project = |file: &Path| file.ends_with(PROJECT_FILE) && file.is_file();
            let files = if is_project(path) || (located.is_some() && path.is_file()) {
                Vec::new()
            } else {
                discover::files(path, discover::WORKFLOW)?
            };
            for file in files
                .iter()
                .filter(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| (*file).clone())))
            {
                report.parts.push(match examine_workflow(file, drafts) {
                    Err(Error::Read(error)) if path.is_dir() => unreadable(file, &error),
                    result => result?,
                });
            }
            let is_empty = files.is_empty() && report.parts.len() == before;
            // Where workflow-server's later revisions keep it.
            if let Some((root, None)) = is_empty
                .then(|| corpus::locate(&path.join("corpus")))
                .flatten()
                .filter(|_| !path.join(PROJECT_FILE).exists())
            {
                report.parts.push(examine_corpus(Snapshot::live(root), None));
            } else if is_empty {
                let project = [path.clone(), path.join(PROJECT_FILE)]
                    .into_iter()
                    .find(|file| is_project(file))
                    .and_then(|file| file.canonicalize().ok());
                let project = project.ok_or_else(|| {
                    Error::Usage(format!(
                        "there is no `*.troth.yaml` file under `{}`",
                        path.display()
                    ))
                })?;
                report
                    .parts
                    .push(Workflow::examine_project(project.parent().unwrap_or(&project))?.into());
            }
        }
        report.drop_repeats();
        Ok(report)
    }

    pub fn plans(&self) -> impl Iterator<Item = &Arc<Plan>> {
        self.parts.iter().flat_map(|part| &part.plans)
    }

    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.parts.iter().flat_map(|part| &part.examined.findings)
    }

    /// A project's findings come with each of its workflows.
    fn drop_repeats(&mut self) {
        let mut seen = HashSet::new();
        for Examined { root, sources, findings } in
            self.parts.iter_mut().map(|part| &mut part.examined)
        {
            let path =
                |finding: &Finding| sources.get(finding.span.file).map_or("", |file| &file.path);
            // Files of a corpus are numbered in whichever order the threads came to them.
            findings.sort_by(|a, b| path(a).cmp(path(b)));
            findings.retain(|each| {
                seen.insert((
                    root.join(path(each)),
                    each.span.start,
                    each.workflow.clone(),
                    each.activity.clone(),
                    each.message.clone(),
                ))
            });
        }
    }
}

impl From<Examined> for Part {
    fn from(examined: Examined) -> Self {
        Self { examined, plans: Vec::new(), project: Arc::default() }
    }
}

fn examine_workflow(file: &Path, drafts: &Drafts) -> Result<Part> {
    let (snapshot, entry) = Snapshot::around(file)?;
    let drafts = drafts_below(snapshot.root(), drafts);
    let Workflow { definition, examined, .. } = Workflow::load(snapshot.with(drafts), &entry)?;
    Ok(Part { examined, plans: vec![definition.plan], project: definition.project })
}

fn examine_corpus(snapshot: Snapshot, only: Option<String>) -> Part {
    let (corpus, project) = (Corpus::open(snapshot), Arc::<Project>::default());
    let examine = |id: String| {
        let (plan, mut findings) = corpus.workflow(&id);
        findings.extend(
            (!plan.is_partial).then(|| troth_check::plan(&plan, &project)).into_iter().flatten(),
        );
        (Arc::new(plan), findings)
    };
    let ids = only.map_or_else(|| corpus.ids(), |id| vec![id]);
    let (plans, findings): (Vec<_>, Vec<_>) =
        ids.into_par_iter().with_max_len(1).map(examine).unzip();
    let mut refusals = plans
        .iter()
        .filter(|plan| plan.is_partial)
        .filter_map(|plan| corpus.later_dialect(&plan.name));
    let findings = refusals.next().map_or_else(|| findings.concat(), |refusal| vec![refusal]);
    Part { examined: Examined::new(&corpus.into_snapshot(), findings), plans, project }
}

/// The drafts under the paths that a snapshot at `root` knows them by.
fn drafts_below(root: &Path, drafts: &Drafts) -> Vec<(String, String)> {
    let relative = |path: &Path| {
        let (ups, below) = root
            .ancestors()
            .enumerate()
            .find_map(|(ups, folder)| Some((ups, path.strip_prefix(folder).ok()?)))?;
        Some(format!("{}{}", "../".repeat(ups), below.display()))
    };
    drafts.iter().filter_map(|(path, text)| Some((relative(path)?, text.clone()))).collect()
}

/// One file that cannot be read must not hide the findings in the others.
fn unreadable(file: &Path, error: &ReadError) -> Part {
    let mut sources = Sources::default();
    let span = Span::top_of(sources.add(file.to_string_lossy(), "").id);
    Examined {
        root: PathBuf::new(),
        sources,
        findings: vec![Finding::invalid(span, error.to_string())],
    }
    .into()
}
