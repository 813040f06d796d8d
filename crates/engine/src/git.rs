//! The `git` program, for the engine's own needs.

use std::path::Path;

use troth_plan::Project;

/// Runs git in `folder`, and gives its trimmed output or its complaint.
pub(crate) fn git(folder: &str, arguments: &[&str], project: &Project) -> Result<String, String> {
    troth_sys::git::run(Path::new(folder), arguments, crate::secrets_of(project).variables())
}
