//! Lanes, by hand and as steps.

use std::path::{Path, PathBuf};

use troth_gate::Secrets;
pub use troth_lane::{Declared, Evidence, Problem, Status, Verification, guest::Kind};
use troth_lane::{Lane, guest::image::Image};
use troth_plan::{Project, RunId, limits};
use troth_sys::{Bounds, Stop};

use crate::{Error, Home, Result, home, random_id, worktree::git};

/// A lane to run, and where.
pub struct Order<'a> {
    pub declared: &'a Declared,
    /// Without one, the repository around the current folder.
    pub repository: Option<&'a Path>,
    pub guest: Kind,
}

/// Gives the evidence, and its folder.
pub fn run(home: &Home, order: &Order<'_>, stop: Stop) -> Result<(Evidence, PathBuf)> {
    let bounds = Bounds::new(limits::LONGEST_DURATION, vec![stop]);
    run_in(
        home,
        order,
        &troth_analysis::files::current_folder()?,
        &home.path().join("lanes"),
        &Project::default(),
        &bounds,
    )
}

pub(crate) fn run_in(
    home: &Home,
    order: &Order<'_>,
    workdir: &Path,
    evidence_in: &Path,
    project: &Project,
    bounds: &Bounds,
) -> Result<(Evidence, PathBuf)> {
    let id = random_id(RunId::LENGTH)?;
    let around = || {
        git(&home::path_text(workdir), &["rev-parse", "--show-toplevel"], project)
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
        images: &home.path().join("image"),
        workspace: &home.path().join("guests").join(&id),
        evidence_dir: &evidence_dir,
        secrets: &Secrets::new(own.chain(project.secrets.clone()), |variable| {
            std::env::var(variable).ok()
        }),
        bounds,
        key: &home.signing_key()?,
    };
    Ok((lane.run().map_err(Error::io("write", &evidence_dir))?, evidence_dir))
}

pub fn verify(home: &Home, folder: &Path, key: Option<&Path>) -> Result<Verification> {
    folder.read_dir().map_err(Error::io("read", folder))?;
    let (named, own) = home.trusted_keys(key)?;
    Ok(troth_lane::verify(folder, named.as_ref(), own.as_ref()))
}

/// Gives the image's digest.
pub fn build_image(home: &Home, from: &Path) -> Result<troth_plan::Digest> {
    Image::build(from, &home.path().join("image")).map(|image| image.digest).map_err(Error::Setup)
}
