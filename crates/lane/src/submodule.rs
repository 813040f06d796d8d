//! Where a submodule's objects are. Nothing is fetched.

use std::path::{Path, PathBuf};

use crate::{checkout::Objects, validate::is_clean};

/// The repository that has `commit`, for the submodule at `path` of `outer`'s commit `of`. `checked_out` is where it would be.
pub(crate) fn find(
    outer: &Objects,
    of: &str,
    path: &str,
    commit: &str,
    checked_out: &Path,
) -> Option<Objects> {
    let text = |arguments: &[&str]| {
        outer
            .ask(arguments)
            .ok()
            .and_then(|bytes| String::from_utf8(bytes).ok())
            .unwrap_or_default()
    };
    let settings = text(&["config", "-z", "--blob", &format!("{of}:.gitmodules"), "--list"]);
    let name = settings.split('\0').find_map(|setting| {
        let (key, _) = setting.split_once('\n').filter(|(_, value)| *value == path)?;
        key.strip_prefix("submodule.")?.strip_suffix(".path").filter(|name| is_clean(name))
    });
    // A worktree's submodules may have been fetched only for the main checkout.
    let folders = text(&["rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir"]);
    let kept = folders
        .lines()
        .filter_map(|folder| Some(PathBuf::from(folder).join("modules").join(name?)));
    let mut candidates = kept.chain([checked_out.join(".git")]).map(Objects::Inner);
    candidates
        .find(|objects| objects.ask(&["cat-file", "-e", &format!("{commit}^{{commit}}")]).is_ok())
}
