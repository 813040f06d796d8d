//! Lanes, by hand and as steps.

use std::path::{Path, PathBuf};

use troth_gate::Secrets;
pub use troth_lane::{Declared, Evidence, Problem, Status, Verification, guest::Kind};
use troth_lane::{Lane, guest::image::Image};
use troth_load::{ReadError, snapshot::read_text};
use troth_plan::{Definition, EffectKind, Finding, Project, limits};
use troth_sys::{Bounds, Stop};

use crate::{Error, Home, RUN_ID_LENGTH, Result, git::git, home, random_id};

/// A lane to run, and where.
pub struct Order<'a> {
    pub declared: &'a Declared,
    /// Without one, the repository around the current folder.
    pub repository: Option<&'a Path>,
    pub guest: Kind,
}

/// With a `repository`, the commit is looked at too.
pub fn declare(file: &Path, commit: Option<&str>, repository: Option<&Path>) -> Result<Declared> {
    let mut declared = match read_text(file) {
        Ok(text) => Declared::read(&home::text(file), &text, commit),
        Err(error @ ReadError::Io { .. }) => return Err(error.into()),
        Err(error) => Declared::unreadable(error.to_string()),
    };
    if let Some(repository) = repository {
        let problems = troth_lane::check_candidate(&declared, repository)
            .map_err(Error::io("read", repository))?;
        declared.problems.extend(problems);
    }
    Ok(declared)
}

impl Home {
    /// Gives the evidence, and its folder.
    pub fn run_lane(&self, order: &Order<'_>, stop: Stop) -> Result<(Evidence, PathBuf)> {
        let bounds = Bounds::new(limits::LONGEST_DURATION, vec![stop]);
        self.lane(
            order,
            &home::current_folder()?,
            &self.path().join("lanes"),
            &Project::default(),
            &bounds,
        )
    }

    pub(crate) fn lane(
        &self,
        order: &Order<'_>,
        workdir: &Path,
        evidence_in: &Path,
        project: &Project,
        bounds: &Bounds,
    ) -> Result<(Evidence, PathBuf)> {
        let id = random_id(RUN_ID_LENGTH)?;
        let around = || {
            git(&home::text(workdir), &["rev-parse", "--show-toplevel"], project)
                .map_or_else(|_| workdir.to_owned(), PathBuf::from)
        };
        // A lane's secret is the project's of that name, or else the environment variable.
        let own = order.declared.secrets().into_iter().map(|name| (name.clone(), name));
        let evidence_dir = evidence_in.join(format!("lane-{id}"));
        let lane = Lane {
            id: &id,
            declared: order.declared,
            repository: &order.repository.map_or_else(around, Path::to_owned),
            guest: order.guest,
            images: &self.path().join("image"),
            workspace: &self.path().join("guests").join(&id),
            evidence_dir: &evidence_dir,
            secrets: &Secrets::new(own.chain(project.secrets.clone()), |variable| {
                std::env::var(variable).ok()
            }),
            bounds,
            key: &self.signing_key()?,
        };
        Ok((lane.run().map_err(Error::io("write", &evidence_dir))?, evidence_dir))
    }

    pub fn verify_lane(&self, folder: &Path, key: Option<&Path>) -> Result<Verification> {
        folder.read_dir().map_err(Error::io("read", folder))?;
        let (named, own) = self.trusted_keys(key)?;
        Ok(troth_lane::verify(folder, named.as_ref(), own.as_ref()))
    }

    /// Gives the image's digest.
    pub fn build_image(&self, from: &Path) -> Result<String> {
        Image::build(from, &self.path().join("image"))
            .map(|image| image.digest)
            .map_err(Error::Setup)
    }
}

/// A step's declaration, as its run pinned it.
pub(crate) fn pinned_declaration(
    definition: &Definition,
    path: &str,
    commit: Option<&str>,
) -> Declared {
    let text =
        definition.sources.iter().find(|file| file.path == path).map_or("", |file| &file.text);
    Declared::read(path, text, commit)
}

/// The faults in the declarations that a workflow's steps name.
pub(crate) fn findings(definition: &Definition) -> Vec<Finding> {
    let mut findings = Vec::new();
    for plan in definition.reachable_plans() {
        for (activity, effect) in
            plan.steps().filter_map(|(activity, step)| Some((activity, step.effect()?)))
        {
            let EffectKind::Lane { declaration } = &effect.kind else { continue };
            let given = effect.args.iter().find(|argument| argument.name == "commit");
            // Any commit will do in place of one that is known only at run time.
            let commit = given.map(|given| {
                given
                    .value
                    .constant()
                    .and_then(|fixed| fixed.as_str().map(str::to_owned))
                    .unwrap_or_else(|| "0".repeat(40))
            });
            for Problem { id, message } in
                pinned_declaration(definition, &declaration.name, commit.as_deref()).problems
            {
                let finding = Finding::invalid(
                    declaration.span,
                    format!("in `{}`, {message} [{id}]", declaration.name),
                );
                findings.push(Finding {
                    workflow: Some(plan.name.clone()),
                    ..finding.activity(&activity.name)
                });
            }
        }
    }
    findings
}
