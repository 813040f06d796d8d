//! `workspace.copy`: files from the user's checkout, which are no part of a run's work until it edits them.

use std::{
    fs,
    path::{Path, PathBuf},
};

use troth_journal::home;
use troth_machine::Run;
use troth_sys::git::Git;

/// Copies them, and notes each as an index would have it.
pub(crate) fn bring(run: &Run, original: &Path, worktree: &Path, git: &Git) -> Result<(), String> {
    let below = Path::new(&run.start.places.workdir).strip_prefix(worktree).unwrap_or("".as_ref());
    let names = run.definition.plan.workspace.iter().flat_map(|workspace| &workspace.copy);
    let names: Vec<_> = names.map(|name| below.join(name)).collect();
    if names.is_empty() {
        return Ok(());
    }
    names.iter().try_for_each(|name| copy(&original.join(name), worktree, name))?;
    let tree = git.working_tree(&[])?;
    let listed = git.run(&["diff-tree", "-r", "-z", "--no-renames", "HEAD", &tree])?;
    let fields: Vec<_> = listed.split('\0').collect();
    let entry = |[change, path]: &[&str; 2]| match change.split(' ').collect::<Vec<_>>()[..] {
        [_, mode, _, blob, _] => Some(format!("{mode} {blob} 0\t{path}")),
        _ => None,
    };
    let entries: Vec<_> = fields.as_chunks().0.iter().filter_map(entry).collect();
    let record = record(worktree);
    fs::write(&record, entries.join("\0"))
        .map_err(|cause| format!("cannot write `{}`: {cause}", record.display()))
}

/// For [`Git::working_tree`].
pub(crate) fn as_brought(worktree: &Path) -> Vec<String> {
    let entries = fs::read_to_string(record(worktree)).unwrap_or_default();
    entries.split_terminator('\0').map(str::to_owned).collect()
}

pub(crate) fn record(worktree: &Path) -> PathBuf {
    worktree.with_file_name("copied")
}

fn copy(source: &Path, worktree: &Path, name: &Path) -> Result<(), String> {
    let target = worktree.join(name);
    if target.ancestors().take_while(|each| *each != worktree).any(Path::is_symlink) {
        return Err(format!(
            "`workspace.copy` names `{}`, which the commit has at or under a link",
            name.display()
        ));
    }
    if source.is_dir() {
        return home::copy_folder(source, &target).map_err(|error| error.to_string());
    }
    let duplicate =
        fs::create_dir_all(target.with_file_name("")).and_then(|()| fs::copy(source, &target));
    duplicate.map(drop).map_err(|cause| format!("cannot copy `{}`: {cause}", source.display()))
}
