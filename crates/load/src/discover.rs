//! Finds Troth's files under the paths that a person names.

use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::ReadError;

pub const WORKFLOW: &str = ".troth";
pub const TEST: &str = ".test";

/// Whether a file's name ends in `kind` and a YAML extension.
pub fn is_kind(path: &Path, kind: &str) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.strip_suffix(".yaml")
        .or(name.strip_suffix(".yml"))
        .is_some_and(|stem| stem.ends_with(kind))
}

/// The path itself if it is a file, and otherwise every file of this kind below it, in order.
pub fn files(path: &Path, kind: &str) -> Result<Vec<PathBuf>, ReadError> {
    if !path.metadata().map_err(|cause| ReadError::io(path, cause))?.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let is_searched = |entry: &walkdir::DirEntry| {
        let name = entry.file_name().to_string_lossy();
        entry.depth() == 0 || !(name.starts_with('.') || name == "node_modules" || name == "target")
    };
    let entries = WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(is_searched);
    let paths = entries.flatten().map(walkdir::DirEntry::into_path);
    Ok(paths.filter(|path| is_kind(path, kind) && path.is_file()).collect())
}
