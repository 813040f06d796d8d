//! Git inside a sandbox. The repository itself is never written there.

mod inward;
mod outward;
mod private;

use std::{
    fs,
    path::{Path, PathBuf},
};

pub use self::private::PrivateGit;
use crate::{
    cannot, home,
    walls::{Mount, Walls},
};

/// Where git keeps what belongs to a checkout.
pub(crate) struct Folders {
    pub own: PathBuf,
    /// Shared by all the worktrees of the repository.
    pub common: PathBuf,
}

impl Folders {
    /// An agent may have made the `.git` of a folder that had none, so a pointer counts only if it is returned.
    pub(crate) fn of(checkout: &Path) -> Option<Self> {
        let entry = checkout.join(".git");
        let kind = entry.symlink_metadata().ok()?.file_type();
        if !kind.is_file() {
            return (kind.is_dir() && entry.join("HEAD").exists())
                .then(|| Self { own: entry.clone(), common: entry });
        }
        let named = |folder: &Path, file: &str| {
            let text = fs::read_to_string(folder.join(file)).ok()?;
            folder.join(text.trim_start_matches("gitdir: ").trim_end()).canonicalize().ok()
        };
        let own = named(checkout, ".git").filter(|own| !own.starts_with(checkout))?;
        let common = own.parent()?.parent()?.to_owned();
        (named(&own, "gitdir")? == entry.canonicalize().ok()?).then_some(Self { own, common })
    }
}

/// What a commit in a worktree writes besides the worktree, for a client that has walls of its own.
pub fn folders_for_commits(worktree: &Path) -> Vec<PathBuf> {
    let all = |Folders { own, common }| {
        ["objects", "refs", "logs"].map(|name| common.join(name)).into_iter().chain([own])
    };
    Folders::of(worktree).into_iter().flat_map(all).filter(|folder| folder.exists()).collect()
}

/// The checkout that holds a folder, unless it also holds the home.
pub(crate) fn checkout_around<'f>(folder: &'f Path, home: &Path) -> Option<&'f Path> {
    folder
        .ancestors()
        .take_while(|each| !home.starts_with(each))
        .find(|each| Folders::of(each).is_some())
}

/// In the project's own checkout, git can only look. `spare` is a file that the sandbox cannot write.
pub(crate) fn show_checkout(
    walls: &mut Walls,
    checkout: &Path,
    spare: &Path,
) -> Result<(), String> {
    walls.protect(&checkout.join(".git"));
    let Some(Folders { common, .. }) = Folders::of(checkout) else { return Ok(()) };
    walls.show(&checkout.join(".git"));
    walls.show(&common);
    let file = common.join("config");
    let settings = file
        .symlink_metadata()
        .is_ok_and(|found| found.is_file())
        .then(|| fs::read_to_string(&file));
    let settings = settings.transpose().map_err(cannot("read", &file))?.unwrap_or_default();
    protect_hooks(walls, checkout, &settings);
    let harmless = home::without_credentials(&settings);
    if harmless != settings {
        troth_sys::files::put(spare, harmless.as_bytes()).map_err(cannot("write", spare))?;
        walls.mount(file, Mount::Read(spare.to_owned()));
    }
    Ok(())
}

/// `core.hooksPath` may name a folder of the checkout. Husky's is `.husky/_`, which runs the scripts above it.
fn protect_hooks(walls: &mut Walls, checkout: &Path, settings: &str) {
    let entries = settings.lines().filter_map(|line| line.split_once('='));
    for (_, folder) in entries.filter(|(key, _)| key.trim().eq_ignore_ascii_case("hookspath")) {
        walls.protect(&checkout.join(folder.trim().trim_matches('"').trim_end_matches("/_")));
    }
}
