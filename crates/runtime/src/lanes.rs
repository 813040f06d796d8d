//! Lanes, by hand and as steps.

use std::path::{Path, PathBuf};

use troth_analysis::files::current_folder;
use troth_gate::Secrets;
pub use troth_lane::{Declared, Evidence, Problem, Status, Verification, guest::Kind};
use troth_lane::{Lane, guest::image::Image};
use troth_plan::{Project, RunId, limits};
use troth_sys::{Bounds, Stop};

use crate::{Error, Home, Result, home, random_id};

/// A lane to run, and where.
pub struct Order<'a> {
    pub declared: &'a Declared,
    /// Without one, the repository around the current folder.
    pub repository: Option<&'a Path>,
    pub guest: Kind,
}

/// Gives the evidence, and its folder.
pub fn run(home: &Home, order: &Order<'_>, stop: Stop) -> Result<(Evidence, PathBuf)> {
    by_hand(home, order, stop, perform)?
}

/// All that would have a run refused. Outside a repository, only the declaration can be judged.
pub fn check(home: &Home, order: &Order<'_>, stop: Stop) -> Result<Vec<Problem>> {
    if !order.declared.problems.is_empty()
        || (order.repository.is_none() && around(&current_folder()?, &Project::default()).is_none())
    {
        return Ok(order.declared.problems.clone());
    }
    by_hand(home, order, stop, |lane| lane.refusals())
}

/// The commit that is checked out, and whether the files differ from it.
pub fn head(repository: Option<&Path>) -> Result<(String, bool)> {
    let git = troth_worktree::git(repository.unwrap_or(".".as_ref()), &Project::default());
    let ask = |arguments: &[&str]| git.run(arguments);
    let commit = ask(&["rev-parse", "--verify", "HEAD^{commit}"]).map_err(|cause| {
        Error::Setup(format!("`--head` needs a checkout with a commit: {cause}"))
    })?;
    Ok((
        commit,
        ask(&["status", "--porcelain", "--untracked-files=no"])
            .is_ok_and(|changes| !changes.is_empty()),
    ))
}

pub(crate) fn perform(lane: &Lane<'_>) -> Result<(Evidence, PathBuf)> {
    Ok((lane.run().map_err(Error::io("write", lane.evidence_dir))?, lane.evidence_dir.to_owned()))
}

fn by_hand<T>(
    home: &Home,
    order: &Order<'_>,
    stop: Stop,
    work: impl FnOnce(&Lane<'_>) -> T,
) -> Result<T> {
    let bounds = Bounds::new(limits::LONGEST_DURATION, vec![stop]);
    with_lane(
        home,
        order,
        &current_folder()?,
        &home.path().join("lanes"),
        &Project::default(),
        &bounds,
        work,
    )
}

pub(crate) fn with_lane<T>(
    home: &Home,
    order: &Order<'_>,
    workdir: &Path,
    evidence_in: &Path,
    project: &Project,
    bounds: &Bounds,
    work: impl FnOnce(&Lane<'_>) -> T,
) -> Result<T> {
    let id = random_id(RunId::LENGTH)?;
    let repository = order.repository.map(Path::to_owned).or_else(|| around(workdir, project));
    // A lane's secret is the project's of that name, or else the environment variable.
    let own = order.declared.secrets().into_iter().map(|name| (name.clone(), name));
    Ok(work(&Lane {
        id: &id,
        declared: order.declared,
        repository: repository.as_deref().unwrap_or(workdir),
        guest: order.guest,
        images: &home.path().join("image"),
        workspace: &home.path().join("guests").join(&id),
        evidence_dir: &evidence_in.join(format!("lane-{id}")),
        secrets: &Secrets::new(own.chain(project.secrets.clone()), |variable| {
            std::env::var(variable).ok()
        }),
        bounds,
        key: &home.signing_key()?,
    }))
}

fn around(folder: &Path, project: &Project) -> Option<PathBuf> {
    troth_worktree::git(folder, project)
        .run(&["rev-parse", "--show-toplevel"])
        .ok()
        .map(PathBuf::from)
}

/// Builds again what has been verified. A stranger's declaration is not run, since its `fetch` would have the network.
pub fn rebuild(
    home: &Home,
    folder: &Path,
    mut found: Verification,
    repository: Option<&Path>,
    stop: Stop,
) -> Result<Verification> {
    let Some(first) = Evidence::read(folder).filter(|_| found.verified) else { return Ok(found) };
    let declared = Declared::read("evidence.json", &first.declaration.to_string(), None);
    let (second, folder) = run(
        home,
        &Order {
            declared: &declared,
            repository,
            guest: first.lane.guest.parse().unwrap_or_default(),
        },
        stop,
    )?;
    (found.problems, found.rebuild_dir) =
        (first.differences(&second), Some(home::path_text(&folder)));
    found.verified = found.problems.is_empty();
    Ok(found)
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
